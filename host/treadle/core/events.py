"""Everything that can happen to a task. A journal is a list of these, and is all the state there is."""

from __future__ import annotations

from typing import Annotated, Any, Literal, get_args

from pydantic import Field, TypeAdapter, model_validator

from treadle.core import clock
from treadle.core.budget.limits import Budget, Need
from treadle.core.gates.concerns import Concern
from treadle.core.lifecycle.unknown_writes import UnknownWrite
from treadle.core.model import Effort, Failure, ModelInfo, Reply
from treadle.core.policy import Policy, Verify
from treadle.core.tools import InputNeeded
from treadle.core.values import Image, Json, Result, TaskFile, ToolSpec, Usage, Value, is_none

FORMAT = 1

Status = Literal["queued", "running", "waiting", "done", "failed", "cancelled", "escalated"]
ENDED = ("done", "failed", "cancelled", "escalated")
Purpose = Literal["step", "checkpoint", "compaction", "judge"]
# Who answered a call. Only the first means that it ran; the last, that its preview showed that it could not succeed.
Source = Literal["tool", "loop", "gate", "hook", "person", "preview"]
HoldKind = Literal["daily_usd", "provider", "config", "delegate", "wait", "drain", "other"]
Role = Literal["worker", "judge"]  # the model that does the task, or the one that judges it
FallbackCause = Literal["outage", "no_credit", "model_gone", "refused"]  # the last is a fallback's first answer
# Why a task is `escalated`. For the first five, the model is asked to write a checkpoint before it stops.
CheckpointReason = Literal["steps", "tokens", "usd", "seconds", "stuck"]
EscalationReason = Literal[CheckpointReason, "gave_up", "unverified", "outcome_unknown", "interrupted"]
CommandName = Literal["setup", "finish"]


class Happened(Value):
    """What every event has. Events are stored, so a new field needs a default, and none is ever renamed."""

    at: float = Field(default_factory=clock.now)
    # Running time since the run's last event, on the monotonic clock. Only a run's own events have it, and the first
    # release wrote none.
    elapsed: float | None = None


class AcceptedUnder(Value):
    """What the config had when a task was accepted. The task waits while any of it is missing."""

    files: tuple[str, ...] = ()  # those of treadle.toml and its agents' files that existed, within the config folder
    model_known: bool = True  # its model had a provider, a key and a price


class TaskCreated(Happened):
    """Always the first event: what was asked, of which agent, and on what budget."""

    type: Literal["task_created"] = "task_created"
    format: int = FORMAT
    id: str
    prompt: str
    workspace: str
    budget: Budget
    agent: str = "default"
    trigger: str | None = None
    foreground: bool = False  # started by `run` or `chat`, so no daemon takes it up unasked
    at_terminal: bool = False  # and a person was there, who could be asked
    untrusted: bool = False  # strangers wrote part of the prompt
    key: str | None = None  # one running task for each key
    clone_of: str | None = None  # `workspace` is a clone of this repository
    model: str | None = None  # this and the next two override the agent
    allow: tuple[str, ...] = ()
    verify: Verify | None = None
    parent: str | None = None
    ancestors: tuple[str, ...] = ()  # the agents above a delegated task, outermost first
    not_to_repeat: tuple[UnknownWrite, ...] = ()  # the writes of unknown outcome of the tasks above it
    accepted_under: AcceptedUnder = AcceptedUnder()
    eval_usd: float | None = None  # the cap that it shares with the other trials of its eval
    submitted_by: str | None = None  # the named token that submitted it, or its outermost parent
    thread: str | None = None  # later events with this name and agent go on with this task
    trigger_usd: float | None = None  # its trigger's `daily_usd` when it was accepted; kept only for a thread
    workspace_chosen: bool = False  # by the request, so it must stay under the agent's `workspaces`
    result_schema: Json | None = None  # which the answer must fit, as well as the agent's
    metadata: Json = {}  # the submitter's own; no model sees it
    attachments: tuple[TaskFile, ...] = ()
    attached_to: str | None = None  # for a sub-agent, the outermost task, which has the attachments

    @property
    def lineage(self) -> tuple[str, ...]:
        """Every agent whose rules bind the task, outermost first."""
        return (*self.ancestors, self.agent)

    @property
    def is_trial(self) -> bool:
        """Whether `eval` or `replay` started it. No real trigger has a colon in its name."""
        return ":" in (self.trigger or "")


