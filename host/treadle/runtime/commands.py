"""The operator's own commands. They run outside the sandbox, so their files are found in the config folder."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from treadle.config.live import LiveConfig
from treadle.config.settings import Agent
from treadle.core import events as ev
from treadle.core.clip import head_and_tail, one_line
from treadle.core.state import State
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.runtime import clones, scratch_files
from treadle.runtime.anchoring import anchored
from treadle.runtime.effective_config import EffectiveConfig
from treadle.runtime.long_text import json_line, redact_long
from treadle.store.engine.database import Store
from treadle.store.journal.views import find, task_view
from treadle_servers.processes import Finished, capture, minimal_env

MAX_OUTPUT_BYTES = 32_000_000  # of `setup` or `finish`; past it, the middle is left out
TRY_AGAIN = 75  # the exit code of a command whose trouble will pass: EX_TEMPFAIL
SUBJECT_CHARACTERS = 72
MAX_MESSAGE_BYTES = 60_000


async def run_task_command(
    config: LiveConfig, places: Places, store: Store, state: State, effective: EffectiveConfig, name: ev.CommandName
) -> ev.CommandFinished:
    """`setup` or `finish`."""
    view = await task_for_command(store, state.task)
    try:
        await clones.ensure(state.task)
        if name == "finish":
            await scratch_files.set_aside(state.task, effective)  # The verifier may have left some of its own.
            view |= await _outcome_for_finish(config, state)
        done = await run_in_workspace(places, effective.agent, name, view)
    except TreadleError as error:
        return ev.CommandFinished(name=name, ok=False, output=config.redact(str(error)))
    return ev.CommandFinished(
        name=name,
        ok=done.exit_code == 0,
        output=await redact_long(config.redact, f"{done.output}{done.errors}\n{trouble(done) or ''}".strip()),
        outcome_unknown=was_cut_off(done),
        try_again=done.exit_code == TRY_AGAIN,
    )


async def task_for_command(store: Store, task: ev.TaskCreated) -> Json:
    """What `setup`, `sync` and `finish` all get on stdin."""
    view = task_view(await store.read(find, task.id))
    return view | {"prompt": task.prompt, "branch": clones.branch(task), "commit": None, "repository": None}


async def run_in_workspace(places: Places, agent: Agent, name: str, view: Json) -> Finished:
    """The agent's command of that name. Raises TreadleError for a line that cannot be made safe."""
    command = anchored(getattr(agent, name) or ":", places.config)
    fields = ("workspace", "key", "thread", "branch", "commit", "repository")
    variables = {"TREADLE_TASK": view["id"], **{f"TREADLE_{field.upper()}": view[field] or "" for field in fields}}
    # After `setup`, a hook such as pre-commit would run what the model wrote.
    env = ({} if name == "setup" else clones.NO_HOOKS) | agent.env | variables
    return await run_operator(
        places.config, command, view, env, agent.command_seconds, view["workspace"], MAX_OUTPUT_BYTES
    )


def was_cut_off(done: Finished) -> bool:
    """By our timeout, or by a signal from elsewhere, which a shell reports as 128 and its number."""
    stopped = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
    code = done.exit_code or 0
    return done.timed_out or code < 0 or code - 128 in stopped


async def _outcome_for_finish(config: LiveConfig, state: State) -> Json:
    """The task as it will be once `finish` succeeds. A clone's work is committed here."""
    assert state.prepared
    task, answer = state.task, config.redact(state.outcome.answer or "")
    view: Json = {"status": "done", "result": answer, "verified": True if state.prepared.verify else None}
    view["answer_id"] = f"{task.id}-{state.commands.answers}"
    if task.clone_of:
        view["commit"] = await clones.commit(task, _commit_message(answer, task.id))
        view["repository"] = str(clones.repository(task))
    return view


def _commit_message(answer: str, task_id: str) -> str:
    """The answer's first line is the subject. If that must be cut, the body has all of it."""
    first_line, _, body = answer.strip().partition("\n")
    first_line = re.sub(r"^#+ +|^\*\*(.+)\*\*$", r"\1", first_line.strip())  # Markdown's heading, or its bold
    if len(first_line) > SUBJECT_CHARACTERS:
        body = answer
    subject = one_line(first_line, SUBJECT_CHARACTERS) or "Work by Treadle"
    parts = (subject, head_and_tail(body.strip(), MAX_MESSAGE_BYTES), f"Treadle-Task: {task_id}")
    return "\n\n".join(filter(None, parts))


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
