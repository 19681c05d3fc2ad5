"""What the made-up world saw. The invariants judge these records, and not Treadle's own accounts.

Every `at` is true time. A job is a task as the world knows it: by the name in its prompt.
"""

import json
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

ENDED = ("done", "failed", "cancelled", "escalated")


@dataclass(frozen=True)
class Event:
    name: str
    trigger: str | None
    untrusted: bool

    def __repr__(self):
        return self.name


@dataclass(eq=False)
class Job:
    name: str
    agent: str
    workspace: Path
    parent: "Job | None" = None
    trigger: str | None = None  # in a thread, that of the latest event that its model was sent
    key: str | None = None
    budgets: list = field(default_factory=list)  # each set of totals that the operator has given, and when
    task_id: str | None = None  # once Treadle has acknowledged it
    # When the world last answered it. Whatever it does next is decided later, under rules in force since then.
    answered_at: float = 0.0
    events: tuple = ()  # all that its thread is to have, in order

    @property
    def allowance(self):
        """Its first budget, which each event of a thread brings again."""
        return self.budgets[0][1]

    @property
    def lineage(self):
        """Outermost first."""
        return [*self.parent.lineage, self] if self.parent else [self]

    def is_in_line_with(self, other):
        return self in other.lineage or other in self.lineage

    def budget_at(self, moment=float("inf")):
        return next((budget for at, budget in reversed(self.budgets) if at <= moment), {})

    def __repr__(self):
        return self.name


def signature(tool, arguments):
    """Equal for two calls that ask for the same thing."""
    return f"{tool} {json.dumps(arguments, sort_keys=True)}"


@dataclass(eq=False)
class Record:
    job: Job
    at: float = field(init=False, repr=False)


@dataclass(eq=False)
class Billed(Record):
    nano_usd: int
    tokens: int
    decided_after: float
    trigger: str | None


@dataclass(eq=False)
class Prompted(Record):
    """A request reached the provider."""

    messages: frozenset  # of the operator's, that it held
    events: tuple  # of its thread's, as often and in the order that it held them
    notes: frozenset
    is_step: bool


@dataclass(eq=False)
class Sent(Record):
    """An event was sent for the first time."""

    event: Event


@dataclass(eq=False)
class Acknowledged(Record):
    event: Event


@dataclass(eq=False)
class Called(Record):
    """The model called `wait`, `ask_user` or `remember`."""

    call_id: str
    tool: str
    arguments: dict


@dataclass(eq=False)
class Told(Record):
    """The model was sent the result of such a call."""

    call_id: str
    text: str
    is_error: bool


@dataclass(eq=False)
class Answered(Record):
    """The operator answered the model's question."""

    question: str
    text: str
    acknowledged: bool = False


@dataclass(eq=False)
class Replied(Record):
    """The model's reply to a step."""

    answer: str | None  # if it said that it had finished


@dataclass(eq=False)
class Asked(Record):
    """The model asked for a write."""

    call: str


@dataclass(eq=False)
class Effect(Record):
    """A write took place."""

    tool: str
    call: str
    decided_after: float
    lines_lost: tuple = ()  # from a file that it replaced


@dataclass(eq=False)
class Screened(Record):
    """A hook ran. The verdict is the one that it gives in its own agent's environment."""

    call: str
    hook: str
    verdict: str
    reason: str


@dataclass(eq=False)
class Verified(Record):
    """The verifier's command ran."""

    passed: bool
    tampered: bool


@dataclass(eq=False)
class Published(Record):
    """The finish command had its effect."""


@dataclass(eq=False)
class Approved(Record):
    tool: str
    call: str
    reason: str  # this and the preview are what the operator was shown
    preview: str
    always: bool


@dataclass(eq=False)
class Messaged(Record):
    """Treadle acknowledged a message from the operator."""

    text: str


@dataclass(eq=False)
class Reran(Record):
    """The operator chose to run a finish command of unknown outcome again."""


@dataclass(eq=False)
class Excused(Record):
    """The world gave the job a reason to end in this status."""

    status: str


@dataclass(eq=False)
class Claimed(Record):
    """Treadle stored a new status. It is a claim to be checked, and no evidence."""

    task_id: str
    status: str
    reason: str | None
    result: str | None = field(repr=False)
    verified: bool

    @property
    def gist(self):
        return self.task_id, self.status, self.reason


class Records:
    def __init__(self, clock):
        self._clock = clock
        self._by_kind = defaultdict(list)
        self.jobs = {}
        self.claims = {}  # the latest for each job
        self.idle_seconds = 0.0  # true time in which no task can have been running
        self.kills = 0
        self.clock_has_stepped = False
        self.notes = []  # the agent and name of each that the store has at the end
        self.faults = []  # that were plain at once, such as an exception in Treadle's log
        self.reached = Counter()  # situations, by name
        self._story = []

    @property
    def busy_seconds(self):
        return self._clock.true - self.idle_seconds

    def add(self, record):
        self._clock.advance(1e-8)  # So that what follows within one turn of the loop also follows in time.
        record.at = self._clock.true
        self._by_kind[type(record)].append(record)
        self._story.append((record.at, record))

    @contextmanager
    def unless_refused(self, record, refusal):
        """Record a request as it is made, since it may take effect even if no answer comes."""
        self.add(record)
        try:
            yield
        except refusal:
            self._by_kind[type(record)].remove(record)
            raise

    def reach(self, situation, detail=""):
        self.reached[situation] += 1
        self._story.append((self._clock.true, f"* {situation} {detail}"))

    def of(self, kind, job=None, after=-1.0, until=float("inf")):
        return [record for record in self._by_kind[kind] if after < record.at <= until and job in (None, record.job)]

    def claim(self, claimed):
        before = self.claims.get(claimed.job)
        if not before or before.gist != claimed.gist:
            self.claims[claimed.job] = claimed
            self.add(claimed)

    def story(self):
        return [f"{at:14.6f}  {what}" for at, what in self._story]
