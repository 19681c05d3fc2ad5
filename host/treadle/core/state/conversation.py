"""The history that the model sees. It only grows, and every call in it gets exactly one result."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import Any

from treadle.core import events as ev
from treadle.core import words
from treadle.core.budget.limits import message_bound, prefix_bound
from treadle.core.model import Prefix, Reply, Request
from treadle.core.values import AssistantMessage, Call, Image, Message, Result, ToolSpec, UserMessage

USUAL_DENSITY = 0.35  # tokens a byte, erring high
FEWEST_BYTES_A_TOKEN = 2  # in ordinary words and code
REPLIES_REMEMBERED = 8


@dataclass(slots=True)
class ReplySizes:
    """How much this model has been writing, which says how much room its next reply is likely to need."""

    latest: list[int] = field(default_factory=list)  # output tokens
    most_thinking: int = 0  # output tokens of one reply that its words and calls do not account for
    cut_off: bool = False  # the last reply was

    def note(self, reply: Reply) -> None:
        self.cut_off = reply.ending == "max_tokens"
        if reply.usage:
            visible = len(reply.text) + sum(len(call.name + json.dumps(call.arguments)) for call in reply.calls)
            self.latest.append(reply.usage.output)
            del self.latest[:-REPLIES_REMEMBERED]
            self.most_thinking = max(self.most_thinking, reply.usage.output - visible // FEWEST_BYTES_A_TOKEN)


@dataclass(slots=True)
class Conversation:
    """The messages so far, what the next one will hold, and what is known of their size in tokens."""

    prefix: Prefix = field(default_factory=lambda: Prefix(""))
    messages: list[Message] = field(default_factory=list)  # whole rounds, so the last is a reply
    calls: tuple[Call, ...] = ()  # of that reply
    results: dict[str, Result] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # words that wait for the next request
    pictures: list[Image] = field(default_factory=list)  # and attached pictures that do
    used_ids: set[str] = field(default_factory=set)  # of calls, in this conversation and those before it
    outputs_numbered: int = 0  # each call before those of the last reply took a number, as did each clipped check
    summary: str | None = None  # the model's, which waits to open a fresh conversation
    overflowed: bool = False  # the provider says that it no longer fits, so it must be compacted
    known_tokens: int = 0  # the provider's figure for the history up to some reply
    known_bytes: int = 0  # the size of that same part
    new_bytes: int = 0  # the size of the history after it
    hidden_tokens: int = 0  # that reply's own, since hidden thinking can count for more than its bytes
    cached_tokens: int = 0  # what the last prompt read from the cache
    written_tokens: int = 0  # and what it wrote there
    replies: ReplySizes = field(default_factory=ReplySizes)
    density: float = USUAL_DENSITY  # tokens a byte
    cache: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # see Request.cache

    def restart(self, prefix: Prefix) -> None:
        """Begin a new conversation. Notes that were never sent wait for its first request."""
        self.outputs_numbered += len(self.calls)
        self.prefix, self.messages, self.calls, self.results, self.cache = prefix, [], (), {}, {}
        self.known_tokens = self.known_bytes = self.hidden_tokens = self.cached_tokens = self.written_tokens = 0
        self.new_bytes = prefix_bound(prefix)

    def compact(self, opening: str) -> None:
        """Start afresh, with this first message in place of the history."""
        self.restart(self.prefix)
        self.open_with(opening)
        self.summary, self.overflowed = None, False

    def open_with(self, opening: str) -> None:
        """The opening of a fresh conversation already holds the notes that were waiting."""
        self.notes = [opening]

    def can_withhold(self, tool: str | None) -> bool:
        """Only before the first reply, since a provider binds each reply to the tools that it was given."""
        return not self.messages and any(offered.name == tool for offered in self.prefix.tools)

    def withhold(self, tool: str | None) -> None:
        """Start again without a tool whose definition the provider refused."""
        self.restart(replace(self.prefix, tools=tuple(each for each in self.prefix.tools if each.name != tool)))

    def add_note(self, text: str, pictures: tuple[Image, ...] = ()) -> None:
        """Words for the model, which go with the next request."""
        self.notes.append(text)
        self.pictures += pictures

    def add_after_prompt(self, text: str) -> None:
        """Before the first request, whose first note is the prompt."""
        self.notes.insert(1, text)

    def add_result(self, call_id: str, result: Result) -> None:
        self.results[call_id] = result

    def note_summary(self, summary: str) -> None:
        """Make the loop's next step a compaction from this summary."""
        self.summary = summary

    def note_overflow(self, worth_compacting: bool) -> None:
        """The provider said that the prompt is too long."""
        self.overflowed = worth_compacting

    def count_kept_output(self, clipped: ev.Clipped | None) -> None:
        """A check's or a command's text, if it was clipped, has taken the next output id."""
        self.outputs_numbered += clipped is not None

    def change_model(self, tools: tuple[ToolSpec, ...]) -> None:
        """Start afresh. What was learned of the last model, and any tool that it refused, says nothing of this one."""
        self.restart(replace(self.prefix, tools=tools))
        self.replies, self.density = ReplySizes(), USUAL_DENSITY

    @property
    def pending(self) -> list[Call]:
        """The calls of the last reply that have no result yet."""
        return [call for call in self.calls if call.id not in self.results]

    def call(self, call_id: str) -> Call | None:
        """One of the last reply's calls, as the model wrote it."""
        return next((call for call in self.calls if call.id == call_id), None)

    def output_id(self, call_id: str | None = None) -> str:
        """Under which to keep the whole of a clipped text: that call's result, or else a check's or a command's."""
        position = [call.id for call in self.calls].index(call_id) if call_id else 0
        return f"out-{self.outputs_numbered + position + 1}"

    def message_for(self, purpose: ev.Purpose, reason: str | None) -> UserMessage:
        """The next message, with whatever the loop must add for a call of this purpose."""
        if purpose == "checkpoint":
            return self.next_message(words.CHECKPOINT.format(reason=reason))
        if purpose == "compaction":
            return self.next_message(words.SUMMARISE)
        return self.next_message() if self.calls or self.notes else self.next_message(words.GO_ON)

    def next_message(self, *extra: str) -> UserMessage:
        """The results that the last reply is owed, which must all be in, then the notes."""
        results = tuple((call, self.results[call.id]) for call in self.calls)
        return UserMessage(results, (*self.notes, *extra), tuple(self.pictures))

    def request(self, message: UserMessage, max_tokens: int, may_call: bool) -> Request:
        """The whole history and `message`, for a model."""
        return Request(self.prefix, [*self.messages, message], max_tokens, may_call, self.used_ids, self.cache)

    def bound(self, message: UserMessage) -> int:
        """The next prompt has at most this many tokens."""
        return self.known_tokens + self.hidden_tokens + self.new_bytes + message_bound(message)

    def estimate(self, message: UserMessage) -> int:
        """The next prompt's likely tokens, erring high. Good for the window, never for money."""
        return self.known_tokens + self.hidden_tokens + int(self.density * (self.new_bytes + message_bound(message)))

    def likely_cached(self) -> int:
        """Tokens that the next step should find in the cache. Writes that were never read back promise nothing."""
        cache_works = self.cached_tokens > 0 or len(self.messages) <= 2
        return self.cached_tokens + self.written_tokens if cache_works else 0

    def extend(self, message: UserMessage, notes_sent: int, reply: Reply) -> None:
        """Add a round: the message that was sent, which held the first `notes_sent` notes, and its reply."""
        self.outputs_numbered += len(self.calls)
        answer = AssistantMessage(reply.text, reply.calls, reply.native)
        self.messages += (message, answer)
        self.calls, self.results = reply.calls, {}
        self.used_ids.update(call.id for call in reply.calls)
        del self.notes[:notes_sent], self.pictures[: len(message.images)]
        self.replies.note(reply)
        self.new_bytes += message_bound(message)
        if reply.usage:
            self.known_tokens, self.known_bytes = reply.usage.prompt, self.known_bytes + self.new_bytes
            self.new_bytes, self.hidden_tokens = 0, reply.usage.output
            self.cached_tokens, self.written_tokens = reply.usage.cache_read, reply.usage.cache_write
            self.density = min(1.0, max(USUAL_DENSITY, 1.3 * self.known_tokens / self.known_bytes))
        self.new_bytes += message_bound(answer)
