"""What must be true before a call is sent: it is well formed, the gates and hooks agree, and any approval is given."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile

from treadle.core import events as ev
from treadle.core import words
from treadle.core.gates import delivery, typed_text
from treadle.core.gates.approvals import concerns_to_ask, denial, question
from treadle.core.gates.concerns import Concern
from treadle.core.gates.rules import Resolve, Verdict, judge, strictest
from treadle.core.gates.validation import fault_in
from treadle.core.lifecycle.unknown_writes import fingerprint
from treadle.core.own_tools import ACTED_ON_BY_LOOP, ASK_USER, is_parking
from treadle.core.policy import Policy
from treadle.core.ports import World
from treadle.core.state import State
from treadle.core.values import Call, Json, Result, ToolSpec

SHELL = "shell"

Objection = ev.ToolFinished | ev.ApprovalRequested


async def admit(state: State, world: World, call: Call) -> Objection | None:
    """None if the call may be sent now; else the refusal, or the question for a person."""
    if too_soon := _too_soon(state, call):
        return refusal(call, too_soon, "loop")
    objection = None if _held_back(state, call) else await _objection(state, world, call)
    if _held_back(state, call):  # Asked again, since a message may have come while a hook ran.
        return refusal(call, words.CALL_HELD_BACK, "loop")
    return objection


def _held_back(state: State, call: Call) -> bool:
    """A write waits for the model to read a person's message, unless a person has approved it since."""
    if not state.messages.come_before(call.id) or state.first_revision:
        return False
    return _is_more_than_a_read(state, call)


def _too_soon(state: State, call: Call) -> str | None:
    """Why a write may not follow a question or a wait in the same reply. A question may always be put."""
    if call.name == ASK_USER.name or not _is_more_than_a_read(state, call):
        return None
    before = takewhile(lambda earlier: earlier.id != call.id, state.conversation.calls)
    for parking in (earlier for earlier in before if is_parking(state.tools.get(earlier.name))):
        if parking.name == ASK_USER.name:  # The model chose the write before it knew the answer.
            return words.CALL_AFTER_QUESTION
        if parking.id not in state.parking.waited_in_full:  # Or whoever sends an event could bring the write forward.
            return words.CALL_AFTER_SHORT_WAIT
    return None


def _is_more_than_a_read(state: State, call: Call) -> bool:
    tool = state.tools.get(call.name)
    return tool is not None and (not tool.read_only or tool.name in ACTED_ON_BY_LOOP)


async def _objection(state: State, world: World, call: Call) -> Objection | None:
    """The checks in their order. Each may refuse the call, and whatever they only doubt is put to a person."""
    if fault := await fault_in(state, world, call):
        return refusal(call, fault, "loop")
    if denied := state.approvals.denial_of(call.id):
        return refusal(call, denial(denied), "person")

    tool, policy = state.tools[call.name], world.policy()
    if _closed_to_strangers(state, policy, tool):
        return refusal(call, words.CLOSED_TO_STRANGERS.format(server=tool.server), "gate")
    typed = _typed_commands(state, tool, call)
    by_rules = _verdict_of_rules(policy, tool, call.arguments, typed, world.resolve, state.approvals.always)
    if by_rules.decision == "deny":
        return refusal(call, f"Denied by the operator's gates ({by_rules.reason}).", "gate")
    by_hooks = await _verdicts_of_hooks(world, tool, call, typed)
    for verdict in by_hooks:
        if verdict.decision == "deny":
            return refusal(call, f"Denied by the operator's hook: {verdict.reason}", "hook")

    concerns = list(dict.fromkeys(_concerns(state, world.policy(), call, by_rules, by_hooks)))
    return await _ask_if_needed(state, world, call, concerns)


def _closed_to_strangers(state: State, policy: Policy, tool: ToolSpec) -> bool:
    """A task's tools are fixed when it begins, so a thread that a stranger joins later is still offered this one."""
    allowed = policy.servers_for_strangers
    return state.task.untrusted and allowed is not None and tool.server not in (None, *allowed)


