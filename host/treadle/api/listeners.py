"""Sockets, and serving an ASGI app on one."""

from __future__ import annotations

import asyncio
import grp
import os
import socket
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from treadle.api.users import user_name
from treadle.config.settings import host_and_port
from treadle.errors import TreadleError

BACKLOG = 2048
MAX_CONNECTIONS = 2048
HEAD_SECONDS = 10  # for a request's line and headers
MAX_HEAD_BYTES = 256 * 1024
HANG_UP = "treadle.hang_up"  # in a request's scope: a coroutine function that drops its connection


@contextmanager
def unix_socket(path: Path, group: str | None) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            gid = grp.getgrnam(group).gr_gid if group else -1
            _remove_if_stale(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            listener.bind(str(path))  # Nobody can connect before `listen`, by when its mode is right.
            os.chown(path, -1, gid)
            path.chmod(0o660 if group else 0o600)
        except KeyError:
            raise TreadleError(f"There is no group {group!r}. Create it, or change socket_group.") from None
        except OSError as error:
            raise TreadleError(f"Cannot listen on {path}: {error}. Choose another path with --socket.") from None
        listener.listen(BACKLOG)
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def tcp_socket(address: str, table: str) -> socket.socket:
    host, port = host_and_port(address)
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=BACKLOG
        )
    except OSError as error:
        raise TreadleError(f"Cannot listen on {address}: {error.strerror}. Change [{table}] listen.") from None


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app, http=_Protocol, ws="none", lifespan="off", log_config=None, access_log=False, server_header=False,
        proxy_headers=False, backlog=BACKLOG, limit_concurrency=MAX_CONNECTIONS, timeout_graceful_shutdown=1,
        date_header=False,
    )  # fmt: skip
    # Started and stopped by hand: uvicorn's own main loop takes over signals, and wakes ten times a second.
    server = uvicorn.Server(config)
    config.load()
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            await server.shutdown()


class _Protocol(HttpToolsProtocol):
    """Names a Unix peer by its user, and drops a client whose headers are too slow or too long."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        peer = transport.get_extra_info("socket")
        if peer.family == socket.AF_UNIX:
            _, uid, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            self.client = (user_name(uid), 0)
        self._head_timer: asyncio.TimerHandle | None = None
        self._in_body = False
        self._await_head()

    def data_received(self, data: bytes) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self._await_head()
        refused_body = self._in_body  # Its rest is thrown away for a while, so that the sender can read the answer.
        super().data_received(data)
        if self._head_timer and not (refused_body or self._in_body):
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_arrived()
        self._in_body = True
        self.scope[HANG_UP] = self._hang_up  # type: ignore[literal-required]
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_arrived()
        self._in_body = False
        super().on_message_complete()
        if self.cycle and self.cycle.response_complete:
            self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._head_arrived()
        super().connection_lost(exc)

    async def _hang_up(self) -> None:
        self.transport.abort()
        await asyncio.sleep(0)  # Once uvicorn knows of it, an unfinished answer is not logged as a fault.

    def _await_head(self) -> None:
        if not self._head_timer:
            self._head_timer, self._head_bytes = self.loop.call_later(HEAD_SECONDS, self.transport.close), 0

    def _head_arrived(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None


def _remove_if_stale(path: Path) -> None:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                raise TreadleError(f"Something is already listening on {path}. Stop it, or choose another --socket.")
        path.unlink()
