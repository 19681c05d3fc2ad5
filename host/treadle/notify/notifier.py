"""Delivering the outbox: at least once, with a stable id, and each target at its own pace."""

from __future__ import annotations

import asyncio
import json
import logging
import random
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

import anyio
import anyio.to_thread

from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.config.notify import Notify, signing_key
from treadle.core import clock
from treadle.core.clip import one_line
from treadle.core.values import Json
from treadle.errors import Unavailable
from treadle.notify.messages import event_of, slack_body
from treadle.notify.notices import target_of, warn_of_caps
from treadle.notify.pauses import tell_of_pauses
from treadle.places import Places
from treadle.runtime.commands import run_operator, trouble
from treadle.store import outbox
from treadle.store.engine.database import Store

if TYPE_CHECKING:
    import ssl

log = logging.getLogger(__name__)

ATTEMPT_SECONDS = 20
LEASE_SECONDS = 45
MAX_BACKOFF_SECONDS = 300
MAX_RETRY_AFTER_SECONDS = 3600
GIVE_UP_SECONDS = 3 * 24 * 3600
POLL_SECONDS = 15  # for what other processes post; this one's own changes wake it
ROUND_SECONDS = 0.25  # the least between two looks, however busy the host is


@dataclass(frozen=True, slots=True)
class FailedAttempt:
    why: str
    retry_after: float = 0


async def deliver_pending(config: LiveConfig, places: Places, store: Store, seconds: float = 10) -> None:
    """For a foreground process that is about to exit. What fails stays in the outbox for the next process."""
    await Notifier(config, places, store).finish(seconds)


