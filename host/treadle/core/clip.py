"""Cutting text down to size, on character boundaries."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.core.events import Clipped
from treadle.core.policy import Policy
from treadle.core.values import Call

BYTES_PER_TOKEN = 4
RESULTS_PER_TURN = 8  # a turn's results together get the room of this many
LEAST_BYTES = 400
READ = "fs__read"
READ_SKILL = "read_skill"


def room_for_result(clip_tokens: int, calls: int, context_window: int) -> int:
    """Bytes for each result of a turn."""
    each = clip_tokens * BYTES_PER_TOKEN
    return min(each, max(_room_for_turn(clip_tokens, context_window) // calls, LEAST_BYTES))


def room_for_call(policy: Policy, tool: str, calls: Sequence[Call], context_window: int) -> int:
    """Bytes for the result of one of a turn's calls. A file is not a log, so reads share what the others leave.

    A skill is of use only whole, so it gets that share whatever the limit on reads.
    """
    usual = room_for_result(policy.clip_tokens, len(calls), context_window)
    readers = (READ, READ_SKILL) if policy.revision > 1 else (READ,)
    reads = sum(call.name in readers for call in calls)
    if tool not in readers or not reads:
        return usual
    left = _room_for_turn(policy.clip_tokens, context_window) - usual * (len(calls) - reads)
    most = left if tool == READ_SKILL else policy.read_tokens * BYTES_PER_TOKEN
    return max(usual, min(most, left // reads))


def page_for(room: int) -> int:
    """Bytes for a page that must still fit in `room` after redaction or a hook has lengthened it."""
    return room * 7 // 8


def _room_for_turn(clip_tokens: int, context_window: int) -> int:
    return min(clip_tokens * BYTES_PER_TOKEN * RESULTS_PER_TURN, context_window * BYTES_PER_TOKEN // 5)


def fits(text: str, room: int) -> bool:
    """Whether the text has at most `room` bytes, without encoding one that is plainly too long."""
    return len(text) <= room and len(text.encode()) <= room


def clip(text: str, room: int, kept: Clipped) -> str:
    """The text's two ends, around a notice that tells the model how to read the whole."""
    notice = (
        f"[Clipped: the whole output is {kept.size:,} bytes, saved at {kept.path}. "
        f'Page or search it with read_output(id="{kept.id}").]'
    )
    return head_and_tail(text, room, notice)


def first_page(text: str, room: int, kept: Clipped) -> str:
    """For instructions, which are read in order: their beginning, and how to go on."""
    notice = '\n\n[This is not the end. Before you act on it, read the rest with read_output(id="{}", offset={}).]'
    head = two_ends(text, max(room - len(notice.format(kept.id, room)), 40))[0]
    return head + notice.format(kept.id, len(head.encode()))


def head_and_tail(text: str, room: int, notice: str = "[…]") -> str:
    """The text if it fits in `room` bytes, and otherwise its two ends around the notice."""
    if fits(text, room):
        return text
    head, tail = two_ends(text, max((room - len(notice.encode()) - 4) // 2, 40))
    return f"{head}\n\n{notice}\n\n{tail}"


def two_ends(text: str, size: int) -> tuple[str, str]:
    """The first and the last `size` bytes."""
    return text[:size].encode()[:size].decode(errors="ignore"), text[-size:].encode()[-size:].decode(errors="ignore")


def one_line(text: str, width: int) -> str:
    """The text's beginning, on one line of at most `width` characters."""
    line = " ".join(text[: 2 * width].split())
    return line if len(line) <= width and len(text) <= 2 * width else line[: width - 1] + "…"
