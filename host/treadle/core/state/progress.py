"""What a task has done so far. It outlives each conversation, so that a checkpoint or a new one can tell of it."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field

from pydantic_core import to_json

from treadle.core import events as ev
from treadle.core.clip import READ_SKILL, head_and_tail
from treadle.core.untrusted import cut_to
from treadle.core.values import Call, Result

RECENT_CALLS = 12
MAX_REMEMBERED = 500  # writes, and denials
ARGUMENT_BYTES = 400
RESULT_BYTES = 200
MAX_SKILLS = 10

_sorted_json = json.JSONEncoder(sort_keys=True).encode
_readable_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(slots=True)
class Progress:
    recent: list[tuple[Call, Result]] = field(default_factory=list)
    # A line each, oldest first. Writes of unknown outcome are in `Writes` instead.
    written: list[str] = field(default_factory=list)
    denied: list[str] = field(default_factory=list)
    skills: dict[str, str] = field(default_factory=dict)  # the text of each that was read, by name, the latest last
    last_words: str = ""  # the model's latest checkpoint or remark
    last_summary: str = ""  # with which the present conversation began, if it is not the first
    nothing_new: bool = True  # no step has been taken since the start or the last checkpoint
    this_round: list[tuple[str, str]] = field(default_factory=list)  # the last reply's calls, and what each gave

    def note_reply(self, text: str, is_checkpoint: bool) -> None:
        """A reply has joined the conversation, and a new round of calls begins."""
        self.last_words = text or self.last_words
        self.nothing_new = is_checkpoint
        self.this_round = []

    def note_summary(self, summary: str) -> None:
        self.last_summary = summary

    def note_result(self, call: Call, finished: ev.ToolFinished) -> None:
        """Keep the call and its result for checkpoints, and for telling whether the round is a repeat."""
        result = finished.result
        self.recent.append((call, result))
        del self.recent[:-RECENT_CALLS]
        if call.name == READ_SKILL and not result.is_error and call.arguments.get("file") in (None, "SKILL.md"):
            self._note_skill(str(call.arguments.get("name")), result.text)
        gave = finished.clipped.digest if finished.clipped else result.text + "".join(i.data for i in result.images)
        self.this_round.append((call.name + _sorted_json(call.arguments), gave))

    def _note_skill(self, name: str, text: str) -> None:
        others = [(other, kept) for other, kept in self.skills.items() if other != name]
        self.skills = dict([*others, (name, text)][-MAX_SKILLS:])

    def note_effect(self, call: Call, finished: ev.ToolFinished, writes: bool) -> None:
        """Remember a write that was made, or a call that was denied."""
        if finished.source in ("gate", "hook", "person"):
            self.denied.append(call_line(call, finished.result, ARGUMENT_BYTES, RESULT_BYTES))
        elif writes and finished.source == "tool" and not finished.result.outcome_unknown:
            self.written.append(call_line(call, finished.result, ARGUMENT_BYTES, RESULT_BYTES))
        del self.denied[:-MAX_REMEMBERED], self.written[:-MAX_REMEMBERED]

    def fingerprint_of_round(self) -> str:
        """Equal for two replies that made the same calls and got the same results, in any order and any process."""
        return hashlib.blake2b(to_json(sorted(set(self.this_round))), digest_size=8).hexdigest()


def call_line(call: Call, result: Result, argument_bytes: int, result_bytes: int) -> str:
    """The result is quoted as JSON, so that nothing in it can pass for another line."""
    arguments = head_and_tail(_readable_json(call.arguments), argument_bytes).replace("\n\n", " ")
    outcome = "failed" if result.is_error else "gave"
    images = " (and images, which are not carried over)" if result.images else ""
    return f"{call.name[:100]} {arguments} {outcome}{images}: {quoted(result.text, result_bytes)}"


def quoted(text: str, room: int) -> str:
    """Cut after quoting, since escapes take room too."""
    return cut_to(_readable_json(text), room).replace("\n\n", " ")
