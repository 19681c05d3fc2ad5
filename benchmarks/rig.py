"""A real daemon on a scratch folder, and ways to measure a process from outside."""

from __future__ import annotations

import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from instant_model import InstantModel

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.world import World

PATIENCE_SECONDS = 300

# Only the limits are lifted. The journal, the ledger, the gates and the clip work as they always do.
ROOMY = """
concurrency = 1000
queue_limit = 100_000
budget = { steps = 10_000, tokens = 100_000_000_000, usd = 1_000_000, daily_usd = 1_000_000, seconds = 86_400 }
"""


@contextmanager
def scratch(
    model_url: str | None = None, toml: str = ROOMY, stub: bool = True, api: str = "anthropic"
) -> Iterator[World]:
    with tempfile.TemporaryDirectory(prefix="treadle-bench-") as folder:
        world = World(Path(folder))
        world.model.url = model_url or world.model.url
        world.configure(toml, api=api, window=10_000_000)
        if stub:
            world.stub()
        try:
            yield world
        finally:
            world.close()


def cpu_seconds(pid: int) -> float:
    """To the nanosecond, where /proc counts in hundredths. This is clock_getcpuclockid(3), which Python lacks."""
    return time.clock_gettime(~pid * 8 + 2)


def memory_mb(pid: int, peak: bool = False) -> float:
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines() if "Vm" in line)
    return int(fields["VmHWM" if peak else "VmRSS"].split()[0]) / 1024


def family(pid: int) -> list[int]:
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def wait_until_idle(world: World) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while world.sql("SELECT 1 FROM tasks WHERE status IN ('queued', 'running') LIMIT 1"):
        assert time.monotonic() < deadline and world.processes[-1].poll() is None, world.log[-2000:]
        time.sleep(0.2)


def all_done(world: World, model: InstantModel, tasks: int) -> None:
    """A figure counts only if the work was done: a task whose tools fail is cheap."""
    wait_until_idle(world)
    statuses = world.sql("SELECT status, COUNT(*) FROM tasks GROUP BY 1")
    assert (statuses, model.completed) == ([("done", tasks)], tasks), (statuses, model.completed)


def multiply(world: World, task_id: str, copies: int) -> None:
    """Copies of a real task's rows in every table, but without its long events. So a copy can be listed, not run."""
    if not copies:
        return
    ((original, last),) = world.sql("SELECT n, (SELECT MAX(n) FROM tasks) FROM tasks WHERE id = ?", task_id)
    columns = ", ".join(row[1] for row in world.sql("PRAGMA table_info(tasks)") if row[1] not in ("n", "id"))
    counter = f"WITH RECURSIVE copy(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM copy WHERE i < {copies})"
    fresh, new = "lower(hex(randomblob(8)))", f"tasks t WHERE t.n > {last}"
    for statement in (
        f"{counter} INSERT INTO tasks (id, {columns}) SELECT {fresh}, {columns} FROM copy, tasks WHERE n = {original}",
        f"INSERT INTO events SELECT t.n, e.seq, body FROM events e, {new} AND task = {original} AND length(body) < 999",
        f"INSERT INTO prefix_uses SELECT t.n, digest FROM prefix_uses, {new} AND task = {original}",
        f"INSERT INTO task_words SELECT t.n, t.id || ' ' || lower(t.prompt) FROM {new}",
        f"INSERT INTO approvals (id, task_id, request, created_at) SELECT {fresh}, t.id, request, a.created_at"
        f" FROM approvals a, {new} AND a.task_id = '{task_id}'",
        "REPLACE INTO queue_lengths SELECT lane, COUNT(*) FROM tasks WHERE status = 'queued' AND hold != 'wait'"
        " GROUP BY lane",
    ):
        world.sql(statement)


class Sampler:
    """Reads a process's CPU clock at each model request.

    So that one host's start and exit do not disturb another's steps, the last request waits for `finish`, and if `held`
    the first waits for `ms_a_step`.
    """

    def __init__(self, requests: int, held: bool) -> None:
        self.pid, self._requests = 0, requests
        self._readings: list[float] = []
        self._begun, self._released, self._full, self._over = (threading.Event() for _ in range(4))
        if not held:
            self._released.set()

    def __call__(self) -> None:
        self._readings.append(cpu_seconds(self.pid))
        self._begun.set()
        self._released.wait(PATIENCE_SECONDS)
        if len(self._readings) == self._requests:
            self._full.set()
            self._over.wait(PATIENCE_SECONDS)

    def wait_for_first(self) -> None:
        self._expect(self._begun)

    def ms_a_step(self) -> float:
        """From the second request, since the first step pays for lazy imports."""
        self._released.set()
        self._expect(self._full)
        return 1000 * (self._readings[self._requests - 1] - self._readings[1]) / (self._requests - 2)

    def finish(self) -> None:
        self._released.set()
        self._over.set()

    def _expect(self, event: threading.Event) -> None:
        if not event.wait(PATIENCE_SECONDS):
            raise SystemExit(f"Only {len(self._readings)} of {self._requests} model requests came.")
