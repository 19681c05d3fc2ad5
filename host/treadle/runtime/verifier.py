"""The verifier's checks that touch the workspace: the protected files, and the command."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

from treadle.config.settings import Agent
from treadle.core.events import Checked, TaskCreated
from treadle.core.policy import Verify
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.runtime import protected_files
from treadle.runtime.network import without_writes
from treadle.runtime.protected_files import VENV_BINS
from treadle_servers import worker
from treadle_servers.sandbox import run_command
from treadle_servers.settings import Confinement

MAX_OUTPUT_BYTES = 32_000_000  # past it, the middle is left out
HASHING_LIMITS = worker.Limits(cpu_seconds=300, megabytes=512)
# Bytecode in the workspace is not fingerprinted, so the check must not read it.
CHECK_ENV = {"PYTHONPYCACHEPREFIX": "/dev/null/pycache"}
PROGRAM = re.compile(r"(?:^|[;&|(!\n])[ \t]*(?:\w+=\S*[ \t]+)*(\w[\w.+-]*)(?![^\s;&|)])")


def for_task(task: TaskCreated, agent: Agent) -> Verify | None:
    if task.agent in task.ancestors:
        return None  # The agent's check is for the whole job, not for a part that it hands out.
    verify = _with_a_schema(task.verify or agent.verify, task.result_schema)
    if not (verify and verify.command):
        return verify
    return verify.model_copy(update={"protect": (*verify.protect, *_programs(verify.command, task.workspace))})


def _with_a_schema(verify: Verify | None, schema: Json | None) -> Verify | None:
    """So that the loop checks the answer if only the request gave a schema. `schemas_for` gives all that apply."""
    if schema is None or (verify and verify.result_schema is not None):
        return verify
    return verify.model_copy(update={"result_schema": schema}) if verify else Verify.model_validate({"schema": schema})


def schemas_for(task: TaskCreated, of_verifier: Json) -> list[Json]:
    """Each is checked by itself: joined into one, their references and dialects would be confused."""
    return (
        [of_verifier]
        if task.result_schema is None or task.result_schema == of_verifier
        else [of_verifier, task.result_schema]
    )


def _programs(command: str, workspace: str) -> Iterator[str]:
    """Where the model could put a program of its own in place of one that the command starts."""
    path = os.pathsep.join([*(workspace + folder for folder in VENV_BINS), *os.get_exec_path()])
    for name in dict.fromkeys(PROGRAM.findall(command)):
        # Making a virtualenv adds these, which is often part of the task.
        if not re.fullmatch(r"(python|pip)[\d.]*", name) and shutil.which(name, path=path):
            yield from (f"{folder}/{name}" for folder in VENV_BINS)


async def inspect(
    verify: Verify,
    confinement: Confinement,
    protected: Mapping[str, str],
    task_id: str,
    set_aside: Callable[[], Awaitable[str]],
) -> Checked:
    """`set_aside` takes away the files that will not be committed, and says which."""
    if breach := await _breach(verify, confinement.workspace, protected):
        return breach
    scratch = await set_aside()
    checked = await _run_command(verify, confinement, protected, task_id)
    return checked.model_copy(update={"detail": f"{checked.detail}\n\n{scratch}".strip()}) if scratch else checked


async def _run_command(verify: Verify, confinement: Confinement, protected: Mapping[str, str], task_id: str) -> Checked:
    if not verify.command:
        return Checked(check="protect", passed=True)
    done = await run_command(
        without_writes(confinement), verify.command, verify.timeout_seconds, CHECK_ENV, MAX_OUTPUT_BYTES, task_id
    )
    if done.exit_code == 0:  # The command ran the model's code, which could have changed them too.
        return await _breach(verify, confinement.workspace, protected) or Checked(check="command", passed=True)
    outcome = f"timed out after {verify.timeout_seconds:g} s" if done.timed_out else f"exit code {done.exit_code}"
    return Checked(check="command", passed=False, detail=f"$ {verify.command}\n{done.output}\n[{outcome}]")


async def fingerprints(workspace: str, globs: Sequence[str]) -> dict[str, str]:
    try:
        return await worker.run(HASHING_LIMITS, protected_files.fingerprints, workspace, globs) if globs else {}
    except worker.OverLimit as error:
        raise TreadleError(f"Hashing the files that [verify] protect matches {error}. Use narrower globs.") from None


async def _breach(verify: Verify, workspace: str, before: Mapping[str, str]) -> Checked | None:
    now = await fingerprints(workspace, verify.protect)
    changes = protected_files.changes(before, protected_files.without_allowed(workspace, before, now, verify.allow_new))
    detail = "\n".join(["These files are protected. Put them back as they were:", *changes])
    if verify.allow_new and now.keys() - before.keys():
        detail += f"\nNew files must match {', '.join(verify.allow_new)}, and be no link, conftest or settings file."
        detail += " Name a Python test test_*.py, and keep its helpers in it."
    return Checked(check="protect", passed=False, detail=detail) if changes else None
