"""The operator's commands around a tool call: JSON in, JSON out, and a hook that fails denies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from pydantic_core import from_json

from treadle.config.live import LiveConfig
from treadle.config.parsing import parse
from treadle.config.settings import Hook
from treadle.core.clip import one_line
from treadle.core.events import TaskCreated
from treadle.core.gates.rules import Verdict
from treadle.core.gates.typed_text import is_job_input, is_job_output
from treadle.core.state import State
from treadle.core.values import Call, Json, Result, Setting
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.runtime.commands import run_operator, trouble
from treadle.runtime.effective_config import EffectiveConfig
from treadle.runtime.long_text import redact_long

MAX_REPLY_BYTES = 32 * 2**20


class HookReply(Setting):
    """What a hook prints. Printing nothing allows."""

    verdict: Literal["allow", "ask", "deny"] = "allow"
    reason: str = "no reason given"
    result: str | None = None
    is_error: bool | None = None


@dataclass(frozen=True)
class JobCall:
    """What the hooks must know of a call that reads a job or types into it. Such a call has no `command`."""

    run_tool: str  # the tool that starts jobs
    command: str | None = None  # for a call that reads: the job's, if there is such a job


def job_call(state: State, call: Call) -> JobCall | None:
    tool = state.tools.get(call.name)
    if tool is None or not (is_job_input(tool) or is_job_output(tool)):
        return None
    job = state.sandbox.jobs.get(call.arguments["id"]) if is_job_output(tool) else None
    return JobCall(tool.name.removesuffix(tool.remote_name) + "run", job.command if job else None)


async def before(
    config: LiveConfig,
    places: Places,
    effective: EffectiveConfig,
    task: TaskCreated,
    call: Call,
    job: JobCall | None = None,
) -> list[Verdict]:
    """Each hook's objection, up to the first that denies. A hook can only tighten the gates' verdict."""
    objections = []
    for hook, env, shown in _matching(effective, "before", call, job):
        reply = await _run(config, places, hook, env, _input(hook, task, shown))
        if reply.verdict != "allow":
            objections.append(Verdict(reply.verdict, reply.reason))
        if reply.verdict == "deny":
            break
    return objections


async def after(
    config: LiveConfig,
    places: Places,
    effective: EffectiveConfig,
    task: TaskCreated,
    call: Call,
    result: Result,
    job: JobCall | None = None,
) -> Result:
    """A hook can change what the model is told, but cannot make an unknown outcome known."""
    for hook, env, shown in _matching(effective, "after", call, job):
        stdin = _input(hook, task, shown) | {"result": result.text, "is_error": result.is_error}
        reply = await _run(config, places, hook, env, stdin)
        if reply.verdict != "allow":
            text = f"The call ran, but the operator's hook withheld its result: {reply.reason}"
            return result.model_copy(update={"text": text, "is_error": True, "images": ()})
        if reply.is_error is not None:
            result = result.model_copy(update={"is_error": reply.is_error})
        if reply.result is not None:
            text = reply.result if reply.result.strip() else "(no output)"
            result = result.model_copy(update={"text": text, "images": ()})
    return result


def _matching(
    effective: EffectiveConfig, when: str, call: Call, job: JobCall | None
) -> Iterator[tuple[Hook, dict[str, str], Call]]:
    for each in effective.hooks:
        if each.hook.when == when and (shown := _shown_to(each.hook, call, job)):
            yield each.hook, dict(each.env), shown


def _shown_to(hook: Hook, call: Call, job: JobCall | None) -> Call | None:
    """The call as this hook is given it, or None.

    A hook on the shell alone, such as `shell__*`, counts on a `command`. It gets a job's output as its command's, and
    `core.gates.admission` shows it typed text as a command.
    """
    if job and fnmatchcase(job.run_tool, hook.tool):
        if hook.when == "after" and job.command is not None:
            return Call(id=call.id, name=job.run_tool, arguments={"command": job.command})
        if not fnmatchcase("any_other_server__run", hook.tool):
            return None
    return call if fnmatchcase(call.name, hook.tool) else None


def _input(hook: Hook, task: TaskCreated, call: Call) -> Json:
    about = {"task_id": task.id, "agent": task.agent, "trigger": task.trigger, "workspace": task.workspace}
    return {"when": hook.when, "tool": call.name, "arguments": call.arguments, "call_id": call.id, **about}


async def _run(config: LiveConfig, places: Places, hook: Hook, env: dict[str, str], stdin: Json) -> HookReply:
    redact = config.redact
    done = await run_operator(places.config, hook.command, stdin, env, hook.timeout_seconds, None, MAX_REPLY_BYTES)
    if fault := trouble(done):
        words = one_line(await redact_long(redact, done.errors or done.output), 500)
        return HookReply(verdict="deny", reason=f"{hook.command[0]} failed ({fault}). {words}".strip())
    try:
        reply = parse(HookReply, from_json(done.output.strip() or "{}"), "its JSON")
    except (ValueError, TreadleError) as error:
        return HookReply(verdict="deny", reason=f"{hook.command[0]} must print one JSON object or nothing: {error}")
    reason = one_line(await redact_long(redact, reply.reason), 2000)
    result = reply.result and await redact_long(redact, reply.result)
    return reply.model_copy(update={"reason": reason, "result": result})
