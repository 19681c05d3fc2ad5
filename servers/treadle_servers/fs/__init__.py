"""The fs server: read, find and change files, inside the workspace only."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from treadle_servers import options
from treadle_servers.fs import finding, reading, writing
from treadle_servers.fs.workspace import Workspace
from treadle_servers.results import Handlers, ToolError
from treadle_servers.settings import Confinement

THREADS = 16


def main() -> None:
    parser = options.parser_for("fs", "An MCP server for the files of one workspace.")
    options.add_folders(parser)
    parser.add_argument("--page-bytes", metavar="N", type=int, help="the most in one result (default: 7000)")
    flags = parser.parse_args()
    endpoint, base = options.endpoint(parser, flags), options.confinement(parser, flags)
    confinement = replace(base, page_bytes=flags.page_bytes or base.page_bytes)

    from treadle_servers import serving  # Takes a second, which --help and mistakes need not wait for.

    serving.serve("fs", handlers(confinement), serving.listen(endpoint), endpoint)


def handlers(confinement: Confinement) -> Handlers:
    limiter = anyio.CapacityLimiter(THREADS)  # Our own, so that slow searches cannot starve the transport.

    async def in_thread(tool: Callable[..., str], **arguments: Any) -> str:
        try:
            return await anyio.to_thread.run_sync(lambda: tool(Workspace(confinement), **arguments), limiter=limiter)
        except OSError as error:
            hint = {FileNotFoundError: " Use list to see what exists.", IsADirectoryError: " Name a file in it."}
            path = arguments.get("path") or "."
            raise ToolError(f"{path}: {error.strerror or error}.{hint.get(type(error), '')}") from None

    tools: dict[str, Callable[..., str]] = {
        "read": reading.read,
        "list": finding.list_files,
        "search": finding.search,
        "write": writing.write,
        "edit": writing.edit,
    }
    return {name: partial(in_thread, tool) for name, tool in tools.items()}
