"""What people have been asked about a task's calls, and what they decided."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from treadle.core import events as ev
from treadle.core.tools import Answer


class Decided(NamedTuple):
    request: ev.ApprovalRequested  # what the person was shown
    decision: ev.ApprovalDecided


@dataclass(slots=True)
class Approvals:
    open: dict[str, ev.ApprovalRequested] = field(default_factory=dict)  # by approval id
    decided: dict[str, Decided] = field(default_factory=dict)  # by call id, until that call has its result
    requested: int = 0  # how many in all, which makes each id unique
    always: set[str] = field(default_factory=set)  # tools that are approved for the rest of the task

    def last_shown(self, call_id: str) -> ev.ApprovalRequested | None:
        """The latest request about this call that a person has decided."""
        decided = self.decided.get(call_id)
        return decided.request if decided else None

    def denial_of(self, call_id: str) -> ev.ApprovalDecided | None:
        """The decision, if the call was denied or its approval expired. Declining a server's question is no denial."""
        decided = self.decided.get(call_id)
        refused = decided and decided.decision.decision != "approve" and not decided.request.input
        return decided.decision if decided and refused else None

    def answer_for_server(self, call_id: str) -> Answer | None:
        """What a person said to the question that the server put when this call was first sent."""
        request, decision = self.decided.get(call_id, (None, None))
        if not (request and request.input and decision):
            return None
        content = (decision.answer or {}) if decision.decision == "approve" else None
        return Answer(ticket=request.input.ticket, content=content)

    def request(self, request: ev.ApprovalRequested) -> None:
        self.open[request.id] = request
        self.requested += 1

    def decide(self, decision: ev.ApprovalDecided) -> ev.ApprovalRequested:
        """Close an open approval, and return it."""
        request = self.open.pop(decision.id)
        self.decided[request.call_id] = Decided(request, decision)
        if decision.always and decision.decision == "approve":
            self.always.add(request.tool)
        return request

    def use_up(self, call_id: str) -> None:
        """The call has its result, so the decision on it covers nothing more."""
        self.decided.pop(call_id, None)

    def keep_decisions_on(self, call_ids: Iterable[str]) -> None:
        """Forget the decisions on all other calls."""
        self.decided = {call_id: self.decided[call_id] for call_id in call_ids if call_id in self.decided}

    def revoke_always(self) -> None:
        self.always = set()

    def withdraw_open(self) -> None:
        self.open = {}
