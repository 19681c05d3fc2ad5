"""How far a pass rate can be trusted. Every interval is at 95%."""

from __future__ import annotations

from math import hypot, sqrt
from statistics import NormalDist

Z = NormalDist().inv_cdf(0.975)


def wilson(passed: int, runs: int) -> tuple[float, float]:
    """The score interval, which stays honest with few runs and at 0% or 100%."""
    if not runs:
        return 0.0, 1.0
    centre = (passed + Z**2 / 2) / (runs + Z**2)
    half = Z * sqrt(passed * (runs - passed) / runs + Z**2 / 4) / (runs + Z**2)
    return (centre - half if passed else 0.0), (centre + half if passed < runs else 1.0)


def difference(first: tuple[int, int], second: tuple[int, int]) -> tuple[float, float, float]:
    """The second rate less the first, and Newcombe's interval for that. Each is (passed, runs)."""
    a, b = first[0] / first[1], second[0] / second[1]
    (a_low, a_high), (b_low, b_high) = wilson(*first), wilson(*second)
    return b - a, b - a - hypot(b - b_low, a_high - a), b - a + hypot(b_high - b, a - a_low)
