"""Whether a trigger's own task changed a file. The kernel does not say, so the time is set against the journals."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import anyio.to_thread

from treadle.config.live import LiveConfig
from treadle.config.settings import Agent
from treadle.core import events as ev
from treadle.core.values import Call
from treadle.places import Places
from treadle.runtime.effective_config import configured_path
from treadle.runtime.sandboxes import PARKED_SECONDS
from treadle.store import cursors
from treadle.store.engine.database import Store, Tx
from treadle.store.journal.reading import Damaged, bodies, decode
from treadle_servers import sandbox

Author = Literal["task", "doubtful", "other"]
CLOCK_SLACK_SECONDS = 0.012  # Files are stamped by a clock that lags by up to a tick.
ENDS_A_WINDOW = (ev.ToolFinished, ev.CommandFinished, ev.Checked, ev.RunCut, ev.Stopped)


@dataclass
class WriteWindow:
    """A stretch of time in which a task could write."""

    start: float
    end: float = math.inf
    reach: Sequence[Path] | None = None  # None is anywhere
    sure: bool = False  # it wrote all that it could reach
    words: str = ""  # its command or arguments: a file that they name is taken to be its work


async def authors(
    config: LiveConfig, places: Places, store: Store, trigger: str, changes: Mapping[Path, float]
) -> dict[Path, Author]:
    """Who changed each file, given when it changed: one of the trigger's own tasks, perhaps one, or someone else."""

    def journals(tx: Tx) -> list[list[str]]:
        since = min(changes.values(), default=0)
        return [bodies(tx, task) for task in cursors.active_since(tx, trigger, since, PARKED_SECONDS)]

    def judge(found: list[list[str]]) -> dict[Path, Author]:
        windows: list[WriteWindow] = []
        for lines in found:
            with suppress(Damaged):  # That task fails, and must not stop the trigger too.
                windows += _windows(config, places, decode(lines))
        return {path: _author(path, at, windows) for path, at in changes.items()}

    return await anyio.to_thread.run_sync(judge, await store.read(journals))


def _author(path: Path, at: float, windows: Sequence[WriteWindow]) -> Author:
    during = (window for window in windows if window.start - CLOCK_SLACK_SECONDS <= at <= window.end)
    able = [window for window in during if window.reach is None or any(map(path.is_relative_to, window.reach))]
    if any(window.sure or re.search(rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])", window.words) for window in able):
        return "task"
    return "doubtful" if able else "other"


def _windows(config: LiveConfig, places: Places, events: Sequence[ev.Event]) -> Iterator[WriteWindow]:
    """When, and where, the task of this journal could write."""
    task = events[0]
    assert isinstance(task, ev.TaskCreated)
    finder = _WindowFinder(task, config.now.agents.get(task.lineage[0]), places)
    window = None
    jobs: dict[str, WriteWindow] = {}  # those that may be running, by id
    for event in events:
        yield from _windows_of_jobs(jobs, event, window)
        if window and isinstance(event, ENDS_A_WINDOW):
            window.end = event.at
            yield window
            window = None
        window = finder.window_opened_by(event) or window
    if window:
        yield window
    yield from jobs.values()


def _windows_of_jobs(jobs: dict[str, WriteWindow], event: ev.Event, call: WriteWindow | None) -> Iterator[WriteWindow]:
    """Keep `jobs` up to date, and yield those that the event ends. A job outlasts the `call` that starts it."""
    report = event.result.sandbox if isinstance(event, ev.ToolFinished) else None
    if report and report.started and call:
        jobs[report.started] = replace(call)
    if report or _ends_all_jobs(event):
        for job_id in jobs.keys() - (report.jobs if report else ()):
            yield replace(jobs.pop(job_id), end=event.at)


def _ends_all_jobs(event: ev.Event) -> bool:
    has_ended = isinstance(event, ev.Stopped) and event.status in ev.ENDED
    return has_ended or isinstance(event, ev.JobsStopped | ev.SandboxLost | ev.RunCut)


class _WindowFinder:
    """Tells which events begin something that can write. It must be shown all of a journal, in order."""

    def __init__(self, task: ev.TaskCreated, agent: Agent | None, places: Places) -> None:
        self._workspace, self._agent = task.workspace, agent
        self._reach: list[Path] | None = None  # of a command
        if agent and agent.sandbox.enabled and not sandbox.problem():
            self._reach = [Path(task.workspace), *(configured_path(places, path) for path in agent.sandbox.write)]
        self._calls: dict[str, Call] = {}
        self._verifier_command: str | None = None

    def window_opened_by(self, event: ev.Event) -> WriteWindow | None:
        match event:
            case ev.TaskPrepared(verify=verify) if verify:
                self._verifier_command = verify.command
            case ev.ModelReplied(reply=reply) if reply.calls:
                self._calls = {call.id: call for call in reply.calls}
            case ev.ModelReplied() | ev.Checked(check="schema", passed=True) if self._verifier_command:
                return WriteWindow(event.at, reach=self._reach, words=self._verifier_command)
            case ev.ToolStarted() if event.call_id in self._calls:
                return _window_of_call(self._calls[event.call_id], event.at, self._workspace, self._reach)
            case ev.CommandStarted():
                return WriteWindow(event.at, words=getattr(self._agent, event.name, None) or "")
        return None


def _window_of_call(call: Call, at: float, workspace: str, reach: Sequence[Path] | None) -> WriteWindow:
    path = call.arguments.get("path")
    if call.name in ("fs__write", "fs__edit") and isinstance(path, str) and "\0" not in path:
        return WriteWindow(at, reach=[Path(os.path.realpath(Path(workspace, path)))], sure=True)
    if call.name in ("http__get", "http__send"):
        return WriteWindow(at, reach=[])
    return WriteWindow(
        at,
        reach=reach if call.name in ("shell__run", "shell__input") else None,
        words=" ".join(map(str, call.arguments.values())),
    )
