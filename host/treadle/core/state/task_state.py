"""All that is known of a task after some of its events."""

from __future__ import annotations

from dataclasses import dataclass, field

from treadle.core import events as ev
from treadle.core.budget.limits import Tally
from treadle.core.policy import Policy
from treadle.core.state.approvals import Approvals
from treadle.core.state.children import Children
from treadle.core.state.commands import Commands
from treadle.core.state.conversation import Conversation
from treadle.core.state.messages import Messages
from treadle.core.state.model_calls import ModelCalls
from treadle.core.state.outcome import Outcome
from treadle.core.state.parking import Parking
from treadle.core.state.progress import Progress
from treadle.core.state.sandbox import Sandbox
from treadle.core.state.spending import Spending
from treadle.core.state.streaks import Streaks
from treadle.core.state.syncs import Syncs
from treadle.core.state.thread import Thread
from treadle.core.state.writes import Writes
from treadle.core.values import ToolSpec


@dataclass(slots=True)
class State:
    """Anything may read it. Only `fold.apply` changes it, and changes a part only through that part's methods.

    It is plain data, which comes back from JSON the same in any process: a long thread's is saved as a snapshot.
    """

    task: ev.TaskCreated  # In a thread, its trigger is the latest event's, and any stranger's event makes it untrusted.
    spending: Spending
    status: ev.Status = "queued"
    prepared: ev.TaskPrepared | None = None  # the model, prompt and tools; None until the first run has gathered them
    tools: dict[str, ToolSpec] = field(default_factory=dict)  # all of `prepared`'s, by name
    policy: Policy | None = None  # the operator's rules, as last journalled
    attachments_shown: ev.AttachmentsShown | None = None  # the latest

    conversation: Conversation = field(default_factory=Conversation)
    messages: Messages = field(default_factory=Messages)
    thread: Thread = field(default_factory=Thread)
    model_calls: ModelCalls = field(default_factory=ModelCalls)
    writes: Writes = field(default_factory=Writes)
    approvals: Approvals = field(default_factory=Approvals)
    children: Children = field(default_factory=Children)
    parking: Parking = field(default_factory=Parking)
    sandbox: Sandbox = field(default_factory=Sandbox)
    commands: Commands = field(default_factory=Commands)
    syncs: Syncs = field(default_factory=Syncs)
    progress: Progress = field(default_factory=Progress)
    streaks: Streaks = field(default_factory=Streaks)
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def left(self) -> Tally:
        """What remains of the task's budget."""
        return self.spending.left

    @property
    def seconds_left(self) -> float:
        """Of running time. It can be negative."""
        return self.spending.budget.seconds - self.spending.spent.seconds

    @property
    def has_news(self) -> bool:
        """Whether a message or an event has come that the model has yet to read."""
        return bool(self.messages.unread or self.thread.waiting)

    @property
    def first_revision(self) -> bool:
        """Whether the loop must decide as the first release did, which it does to replay that release's journals."""
        return self.policy is None or self.policy.revision == 1
