"""The intervals, against worked examples and against the binomial distribution."""

from math import comb

import pytest

from treadle.evals.rates import difference, wilson


@pytest.mark.parametrize(
    ("passed", "runs", "interval"), [(7, 10, (0.3968, 0.8922)), (0, 20, (0, 0.1611)), (29, 29, (0.8830, 1))]
)
def test_wilsons_interval(passed, runs, interval):
    assert wilson(passed, runs) == pytest.approx(interval, abs=5e-5)


def test_newcombes_interval_for_a_difference():
    assert difference((48, 80), (56, 70)) == pytest.approx((0.2, 0.0524, 0.3339), abs=5e-5)


@pytest.mark.parametrize("runs", [10, 30, 100])
def test_the_interval_holds_a_true_rate_of_seven_tenths_about_95_times_in_100(runs):
    holding = [passed for passed in range(runs + 1) if wilson(passed, runs)[0] <= 0.7 <= wilson(passed, runs)[1]]

    assert 0.92 < sum(comb(runs, passed) * 0.7**passed * 0.3 ** (runs - passed) for passed in holding) < 0.98
