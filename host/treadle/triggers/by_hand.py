"""`triggers run`: firing a trigger now. Its `when` and its caps hold; its rate, its `overlap` and a pause do not."""

from __future__ import annotations

from pathlib import Path

import anyio.to_thread

from treadle.config.live import LiveConfig
from treadle.config.triggers import Cron, Poll, Trigger, Watch
from treadle.core import clock
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.runtime.effective_config import configured_path
from treadle.service.requests import TriggerInput
from treadle.store.engine.database import Store
from treadle.triggers import schedules, watching
from treadle.triggers.firing import Firing
from treadle.triggers.polling import Poller
from treadle.triggers.rendering import Rendered, render

INPUTS = {"webhook": {"payload", "event"}, "watch": {"path"}}  # by kind


async def fire_now(
    name: str, trigger: Trigger, given: TriggerInput, config: LiveConfig, places: Places, store: Store, firing: Firing
) -> Json:
    """The tasks that it started or fed, how many items a first poll passed over, and any error of the poll's."""
    if not trigger.enabled:
        raise TreadleError(f"The trigger {name} is switched off. Set enabled = true in triggers.d/{name}.toml.")
    if unwanted := sorted(given.model_dump(exclude_none=True).keys() - INPUTS.get(trigger.kind, set())):
        raise TreadleError(f"{name} is a {trigger.kind} trigger, which takes no {unwanted[0]}. Leave it out.")
    if isinstance(trigger, Poll):
        poller = Poller(name, trigger, config, places, store, firing)
        polled = await poller.poll()
        return {"tasks": (await poller.deliver(by_hand=True))[0], "skipped": polled.skipped, "error": polled.error}
    rendered = await _rendered(name, trigger, given, places, store, firing)
    tasks = [await firing.fire(name, trigger, rendered, None, by_hand=True)] if rendered else []
    return {"tasks": tasks, "skipped": 0, "error": None}


async def _rendered(
    name: str, trigger: Trigger, given: TriggerInput, places: Places, store: Store, firing: Firing
) -> Rendered | None:
    if isinstance(trigger, Cron):
        return await schedules.Schedule(name, trigger, store, firing).rendered(int(clock.now()))
    if isinstance(trigger, Watch):
        values = _of_file(name, configured_path(places, trigger.path), given.path)
    elif given.payload is None and trigger.uses("payload"):
        raise TreadleError(f"{name} is a webhook, and its templates use the payload. Give one.")
    else:
        values = {"payload": given.payload, "event": given.event or ""}
    return await anyio.to_thread.run_sync(render, trigger, values)


def _of_file(name: str, folder: Path, path: str | None) -> Json:
    if not (path and Path(path).is_file() and Path(path).resolve().is_relative_to(folder.resolve())):
        raise TreadleError(f"{name} watches {folder}. Give a file in that folder.")
    return watching.variables([Path(path)])
