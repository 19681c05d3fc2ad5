"""The webhook port. It serves POST /hooks/NAME and nothing else, and a 202 means that the task is on disk."""

from __future__ import annotations

import json
import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from treadle.config.live import LiveConfig
from treadle.config.triggers import Webhook
from treadle.core.values import Json
from treadle.errors import Busy, TreadleError
from treadle.triggers import senders
from treadle.triggers.backlog import Backlog
from treadle.triggers.firing import Firing, NotNow, Paused
from treadle.triggers.probes import answer_to_probe
from treadle.triggers.rendering import Rendered, Unrenderable
from treadle.triggers.unpacking import SMALL_BYTES, Unpacked, unpack

log = logging.getLogger(__name__)

BODY_SECONDS = 30
MAX_HELD_BYTES = 256 * 2**20  # of all bodies at once: anyone can send one, and only a whole one can be checked
ALWAYS_ROOM_BYTES = 128 * 2**10  # so that a flood of large bodies does not shut out ordinary ones
LINGER_SECONDS = 2
UNPACKED_AT_ONCE = 2  # for each trigger, of small bodies and of large ones
UNSIGNED = "The signature or token is missing, wrong or too old. Check the secret."
STALE = (
    f"A delivery with a right signature was refused, as it is dated over {senders.TOLERANCE_SECONDS // 60} minutes from"
    " now. Check this machine's clock, and the sender's list of failed deliveries."
)
QUIET_SECONDS = 10  # between lines in the log about one trigger and status
SENDER_SEES = ("id", "status", "agent", "trigger", "created_at")


class NoTask(Enum):
    """Why a delivery that was taken has no task. The value is the answer to its sender."""

    FILTERED = ("ignored", "filter")
    KEPT = ("kept", "paused")


class Refused(Exception):
    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None, cause: str = "") -> None:
        self.status, self.message, self.headers = status, message, dict(headers or {})
        self.cause = cause or message  # for the operator