class RunStarted(Happened):
    """A worker has claimed the task. The run lasts until the task stops, is held or is cut."""

    type: Literal["run_started"] = "run_started"


class RunCut(Happened):
    """The run ended in mid-step, so whatever was in flight is lost."""

    type: Literal["run_cut"] = "run_cut"
    why: Literal["crash", "shutdown", "cancel"]


class TaskPrepared(Happened):
    """What stays fixed for the task's life. Only a fallback changes its models."""

    type: Literal["task_prepared"] = "task_prepared"
    model: ModelInfo
    system: str
    briefing: str = ""  # the date, the sandbox, the budget and the checks; it follows the prompt in each conversation
    effort: Effort | None = None
    tools: tuple[ToolSpec, ...] = ()
    deferred: tuple[ToolSpec, ...] = ()  # reached through search_tools and call_tool
    verify: Verify | None = None
    judge: ModelInfo | None = None
    protected: dict[str, str] = {}  # path -> digest
    warnings: tuple[str, ...] = ()
    last_note: int = 0  # the number of the agent's newest note, when `briefing` was written

    @property
    def judge_is_named(self) -> bool:
        """If not, the task's own model is the judge."""
        return bool(self.verify and self.verify.model)


class AttachmentsShown(Happened):
    """The model is told of new attachments, or that they are now in another folder."""

    type: Literal["attachments_shown"] = "attachments_shown"
    folder: str
    count: int  # how many of the task's attachments it has now been told of
    text: str
    images: tuple[Image, ...] = ()


class PolicyNoted(Happened):
    """The rules in force from here on, for audit and for replay where there is no config."""

    type: Literal["policy_noted"] = "policy_noted"
    policy: Policy


class ModelCalled(Happened):
    """The intent, with its worst case. It commits together with the reservation in the ledger."""

    type: Literal["model_called"] = "model_called"
    purpose: Purpose
    model: str
    prompt_tokens: int
    max_tokens: int
    nano_usd: int
    counted: bool = False  # prompt_tokens comes from the provider's count
    squeezed: bool = False  # a daily cap lowered max_tokens
    reason: CheckpointReason | None = None  # why a checkpoint is being asked for


class Charge(Value):
    """What a model call cost. It replaces the call's reservation in the ledger."""

    usage: Usage = Usage()
    nano_usd: int = 0
    steps: int = 0
    estimated: bool = False  # no usage was reported, so this is the reservation


class ModelReplied(Happened):
    """The call in flight was answered, and is settled."""

    type: Literal["model_replied"] = "model_replied"
    reply: Reply
    charge: Charge


class ModelFailed(Happened):
    """The call in flight gave no reply, and is settled: at its reservation if it may have been billed."""

    type: Literal["model_failed"] = "model_failed"
    failure: Failure
    charge: Charge


class ToolStarted(Happened):
    """The intent to make a call that writes."""

    type: Literal["tool_started"] = "tool_started"
    call_id: str
    tool: str


class Clipped(Value):
    """Where the whole of a text is kept, of which the model was given only the ends."""

    id: str
    size: int  # of the whole text, in bytes
    path: str
    digest: str


class Note(Value):
    """What `remember` keeps for the agent's later tasks."""

    name: str
    text: str  # empty to forget
    replaces_up_to: int  # see `TaskPrepared.last_note`


class ToolFinished(Happened):
    """A call has its result, whether it ran or was refused."""

    type: Literal["tool_finished"] = "tool_finished"
    call_id: str
    tool: str
    result: Result  # as the model sees it
    source: Source = "tool"
    clipped: Clipped | None = None
    note: Note | None = Field(default=None, exclude_if=is_none)


class Question(Value):
    """What the model asks with `ask_user`."""

    text: str
    choices: tuple[str, ...] = ()  # suggestions; any text is an answer


class ApprovalRequested(Happened):
    """A call waits for a person. This holds all that they are shown."""

    type: Literal["approval_requested"] = "approval_requested"
    id: str
    call_id: str
    tool: str
    arguments: Json
    reason: str
    concerns: tuple[Concern, ...] | None = None  # what `reason` puts in words; None in the first release
    preview: str = ""
    basis: str | None = None  # see Preview.basis
    expires_at: float | None = None
    input: InputNeeded | None = None  # a server's question, not a gate's
    question: Question | None = None  # the model's


