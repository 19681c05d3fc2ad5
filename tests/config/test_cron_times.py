from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from treadle.config.triggers import Cron
from treadle.triggers.schedules import next_time


def runs(schedule, start, count, zone="UTC"):
    cron, now = Cron(kind="cron", prompt="x", schedule=schedule, timezone=zone), start.timestamp()
    return [datetime.fromtimestamp(now := next_time(cron, now), ZoneInfo(zone)).isoformat() for _ in range(count)]


@pytest.mark.parametrize(
    ("schedule", "day", "expected"),
    [
        ("0 30 2 * * *", (3, 14), ["03-14T03:00:00-04:00", "03-15T02:30:00-04:00"]),
        ("45 30 2 * * *", (3, 14), ["03-14T03:00:00-04:00", "03-15T02:30:45-04:00"]),
        ("0 30 1 * * *", (11, 7), ["11-07T01:30:00-04:00", "11-08T01:30:00-05:00"]),
        ("0 30 * * * *", (11, 7), ["11-07T00:30:00-04:00", "11-07T01:30:00-04:00", "11-07T01:30:00-05:00"]),
    ],
)
def test_a_time_of_day_with_seconds_comes_once_when_the_clocks_change(schedule, day, expected):
    start = datetime(2027, *day, tzinfo=ZoneInfo("America/New_York"))
    assert runs(schedule, start, len(expected), "America/New_York") == [f"2027-{time}" for time in expected]


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 0,6"),
        ("0 9 * * fri-mon", "0 9 * * 0,1,5,6"),
        ("0 9 * * MON-SUN", "0 9 * * *"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * Monday-Thurs", "0 9 * * 1-4"),
        ("0 22-4/2 * * *", "0 0,2,4,22 * * *"),
        ("0 0 1 NOV-February *", "0 0 1 1,2,11,12 *"),
        ("0 0 9 ? * MON#2", "0 9 * * 1#2"),
        ("0 0 9 L * ?", "0 9 L * *"),
    ],
)
def test_other_schedulers_spellings(written, plain):
    start = datetime(2027, 1, 1, tzinfo=UTC)
    assert runs(written, start, 12) == runs(plain, start, 12)


@pytest.mark.parametrize(
    ("written", "words"),
    [("0 0 9 ? * 2", "name the weekday"), ("0 12 * * ? *", "bad month"), ("0 25-2 * * *", "bad hour"), ("", "number")],
)
def test_a_schedule_that_could_mean_two_things_or_none_is_refused(written, words):
    with pytest.raises(ValidationError, match=words):
        Cron(kind="cron", prompt="x", schedule=written)
