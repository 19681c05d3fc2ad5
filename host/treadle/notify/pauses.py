"""The notice that a trigger has paused itself."""

from __future__ import annotations

from dataclasses import replace

from treadle.config.folder import Config
from treadle.notify.notices import notices_of_pause
from treadle.store import outbox, trigger_history
from treadle.store.engine.database import Store, Tx


async def tell_of_pauses(config: Config, store: Store) -> None:
    """Once for each pause, whichever node sees it first."""
    for name, trigger in config.triggers.items():
        if trigger.pause_after and (pause := await store.read(trigger_history.pause, name)) and not pause.announced:
            await store.write(_announce, config, name)


def _announce(tx: Tx, config: Config, name: str) -> None:
    if (pause := trigger_history.pause(tx, name)) and not pause.announced:
        trigger_history.save(tx, name, replace(pause, announced=True))
        outbox.post(tx, notices_of_pause(config, name, pause))
