"""A recording as a script for another model: which calls are to come, what each gave, and what people said."""

from __future__ import annotations

import json
from collections import deque
from dataclasses import dataclass
from itertools import takewhile

from treadle.core import events as ev
from treadle.core.model import Reply
from treadle.core.state import apply, fold
from treadle.core.values import Call, Result
from treadle.replay.divergence import Divergence, told
from treadle.replay.transcript import Recording

Heard = str | ev.AttachmentsShown


@dataclass
class Turn:
    step: int
    seq: int
    heard: list[Heard]  # from a person, a thread, `sync` or the verifier, since the turn before
    text: str
    calls: list[Call]  # that the new model has yet to make


class Script:
    """Models differ in how many calls they make at once, so only the order counts. A turn's reads may swap."""

    def __init__(self, recording: Recording, any_answer: bool) -> None:
        self.turns, self._recorded = _turns(recording)
        opening = takewhile(lambda entry: not isinstance(entry.event, ev.ModelReplied), recording.entries)
        self.first_attachments = [entry.event for entry in opening if isinstance(entry.event, ev.AttachmentsShown)]
        self._tools, self._any_answer = recording.end.tools, any_answer
        self.results: dict[str, Result] = {}  # by the new model's call ids
        self.due = self.turns[0].heard if self.turns else []  # what it is to be told next
        self.steps = 0
        self.divergence: Divergence | None = None

    @property
    def over(self) -> bool:
        return bool(self.divergence or not self.turns)

    def compare(self, reply: Reply) -> None:
        """Move on past each call or answer that is as recorded, and note the first that is not."""
        for call in reply.calls or (None,):
            if self.over:
                return
            turn = self.turns[0]
            self.steps = turn.step
            if not (self._match(turn, call) if call else self._answers(turn, reply.text)):
                recorded = _move(turn.calls[0] if turn.calls else None, turn.text)
                self.divergence = Divergence(turn.step, turn.seq, None, recorded, _move(call, reply.text))
            elif self.turns and not turn.calls:
                self.turns.popleft()
                self.due += self.turns[0].heard if self.turns else []

    def _answers(self, turn: Turn, text: str) -> bool:
        return not turn.calls and (self._any_answer or text.split() == turn.text.split())

    def _match(self, turn: Turn, call: Call) -> bool:
        for index, recorded in enumerate(turn.calls):
            reads = (tool := self._tools.get(recorded.name)) and tool.read_only
            if index and not reads:
                break
            if (recorded.name, recorded.arguments) == (call.name, call.arguments):
                del turn.calls[index]
                if recorded.id in self._recorded:
                    self.results[call.id] = self._recorded[recorded.id]
                else:  # The recording ends here, as when the task waits for an approval.
                    self.turns.clear()
                return True
            if not reads:
                break
        return False


def _turns(recording: Recording) -> tuple[deque[Turn], dict[str, Result]]:
    state = fold([recording.task])
    turns: deque[Turn] = deque()
    results: dict[str, Result] = {}
    said: list[Heard] = []
    heard: list[Heard] = []
    step = 0
    for entry in recording.entries[1:]:
        asking, notes = state.model_calls.in_flight, len(state.conversation.notes)
        apply(state, entry.event)
        results |= state.conversation.results
        match entry.event:
            case ev.Resumed(message=str()) | ev.EventTaken() | ev.Checked(passed=False):
                said += state.conversation.notes[-1:]
            case ev.Synced():
                said += state.conversation.notes[notes:]
            case ev.AttachmentsShown() as shown if step:
                said.append(shown)
            case ev.ModelCalled(purpose="step"):
                heard, said = heard + said, []
            case ev.ModelReplied(reply=reply):
                step += 1
                if asking and asking.purpose == "step" and acted_on(reply):
                    turns.append(Turn(step, entry.seq, heard, reply.text, list(reply.calls)))
                    heard = []
    return turns, results


def acted_on(reply: Reply) -> bool:
    """After any other reply, the loop just asks again or stops."""
    return reply.ending in ("end", "pause") if reply.calls else reply.ending == "end" and bool(reply.text.strip())


def _move(call: Call | None, text: str) -> list[str]:
    if call is None:
        return told("the model answers", text.strip())
    return told(
        f"the model calls {call.name}", json.dumps(call.arguments, indent=1, ensure_ascii=False, sort_keys=True)
    )
