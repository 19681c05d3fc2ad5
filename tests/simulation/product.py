"""Every place where the simulation touches Treadle. When code moves, this is the file to mend."""

import asyncio
import logging
import random
import secrets
import sqlite3
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from unittest import mock

import anyio
import anyio.to_thread

from support.replaying import transcripts
from treadle.config.live import LiveConfig
from treadle.core.model import Failure, Reply
from treadle.core.tools import Catalog, InputNeeded, Lost
from treadle.core.values import Call, Result, ToolSpec, Usage, UserMessage
from treadle.errors import Conflict, TreadleError, Unavailable
from treadle.host import open_host
from treadle.models.breaker import Breaker
from treadle.models.registry import Models
from treadle.places import Places
from treadle.replay.rerun import rerun
from treadle.replay.transcript import parse
from treadle.service.requests import Answer, Decision, NewTask, Resume
from treadle.service.tasks import Origin
from treadle.store.engine import disk
from treadle.store.engine.database import Store
from treadle.store.engine.sqlite import SQLite
from treadle.store.journal import snapshots
from treadle.tools.supervisor import Supervisor
from treadle_servers import sandbox, worker
from treadle_servers.processes import Finished, capture

__all__ = [
    "Answer",
    "Breaker",
    "Call",
    "Catalog",
    "Conflict",
    "Decision",
    "Failure",
    "Finished",
    "InputNeeded",
    "Lost",
    "NewTask",
    "Origin",
    "Reply",
    "Result",
    "Resume",
    "ToolSpec",
    "TreadleError",
    "Unavailable",
    "Usage",
    "UserMessage",
    "open_host",
]  # fmt: skip

COMMIT_SECONDS = 0.004
STATUSES = "SELECT id, prompt, status, reason, result, verified FROM tasks"


def places_in(root):
    return Places(config=root / "config", state=root / "state", socket=root / "socket", data=root / "data")


def reload_config(host):
    host.config.reload()


def journals(places):
    """Each task's transcript, by its id."""
    return transcripts(places.state)


def notes(places):
    """The agent and the name of each note in the store."""
    with closing(sqlite3.connect(places.state / "treadle.db")) as database:
        return database.execute("SELECT agent, name FROM notes").fetchall()


async def divergence(transcript):
    """How today's loop departs from the transcript, if it does."""
    found = (await rerun(parse(transcript, "the transcript"))).divergence
    return found and f"at event {found.seq}: " + "\n".join(found.diff())


@contextmanager
def connected_to(world):
    """While this lasts, all of Treadle's ways out of its process lead into the simulation."""
    clock, ids = world.clock, world.chance("ids")
    attributes = [
        (time, "time", clock.wall),
        (time, "monotonic", clock.monotonic),
        (time, "clock_gettime", clock.by_id),
        (secrets, "token_hex", lambda size: ids.randbytes(size).hex()),
        (random, "uniform", world.chance("jitter").uniform),
        (anyio.to_thread, "run_sync", _run_without_a_thread),
        (snapshots, "LEAST_EVENTS", 1),  # These threads are short, and should wake as long ones do.
        (snapshots, "encoded", partial(_encoded_faithfully, snapshots.encoded)),
        (LiveConfig, "watch", lambda config: anyio.sleep_forever()),
        (Models, "get", lambda models, name, *hints, **more: world.provider.model(models.info(name))),
        (logging.getLogger("treadle"), "handlers", [_Exceptions(world.records.faults)]),
        (logging.getLogger("treadle"), "propagate", False),
    ]
    stand_ins = {
        Store: _StoreWithoutThreads,
        SQLite: lambda *arguments, **options: _Disk(world.daemon.process, *arguments, **options),
        Supervisor: lambda *arguments, **options: world.tools,
        capture: world.commands.capture,
        sandbox.run_command: world.commands.verify,
        sandbox.problem: lambda: None,
        worker.run: lambda limits, function, *arguments: _run_without_a_thread(function, *arguments),
        disk.keep_reserve: lambda folder: None,
    }
    attributes += [(*place, fake) for real, fake in stand_ins.items() for place in _names_for(real)]
    with ExitStack() as undo:
        for owner, name, fake in attributes:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, fake)
        yield


def _encoded_faithfully(encoded, snapshot):
    """The runner logs the failure, which makes it a fault of the story."""
    body = encoded(snapshot)
    assert snapshots.decoded(body) == snapshot, "a snapshot does not come back as it was saved"
    return body


@cache
def _names_for(thing):
    """Each module of Treadle's that has imported it, and under what name."""
    modules = [module for name, module in sys.modules.items() if name.startswith("treadle")]
    return [(module, name) for module in modules for name, value in vars(module).items() if value is thing]


async def _run_without_a_thread(function, *arguments, **options):
    return await asyncio.get_running_loop().run_in_executor(None, function, *arguments)


class _Exceptions(logging.Handler):
    """Treadle outlives its own bugs and logs them. Here each one counts."""

    def __init__(self, faults):
        super().__init__()
        self._faults = faults

    def emit(self, record):
        if record.exc_info:
            self._faults.append(self.format(record))


class _NoThread:
    def __init__(self, *arguments, **options):
        pass

    start = join = __init__


class _StoreWithoutThreads(Store):
    """The writer's thread becomes a timer. Writes that gather before it fires are still committed as one group."""

    def __init__(self, *arguments, **options):
        with mock.patch.object(threading, "Thread", _NoThread):
            super().__init__(*arguments, **options)

    def _wake_writer(self):
        self._loop.call_later(COMMIT_SECONDS, self._write_group)

    def _hand_to_writer(self, write):
        self._commit([write])  # Now, since another process would wait for the lock on this same thread.
        self._loop.call_later(COMMIT_SECONDS, self._announce, [write])

    def _write_group(self):
        if group := list(self._unsent):
            self._unsent.clear()
            self._commit(group)
            self._loop.call_soon(self._announce, group)


class _Disk(SQLite):
    """The real database, which a process can die on either side of any commit to."""

    def __init__(self, process, *arguments, **options):
        self._process = None  # Opening is left alone: a daemon that cannot open its store does not start.
        super().__init__(*arguments, **options)
        self._process = process

    @contextmanager
    def writing(self, *arguments, **options):
        if not self._process:
            with super().writing(*arguments, **options) as connection:
                yield connection
            return
        self._process.need_life()
        with super().writing(*arguments, **options) as connection:
            yield connection
            statuses = connection.execute(STATUSES).fetchall()
            self._process.before_commit()
        self._process.after_commit(statuses)

    def take_turn(self, flush):
        return self._process.alive and super().take_turn(flush)

    def reading(self):
        self._process.need_life()
        return super().reading()
