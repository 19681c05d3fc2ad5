"""How a command gets its client: of the daemon if there is one, and else of a host in this process.

Each transport is imported only when it is used, so that `--help` and a daemon's commands start at once.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from treadle.cli.display.terminal import ERASE_LINE, is_terminal, say
from treadle.client.route_client import RouteClient
from treadle.places import Places


@contextmanager
def connect(places: Places) -> Iterator[RouteClient]:
    """A client that runs no task itself."""
    if client := find_daemon(places):
        yield client
    else:
        from treadle.cli.hosting import hosting

        with hosting(places, "visitor") as local:
            yield local.client


def find_daemon(places: Places) -> RouteClient | None:
    from treadle.client.addresses import find_socket
    from treadle.client.daemon_http import DaemonHttp

    address = find_socket(places)
    return RouteClient(DaemonHttp(address, on_wait=_say_that_we_wait)) if address else None


def _say_that_we_wait() -> None:
    erase = ERASE_LINE if is_terminal(sys.stderr) else ""
    say(f"{erase}The daemon went away. Waiting for it to come back…")
