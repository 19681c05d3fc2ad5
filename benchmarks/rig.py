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

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.world import STUB, World

__all__ = ["ROOMY", "STUB", "Sampler", "World", "cpu_seconds", "family", "memory_mb", "scratch", "wait_until_idle"]

# Only the limits are lifted. The journal, the ledger, the gates and the clip work as they always do.
ROOMY = """
concurrency = 1000
queue_limit = 100_000
budget = { steps = 10_000, tokens = 100_000_000_000, usd = 1_000_000, daily_usd = 1_000_000, seconds = 86_400 }
"""


@contextmanager
def scratch(model_url: str | None = None, toml: str = ROOMY, stub: bool = True) -> Iterator[World]:
    with tempfile.TemporaryDirectory(prefix="treadle-bench-") as folder:
        world = World(Path(folder))
        world.model.url = model_url or world.model.url
        world.configure(toml, window=10_000_000)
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
    while world.sql("SELECT 1 FROM tasks WHERE status IN ('queued', 'running') LIMIT 1"):
        time.sleep(0.2)


class Sampler:
    """Reads a process's CPU clock at each model request."""

    def __init__(self, requests: int) -> None:
        self.pid, self.peak_mb, self._requests = 0, 0.0, requests
        self._readings: list[float] = []
        self._full = threading.Event()

    def __call__(self) -> None:
        self._readings.append(cpu_seconds(self.pid))
        if len(self._readings) == self._requests:
            self.peak_mb = memory_mb(self.pid, peak=True)
            self._full.set()

    def ms_a_step(self) -> float:
        """From the second request, since the first step pays for lazy imports."""
        if not self._full.wait(900):
            raise SystemExit(f"Only {len(self._readings)} of {self._requests} model requests came.")
        return 1000 * (self._readings[self._requests - 1] - self._readings[1]) / (self._requests - 2)
