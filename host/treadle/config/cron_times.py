"""The times that a cron schedule names. cronsim finds them; here are the spellings and the clock changes it lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

WEEKDAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
MONTHS = (
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE"),
    *("JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
)
# For each of the six fields: its values in the order that they come round, and their names.
CYCLES = (range(60), range(60), range(24), range(1, 32), range(1, 13), range(7))
NAMES = ((), (), (), (), MONTHS, WEEKDAYS)
MINUTE, HOUR, DAY, WEEKDAY = 1, 2, 3, 5
SPAN = re.compile(r"([0-9]{1,2})-([0-9]{1,2})(?:/([1-9][0-9]?))?")


def times(schedule: str, zone: tzinfo, start: float, reverse: bool = False) -> Iterator[float]:
    """The times after `start`, or before it. Raises CronSimError if the schedule is malformed.

    A time of day is kept by the wall clock, so it comes once on the days that the clocks change. A schedule such as
    "every ten minutes" keeps its pace instead.
    """
    fields, local = _six_fields(schedule), datetime.fromtimestamp(start, zone)
    if fields[MINUTE].startswith("*") or fields[HOUR].startswith("*"):
        return (at.timestamp() for at in CronSim(" ".join(fields), local, reverse))
    return (_first_passing(at, zone) for at in CronSim(" ".join(fields), local.replace(tzinfo=None), reverse))


def _first_passing(wall: datetime, zone: tzinfo) -> float:
    """When the clock first shows this time, or else jumps over it."""
    while (at := wall.replace(tzinfo=zone, fold=0)).astimezone(UTC).astimezone(zone) != at:
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return at.timestamp()


def _six_fields(schedule: str) -> list[str]:
    written = schedule.upper().split()
    if len(written) not in (5, 6):
        raise CronSimError("Wrong number of fields")
    fields = ["0", *written][-6:]
    if len(written) == 6 and fields[DAY] == "?" and re.search(r"(?<![#/])[0-9]", fields[WEEKDAY]):
        raise CronSimError("Name the weekday, since schedulers that take ? differ on which day is 1")
    for place in (DAY, WEEKDAY):
        fields[place] = "*" if fields[place] == "?" else fields[place]
    return list(map(_plain, fields, CYCLES, NAMES))


def _plain(field: str, cycle: range, names: Sequence[str]) -> str:
    """The field with numbers for names, and with each range that passes the end of its cycle spelled out."""

    def number(word: re.Match[str]) -> str:
        found = [value for value, name in zip(cycle, names, strict=False) if name.startswith(word[0])]
        return str(found[0]) if found else word[0]

    return ",".join(_unwrapped(term, cycle) for term in re.sub("[A-Z]{3,}", number, field).split(","))


def _unwrapped(term: str, cycle: range) -> str:
    if not (span := SPAN.fullmatch(term)):
        return term
    first, last = int(span[1]), int(span[2])
    if cycle == CYCLES[WEEKDAY] and first == 7 and last < 7:  # Sunday's other number
        return "0" + term.removeprefix(span[1])
    if first <= last or first not in cycle or last not in cycle:
        return term
    values = [*range(first, cycle.stop), *range(cycle.start, last + 1)]
    return ",".join(map(str, values[:: int(span[3] or 1)]))
