"""From what a poll's command printed to its items."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from treadle.core.clip import one_line
from treadle.core.values import Json
from treadle.errors import TreadleError

MAX_BYTES = 16_000_000
MAX_ITEMS = 10_000
SHAPE = 'Print JSON Lines or an array, of objects such as {"id": 12}, and anything else on stderr.'
BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")


@dataclass(frozen=True)
class Listing:
    items: dict[str, Json]  # by id, in the order printed
    fault: str | None  # about the first that has no id


def read_items(output: str) -> Listing:
    """Raises TreadleError if there is nothing to go by. One item without an id does not hold up the others."""
    if len(output.encode(errors="replace")) > MAX_BYTES:
        raise TreadleError(f"The command printed over {MAX_BYTES // 10**6} MB. Print fewer items, or fewer fields.")
    items: dict[str, Json] = {}
    fault = None
    for number, item in enumerate(_listed(output), 1):
        if number > MAX_ITEMS:
            raise TreadleError(f"The command printed over {MAX_ITEMS:,} items. Print only the newest.")
        if (item_id := _id_of(item)) is not None:
            items.setdefault(item_id, item)
        elif not fault:
            fault = f"Item {number} has no `id` that is text or a number: {one_line(json.dumps(item), 100)}. {SHAPE}"
    if fault and not items:
        raise TreadleError(fault)
    return Listing(items, fault)


def _listed(output: str) -> Iterator[Json]:
    """Values may span lines, as `jq` prints them, and arrays may follow one another, as pages do."""
    decoder, at = json.JSONDecoder(), _next_value(output, 0)
    while at < len(output):
        try:
            value, at = decoder.raw_decode(output, at)
        except ValueError as error:
            start = one_line(output[at : at + 200], 60)
            raise TreadleError(f"The command printed what is not JSON ({error}): {start}. {SHAPE}") from None
        except RecursionError:
            raise TreadleError("The command printed JSON that is nested too deeply. Flatten it.") from None
        yield from value if isinstance(value, list) else [value]
        at = _next_value(output, at)


def _next_value(output: str, at: int) -> int:
    gap = BETWEEN_VALUES.match(output, at)
    return gap.end() if gap else at


def _id_of(item: object) -> str | None:
    """12, 12.0 and "12" are the same id."""
    given = item.get("id") if isinstance(item, dict) else None
    if isinstance(given, bool) or not isinstance(given, str | int | float):
        return None
    return str(int(given) if isinstance(given, float) and given.is_integer() else given) or None
