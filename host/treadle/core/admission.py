"""What must be true before a call is sent: it is well formed, the gates and hooks agree, and any approval is given."""

from __future__ import annotations

import difflib
import hashlib
import time
from collections.abc import Iterable

from treadle.core import events as ev
from treadle.core.gates import Resolve, Verdict, judge, strictest
from treadle.core.own_tools import CALL_TOOL
from treadle.core.policy import Policy
from treadle.core.ports import World
from treadle.core.schemas import violations
from treadle.core.state import State
from treadle.core.tools import InputNeeded
from treadle.core.values import Call, Json, Result, ToolSpec

SHELL = "shell"
HOOK = "hook: "
NO_SANDBOX = "it would run with no sandbox: "


async def admit(state: State, world: World, call: Call) -> ev.ToolFinished | ev.ApprovalRequested | None:
    """None if the call may be sent now; else the refusal, or the question for a person."""
    if fault := _fault(state, call):
        return refusal(call, fault, "loop")
    decided = state.decided.get(call.id)
    if decided and decided[1].decision != "approve" and not decided[0].input:
        return refusal(call, denial(decided[1]), "person")
    verdict = gate(world.policy(), state.tools[call.name], call.arguments, world.resolve, state.always)
    if verdict.decision == "deny":
        return refusal(call, f"Denied by the operator's gates ({verdict.reason}).", "gate")
    if objection := await world.screen(call):
        if objection.decision == "deny":
            return refusal(call, f"Denied by the operator's hook: {objection.reason}", "hook")
        verdict = Verdict("ask", (f"{verdict.reason}; " if verdict.decision == "ask" else "") + HOOK + objection.reason)
    if verdict.decision == "ask" and not (decided and _was_shown(verdict.reason, decided[0])):
        return question(state, world.policy(), call, verdict.reason, await world.preview(call))
    return None


def _was_shown(reason: str, request: ev.ApprovalRequested) -> bool:
    """An approval does not answer a hook's question, or a missing sandbox, that came up after it."""
    return bool(request.input) or all(mark in request.reason for mark in (HOOK, NO_SANDBOX) if mark in reason)


def gate(policy: Policy, tool: ToolSpec, arguments: Json, resolve: Resolve, always: Iterable[str] = ()) -> Verdict:
    verdict = strictest(*(judge(gates, tool, arguments, resolve) for gates in policy.gates))
    if verdict.decision == "ask" and tool.name in always:
        verdict = Verdict("allow", "approved for the rest of this task")
    if policy.unsandboxed and tool.server == SHELL:
        return strictest(Verdict("ask", NO_SANDBOX + policy.unsandboxed), verdict)
    return verdict


def question(
    state: State, policy: Policy, call: Call, reason: str, preview: str, needed: InputNeeded | None = None
) -> ev.ApprovalRequested:
    lifetime = min((gates.expire_seconds for gates in policy.gates if gates.expire_seconds), default=None)
    return ev.ApprovalRequested(
        id=hashlib.sha256(f"{state.task.id} {call.id} {state.approvals}".encode()).hexdigest()[:16],
        call_id=call.id,
        tool=call.name,
        arguments=call.arguments,
        reason=reason,
        preview=preview,
        expires_at=lifetime and time.time() + lifetime,
        input=needed,
    )


def denial(decided: ev.ApprovalDecided) -> str:
    if decided.decision == "expire":
        return "Not run: nobody approved it in time."
    return f"A person denied this call: {decided.reason}" if decided.reason else "A person denied this call."


def refusal(call: Call, text: str, source: ev.Source) -> ev.ToolFinished:
    return ev.ToolFinished(call_id=call.id, tool=call.name, result=Result(text=text, is_error=True), source=source)


def _fault(state: State, call: Call) -> str | None:
    if state.left.seconds <= 0:
        return "Not run: the task's time is up."
    if call.name not in state.tools:
        near = difflib.get_close_matches(call.name[:100], state.tools, cutoff=0.5)
        return f"There is no tool {call.name[:100]!r}." + (f" Did you mean {' or '.join(near)}?" if near else "")
    if call.malformed:
        return f"Not run: the arguments must be one JSON object. {call.malformed[:500]}"
    if faults := violations(state.tools[call.name].parameters, call.arguments):
        return f"Not run: the arguments break the schema of {call.name}.\n{faults}"
    return "Not run: call_tool cannot call itself." if call.name == CALL_TOOL.name else None