class ApprovalDecided(Happened):
    """A person decided an open approval, or it expired. A question is withdrawn when a message comes first."""

    type: Literal["approval_decided"] = "approval_decided"
    id: str
    decision: Literal["approve", "deny", "expire", "withdrawn"]
    by: str
    reason: str | None = None
    always: bool = False  # for this tool, for the rest of this task
    answer: Json | None = None  # to a server's form
    text: str | None = None  # the answer to the model's question


class ChildStarted(Happened):
    """A `delegate` call began a task of its own, which is created in the same transaction."""

    type: Literal["child_started"] = "child_started"
    call_id: str
    child: TaskCreated


class ChildEnded(Happened):
    """A child's report to its parent, with what it spent of the parent's budget."""

    type: Literal["child_ended"] = "child_ended"
    child_id: str
    result: Result
    steps: int
    tokens: int
    nano_usd: int
    seconds: float
    wait_seconds: float = 0
    estimated: bool = False  # some of `nano_usd` is
    outcome_unknown: bool = False  # of one of its writes, so the parent stops for a person too
    unknown_writes: tuple[UnknownWrite, ...] = ()  # all of them, whether or not it stopped for one


class Compacted(Happened):
    """The conversation had grown too long, and starts afresh from a summary."""

    type: Literal["compacted"] = "compacted"
    summary: str
    opening: str  # the first message of the fresh conversation


class Handover(Value):
    """What a fallback model is told of the work so far."""

    summary: str  # of the work so far
    opening: str  # the first message of the fresh conversation


class FellBack(Happened):
    """Another model takes over, on the same budget."""

    type: Literal["fell_back"] = "fell_back"
    role: Role
    previous: str
    model: ModelInfo
    cause: FallbackCause
    message: str  # how the previous model last failed
    handover: Handover | None  # None for a judge, or where the first message is yet to be answered


class Checked(Happened):
    """The word of one of the verifier's checks."""

    type: Literal["checked"] = "checked"
    check: Literal["schema", "protect", "command", "rubric"]
    passed: bool
    detail: str = ""
    clipped: Clipped | None = None


class CommandStarted(Happened):
    """The intent to run the operator's `setup` or `finish`."""

    type: Literal["command_started"] = "command_started"
    name: CommandName
    repeatable: bool = False  # the operator says that it may run again if its outcome is unknown


class CommandFinished(Happened):
    """The operator's `setup` or `finish` has ended."""

    type: Literal["command_finished"] = "command_finished"
    name: CommandName
    ok: bool
    output: str
    clipped: Clipped | None = None
    outcome_unknown: bool = False  # it timed out or was killed, so it may have done its work
    try_again: bool = False  # it says that what stopped it will pass


class Synced(Happened):
    """The operator's `sync` has run, and what it fetched is in the clone. Its texts are marked as data."""

    type: Literal["synced"] = "synced"
    report: str = ""  # what it printed
    commits: str = ""  # that changed the workspace
    conflicts: tuple[str, ...] = ()  # files whose merge the model has yet to settle
    protected: dict[str, str] = {}  # the digests of protected files that the commits changed; empty if one has gone
    error: str | None = None
    try_again: bool = False  # the error may pass


class JobsStopped(Happened):
    """The model has given its answer, so its jobs were ended before anything is checked."""

    type: Literal["jobs_stopped"] = "jobs_stopped"
    jobs: tuple[str, ...]


class SandboxLost(Happened):
    """The task's jobs, /tmp and home folder are gone, as after a restart, a move to another node or a long park."""

    type: Literal["sandbox_lost"] = "sandbox_lost"
    jobs: tuple[str, ...] = ()  # those whose end the model had not read


class HostReached(Happened):
    """A command is connected to this host for the first time."""

    type: Literal["host_reached"] = "host_reached"
    host: str  # HOST:PORT


class HostRefused(Happened):
    """The sandbox's proxy turned a command down."""

    type: Literal["host_refused"] = "host_refused"
    host: str
    reason: str
    line: str | None = None  # for [sandbox] in the config, where one would allow it


class NetworkWriteStarted(Happened):
    """The intent to send a command's write with the operator's credentials."""

    type: Literal["network_write_started"] = "network_write_started"
    id: str
    sender: str  # the same for all of one proxy's writes
    method: str
    url: str
    repeatable: bool  # sending it twice does no more than sending it once


