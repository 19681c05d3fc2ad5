"""Requests with which a sender checks an address. They need no proof, since they start nothing and reveal nothing."""

from __future__ import annotations

from urllib.parse import parse_qsl

import anyio
from starlette.requests import Request
from starlette.responses import Response

from treadle.config.triggers import Webhook

MAX_PROBE_BYTES = 1024
PROBE_SECONDS = 5


async def answer_to_probe(hook: Webhook, request: Request) -> Response | None:
    """None if the request is no probe. The body of a signed request is left unread."""
    if hook.standard and request.method == "POST" and (challenge := request.headers.get("webhook-challenge")):
        import standardwebhooks.webhooks as standard

        proof = standard.Webhook(hook.secret).endpoint_verification_response(challenge)
        return Response(headers={"webhook-challenge-response": proof})
    if hook.scheme == "slack" and "x-slack-signature" not in request.headers and await _is_ssl_check(request):
        return Response()
    return None


async def _is_ssl_check(request: Request) -> bool:
    """Slack checks the certificate of a slash command's address from time to time."""
    form = request.url.query
    if 0 < int(request.headers.get("content-length", 0)) <= MAX_PROBE_BYTES:
        with anyio.move_on_after(PROBE_SECONDS):
            form += "&" + (await request.body()).decode(errors="replace")
    return ("ssl_check", "1") in parse_qsl(form)