class Notifier:
    def __init__(self, config: LiveConfig, places: Places, store: Store) -> None:
        self._config, self._places, self._store = config, places, store
        self._wake = asyncio.Event()
        self._busy: set[str] = set()
        self._failures: dict[str, int] = {}  # in a row, by target
        self._complaints: dict[str, str] = {}
        self._sending = 0
        self._has_targets = _names_a_target(config.now)
        self._awake = clock.Steps(clock.monotonic)  # Nothing could be tried while the machine slept.
        store.listeners.append(self._on_change)
        config.listeners.append(self._on_config)

    async def run(self) -> None:
        """Deliver until cancelled."""
        self._busy.clear()
        async with anyio.create_task_group() as senders:
            while True:
                self._wake.clear()
                pause: float = POLL_SECONDS
                self._awake.notice()
                with suppress(Unavailable):  # The dispatcher reports it.
                    await warn_of_caps(self._config.now, self._store)
                    await tell_of_pauses(self._config.now, self._store)
                    owed = {row.target: row.due for row in await self._store.read(outbox.targets)}
                    self._complaints = {target: why for target, why in self._complaints.items() if target in owed}
                    for target in owed.keys() - self._busy:
                        if (wait := owed[target] - clock.now()) <= 0:
                            self._busy.add(target)
                            senders.start_soon(self._serve, target)
                        else:
                            pause = min(pause, wait)
                await anyio.sleep(ROUND_SECONDS)
                with anyio.move_on_after(pause - ROUND_SECONDS):
                    await self._wake.wait()

    async def finish(self, seconds: float) -> None:
        """Try what is due once more, and let what is on its way arrive."""
        with anyio.move_on_after(seconds), suppress(Unavailable):
            await warn_of_caps(self._config.now, self._store)
            await tell_of_pauses(self._config.now, self._store)
            owed = {row.target for row in await self._store.read(outbox.targets)}
            async with anyio.create_task_group() as senders:
                for target in owed - self._failures.keys():
                    senders.start_soon(self._send_due, target)
            while self._sending:
                await anyio.sleep(0.02)

    def trouble(self) -> str | None:
        return " ".join(self._complaints.values()) or None

    async def _send_due(self, target: str) -> FailedAttempt | None:
        """Send the target's notices, oldest first, until none is due or one fails."""
        store = self._store
        with suppress(Unavailable):
            while row := await store.submit(lambda tx: outbox.lease(tx, target, LEASE_SECONDS), flush=False):
                self._sending += 1
                try:
                    failure = await self._attempt(target, json.loads(row.payload))
                except anyio.get_cancelled_exc_class():  # The next process need not wait out the lease.
                    store.write(outbox.postpone, row, 0).cancel()  # It lands, though nobody waits for it.
                    raise
                except Unavailable:
                    raise
                except Exception as error:  # One notice that cannot be made must not stop the others.
                    log.exception("a notification could not be made")
                    failure = FailedAttempt(type(error).__name__)
                finally:
                    self._sending -= 1
                if failure:
                    await self._postpone(target, row, failure)
                    return failure
                self._failures.pop(target, None)
                self._complaints.pop(target, None)
                await store.write(outbox.remove, row)
        return None

    def _on_change(self, task_id: str, status: str) -> None:
        if self._has_targets:
            self._wake.set()

    def _on_config(self, config: Config) -> None:
        self._has_targets = _names_a_target(config)
        self._wake.set()

    async def _serve(self, target: str) -> None:
        # The whole target rests after a failure, so that a dead one is not tried once for every notice that it is owed.
        if failure := await self._send_due(target):
            self._failures[target] = self._failures.get(target, 0) + 1
            await anyio.sleep(max(min(_backoff(self._failures[target] - 1), 30), failure.retry_after))
        self._busy.discard(target)
        self._wake.set()

    async def _attempt(self, target: str, notice: Json) -> FailedAttempt | None:
        entry = target_of(self._config.now, notice)
        if entry is None:  # It may come back, or be in another node's config.
            return FailedAttempt("it is no longer configured")
        event = await event_of(self._config, self._store, notice)
        body = slack_body(event) if entry.format == "slack" else event
        failure = await (
            _post(entry, event["id"], body) if entry.url else self._run_command(entry, notice, event, body)
        )
        if failure:
            why = one_line(self._config.redact(failure.why), 300).rstrip(".")
            complaint = f"Cannot notify {entry.label}: {why}. It will be tried again; check its [[notify]] entry."
            if self._complaints.get(target) != complaint:
                log.warning("%s", complaint)
            self._complaints[target] = complaint
        return failure

    async def _run_command(self, entry: Notify, notice: Json, event: Json, body: Json) -> FailedAttempt | None:
        config, task = self._config.now, event["data"].get("task", {})
        env = config.agents.get(notice["agent"], config.settings).env | {
            "TREADLE_EVENT": event["type"],
            "TREADLE_EVENT_ID": event["id"],
            "TREADLE_TASK": task.get("id", ""),
            "TREADLE_TEXT": event["text"],
        }
        done = await run_operator(self._places.config, entry.command or ":", body, env, ATTEMPT_SECONDS)
        why = trouble(done)
        return FailedAttempt(f"{why} {done.errors}") if why else None

    async def _postpone(self, target: str, row: outbox.OutboxRow, failure: FailedAttempt) -> None:
        store, now = self._store, clock.now()
        await store.write(outbox.postpone, row, now + max(_backoff(row.attempts), failure.retry_after))
        if row.created_at < (cutoff := self._awake.ago(GIVE_UP_SECONDS)):
            count = await store.write(outbox.abandon, target, cutoff)
            log.error("gave up on %d notifications that are over three days old: %s", count, failure.why)


async def _post(entry: Notify, message_id: str, body: Json) -> FailedAttempt | None:
    tls = await anyio.to_thread.run_sync(_tls)  # Its first call also does the slow import.
    import httpx2
    from standardwebhooks import Webhook

    content, now = json.dumps(body).encode(), datetime.now(UTC)
    headers = {"content-type": "application/json", "user-agent": "treadle"}
    headers |= {"webhook-id": message_id, "webhook-timestamp": str(int(now.timestamp()))}
    if entry.secret:
        headers["webhook-signature"] = Webhook(signing_key(entry.secret)).sign(message_id, now, content)
    with anyio.move_on_after(ATTEMPT_SECONDS):
        try:
            async with (
                httpx2.AsyncClient(verify=tls, timeout=None) as client,
                client.stream(
                    "POST", entry.url or "", content=content, headers=headers
                ) as reply,  # Its body is unread.
            ):
                wait = reply.headers.get("retry-after", "")[:9]
                seconds = min(int(wait), MAX_RETRY_AFTER_SECONDS) if wait.isdecimal() else 0
                return None if reply.is_success else FailedAttempt(f"it answered {reply.status_code}", seconds)
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            return FailedAttempt(str(error) or type(error).__name__)
    return FailedAttempt(f"no answer in {ATTEMPT_SECONDS} s")


@cache
def _tls() -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


def _backoff(failures: int) -> float:
    return min(2.0 ** min(failures, 10), MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)


def _names_a_target(config: Config) -> bool:
    return bool(config.settings.notify) or any(agent.notify for agent in config.agents.values())
