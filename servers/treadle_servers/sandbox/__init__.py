"""Where commands run: the workspace writable, the system read-only, and nothing else there at all.

`interface` says what a sandbox is. `bubblewrap` is the real one, and `unconfined` stands in when it is switched off.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from types import MappingProxyType

import anyio

from treadle_servers.processes import Finished
from treadle_servers.sandbox import foreground
from treadle_servers.sandbox.arguments import scratch_bytes
from treadle_servers.sandbox.availability import problem
from treadle_servers.sandbox.bubblewrap import Bubblewrap, Separate, wrap
from treadle_servers.sandbox.interface import Sandbox
from treadle_servers.sandbox.launch import CannotRun, stop_passing_on_ignored_signals
from treadle_servers.sandbox.namespaces import hold, sharing_problem
from treadle_servers.sandbox.network.gateway import open_gateway
from treadle_servers.sandbox.unconfined import Unconfined
from treadle_servers.settings import Confinement

__all__ = ["CannotRun", "Sandbox", "open_sandbox", "problem", "run_command", "sharing_problem", "wrap"]


@asynccontextmanager
async def open_sandbox(confinement: Confinement, task_id: str | None = None) -> AsyncIterator[Sandbox]:
    """A new sandbox of the kind that the settings call for, until the block ends. Raises CannotRun or OSError."""
    if not Path(confinement.workspace).is_dir():
        raise CannotRun(f"the workspace {confinement.workspace} is not a folder. Create it.")
    stop_passing_on_ignored_signals()
    trouble = await anyio.to_thread.run_sync(problem) if confinement.sandbox else None
    if trouble and not confinement.approved_unsandboxed:
        raise CannotRun(trouble)
    if trouble or not confinement.sandbox:
        yield Unconfined(confinement)
    elif await anyio.to_thread.run_sync(sharing_problem):
        yield Separate(confinement, task_id)
    else:
        async with (
            open_gateway(confinement, task_id) as gateway,
            hold(scratch_bytes(confinement), shares_network=confinement.network) as holder,
        ):
            if gateway:
                await gateway.attach(holder.pid)
            yield Bubblewrap(confinement, holder, gateway, task_id)


async def run_command(
    confinement: Confinement,
    command: str,
    timeout_seconds: float,
    env: Mapping[str, str] = MappingProxyType({}),
    max_bytes: int = foreground.MAX_OUTPUT_BYTES,
    task_id: str | None = None,
) -> Finished:
    """Run a shell command in a fresh sandbox. One that could not start has no exit code, and says why."""
    try:
        async with open_sandbox(confinement, task_id) as sandbox:
            ran = await foreground.run(sandbox, command, timeout_seconds, env, max_bytes)
            notes = await sandbox.take_notes()
    except (CannotRun, OSError) as error:
        return Finished(None, f"Not run: {error}")
    return Finished(ran.exit_code, "\n".join([ran.output, *notes]), timed_out=ran.exit_code is None)
