"""A task and an approval as the store keeps them, for lists and queues. Each field is a column of the same name.

A row follows from the task's events (see `status.py`), so that nobody need read a journal to learn where a task is.
A run keeps its row from one append to the next, so nothing that an append reads may change without an event.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

from treadle.core import events as ev

# Why a queued task waits: the kind of its `Held` event, or "key" while another task has its key. Empty if it does not.
Hold = Literal[ev.HoldKind, "key", ""]
Decision = Literal["approve", "deny", "expire", "withdrawn"]  # the last, when its task ended or woke first


class TaskRow(NamedTuple):
    """A tuple, since every append makes one and a dataclass of this size is several times dearer."""

    n: int  # rises with each new task
    id: str
    agent: str
    trigger_name: str | None  # the one that started it
    turn_trigger: str | None  # the one that pays now. It is the same, until a thread takes another's event.
    parent: str | None
    payer: str  # the outermost agent, to which the ledger books the spend
    lane: str  # TRIGGER/AGENT; the lanes take turns
    task_key: str | None  # tasks that share one go one at a time
    submitted_by: str | None  # a named token
    thread: str | None  # later events with this name and agent go on with it
    events_waiting: int  # those of its thread's that the loop has yet to take
    prompt: str  # only its beginning
    workspace: str
    created_at: float
    updated_at: float
    seq: int  # how many events it has

    status: ev.Status
    reason: str | None  # for people. Code goes by `hold` and `escalated_for`.
    result: str | None
    hold: Hold
    not_before: float | None  # when a queued task is due; None until something wakes it
    queued_at: float  # the clock's reading when `not_before` was set
    outage: str | None  # how its model last failed, until it answers; empty if only others' calls have failed
    need: str | None  # JSON: what a budget or cap lacks for it to go on
    unknown_writes: str | None  # JSON: the writes that may or may not have taken effect
    network: str | None  # JSON: the hosts that its commands reached, and more; see `network.NetworkUse`
    attachments: str | None  # JSON, like the next; see `files.py`
    files: str | None  # those that it has delivered
    metadata: str | None  # JSON: its submitter's own

    model: str | None
    first_model: str | None  # set once it has fallen back
    budget: str  # JSON
    steps: int
    tokens: int
    nano_usd: int

    generation: int  # rises each time that it is queued, which fences out whoever ran it before
    attempt: int  # rises with each takeover within a generation
    dispatched: int  # in a cluster, the last generation that was handed to Temporal
    owner: str | None  # the process that is running it
    pinned: str | None  # the foreground process that alone may run it

    verified: bool | None
    estimated: bool  # some of its usage was never reported, and was charged as reserved
    cancelling: bool  # it is running, and has been asked to stop
    is_trial: bool  # `eval` or `replay` started it

    @property
    def key(self) -> str | None:
        """As its trigger's template gave it: `task_key` begins with the trigger's name. A sub-agent has none."""
        return None if self.parent else (self.task_key or "").partition("/")[2] or None

    @property
    def has_ended(self) -> bool:
        """Whether only a resume would make it go on."""
        return self.status in ev.ENDED

    @property
    def has_clone(self) -> bool:
        """Whether its workspace is a clone that was made for it. A sub-agent shares its parent's."""
        return self.workspace.endswith(f"/clones/{self.id}")

    @property
    def escalated_for(self) -> ev.EscalationReason | None:
        """Why it needs a person. With any other status, `reason` is only words."""
        return cast(ev.EscalationReason, self.reason) if self.status == "escalated" else None


@dataclass(frozen=True, slots=True)
class ApprovalRow:
    id: str
    task_id: str
    request: str  # JSON: the `ApprovalRequested` event
    created_at: float
    expires_at: float | None
    decision: Decision | None  # None while it is open
    decided_by: str | None
    answer: str | None  # to a question

    @property
    def is_question(self) -> bool:
        """Whether the model asks it, with `ask_user`."""
        return json.loads(self.request).get("question") is not None
