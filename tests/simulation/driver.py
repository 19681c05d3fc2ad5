"""One seed, from start to verdict: a spell of trouble, then calm in which all work must end, then the invariants."""

import asyncio
import os
import random
import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from simulation import invariants, product
from simulation.clock import Clock, VirtualLoop
from simulation.daemon import Daemon
from simulation.operator import Operator
from simulation.provider import Provider
from simulation.records import Acknowledged, Claimed, Records
from simulation.rules import ConfigFolder, Rules
from simulation.sender import THREADS_A_SEED, Sender
from simulation.tools import Commands, Tools

IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # where a flush costs nothing
LONGEST_BACKOFF_SECONDS = 300
MAX_CALM_ROUNDS = 60


@dataclass(frozen=True)
class Weather:
    """The chance of each kind of bad luck, at each opportunity for it."""

    provider_fails: float = 0.0
    tool_fails: float = 0.0
    kill_at_commit: float = 0.0
    kill_in_write: float = 0.0

    @classmethod
    def random(cls, chance):
        return cls(
            provider_fails=chance.choice([0, 0.1, 0.4]),
            tool_fails=chance.choice([0, 0.15, 0.4]),
            kill_at_commit=chance.choice([0, 0, 0.015]),
            kill_in_write=chance.choice([0, 0, 0.2]),
        )


@dataclass(frozen=True)
class Outcome:
    seed: int
    violations: list
    reached: Counter  # situations, by name
    trace: str | None  # all that the world saw, then every journal
    totals: Counter  # of threads, events and crashes


def simulate(seed, trace=False, threads=False):
    """With `threads`, the work comes as events, and the daemon is killed at least once among them."""
    with tempfile.TemporaryDirectory(prefix="treadle-simulation-", dir=IN_MEMORY) as root:
        world = World(seed, Path(root), THREADS_A_SEED if threads else 0)
        with product.connected_to(world):
            _run(world, _live_through(world))
            journals = product.journals(world.places)
            world.records.notes = product.notes(world.places)
            violations = [*world.records.faults, *invariants.violations(world)]
            violations += _run(world, invariants.every_run_replays(journals)) or ()
        lines = [*world.records.story(), *journals.values()] if trace else None
        story = lines and "\n".join(lines).replace(root, "ROOT")
        return Outcome(seed, violations, _situations(world), story, _totals(world))


class World:
    """Everything around Treadle."""

    def __init__(self, seed, root, threads):
        self._seed, self._streams = seed, Counter()
        self.root, self.places, self.clock = root, product.places_in(root), Clock()
        self.records = Records(self.clock)
        self.weather = Weather.random(self.chance("weather"))
        self.config = ConfigFolder(self.places.config, self.clock, Rules.random(self.chance("rules")))
        self.provider, self.tools, self.commands = Provider(self), Tools(self), Commands(self)
        self.daemon, self.operator = Daemon(self), Operator(self)
        self.sender = Sender(self, threads)

    def chance(self, purpose):
        """Random numbers of one's own, so that a change to one actor leaves the others' luck as it was."""
        self._streams[purpose] += 1
        return random.Random(f"{self._seed} {purpose} {self._streams[purpose]}")

    def suspend(self, seconds):
        self.clock.suspend(seconds)
        self.records.idle_seconds += seconds

    def skip(self, seconds):
        """Pass over a time in which nothing runs, and spare its polls. False if something is running."""
        if any(claim.status == "running" for claim in self.records.claims.values()):
            return False
        self.clock.advance(seconds)
        self.records.idle_seconds += seconds
        return True


async def _live_through(world):
    await (_trouble_among_events if world.sender.jobs else _trouble)(world)
    world.weather, world.daemon.disk_full_until = Weather(), 0.0
    if world.config.is_spoilt:
        await world.operator.attempt(world.operator.mend_config)
    await _calm(world)
    await world.daemon.stop()


async def _trouble(world):
    chance, operator = world.chance("pace"), world.operator
    for _ in range(chance.randint(1, 2)):
        await operator.attempt(operator.submit)
    for _ in range(chance.randint(4, 20)):
        await asyncio.sleep(chance.expovariate(1 / 0.12))
        await operator.act()


async def _trouble_among_events(world):
    chance, operator, sender = world.chance("pace"), world.operator, world.sender
    fatal = chance.randrange(2, sender.unsent)
    for number in range(sender.unsent):
        await operator.attempt(sender.send)
        await asyncio.sleep(chance.expovariate(1 / 0.1))
        if number == fatal:
            await operator.attempt(operator.kill)
        elif chance.random() < 0.5:
            await operator.act()


async def _calm(world):
    """Nothing fails any more, and the operator gives each task what it says that it waits for, and nothing else."""
    operator, sender = world.operator, world.sender
    for _ in range(MAX_CALM_ROUNDS * (1 + len(sender.jobs))):
        await operator.attempt(operator.send_unacknowledged)
        for _ in range(sender.unsent):
            await operator.attempt(sender.send)
        await operator.attempt(sender.help_along)
        if not (operator.is_waiting or sender.unsent or sender.stopped_short()):
            return
        await asyncio.sleep(0.5)
        host = await world.daemon.host()
        for approval in (await host.tasks.approvals())["items"]:
            await operator.attempt(partial(operator.approve, approval=approval))
        if world.skip(LONGEST_BACKOFF_SECONDS / 10) and _held_by_a_cap(world):
            await operator.attempt(operator.lift_caps)


def _held_by_a_cap(world):
    return any(claim.reason == "daily_usd" for claim in world.records.claims.values())


def _run(world, coroutine):
    loop = VirtualLoop(world.clock)
    loop.set_exception_handler(lambda loop, context: None)  # A killed process leaves futures that nobody reads.
    try:
        return loop.run_until_complete(coroutine)
    except Exception:
        world.records.faults.append(traceback.format_exc())
        return [world.records.faults[-1]]
    finally:
        loop.close()


def _totals(world):
    records = world.records
    return Counter(threads=len(world.sender.jobs), events=len(records.of(Acknowledged)), crashes=records.kills)


def _situations(world):
    reached = Counter(world.records.reached)
    for claim in world.records.of(Claimed):
        reason = claim.reason.partition(":")[0] if claim.reason and claim.status in ("queued", "escalated") else None
        reached[": ".join(filter(None, (claim.status, reason, claim.verified and "verified")))] += 1
    return reached
