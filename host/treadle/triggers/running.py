"""Running the triggers, and keeping them in step with their files."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator

import anyio

from treadle.config.folder import Config
from treadle.config.live import LiveConfig
from treadle.config.triggers import Cron, Poll, Scheduled, Trigger, Watch, Webhook
from treadle.core.values import Json
from treadle.errors import NotFound, TreadleError
from treadle.places import Places
from treadle.service.requests import TriggerInput
from treadle.service.tasks import Tasks
from treadle.store import cursors, polls, trigger_history
from treadle.store.engine.database import Store, Tx
from treadle.store.journal.views import task_view, timestamp
from treadle.triggers.backlog import Backlog
from treadle.triggers.firing import Firing
from treadle.triggers.webhooks import Webhooks

log = logging.getLogger(__name__)

RETRY_SECONDS = 3
DESCRIBED_FIELDS = ("kind", "agent", "scheme", "schedule", "timezone", "path")


class Triggers:
    def __init__(self, config: LiveConfig, places: Places, store: Store, tasks: Tasks) -> None:
        self._config, self._places, self._store = config, places, store
        self._firing, self._started = Firing(store, tasks), time.time()
        self._errors: dict[str, str] = {}  # what went wrong last, until something goes right
        self._backlog = Backlog(store, self._firing)
        self.app = Webhooks(config, self._firing, self._backlog, self._errors)

    async def run(self) -> None:
        """Fire schedules, polls and file triggers until cancelled. A reload restarts only those that changed."""
        config, reloaded = self._config, anyio.Event()
        running: dict[str, tuple[Trigger, anyio.CancelScope]] = {}

        def wake(_: Config) -> None:
            reloaded.set()

        config.listeners.append(wake)
        try:
            async with anyio.create_task_group() as group:
                while True:
                    for name in [name for name in running if running[name][0] != config.now.triggers.get(name)]:
                        running.pop(name)[1].cancel()
                        self._errors.pop(name, None)
                    for name, trigger in config.now.triggers.items():
                        if name not in running:
                            running[name] = trigger, anyio.CancelScope()
                            group.start_soon(self._keep_running, name, *running[name])
                    await reloaded.wait()
                    reloaded = anyio.Event()
        finally:
            config.listeners.remove(wake)

    async def describe(self) -> list[Json]:
        """Every trigger, those whose files have never loaded too."""
        config = self._config.now
        faults = dict(file_faults(config))
        return [await self._describe(name, config, faults.get(name)) for name in sorted({*config.triggers, *faults})]

    async def fire_now(self, name: str, given: TriggerInput) -> Json:
        from treadle.triggers.by_hand import fire_now

        return await fire_now(name, self._find(name), given, self._config, self._places, self._store, self._firing)

    async def resume(self, name: str) -> Json:
        """End its pause, if it has one. Gives the trigger."""
        trigger = self._find(name)
        await self._store.write(trigger_history.resume, name)
        if isinstance(trigger, Webhook) and trigger.enabled:
            await self._backlog.deliver(name, trigger)
        config = self._config.now
        return await self._describe(name, config, dict(file_faults(config)).get(name))

    def _find(self, name: str) -> Trigger:
        self._config.refresh()
        return find_trigger(self._config.now, self._places, name)

    async def _describe(self, name: str, config: Config, file_fault: str | None) -> Json:
        trigger = config.triggers.get(name)
        stored = await self._store.read(_stored_facts, name, trigger)
        refusing = _keeps_no_more(trigger, stored["items_waiting"], config) or _lacks_listener(trigger, config)
        error = file_fault or self._errors.get(name) or stored["error"] or refusing
        return {
            "name": name,
            **{field: getattr(trigger, field, None) for field in DESCRIBED_FIELDS},
            "enabled": bool(trigger and trigger.enabled),
            **stored,
            "error": error and self._config.redact(error),
            "next_run": None if stored["paused"] else _next_run(trigger),
        }

    async def _keep_running(self, name: str, trigger: Trigger, scope: anyio.CancelScope) -> None:
        """Each starts again from what the store says, so a failure delays a firing and does not lose it."""
        with scope:
            while True:
                try:
                    return await self._run_one(name, trigger)
                except Exception as error:
                    while isinstance(error, ExceptionGroup):
                        error = error.exceptions[0]
                    if self._errors.get(name) != str(error):
                        log.error("trigger %s: %s", name, error, exc_info=not isinstance(error, TreadleError))
                    self._errors[name] = str(error)
                await anyio.sleep(RETRY_SECONDS)

    async def _run_one(self, name: str, trigger: Trigger) -> None:
        await self._store.write(trigger_history.count_up_to, name, trigger.pause_after)
        if not trigger.enabled:  # Switched on again, it does not make up for the time that it was off.
            await self._store.write(cursors.forget, f"{trigger.kind}/{name}")
        elif isinstance(trigger, Webhook):
            await self._backlog.keep_delivering(name, trigger)
        elif isinstance(trigger, Cron):
            from treadle.triggers.schedules import Schedule

            await Schedule(name, trigger, self._store, self._firing).run(self._errors)
        elif isinstance(trigger, Poll):
            from treadle.triggers.polling import Poller

            await Poller(name, trigger, self._config, self._places, self._store, self._firing).run(self._errors)
        elif isinstance(trigger, Watch):
            from treadle.triggers.watching import Watcher

            watcher = Watcher(name, trigger, self._config, self._places, self._store, self._firing, self._started)
            await watcher.run(self._errors)


def find_trigger(config: Config, places: Places, name: str) -> Trigger:
    """Raises TreadleError with its file's fault, or with the names that there are."""
    if name in config.triggers:
        return config.triggers[name]
    faults = dict(file_faults(config))
    if name in faults:
        raise TreadleError(" ".join([faults[name], *config.faults.values()]))
    known = ", ".join(sorted(config.triggers.keys() | faults.keys())) or "none"
    raise NotFound(f"There is no trigger {name[:100]!r} in {places.config}/triggers.d. There are: {known}.")


