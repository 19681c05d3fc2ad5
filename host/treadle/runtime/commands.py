"""The operator's own commands. They run outside the sandbox, so their files are found in the config folder."""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from treadle.config.live import LiveConfig
from treadle.config.settings import Agent
from treadle.core import events as ev
from treadle.core.clip import one_line
from treadle.core.state import State
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.runtime import clones
from treadle.runtime.anchoring import anchored
from treadle.runtime.long_text import json_line, redact_long
from treadle.store.engine.database import Store
from treadle.store.journal.views import find, task_view
from treadle_servers.processes import Finished, capture, minimal_env

MAX_OUTPUT_BYTES = 32_000_000  # of `setup` or `finish`; past it, the middle is left out


async def run_task_command(
    config: LiveConfig, places: Places, store: Store, state: State, agent: Agent, name: ev.CommandName
) -> ev.CommandFinished:
    """`setup` or `finish`, in the workspace, with the task as JSON on stdin."""
    task = state.task
    view = task_view(await store.read(find, task.id))
    view |= {"prompt": task.prompt, "branch": clones.branch(task), "commit": None, "repository": None}
    try:
        command = anchored(getattr(agent, name) or ":", places.config)
        await clones.ensure(task)
        if name == "finish":
            view |= await _outcome_for_finish(config, state)
    except TreadleError as error:
        return ev.CommandFinished(name=name, ok=False, output=config.redact(str(error)))
    fields = ("workspace", "key", "thread", "branch", "commit", "repository")
    variables = {"TREADLE_TASK": task.id, **{f"TREADLE_{field.upper()}": view[field] or "" for field in fields}}
    # By `finish`, a hook such as pre-commit would run what the model wrote.
    env = (clones.NO_HOOKS if name == "finish" else {}) | agent.env | variables
    done = await run_operator(
        places.config, command, view, env, agent.command_seconds, task.workspace, MAX_OUTPUT_BYTES
    )
    output = await redact_long(config.redact, f"{done.output}{done.errors}\n{trouble(done) or ''}".strip())
    return ev.CommandFinished(name=name, ok=done.exit_code == 0, output=output, outcome_unknown=_was_cut_off(done))


def _was_cut_off(done: Finished) -> bool:
    """By our timeout, or by a signal from elsewhere, which a shell reports as 128 and its number."""
    stopped = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
    code = done.exit_code or 0
    return done.timed_out or code < 0 or code - 128 in stopped


async def _outcome_for_finish(config: LiveConfig, state: State) -> Json:
    """The task as it will be once `finish` succeeds. A clone's work is committed here."""
    assert state.prepared
    task, answer = state.task, config.redact(state.outcome.answer or "")
    view: Json = {"status": "done", "result": answer, "verified": True if state.prepared.verify else None}
    if task.clone_of:
        subject = one_line(answer.strip().partition("\n")[0], 72) or "Work by Treadle"
        view["commit"] = await clones.commit(task, f"{subject}\n\nTreadle-Task: {task.id}")
        view["repository"] = str(clones.repository(task))
    return view


async def run_operator(
    config: Path,
    command: str | Sequence[str],
    stdin: object,
    env: Mapping[str, str],
    seconds: float,
    cwd: str | None = None,
    max_bytes: int = 1_000_000,
) -> Finished:
    """Run a shell line or an argument list, by default in the config folder, with `stdin` as JSON."""
    argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
    variables = minimal_env() | {"TREADLE_CONFIG_DIR": str(config)} | dict(env)
    variables["PATH"] = clones.absolute_only(variables["PATH"])
    try:
        return await capture(
            argv, env=variables, cwd=cwd or config, timeout_seconds=seconds,
            stdin=await json_line(stdin), merge_stderr=False, max_bytes=max_bytes,
        )  # fmt: skip
    except (OSError, ValueError) as error:
        return Finished(None, "", str(error))


def trouble(done: Finished) -> str | None:
    """Why the command failed, in a few words. None if it succeeded."""
    if done.timed_out:
        return "it timed out"
    if done.exit_code is None:
        return "it could not start"
    return f"exit {done.exit_code}" if done.exit_code else None
