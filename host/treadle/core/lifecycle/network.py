"""What a task's commands have done on the network, and whether they may do the next thing.

The sandbox's proxy reports before it acts, and acts only once the report is in the journal. So an objection from here
stops a connection or a write.
"""

from __future__ import annotations

from treadle.core import events as ev
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.lifecycle.unknown_writes import UnknownWrite
from treadle.core.values import Value

MAX_HOSTS = 500
MAX_REFUSALS = 50  # The model is told of later ones too, but the journal does not keep them.
MAX_WRITES = 1000
MAX_UNANSWERED = 50


class Refusal(Value):
    host: str
    reason: str
    line: str | None


class UnansweredWrite(Value):
    """A credentialed write that is on its way, or of which nobody knows whether it took effect."""

    id: str
    sender: str | None  # the proxy that is waiting for the answer; None once it has given up
    method: str
    url: str
    repeatable: bool


class NetworkUse(Value):
    """The `network` column of a task's row."""

    reached: tuple[str, ...] = ()
    refused: tuple[Refusal, ...] = ()
    writes: int = 0
    writes_before_event: int = 0  # In a thread, each event brings an allowance of these too.
    unanswered: tuple[UnansweredWrite, ...] = ()


def use_of(task: TaskRow) -> NetworkUse:
    return NetworkUse.model_validate_json(task.network) if task.network else NetworkUse()


def objection(task: TaskRow, owner: str, event: ev.NetworkEvent) -> str | None:
    """Why what the event announces must not be done, by a sandbox of the process `owner`."""
    if task.has_ended:
        return "its task has ended"
    use = use_of(task)
    if isinstance(event, ev.HostReached) and event.host not in use.reached and len(use.reached) >= MAX_HOSTS:
        return f"a task may reach {MAX_HOSTS} hosts, and this one has"
    if not isinstance(event, ev.NetworkWriteStarted):
        return None
    if task.cancelling or task.owner not in (None, owner):
        return "its task is being cancelled, or has moved to another process"
    return _objection_to_write(use, event)


def _objection_to_write(use: NetworkUse, write: ev.NetworkWriteStarted) -> str | None:
    if use.writes - use.writes_before_event >= MAX_WRITES:
        return f"a task may send {MAX_WRITES:,} writes with credentials, and this one has"
    if len(use.unanswered) >= MAX_UNANSWERED:
        return f"{MAX_UNANSWERED} earlier writes have had no answer"
    if not write.repeatable and any(_is_lost_try_of(write, earlier) for earlier in use.unanswered):
        return (
            "an earlier one got no answer and may have taken effect. Give up and say so: "
            "once a person has checked and resumed the task, it can be sent again"
        )
    return None


def _is_lost_try_of(write: ev.NetworkWriteStarted | UnansweredWrite, earlier: UnansweredWrite) -> bool:
    return (earlier.method, earlier.url) == (write.method, write.url) and earlier.sender != write.sender


def is_news(task: TaskRow, event: ev.NetworkEvent) -> bool:
    """Whether the journal should keep it. Each host and each refusal is kept once."""
    use = use_of(task)
    match event:
        case ev.HostReached():
            return event.host not in use.reached
        case ev.HostRefused():
            return len(use.refused) < MAX_REFUSALS and _refusal(event) not in use.refused
    return True


def after(use: NetworkUse, event: ev.NetworkEvent) -> NetworkUse:
    match event:
        case ev.HostReached():
            return use.model_copy(update={"reached": (*use.reached, event.host)})
        case ev.HostRefused():
            return use.model_copy(update={"refused": (*use.refused, _refusal(event))})
        case ev.NetworkWriteStarted():
            return _write_started(use, event)
        case ev.NetworkWriteEnded():
            return _write_ended(use, event)


def _refusal(event: ev.HostRefused) -> Refusal:
    return Refusal(host=event.host, reason=event.reason, line=event.line)


def _write_started(use: NetworkUse, event: ev.NetworkWriteStarted) -> NetworkUse:
    """It takes the place of any lost try at the same thing, whose outcome then no longer matters."""
    write = UnansweredWrite(**event.model_dump(include=set(UnansweredWrite.model_fields)))
    others = (earlier for earlier in use.unanswered if not _is_lost_try_of(write, earlier))
    return use.model_copy(update={"writes": use.writes + 1, "unanswered": (*others, write)})


def _write_ended(use: NetworkUse, event: ev.NetworkWriteEnded) -> NetworkUse:
    unanswered = [write for write in use.unanswered if write.id != event.id]
    if event.status is None:
        unanswered += [write.model_copy(update={"sender": None}) for write in use.unanswered if write.id == event.id]
    return use.model_copy(update={"unanswered": tuple(unanswered)})


def resumed(use: NetworkUse) -> NetworkUse:
    """A person has seen which writes may have taken effect, and lets the task go on."""
    return use.model_copy(update={"unanswered": ()})


def event_taken(use: NetworkUse) -> NetworkUse:
    """Writes that had no answer stay as they are: only a person clears those."""
    return use.model_copy(update={"writes_before_event": use.writes})


def unknown_writes(task: TaskRow) -> list[UnknownWrite]:
    """Those for which no answer can come any more."""
    lost = (write for write in use_of(task).unanswered if write.sender is None or task.has_ended)
    why = "a command sent it with credentials, and no answer came"
    return [UnknownWrite(tool=write.method, arguments=write.url, why=why) for write in lost]
