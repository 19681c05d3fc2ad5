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
from treadle.core.clip import head_and_tail, one_line
from treadle.core.state import State
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.running import clones
from treadle.running.parts import Parts
from treadle.store.views import find, task_view
from treadle_servers.processes import Finished, capture, minimal_env

KEPT_BYTES = 8000
WORD = re.compile(r"""(?P<before>^|[\s;&|(`])(?P<quote>["']?)(?P<word>[\w.][\w./+-]*)(?P=quote)(?=$|[\s;&|)<>`])""")
# What may stand between the start of a command and its program: assignments, keywords and the usual wrappers.
LEAD_IN = (
    r"""\s*(?:(?:\w+=(?:"[^"]*"|'[^']*'|[^\s"'])*|[!{]|if|then|elif|else|while|until|do"""
    r"|exec|env|time|nice|nohup|command|timeout\s+\S+)\s+)*"
)


async def run_task_command(parts: Parts, state: State, agent: Agent, name: ev.CommandName) -> ev.CommandFinished:
    """`setup` or `finish`, in the workspace, with the task as JSON on stdin."""
    task = state.task
    view = task_view(await parts.store.read(find, task.id))
    key = task.key and task.key.removeprefix(f"{task.trigger}/")
    view |= {"prompt": task.prompt, "key": key, "branch": clones.branch(task), "commit": None, "repository": None}
    try:
        await clones.ensure(task)
        if name == "finish":
            view |= await _finished(parts, state)
    except TreadleError as error:
        return ev.CommandFinished(name=name, ok=False, output=parts.config.redact(str(error)))
    fields = ("workspace", "key", "branch", "commit", "repository")
    variables = {"TREADLE_TASK": task.id, **{f"TREADLE_{field.upper()}": view[field] or "" for field in fields}}
    # By `finish`, a hook such as pre-commit would run what the model wrote.
    command, env = getattr(agent, name) or ":", (clones.NO_HOOKS if name == "finish" else {}) | agent.env | variables
    done = await run_operator(parts.places.config, command, view, env, agent.command_seconds, task.workspace)
    output = parts.config.redact(f"{done.output}{done.errors}\n{trouble(done) or ''}".strip())
    return ev.CommandFinished(name=name, ok=done.exit_code == 0, output=head_and_tail(output, KEPT_BYTES))


async def _finished(parts: Parts, state: State) -> Json:
    assert state.prepared
    task, answer = state.task, parts.config.redact(state.answer or "")
    view: Json = {"status": "done", "result": answer, "verified": True if state.prepared.verify else None}
    if task.clone_of:
        subject = one_line(answer.strip().partition("\n")[0], 72) or "Work by Treadle"
        view["commit"] = await clones.commit(task, f"{subject}\n\nTreadle-Task: {task.id}")
        view["repository"] = str(clones.repository(task))
    return view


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
    variables["PATH"] = clones.absolute_only(variables["PATH"])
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
    """A word that names a file in the config folder means that file, and a program's path can mean nothing else."""

    def anchor(match: re.Match[str]) -> str:
        word, earlier = match["word"], line[: match.end("before")]
        # Further on, a bare a/b after `|` or `(` is as likely to be inside quotes, as in a script for sed.
        start = r"(?:^|[;&|(`\n])" if word.startswith(("./", "../")) else "^"
        is_program = "/" in word and re.search(rf"{start}{LEAD_IN}\Z", earlier)
        if is_program or (len(word) < 256 and (config / word).is_file()):
            return match["before"] + shlex.quote(os.path.normpath(config / word))
        return match[0]

    return WORD.sub(anchor, line)
