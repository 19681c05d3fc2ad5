"""The way from a gateway to the daemon, which keeps the journals: one connection for each report.

The socket is an abstract one, which no sandbox with a network of its own can see. Others on the machine can, so each
report carries a token.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hmac import compare_digest

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from treadle_servers.sandbox.network.reports import (
    MAX_LINE_BYTES,
    Journalled,
    Unreachable,
    from_fields,
    to_fields,
    to_line,
)

ANSWER_SECONDS = 30
ASK_SECONDS = 5

LOST = (OSError, anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, anyio.DelimiterNotFound)


async def send_report(socket_name: str, token: str, task_id: str, report: Journalled) -> str | None:
    """None once the daemon has stored it, and otherwise why it has not."""
    with suppress(*LOST), anyio.fail_after(ANSWER_SECONDS):
        async with await anyio.connect_unix(f"\0{socket_name}") as stream:
            await stream.send(to_line({"token": token, "task": task_id, "report": to_fields(report)}))
            objection: str | None = json.loads(await _line(stream))
            return objection
    return "the task's journal did not answer"


async def take_report(
    stream: ByteStream, token: str, store: Callable[[str, Journalled], Awaitable[str | None]]
) -> None:
    """The daemon's end. Whatever is not a report with the token is dropped."""
    async with stream:
        try:
            with anyio.fail_after(ASK_SECONDS):
                message = json.loads(await _line(stream))
            if not compare_digest(message["token"], token):
                return
            task_id, report = message["task"], from_fields(message["report"])
        except (*LOST, ValueError, LookupError, TypeError, RecursionError):
            return
        objection = None if isinstance(report, Unreachable) else await store(task_id, report)
        with suppress(*LOST):
            await stream.send(to_line(objection))


async def _line(stream: ByteStream) -> bytes:
    return await BufferedByteReceiveStream(stream).receive_until(b"\n", MAX_LINE_BYTES)