class Webhooks:
    def __init__(self, config: LiveConfig, firing: Firing, backlog: Backlog, errors: dict[str, str]) -> None:
        self._config, self._firing, self._backlog, self._errors = config, firing, backlog, errors
        self._held_bytes = 0
        self._arriving: WeakValueDictionary[tuple[str, str], anyio.Lock] = WeakValueDictionary()
        self._turns: dict[tuple[str, bool], anyio.Semaphore] = defaultdict(lambda: anyio.Semaphore(UNPACKED_AT_ONCE))
        self._logged: dict[tuple[str, int], float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        name = scope["path"].removeprefix("/hooks/").removesuffix("/")
        hook, request, body, unread = self._config.now.triggers.get(name), Request(scope, receive), bytearray(), True
        try:
            if not (isinstance(hook, Webhook) and hook.enabled):
                raise Refused(404, "There is no such webhook. The address is /hooks/NAME, for triggers.d/NAME.toml.")
            if not (response := await answer_to_probe(hook, request)):
                await self._read(hook, request, body)
                unread = False
                response = await self._accept(name, hook, request.headers, bytes(body))
        except ClientDisconnect:
            return
        except Refused as refusal:
            if hook:
                self._note(name, refusal)
            response = _answer({"error": refusal.message}, refusal.status, refusal.headers)
        finally:
            self._held_bytes -= len(body)
            body.clear()
        await (_hang_up(response, receive, send) if unread else response(scope, receive, send))

    async def _read(self, hook: Webhook, request: Request, body: bytearray) -> None:
        too_large = f"The body is over the limit of {hook.max_body_bytes:,} bytes. Send less."
        if request.method != "POST":
            raise Refused(405, "Send a POST.", {"Allow": "POST"})
        if not senders.may_be_authentic(hook, request.headers):
            raise Refused(401, UNSIGNED, {"WWW-Authenticate": "Bearer"} if hook.scheme == "bearer" else None)
        if int(request.headers.get("content-length", 0)) > hook.max_body_bytes:
            raise Refused(413, too_large)
        with anyio.move_on_after(BODY_SECONDS) as patience:
            async for chunk in request.stream():
                body += chunk
                self._held_bytes += len(chunk)
                if len(body) > hook.max_body_bytes:
                    raise Refused(413, too_large)
                if self._held_bytes > MAX_HELD_BYTES and len(body) > ALWAYS_ROOM_BYTES:
                    raise Refused(503, "Too much is arriving at once. Try again.", {"Retry-After": "5"})
        if patience.cancelled_caught:
            raise Refused(408, f"The body took over {BODY_SECONDS} s to arrive. Send it faster.")

    async def _proven(self, name: str, hook: Webhook, headers: senders.Headers, body: bytes) -> Unpacked:
        if not await anyio.to_thread.run_sync(senders.is_authentic, hook, headers, body):
            raise Refused(401, UNSIGNED)
        try:
            async with self._turns[name, len(body) <= SMALL_BYTES]:
                unpacked = await unpack(hook, headers, body)
        except TreadleError as error:
            raise Refused(error.status, str(error)) from None
        if unpacked.delivery.is_stale:
            raise Refused(401, UNSIGNED, cause=STALE)
        return unpacked

    async def _accept(self, name: str, hook: Webhook, headers: senders.Headers, body: bytes) -> Response:
        unpacked = await self._proven(name, hook, headers, body)
        delivery = unpacked.delivery
        if delivery.handshake is not None:
            return _reply(delivery, delivery.handshake, 200)
        try:
            task = await self._task(name, hook, unpacked)
        except Unrenderable as error:
            raise Refused(422, "The trigger cannot use this payload. See Treadle's log.", cause=str(error)) from None
        except Paused as error:
            raise Refused(error.status, str(error), {"Retry-After": "300"}) from None
        except Busy as error:
            seconds = error.seconds if isinstance(error, NotNow) else 60
            raise Refused(429, str(error), {"Retry-After": str(seconds)}) from None
        except TreadleError as error:
            raise Refused(503, "Nothing was stored. Try again later.", {"Retry-After": "5"}, str(error)) from None
        if isinstance(task, NoTask):
            return _reply(delivery, dict([task.value]), 200)
        return _reply(delivery, {key: task[key] for key in SENDER_SEES}, delivery.status)

    async def _task(self, name: str, hook: Webhook, unpacked: Unpacked) -> Json | NoTask:
        delivery = unpacked.delivery
        # A repeat waits for its twin, so that it takes no turn of the rate. The store is what keeps the task single.
        lock = self._arriving.setdefault((name, delivery.id), anyio.Lock()) if delivery.id else anyio.Lock()
        async with lock:
            if delivery.id and (first := await self._firing.delivered(name, delivery.id)):
                return first
            if unpacked.fault:
                raise unpacked.fault
            if not unpacked.rendered:
                return NoTask.FILTERED
            task = await self._fire_or_keep(name, hook, unpacked.rendered, delivery.id)
            self._errors.pop(name, None)
            return task

    async def _fire_or_keep(self, name: str, hook: Webhook, rendered: Rendered, delivery: str | None) -> Json | NoTask:
        """A pause lasts until a person ends it, by when no sender is still trying. GitHub never tries again at all."""
        if not await self._backlog.comes_first(name, hook):
            with suppress(Paused):
                return await self._firing.fire(name, hook, rendered, delivery)
        redacted = replace(rendered, prompt=self._config.redact(rendered.prompt))
        if not await self._backlog.keep(name, redacted, delivery, self._config.now.settings.queue_limit):
            raise Paused
        return NoTask.KEPT

    def _note(self, name: str, refusal: Refused) -> None:
        if refusal.status in (422, 429) or refusal.cause != refusal.message:  # Only a real sender gets this far.
            self._errors[name] = refusal.cause
        if time.monotonic() >= self._logged.get((name, refusal.status), 0):
            self._logged[name, refusal.status] = time.monotonic() + QUIET_SECONDS
            log.warning("trigger %s: answered %s: %s", name, refusal.status, refusal.cause)


async def _hang_up(response: Response, receive: Receive, send: Send) -> None:
    """Answer, and discard what follows for a moment: closing on unread bytes would reset the answer away."""
    headers = [*response.raw_headers, (b"connection", b"close")]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    with anyio.move_on_after(LINGER_SECONDS):
        while (await receive()).get("more_body"):
            pass
    await send({"type": "http.response.body"})


def _reply(delivery: senders.Delivery, body: Json, status: int) -> Response:
    return Response(status_code=200) if delivery.wants_silence else _answer(body, status)


def _answer(body: Json, status: int, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")
