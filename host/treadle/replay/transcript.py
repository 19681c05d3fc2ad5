"""Reading a transcript: what `treadle log ID --jsonl` wrote, whole and in order, or a message that says why not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from pydantic import ValidationError
from pydantic_core import from_json

from treadle.core import events as ev
from treadle.core.state import State, apply, fold
from treadle.core.values import Json, Result
from treadle.errors import TreadleError

MAX_TRANSCRIPT_BYTES = 512 * 2**20
AGAIN = "Save it again with `treadle log ID --jsonl > FILE`."


@dataclass(frozen=True, slots=True)
class Entry:
    seq: int
    event: ev.Event
    whole: str | None = None  # the full text of a clipped result

    @property
    def only_a_clip(self) -> bool:
        return isinstance(self.event, ev.ToolFinished) and self.event.clipped is not None and self.whole is None

    @property
    def result(self) -> Result:
        """What the tool gave, as far as the transcript has it."""
        assert isinstance(self.event, ev.ToolFinished)
        return self.event.result.model_copy(update={"text": self.whole or self.event.result.text})


@dataclass(frozen=True)
class Recording:
    entries: tuple[Entry, ...]
    end: State  # after the last of them

    @property
    def task(self) -> ev.TaskCreated:
        """As it began. In `end`, a thread's later events may have changed its trigger and its trust."""
        created = self.entries[0].event
        assert isinstance(created, ev.TaskCreated)
        return created


def read(file: BinaryIO, name: str) -> Recording:
    data = file.read(MAX_TRANSCRIPT_BYTES + 1)
    if len(data) > MAX_TRANSCRIPT_BYTES:
        raise TreadleError(f"{name} is over the limit of {MAX_TRANSCRIPT_BYTES // 2**20} MB. Replay the task by id.")
    if b"\0" in data[:100]:
        raise TreadleError(f"{name} is UTF-16 (as `>` writes in Windows PowerShell) or binary. Save it as UTF-8.")
    try:
        return parse(data.decode("utf-8-sig"), name)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TreadleError(f"{name}, line {line}: the text is not UTF-8, or is cut short. {AGAIN}") from None


def parse(text: str, name: str) -> Recording:
    entries: list[Entry] = []
    state: State | None = None
    for where, fields in _objects(text, name):
        if not entries:
            _check_opening(fields, where)
        entry = _entry(fields, len(entries) + 1, where)
        entries.append(entry)
        if state is None:
            state = fold([entry.event])
        elif not _follows(state, entry.event):
            raise TreadleError(f"{where}: {entry.event.type} cannot follow the events before it. {AGAIN}")
    if state is None:
        raise TreadleError(f"{name} is empty. {AGAIN}")
    return Recording(tuple(entries), state)


def _objects(text: str, name: str) -> Iterator[tuple[str, Json]]:
    for number, line in enumerate(text.split("\n"), 1):  # Not splitlines(): JSON strings may hold U+2028.
        if not line.strip():
            continue
        where = f"{name}, line {number}"
        try:
            fields = from_json(line, allow_inf_nan=False)
        except ValueError as error:
            cause = "is cut short" if "EOF" in str(error) and line.strip() not in "{[" else "is not one whole event"
            raise TreadleError(f"{where} {cause}. A transcript has one JSON object a line. {AGAIN}") from None
        if not isinstance(fields, dict) or not isinstance(fields.get("type"), str):
            raise TreadleError(f"{where} is not an event of a Treadle transcript. {AGAIN}")
        if not fields["type"].startswith("live_"):  # Streamed text, which the reply repeats.
            yield where, fields


def _check_opening(fields: Json, where: str) -> None:
    if fields["type"] != "task_created":
        raise TreadleError(f"{where}: a transcript opens with task_created, so its start is missing. {AGAIN}")
    if isinstance(version := fields.get("format"), int) and version > ev.FORMAT:
        raise TreadleError(
            f"{where}: the transcript has format {version}, and this Treadle reads {ev.FORMAT}. Upgrade."
        )


def _entry(fields: Json, seq: int, where: str) -> Entry:
    if seq > 1 and fields["type"] == "task_created":
        raise TreadleError(f"{where}: a second task begins here. Give each task a file of its own.")
    if fields.get("seq") != seq:
        found = repr(fields["seq"])[:20] if "seq" in fields else "missing"
        raise TreadleError(f"{where}: seq is {found} where {seq} is due, so lines are lost or out of order. {AGAIN}")
    try:
        event = ev.EVENT.validate_python(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] == "union_tag_invalid":
            raise TreadleError(f"{where}: unknown event {fields['type'][:40]!r}. Upgrade Treadle.") from None
        raise TreadleError(f"{where}: {'.'.join(map(str, fault['loc']))[:100]}: {fault['msg']}. {AGAIN}") from None
    return Entry(seq, event, whole if isinstance(whole := fields.get("whole"), str) else None)


def _follows(state: State, event: ev.Event) -> bool:
    """Folds the event in, if a journal could hold it here."""
    between_runs = (*ev.OUTSIDE, ev.Stopped, ev.ModelFailed, ev.AttachmentsShown)  # the last, under `replay --model`
    if state.status != "running" and not isinstance(event, between_runs):
        return False
    try:
        apply(state, event)
    except (AssertionError, LookupError, StopIteration):
        return False
    return True
