"""From "I have finished" to `done`: the verifier's checks, cheapest first, then the operator's finish command."""

from __future__ import annotations

import re

from treadle.core import events as ev
from treadle.core.gates.approvals import denial, question
from treadle.core.gates.concerns import Concern
from treadle.core.lifecycle.syncing import pause_before_retry, sync, sync_is_due
from treadle.core.policy import Verify
from treadle.core.ports import Journal, World
from treadle.core.tools import Preview
from treadle.core.values import Call
from treadle.core.verify.judge import check_rubric
from treadle.core.verify.long_output import record_check, record_command

FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n```", re.DOTALL)


async def conclude(journal: Journal, world: World) -> None:
    """Take the model's answer one step towards `done`. A check that fails drops the answer, and the model goes on."""
    state = journal.state
    assert state.prepared and state.outcome.answer
    await world.stop_jobs()  # Or one could change the workspace after it has been checked.
    if state.sandbox.running:
        await journal.record(ev.JobsStopped(jobs=tuple(state.sandbox.running)))
        return
    if sync_is_due(state, before_checks=True):
        await sync(journal, world)
        return
    verify = state.prepared.verify
    answer = _as_result(state.outcome.answer, verify)
    if verify and await _run_next_check(journal, world, verify, answer):
        return
    if not await run_command(journal, world, "finish"):
        await journal.decide(ev.Stopped(status="done", result=answer, verified=True if verify else None))


def _as_result(answer: str, verify: Verify | None) -> str:
    """Models put a code fence around JSON, however they are asked."""
    fenced = verify and verify.result_schema is not None and FENCED.fullmatch(answer)
    return fenced[1] if fenced else answer


async def _run_next_check(journal: Journal, world: World, verify: Verify, answer: str) -> bool:
    """False if the answer has passed them all."""
    passed = journal.state.outcome.passed
    if verify.result_schema is not None and "schema" not in passed:
        await journal.record(await world.check_answer(verify.result_schema, answer))
    elif (verify.command or verify.protect) and not passed & {"command", "protect"}:
        await _check_workspace(journal, world, verify)
    elif verify.rubric and "rubric" not in passed:
        await check_rubric(journal, world, verify.rubric)
    else:
        return False
    return True


async def _check_workspace(journal: Journal, world: World, verify: Verify) -> None:
    """The protected files and the command. That runs the model's code, so with no sandbox a person is asked first."""
    state, policy = journal.state, world.policy()
    call = Call(id="verify", name="verify", arguments={"command": verify.command})
    if denied := state.approvals.denial_of(call.id):
        result = f"{state.outcome.answer}\n\nThe verifier did not run. {denial(denied)}"
        await journal.decide(ev.Stopped(status="escalated", reason="unverified", result=result, verified=False))
    elif verify.command and policy.unsandboxed and not state.approvals.last_shown(call.id):
        concern = Concern(kind="no_sandbox", text=policy.unsandboxed)
        await journal.decide(question(state, policy, call, [concern], Preview(f"$ {verify.command}")))
    else:
        await record_check(journal, world, await world.inspect(verify))


async def run_command(journal: Journal, world: World, name: ev.CommandName) -> bool:
    """Run the operator's `setup` or `finish`, journalled like a write. False if there was nothing to do."""
    if name in journal.state.commands.done or name not in world.policy().commands:
        return False
    if await journal.decide(ev.CommandStarted(name=name, repeatable=name in world.policy().repeatable)):
        await record_command(journal, world, finished := await world.command(name))
        if not finished.ok:
            await pause_before_retry(journal, name, finished.output)
    return True