def _typed_commands(state: State, tool: ToolSpec, call: Call) -> list[str]:
    """If the call types into a job, the commands that the job may take the text for."""
    if not typed_text.is_job_input(tool):
        return []
    job = state.sandbox.jobs.get(call.arguments["id"])
    return typed_text.readings(job.unfinished if job else "", call.arguments["text"])


async def _verdicts_of_hooks(world: World, tool: ToolSpec, call: Call, typed: Sequence[str]) -> list[Verdict]:
    """The hooks on commands are shown what is typed as a command."""
    as_commands = [Call(id=call.id, name=typed_text.run_tool(tool).name, arguments={"command": each}) for each in typed]
    return [verdict for each in (call, *as_commands) for verdict in await world.screen(each)]


def _concerns(
    state: State, policy: Policy, call: Call, by_rules: Verdict, by_hooks: Sequence[Verdict]
) -> Iterator[Concern]:
    tool = state.tools[call.name]
    if repeat := _as_a_repeat(state, call):
        yield repeat
    if unconfined := _no_sandbox(policy, tool):
        yield unconfined
    if by_rules.decision == "ask":
        yield Concern(kind="rule", text=by_rules.reason)
    yield from (Concern(kind="hook", text=verdict.reason) for verdict in by_hooks)


def _as_a_repeat(state: State, call: Call) -> Concern | None:
    if not state.writes.not_to_repeat or state.first_revision:
        return None
    earlier = state.writes.not_to_repeat.get(fingerprint(call, state.tools[call.name]))
    return Concern(kind="repeat", text=f"the same call may have run already ({earlier.why})") if earlier else None


def _no_sandbox(policy: Policy, tool: ToolSpec) -> Concern | None:
    if policy.unsandboxed and tool.server == SHELL and not typed_text.is_job_output(tool):
        return Concern(kind="no_sandbox", text=policy.unsandboxed)
    return None


async def _ask_if_needed(state: State, world: World, call: Call, concerns: list[Concern]) -> Objection | None:
    approved = state.approvals.last_shown(call.id)
    if not concerns and not approved:
        return None
    preview = await world.preview(call)  # Even with no concern left, what was approved must still be true.
    if preview.fault:
        return refusal(call, preview.fault, "preview")
    to_ask = concerns_to_ask(concerns, preview, approved)
    return question(state, world.policy(), call, to_ask, preview) if to_ask else None


def gate(policy: Policy, tool: ToolSpec, arguments: Json, resolve: Resolve) -> Verdict:
    """The verdict on a call, apart from hooks and from anything that has happened in a task."""
    typed = typed_text.readings("", str(arguments.get("text", ""))) if typed_text.is_job_input(tool) else []
    verdict = _verdict_of_rules(policy, tool, arguments, typed, resolve, always=())
    unconfined = _no_sandbox(policy, tool)
    return strictest(Verdict("ask", str(unconfined)), verdict) if unconfined else verdict


def _verdict_of_rules(
    policy: Policy, tool: ToolSpec, arguments: Json, typed: Sequence[str], resolve: Resolve, always: Collection[str]
) -> Verdict:
    verdict = strictest(*(judge(gates, tool, arguments, resolve) for gates in policy.gates))
    if verdict.decision == "ask" and tool.name in always:
        verdict = Verdict("allow", "approved for the rest of this task")
    for gates in policy.gates if typed else ():
        verdict = strictest(*typed_text.objections(gates, tool, arguments, typed, resolve, always), verdict)
    if delivery.is_delivering(tool):
        verdict = strictest(*delivery.objections(policy.gates, arguments, resolve, always), verdict)
    return verdict


def refusal(call: Call, text: str, source: ev.Source) -> ev.ToolFinished:
    """The event that answers a call with an error, without running it."""
    return ev.ToolFinished(call_id=call.id, tool=call.name, result=Result(text=text, is_error=True), source=source)
