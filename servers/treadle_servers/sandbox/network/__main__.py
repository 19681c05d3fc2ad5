"""The proxy's process. It talks with its gateway on stdio, in lines of JSON:

1. It is given its settings, and answers with its authority's certificate, which is empty if it needs none.
2. It is given a process in the sandbox, and answers with null once it listens there, or else with the cause.
3. From then on it sends reports, and each is answered with null or an objection.
"""

import json
import os
import resource
import socket
import sys
from typing import TYPE_CHECKING, Any

import anyio

from treadle_servers.sandbox.network.forwarding import Policy
from treadle_servers.sandbox.network.listening import listen_inside
from treadle_servers.sandbox.network.proxy import Proxy
from treadle_servers.sandbox.network.reporting import Reporter
from treadle_servers.sandbox.network.reports import Report, to_fields, to_line
from treadle_servers.settings import ProxySettings

if TYPE_CHECKING:
    from treadle_servers.sandbox.network.certificates import Authority

MAX_MEMORY_BYTES = 2**30


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the secrets.
    if resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    given = _read()
    settings = ProxySettings.from_json(given["settings"])
    authority = _new_authority() if settings.headers else None
    pid = _ask(authority.certificate if authority else "")
    try:
        listening = listen_inside(pid)
    except OSError as error:
        _write(str(error))
    else:
        _write(None)
        anyio.run(_serve, tuple(given["hosts"]), settings, authority, listening)


def _new_authority() -> "Authority":
    from treadle_servers.sandbox.network.certificates import Authority  # Slow to import, and often not needed.

    return Authority()


async def _serve(
    hosts: tuple[str, ...], settings: ProxySettings, authority: "Authority | None", listening: socket.socket
) -> None:
    one_at_a_time = anyio.CapacityLimiter(1)

    async def journal(report: Report) -> str | None:
        objection: str | None = await anyio.to_thread.run_sync(_ask, to_fields(report), limiter=one_at_a_time)
        return objection

    await Proxy(Policy(hosts, settings, Reporter(journal)), authority).serve(listening)


def _ask(value: object) -> Any:
    _write(value)
    return _read()


def _write(value: object) -> None:
    sys.stdout.buffer.write(to_line(value))
    sys.stdout.buffer.flush()


def _read() -> Any:
    if not (line := sys.stdin.buffer.readline()):
        os._exit(0)  # The gateway has gone, and with it the way to the journal.
    return json.loads(line)


if __name__ == "__main__":
    main()
