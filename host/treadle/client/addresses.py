"""Where a daemon listens, and how to connect there: its Unix socket, or the URL of its dashboard."""

from __future__ import annotations

import errno
import http.client
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from treadle.errors import TreadleError, Unavailable
from treadle.places import SYSTEM_SOCKET, Places

CONNECT_SECONDS = 10


class Address(Protocol):
    """As text, it is what a person would call the place."""

    @property
    def prefix(self) -> str:
        """What comes before /v1 in a request's path."""
        ...

    def connect(self) -> http.client.HTTPConnection:
        """An open connection, or OSError."""
        ...


@dataclass(frozen=True)
class SocketAddress:
    path: Path
    prefix = ""

    def __str__(self) -> str:
        return str(self.path)

    def connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection("treadle")
        connection.sock = socket.socket(socket.AF_UNIX)
        try:
            connection.sock.connect(str(self.path))
        except OSError:
            connection.close()
            raise
        return connection


class UrlAddress:
    """No proxy is used and no redirect is followed, so the token goes to this host alone."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            self._host, self._port = parts.hostname or "", parts.port
        except ValueError as error:
            raise TreadleError(f"The daemon's URL cannot be read: {error}. Give it as http://HOST:PORT.") from None
        if parts.scheme not in ("http", "https") or not self._host or parts.username or parts.query:
            raise TreadleError("Give the daemon's URL as http://HOST:PORT or https://HOST, and its token as `token`.")
        self._kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self.prefix = parts.path.rstrip("/").removesuffix("/v1")
        self._text = f"{parts.scheme}://{parts.netloc}{self.prefix}"

    def __str__(self) -> str:
        return self._text

    def connect(self) -> http.client.HTTPConnection:
        connection = self._kind(self._host, self._port or self._kind.default_port, timeout=CONNECT_SECONDS)
        connection.connect()
        return connection


def find_socket(places: Places) -> SocketAddress | None:
    """The socket on which a daemon listens, if one does."""
    for path in [places.socket] if places.chosen else [places.socket, SYSTEM_SOCKET]:
        try:
            SocketAddress(path).connect().close()
        except PermissionError:
            raise TreadleError(
                f"You may not use the socket {path}. Run as the daemon's user, join its socket_group, "
                "or name a state folder of your own with --state."
            ) from None
        except OSError as error:
            # No errno means that the path is too long for a socket, so nothing can be listening there.
            if error.errno not in (None, errno.ENOENT, errno.ENOTDIR, errno.ECONNREFUSED):
                raise Unavailable(f"Cannot reach the daemon on {path}: {error.strerror}. Try again.") from None
        else:
            return SocketAddress(path)
    return None
