"""The fs server: read, find and change files, inside the workspace only."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import anyio

from treadle_servers import options, worker
from treadle_servers.fs import finding, near_match, reading, writing
from treadle_servers.fs.workspace import Workspace
from treadle_servers.results import ROOM_KEY, CallMeta, Handlers, Illustrated, ToolError, call_meta
from treadle_servers.settings import Confinement

T = TypeVar("T")

THREADS = 16
WORKERS = 32
WORKER_MEGABYTES = 256
READ_BYTES = 48_000  # about 12,000 tokens


def main() -> None:
    parser = options.parser_for("fs", "An MCP server for the files of one workspace.")
    options.add_folders(parser)
    parser.add_argument(
        "--page-bytes", metavar="N", type=int, help="the most in one result (default: 7000, and 48000 for read)"
    )
    flags = parser.parse_args()
    endpoint, base = options.endpoint(parser, flags), options.confinement(parser, flags)
    confinement = replace(base, page_bytes=flags.page_bytes or base.page_bytes)
    size_is_set = flags.page_bytes or base.page_bytes != Confinement.page_bytes

    from treadle_servers import serving  # Takes a second, which --help and mistakes need not wait for.

    serving.serve("fs", handlers(confinement, None if size_is_set else READ_BYTES), serving.listen(endpoint), endpoint)


def handlers(confinement: Confinement, read_bytes: int | None = None) -> Handlers:
    """Quick work runs on threads. What can be slow runs in workers, where it holds up nobody and a cancel ends it.

    A page of `read` fills the room that the host names for the call, or else `read_bytes`, or else the usual page.
    """
    threads, workers = anyio.CapacityLimiter(THREADS), anyio.CapacityLimiter(WORKERS)

    async def in_thread(tool: Callable[..., T], **arguments: Any) -> T:
        return await anyio.to_thread.run_sync(_use, tool, confinement, arguments, limiter=threads)

    async def in_worker(tool: Callable[..., T], **arguments: Any) -> T:
        # A search stops by itself a little sooner, and then gives what it has found.
        limits = worker.Limits(finding.DEADLINE_SECONDS + 1, WORKER_MEGABYTES, idle_seconds=60)
        try:
            async with workers:
                return await worker.run(limits, _use, tool, confinement, arguments)
        except worker.OverLimit as error:
            raise ToolError(f"Stopped: it {error}. Narrow the path, simplify the pattern, or use a command.") from None

    async def read(path: str, **part: Any) -> str | Illustrated:
        wanted = reading.Wanted(_room_named_by_host() or read_bytes or confinement.page_bytes, **part)
        quick = await in_thread(reading.read_if_quick, path=path, wanted=wanted)
        return quick or await in_worker(reading.read, path=path, wanted=wanted)

    return {
        "read": read,
        "list": partial(in_worker, finding.list_files, seconds=finding.DEADLINE_SECONDS),
        "search": partial(in_worker, finding.search, seconds=finding.DEADLINE_SECONDS),
        "write": partial(in_thread, writing.write),
        "edit": partial(in_thread, writing.edit),
    }


def _room_named_by_host() -> int | None:
    room = call_meta.get(CallMeta()).request.get(ROOM_KEY)
    return room if isinstance(room, int) and room > 0 else None


def _use(tool: Callable[..., T], confinement: Confinement, arguments: dict[str, Any]) -> T:
    workspace, path = Workspace(confinement), arguments.get("path") or "."
    try:
        return tool(workspace, **arguments)
    except FileNotFoundError:
        raise ToolError(near_match.no_such_file(workspace, path)) from None
    except OSError as error:
        hint = " Name a file in it." if isinstance(error, IsADirectoryError) else ""
        raise ToolError(f"{path}: {error.strerror or error}.{hint}") from None
