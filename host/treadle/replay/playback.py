"""A Journal made of a recording. What the loop appends is compared with the recorded event, which is then folded.

Much in a journal is not the loop's doing. An *outside event* (a message, a decision, a child's report) is folded in at
the next append, as the real journal does. What was *imposed* (a cut, a hold for the daily cap, new rules) halts the
loop, is folded in, and the loop starts again from the journal, as it does after a crash.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeVar

from treadle.core import events as ev
from treadle.core.loop import advance
from treadle.core.own_tools import real_call
from treadle.core.policy import Policy
from treadle.core.ports import Overtaken, Reserved, World
from treadle.core.state import apply, fold
from treadle.core.tools import InputNeeded
from treadle.core.values import Call, Result
from treadle.replay.divergence import Divergence, describe, same, sides
from treadle.replay.transcript import Entry, Recording

E = TypeVar("E", bound=ev.Event)
Rules = Callable[[Policy], Policy]  # from the recorded policy to the one to replay under

OUTSIDE_EVENTS = tuple(kind for kind in ev.OUTSIDE if kind is not ev.RunCut)
RESULTS = (ev.ToolFinished, ev.ApprovalRequested)
UNANSWERED = Result(text="The run was cut during this read.")


class Halt(Exception):
    """The loop can go no further: the recording ends, imposes something, or differs."""


class Playback:
    def __init__(self, recording: Recording, rules: Rules) -> None:
        self.state = fold([recording.task])
        self.steps = 0
        self.divergence: Divergence | None = None
        self.unclipped: dict[str, str] = {}  # what the loop is about to clip, by output id
        self._rules, self._ahead = rules, deque(recording.entries[1:])
        self._confirmed: set[int] = set()  # results that the loop gave before their turn
        self._unanswered: set[str] = set()

    async def play(self, world: World) -> None:
        while self._ahead and not self.divergence:
            try:
                if self.state.status == "running":
                    await advance(self, world)
                else:
                    self._fold_next()
            except* Halt:
                self._unanswered.clear()
                if not self.divergence:
                    self._fold_outside_events()
                    if self._ahead:
                        self._fold_next()

    # What the loop calls.

    async def record(self, event: ev.Event) -> None:
        entry = self.upcoming()
        if isinstance(event, RESULTS):
            if isinstance(event, ev.ToolFinished) and event.result == UNANSWERED:
                return
            entry = self._outcome_of(event.call_id) or entry
        if entry.seq in self._confirmed:  # Given twice, so the loop will not give those before it first.
            self._ahead.remove(entry)
            apply(self.state, entry.event)
            return
        self._compare(entry, event)
        # Reads side by side may finish in any order, and are folded in the recorded one.
        self._confirmed.add(entry.seq)
        while (first := next(self._loop_events_ahead(), None)) and first.seq in self._confirmed:
            self._fold_outside_events()
            self._fold_next()

    async def decide(self, *events: ev.Event) -> bool:
        self.upcoming()
        if self._fold_outside_events():
            return False
        for event in events:
            self._compare(self.upcoming(), event)
            self._fold_next()
        return True

    async def reserve(self, called: ev.ModelCalled, least: int) -> Reserved | Overtaken:
        return Reserved() if await self.decide(called) else Overtaken()

    async def settled(self) -> bool:
        return False

    # What the recorded world asks.

    def upcoming(self) -> Entry:
        """The next event that the loop must produce."""
        entry = next(self._loop_events_ahead(), None)
        if entry is None or self.divergence or self._imposed(entry.event):
            raise Halt
        return entry

    def expect(self, kinds: tuple[type[E], ...], doing: str) -> E:
        entry = self.upcoming()
        if not isinstance(entry.event, kinds):
            self.diverge(entry, [doing])
        return entry.event

    def answer_to(self, call: Call) -> Entry | None:
        """What the tool said. None for a read that was still under way, beside others, when the run was cut."""
        first, entry = self.upcoming(), self._outcome_of(call.id)
        match entry and entry.event:
            case ev.ToolFinished(source="tool") | ev.ApprovalRequested(input=InputNeeded()):
                return entry
            case None if call.id not in self._unanswered:
                self._unanswered.add(call.id)
                return None
        return self.diverge(entry or first, [f"{call.name} runs"], call_id=call.id)

    def next_event_about(self, call_id: str) -> ev.Event | None:
        for entry in self._ahead:
            if isinstance(entry.event, ev.ModelReplied):
                break
            if getattr(entry.event, "call_id", None) == call_id:
                return entry.event
        return None

    def diverge(
        self, entry: Entry, now: list[str], recorded: list[str] | None = None, call_id: str | None = None
    ) -> NoReturn:
        call = next((real_call(call) for call in self.state.conversation.calls if call.id == call_id), None)
        begins_a_step = isinstance(entry.event, ev.ModelCalled) and not call
        step = self.steps + 1 if begins_a_step else self.steps
        found = Divergence(step, entry.seq, call, recorded or describe(entry.event), now)
        self.divergence = self.divergence or found
        raise Halt

    def _compare(self, entry: Entry, event: ev.Event) -> None:
        """Diverge unless what the loop produced amounts to what was recorded."""
        recorded, whole = entry.event, None
        if isinstance(recorded, ev.ToolFinished) and isinstance(event, ev.ToolFinished):
            whole = self.unclipped.pop(event.clipped.id, None) if event.clipped else None
            if event.source == recorded.source and self._clip_cannot_be_checked(entry, whole or event.result.text):
                event = event.model_copy(update={"result": recorded.result, "clipped": recorded.clipped})
        if not same(recorded, event):
            old, new = sides(recorded, event, (entry.whole, whole if entry.whole else None))
            self.diverge(entry, new, old, _call_id(event, recorded))

    def _clip_cannot_be_checked(self, entry: Entry, text: str) -> bool:
        """The tool gave the recorded text, but the whole of it or the rules that clipped it are not on record."""
        return entry.result.text == text and (entry.only_a_clip or self._rules_changed_meanwhile())

    def _imposed(self, event: ev.Event) -> bool:
        """Whether the event came of the surroundings, so that the loop cannot be expected to produce it again."""
        failure = self.state.model_calls.failure
        match event:
            case ev.Held(kind="delegate" | "wait"):
                return False
            case ev.Held(kind="provider"):  # The loop's own answer to a failure, or else the provider's breaker.
                return failure is None or self.state.seconds_left <= 0
            case ev.Stopped(status="failed"):  # By a fault in the surroundings, such as a missing key.
                return not (self.state.outcome.due_stop or failure)
        return isinstance(event, ev.RunCut | ev.PolicyNoted | ev.Held | ev.SandboxLost | ev.AttachmentsShown)

    def _rules_changed_meanwhile(self) -> bool:
        """A reload during a call governs how its result is clipped, but is noted only after it."""
        later = (entry.event for entry in self._loop_events_ahead())
        noted = next((event for event in later if not isinstance(event, (*RESULTS, ev.RunCut, ev.Held))), None)
        return isinstance(noted, ev.PolicyNoted) and self._rules(noted.policy) != self.state.policy

    def _outcome_of(self, call_id: str) -> Entry | None:
        for entry in self._loop_events_ahead():
            if not isinstance(entry.event, RESULTS):
                break
            if entry.event.call_id == call_id:
                return entry
        return None

    def _loop_events_ahead(self) -> Iterator[Entry]:
        return (entry for entry in self._ahead if not isinstance(entry.event, OUTSIDE_EVENTS))

    def _fold_outside_events(self) -> bool:
        before = len(self._ahead)
        while self._ahead and isinstance(self._ahead[0].event, OUTSIDE_EVENTS):
            self._fold_next()
        return len(self._ahead) < before

    def _fold_next(self) -> None:
        event = self._ahead.popleft().event
        if isinstance(event, ev.PolicyNoted):
            event = event.model_copy(update={"policy": self._rules(event.policy)})
        elif isinstance(event, ev.ModelReplied):
            self.steps += 1
        apply(self.state, event)


def _call_id(event: ev.Event, other: ev.Event) -> str | None:
    """The tool call that either event is about, if any."""
    return getattr(event, "call_id", None) or getattr(other, "call_id", None)
