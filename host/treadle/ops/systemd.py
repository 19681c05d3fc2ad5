"""Speaking to systemd: readiness, status and the watchdog, and the sockets that it passes. All inert without it."""

from __future__ import annotations

import logging
import os
import socket
import time
from collections.abc import Callable

import anyio

from treadle.errors import TreadleError

log = logging.getLogger(__name__)

FIRST_PASSED_DESCRIPTOR = 3
CLEAN_UP_SECONDS = 45  # after the drain: to cut runs, send notices and stop servers


class Manager:
    """The service manager, as sd_notify(3) describes it."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.present = bool(address)
        ours = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        interval = os.environ.pop("WATCHDOG_USEC", "")
        self._watchdog_seconds = int(interval) / 1e6 if ours and interval.isdecimal() else 0

    def tell(self, **fields: object) -> None:
        if not self.present:
            return
        message = "\n".join(f"{name}={' '.join(str(value).split())}" for name, value in fields.items())
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(0.2)
                channel.sendto(message.encode(errors="replace"), self._address)
        except OSError as error:
            log.log(logging.WARNING if "READY" in fields else logging.DEBUG, "cannot reach systemd: %s", error)

    def reloading(self) -> None:
        self.tell(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)

    async def feed_watchdog(self, healthy: Callable[[], bool]) -> None:
        """Runs on the event loop, so a loop that hangs starves the watchdog too."""
        while self.present and self._watchdog_seconds:
            if healthy():
                self.tell(WATCHDOG=1)
            else:
                log.error("the dispatcher has stalled, so systemd's watchdog is not being fed")
            await anyio.sleep(self._watchdog_seconds / 3)


def passed_sockets() -> list[socket.socket]:
    """The listening sockets of socket activation, which no child will inherit."""
    pid, count, _ = (os.environ.pop(name, "") for name in ("LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"))
    sockets = []
    for number in range(int(count) if pid == str(os.getpid()) and count.isdecimal() else 0):
        try:
            passed = socket.socket(fileno=FIRST_PASSED_DESCRIPTOR + number)
        except OSError:
            passed = None
        if not (
            passed and passed.type == socket.SOCK_STREAM and passed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        ):
            raise TreadleError("systemd passed what is not a listening socket. Use ListenStream= with Accept=no.")
        passed.set_inheritable(False)
        sockets.append(passed)
    return sockets
