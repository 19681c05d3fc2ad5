"""`treadle mcp`."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

import click

from treadle.errors import TreadleError
from treadle.places import Places

if TYPE_CHECKING:
    from treadle.mcp.api import Api


@click.command()
@click.pass_obj
def mcp(places: Places) -> None:
    """Serve Treadle to a coding agent, as an MCP server on stdio.

    The agent can submit, follow, steer and cancel tasks, and read their results. It can never decide an approval or
    answer a question. With a named token in TREADLE_TOKEN, it has that token's role and agents.
    """
    import anyio

    from treadle.core.roles import TOKEN_PREFIX
    from treadle.mcp.server import serve_stdio

    token = os.environ.get("TREADLE_TOKEN", "").strip() or None
    if token and not (token.startswith(TOKEN_PREFIX) and token.isascii() and token.isprintable()):
        # The socket would ignore it, and give the agent all of this user's power.
        raise TreadleError("TREADLE_TOKEN is not a named token. Make one with `treadle tokens add`, or unset it.")
    anyio.run(serve_stdio, partial(_connect, places, token))


@asynccontextmanager
async def _connect(places: Places, token: str | None) -> AsyncIterator[Api]:
    """The daemon's API, or with no daemon, that of a host in this process which runs nothing."""
    import httpx2

    from treadle.client.addresses import find_socket
    from treadle.mcp.api import Api

    if daemon := find_socket(places):
        async with Api(httpx2.AsyncHTTPTransport(uds=str(daemon.path), verify=False), token) as api:
            yield api
        return

    from treadle.api.app import make_api
    from treadle.api.users import user_name
    from treadle.host import open_host

    async with open_host(places, "visitor") as host:
        app = make_api(host.tasks, host.reports, host.dispatch.healthy)
        async with Api(httpx2.ASGITransport(app, client=(user_name(os.getuid()), 0)), token, daemon=False) as api:
            yield api
