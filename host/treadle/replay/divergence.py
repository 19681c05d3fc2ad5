"""Whether two events amount to the same, and how to show a person where they do not."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from treadle.core import events as ev
from treadle.core.clip import one_line
from treadle.core.values import Call, Json

CONTEXT_LINES = 3
MAX_DIFF_LINES = 80
MAX_LINE = 240
MAX_COMPARED_LINES = 2000  # from the first that differs; difflib is quadratic at worst

# What a rerun cannot repeat (clocks, backoff, reservations, paths), and what only people read.
INCIDENTAL: dict[str, dict[str, Any]] = {
    "model_called": dict.fromkeys(("prompt_tokens", "max_tokens", "nano_usd", "counted", "squeezed"), True),
    "model_replied": {"charge": True},
    "model_failed": {"charge": True},
    "tool_finished": {"clipped": {"path"}, "result": {"diff"}},
    "checked": {"clipped": {"path"}},
    "approval_requested": dict.fromkeys(("id", "reason", "concerns", "preview", "basis", "expires_at"), True),
    "child_started": {"child": {"at", "accepted_under", "not_to_repeat"}},
    "held": {"until": True},
    "stopped": {"need": True},
}
ANSWERED_BY = {
    "loop": "is refused by the loop",
    "gate": "is denied by the gates",
    "hook": "is denied by a hook",
    "person": "is denied by a person",
    "preview": "cannot apply",
}
PURPOSES = {"step": "its next step", "checkpoint": "a checkpoint", "compaction": "a summary", "judge": "a verdict"}


@dataclass(frozen=True)
class Divergence:
    step: int  # the model's reply that it follows from, counted from 1
    seq: int  # of the recorded event
    call: Call | None
    recorded: Sequence[str]  # a headline, then detail
    now: Sequence[str]

    def as_json(self) -> Json:
        return {
            "step": self.step,
            "seq": self.seq,
            "call": self.call and {"tool": self.call.name, "arguments": self.call.arguments},
            "recorded": self.recorded[0],
            "now": self.now[0],
            "diff": "\n".join(self.diff()),
        }

    def diff(self) -> list[str]:
        head = _shared(self.recorded, self.now)
        tail = _shared(self.recorded[head:][::-1], self.now[head:][::-1])
        old, new = (side[head : len(side) - tail][:MAX_COMPARED_LINES] for side in (self.recorded, self.now))
        changes = list(difflib.unified_diff(old, new, lineterm="", n=CONTEXT_LINES))[3:]
        lines = [
            *(["…"] if head > CONTEXT_LINES else []),
            *(f" {line}" for line in self.now[:head][-CONTEXT_LINES:]),
            *("…" if line.startswith("@@") else line for line in changes),
            *(f" {line}" for line in self.now[len(self.now) - tail :][:CONTEXT_LINES]),
        ]
        more = [f"… and {len(lines) - MAX_DIFF_LINES:,} more lines"] if lines[MAX_DIFF_LINES:] else []
        return ["--- recorded", "+++ now", *lines[:MAX_DIFF_LINES], *more]


def same(recorded: ev.Event, now: ev.Event) -> bool:
    return _essence(recorded) == _essence(now)


def sides(recorded: ev.Event, now: ev.Event, wholes: tuple[str | None, str | None]) -> tuple[list[str], list[str]]:
    """Two events that differ, told so that the difference shows."""
    for old, new in (
        (describe(recorded, wholes[0]), describe(now, wholes[1])),  # A change in the tool explains one in its clip.
        (describe(recorded), describe(now)),
    ):
        if old != new:
            return old, new
    return old + _fields(recorded), new + _fields(now)


def describe(event: ev.Event, whole: str | None = None) -> list[str]:
    """A headline, then detail. `whole` is the full text of a clipped result."""
    match event:
        case ev.ToolFinished():
            return _describe_result(event, whole)
        case ev.ToolStarted():
            return [f"{event.tool} runs"]
        case ev.ApprovalRequested():
            return told(f"{event.tool} waits for a person", event.reason)
        case ev.ModelCalled():
            return told(f"the model is asked for {PURPOSES[event.purpose]}", event.reason)
        case ev.Stopped():
            return _describe_stop(event)
        case ev.FellBack():
            return _describe_fallback(event)
        case ev.Compacted():
            return told("the conversation is compacted", event.opening)
        case ev.Checked():
            return _describe_check(event)
        case ev.ChildStarted():
            return told(f"agent {event.child.agent} is given a task", event.child.prompt)
    return [event.type.replace("_", " "), *_fields(event)]


def _describe_result(event: ev.ToolFinished, whole: str | None) -> list[str]:
    outcome = ANSWERED_BY.get(event.source) or ("fails" if event.result.is_error else "gives a result")
    clipped = ", which is clipped" if event.clipped and not whole else ""
    return told(f"{event.tool} {outcome}{clipped}", whole or event.result.text)


def _describe_stop(event: ev.Stopped) -> list[str]:
    reason = f" ({event.reason})" if event.reason else ""
    return told(f"the task stops as {event.status}{reason}", event.result)


def _describe_fallback(event: ev.FellBack) -> list[str]:
    return told(f"the task falls back to {event.model.name}", event.handover.opening if event.handover else None)


def _describe_check(event: ev.Checked) -> list[str]:
    return told(f"the {event.check} check {'passes' if event.passed else 'fails'}", event.detail)


def told(headline: str, text: str | None) -> list[str]:
    """The headline, with the text indented below it."""
    lines = text.removesuffix("\n").split("\n") if text else []
    return [headline, *(f"  {piece}" for line in lines for piece in _pieces(line))]


def call_line(call: Call) -> str:
    return f"{call.name} {one_line(json.dumps(call.arguments, ensure_ascii=False), 200)}"


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many lines they begin with in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((count for count, (a, b) in pairs if a != b), min(len(one), len(other)))


def _pieces(line: str) -> Iterator[str]:
    """Wrapped and not cut, so that a change far along a line still shows."""
    return (line[start : start + MAX_LINE] for start in range(0, len(line) or 1, MAX_LINE))


def _essence(event: ev.Event) -> Json:
    return event.model_dump(exclude={"at": True, "elapsed": True, **INCIDENTAL.get(event.type, {})})


def _fields(event: ev.Event) -> list[str]:
    return told("", json.dumps(_essence(event), indent=1, ensure_ascii=False))[1:]
