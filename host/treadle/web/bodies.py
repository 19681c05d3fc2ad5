"""Reading a request's body, within limits."""

import anyio
from starlette.requests import ClientDisconnect, Request

from treadle.api.app import BODY_SECONDS
from treadle.errors import TooLarge, TreadleError


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    try:
        with anyio.fail_after(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise TooLarge(f"The body is over the limit of {limit:,} bytes. Send less.")
    except (TimeoutError, ClientDisconnect):
        raise TreadleError(f"The body did not arrive within {BODY_SECONDS} s. Send it again.") from None
    return bytes(body)
