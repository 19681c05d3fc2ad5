"""How soon a thread wakes: from sending an event until the model has the request, for a long thread and for new ones.

threads.py [EVENTS]
"""

from __future__ import annotations

import queue
import statistics
import sys
import time

from instant_model import InstantModel
from rig import PATIENCE_SECONDS, ROOMY, scratch

from support.world import World

ROUNDS = 31
RESTARTS = 8
LONG_THREADS = 4  # A daemon that has just started has none in memory, so each gives one round for each restart.
PROMPT = "The build failed again; here is the end of its log. " * 6
REST_SECONDS = 0.05  # so that one wake does not pay for the end of the run before it


class Waker:
    def __init__(self, world: World, model: InstantModel) -> None:
        self._world = world
        self._requests: queue.SimpleQueue[float] = queue.SimpleQueue()
        model.on_request = lambda: self._requests.put(time.perf_counter())

    def ms_to_wake(self, thread: str) -> float:
        """Returns once the turn is done."""
        began = time.perf_counter()
        task = self._world.post(PROMPT, thread=thread)
        asked = self._requests.get(timeout=PATIENCE_SECONDS)
        assert self._world.wait(task)["status"] == "done" and self._requests.empty()
        return 1000 * (asked - began)

    def side_by_side(self, long: str, new: str, long_first: bool) -> tuple[float, float]:
        """`new` has had one event. They take turns to go first, since a shared machine's speed keeps changing."""
        took = {}
        for thread in (long, new) if long_first else (new, long):
            time.sleep(REST_SECONDS)
            took[thread] = self.ms_to_wake(thread)
        return took[long], took[new]


def main(events: int) -> None:
    with InstantModel(steps=0) as model, scratch(model.url, ROOMY, stub=False) as world:
        daemon, waker = world.serve(), Waker(world, model)
        for number in range(events * LONG_THREADS):
            waker.ms_to_wake(f"long {number % LONG_THREADS}")
        for number in range(ROUNDS + RESTARTS * LONG_THREADS):
            waker.ms_to_wake(f"new {number}")
        print(f"Milliseconds to wake, median: a thread of {events} events or more, one of 1 event, and their ratio")
        report("in memory", [waker.side_by_side("long 0", f"new {n}", n % 2 == 0) for n in range(ROUNDS)])

        pairs: list[tuple[float, float]] = []
        for restart in range(RESTARTS):
            daemon.kill()
            daemon.wait()
            daemon = world.serve()
            for _ in range(2):  # The first tasks pay for imports and for starting servers.
                waker.ms_to_wake(f"warming {restart}")
            for number in range(LONG_THREADS):
                new, long_first = f"new {ROUNDS + len(pairs)}", (restart + number) % 2 == 0
                pairs.append(waker.side_by_side(f"long {number}", new, long_first))
        report("not in memory", pairs)


def report(name: str, pairs: list[tuple[float, float]]) -> None:
    long, new = map(statistics.median, zip(*pairs, strict=True))
    print(f"  {name:20} {long:6.1f} {new:6.1f} {long / new:5.2f}  ({len(pairs)} rounds)", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