def _stored_facts(tx: Tx, name: str, trigger: Trigger | None) -> Json:
    """The part of a trigger's description that is the same on every node."""
    last_task, pause = cursors.last_task(tx, name), trigger_history.pause(tx, name)
    return {
        "last_run": last_task and {key: task_view(last_task)[key] for key in ("id", "status", "created_at")},
        "paused": pause is not None,
        "pause": pause and {"since": timestamp(pause.paused_at), "after": pause.in_a_row, "last_task": pause.last_task},
        "items_waiting": polls.waiting(tx, name) if isinstance(trigger, Poll | Webhook) else None,
        "error": polls.record(tx, name).error if isinstance(trigger, Poll) else None,
    }


def file_faults(config: Config) -> Iterator[tuple[str, str]]:
    for name, fault in config.trigger_faults.items():
        if name:
            yield name.encode(errors="replace").decode(), fault.encode(errors="replace").decode()


def _lacks_listener(trigger: Trigger | None, config: Config) -> str | None:
    if isinstance(trigger, Webhook) and trigger.enabled and not config.settings.webhooks:
        return 'Nothing listens for it. Set [webhooks] listen = "127.0.0.1:8750" and restart.'
    return None


def _keeps_no_more(trigger: Trigger | None, kept: int, config: Config) -> str | None:
    if isinstance(trigger, Webhook) and trigger.enabled and kept >= config.settings.queue_limit:
        return f"It turns new deliveries away, since it keeps {kept:,} already, and that is queue_limit."
    return None


def _next_run(trigger: Trigger | None) -> str | None:
    if not (isinstance(trigger, Scheduled) and trigger.enabled):
        return None
    from treadle.triggers.schedules import next_time

    return timestamp(next_time(trigger, time.time()))