class NetworkWriteEnded(Happened):
    type: Literal["network_write_ended"] = "network_write_ended"
    id: str
    status: int | None  # of the server's answer; None if none came


NetworkEvent = HostReached | HostRefused | NetworkWriteStarted | NetworkWriteEnded


class Held(Happened):
    """Back to the queue, with no worker and no clock, until a time or until something wakes it."""

    type: Literal["held"] = "held"
    kind: HoldKind = "other"  # what code goes by
    reason: str | None  # what people read
    until: float | None
    need: Need | None = None  # under a daily cap
    call_id: str | None = None  # of the `wait` that it is for
    seconds: float | None = None  # that this lasts, unless a message ends it

    @model_validator(mode="before")
    @classmethod
    def _kind_from_reason(cls, fields: Any) -> Any:
        """The first release stored only the reason, which began with the kind."""
        if not isinstance(fields, dict) or "kind" in fields:
            return fields
        word = str(fields.get("reason") or "drain").partition(":")[0]
        return fields | {"kind": word if word in get_args(HoldKind) else "other"}


class CancelRequested(Happened):
    """A person wants the task stopped. A `Stopped` follows once any run has been cut."""

    type: Literal["cancel_requested"] = "cancel_requested"


class Resumed(Happened):
    """A person's word to the task: go on, with a message or a new budget if there is one."""

    type: Literal["resumed"] = "resumed"
    message: str | None = None
    budget: Budget | None = None
    run_again: bool = False  # the `setup` or `finish` whose outcome is unknown
    for_parents_event: bool = False  # no person's word: a sub-agent is woken because a thread's event waits for it


class EventArrived(Happened):
    """A later event of the task's thread is stored. It waits in line until the loop takes it."""

    type: Literal["event_arrived"] = "event_arrived"
    prompt: str
    allowance: Budget  # what a new task would have had
    trigger: str | None = None  # this and the rest are as in `TaskCreated`
    trigger_usd: float | None = None
    untrusted: bool = False
    attachments: tuple[TaskFile, ...] = ()
    metadata: Json = {}  # added to the task's


class ThreadWoken(Happened):
    """The task had ended while an event waited, and is queued for another turn."""

    type: Literal["thread_woken"] = "thread_woken"


class EventTaken(Happened):
    """The oldest event in line joins the conversation, and goes with the next request."""

    type: Literal["event_taken"] = "event_taken"
    trigger: str | None  # the event's, to which the spend is booked from here on
    budget: Budget  # the new totals, with the event's allowance


class Stopped(Happened):
    """The task has ended, or waits for an approval. An ended task can be resumed, so it may have several."""

    type: Literal["stopped"] = "stopped"
    status: Literal["waiting", "done", "failed", "cancelled", "escalated"]
    reason: str | None = None
    result: str | None = None
    verified: bool | None = None
    need: Need | None = None  # when its steps, tokens or dollars ran out


Event = (
    TaskCreated | RunStarted | RunCut | TaskPrepared | PolicyNoted | ModelCalled | ModelReplied | ModelFailed
    | ToolStarted | ToolFinished | ApprovalRequested | ApprovalDecided | ChildStarted | ChildEnded | Compacted
    | Checked | CommandStarted | CommandFinished | Held | CancelRequested | Resumed | Stopped | FellBack
    | AttachmentsShown | JobsStopped | SandboxLost | Synced
    | NetworkEvent
    | EventArrived | ThreadWoken | EventTaken
)  # fmt: skip

# Written by others than the loop, at any moment.
OUTSIDE = (
    TaskCreated,
    RunStarted,
    RunCut,
    ApprovalDecided,
    ChildEnded,
    CancelRequested,
    Resumed,
    EventArrived,
    ThreadWoken,
    *get_args(NetworkEvent),
)

EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="type")])


def role_of(purpose: Purpose) -> Role:
    """Which of the task's models makes a call of this purpose."""
    return "judge" if purpose == "judge" else "worker"


def at_reservation(called: ModelCalled) -> Charge:
    """The charge for a call whose real usage will never be known."""
    usage = Usage(input=called.prompt_tokens, output=called.max_tokens)
    return Charge(usage=usage, nano_usd=called.nano_usd, steps=1, estimated=True)
