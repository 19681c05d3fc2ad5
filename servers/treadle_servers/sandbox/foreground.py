"""Running one command to its end."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import anyio

from treadle_servers._child import Pipe
from treadle_servers.processes import DRAIN_SECONDS, HeadAndTail
from treadle_servers.sandbox import terminal
from treadle_servers.sandbox.interface import Sandbox
from treadle_servers.sandbox.launch import Launch

MAX_OUTPUT_BYTES = 4_000_000


@dataclass(frozen=True)
class Ran:
    exit_code: int | None  # None if time ran out. Negative for a signal.
    output: str  # as a terminal would show it
    left_behind: list[str]  # the processes that outlasted the shell, and were ended
    guard_stop: str = ""  # as `Command` has it


async def run(
    sandbox: Sandbox, command: str, seconds: float, env: Mapping[str, str], max_bytes: int = MAX_OUTPUT_BYTES
) -> Ran:
    """Until the shell exits or time is up. None of its processes runs afterwards. Raises CannotRun or OSError."""
    reading, writing = os.pipe()
    kept, code, left_behind = HeadAndTail(max_bytes), None, []
    with closing(Pipe(os.fdopen(reading, "rb", buffering=0))) as pipe, os.fdopen(writing, "wb") as theirs:
        async with sandbox.start(Launch(command, writing, env=env)) as started:
            theirs.close()
            async with anyio.create_task_group() as reader:
                reader.start_soon(kept.fill, pipe)
                with anyio.move_on_after(seconds):
                    code = await started.wait()
                reader.cancel_scope.cancel()
            if code is not None:
                left_behind = await started.processes()
        with anyio.move_on_after(DRAIN_SECONDS):
            await kept.fill(pipe)
    output = await terminal.shown(kept.text())
    await started.explain(output)
    return Ran(code, output, left_behind, started.guard_stop)
