"""The operator's own commands. They run outside the sandbox, so their files are found in the config folder."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from treadle.config.settings import Agent
from treadle.core import events as ev
from treadle.core.clip import head_and_tail
from treadle.core.state import State
from treadle.errors import TreadleError
from treadle.running import clones
from treadle.running.parts import Parts
from treadle.store.views import find, task_view
from treadle_servers.processes import Finished, capture, minimal_env

KEPT_BYTES = 8000
WORD = re.compile(
    r"""(?P<before>(?:^|[;&|(\n])\s*|\s)(?P<quote>["']?)(?P<word>[\w.][\w./+-]*)(?P=quote)(?=$|[\s;&|)])"""
)


async def run_task_command(parts: Parts, state: State, agent: Agent, name: ev.CommandName) -> ev.CommandFinished:
    """`setup` or `finish`, in the workspace, with the task as JSON on stdin."""
    task = state.task
    try:
        await clones.ensure(task)
    except TreadleError as error:
        return ev.CommandFinished(name=name, ok=False, output=str(error))
    view = task_view(await parts.store.read(find, task.id))
    view |= {"prompt": task.prompt, "key": task.key, "branch": clones.branch(task)}
    if name == "finish":
        assert state.prepared
        view |= {"status": "done", "result": state.answer, "verified": True if state.prepared.verify else None}
    variables = {"TREADLE_TASK": task.id, "TREADLE_WORKSPACE": task.workspace, "TREADLE_BRANCH": view["branch"] or ""}
    command, env = getattr(agent, name) or ":", agent.env | variables
    done = await run_operator(parts.places.config, command, view, env, agent.command_seconds, task.workspace)
    output = parts.config.redact(f"{done.output}{done.errors}\n{trouble(done) or ''}".strip())
    return ev.CommandFinished(name=name, ok=done.exit_code == 0, output=head_and_tail(output, KEPT_BYTES))


async def run_operator(
    config: Path,
    command: str | Sequence[str],
    given: object,
    env: Mapping[str, str],
    seconds: float,
    cwd: str | None = None,
    max_bytes: int = 1_000_000,
) -> Finished:
    """Run a shell line or an argument list, by default in the config folder, with `given` as JSON on stdin."""
    argv = ["/bin/sh", "-c", anchored(command, config)] if isinstance(command, str) else list(command)
    variables = minimal_env() | {"TREADLE_CONFIG_DIR": str(config)} | dict(env)
    # A relative entry would find programs in the workspace.
    variables["PATH"] = os.pathsep.join(filter(os.path.isabs, variables["PATH"].split(os.pathsep)))
    try:
        return await capture(
            argv, env=variables, cwd=cwd or config, timeout_seconds=seconds,
            stdin=json.dumps(given).encode() + b"\n", merge_stderr=False, max_bytes=max_bytes,
        )  # fmt: skip
    except (OSError, ValueError) as error:
        return Finished(None, "", str(error))


def trouble(done: Finished) -> str | None:
    if done.timed_out:
        return "it timed out"
    return None if done.exit_code == 0 else "it could not start" if done.exit_code is None else f"exit {done.exit_code}"


def anchored(line: str, config: Path) -> str:
    """A word that names a file in the config folder means that file, and a `./program` can mean nothing else."""

    def anchor(match: re.Match[str]) -> str:
        word, first = match["word"], match.start() == 0 or match["before"].strip(" \t") != ""
        if (config / word).is_file() or (first and word.startswith(("./", "../"))):
            return match["before"] + shlex.quote(os.path.normpath(config / word))
        return match[0]

    return WORD.sub(anchor, line)
