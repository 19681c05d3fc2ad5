"""Following a task and those that it delegates to, until it ends or only a person can move it on."""

from __future__ import annotations

import json
import queue
import threading
import time
from collections.abc import Iterator

from treadle.cli.display.progress import Progress
from treadle.cli.display.questions import ask
from treadle.client.route_client import RouteClient
from treadle.client.transport import Json
from treadle.client.waiting import ACTIVE, needs_a_person, open_approvals, unfinished_children

RECALLED_EVENTS = 100
TICK_SECONDS = 0.1
CHILDREN_SECONDS = 0.3  # between looks at delegated tasks


def follow(client: RouteClient, task_id: str, after: int, progress: Progress, asking: bool = False) -> Json:
    """The task as it then stands. With `asking`, approvals are put to the person at the terminal."""
    children = Children(client, progress)
    if after:
        children.adopt(task_id, after)
    try:
        while True:
            for event in _ticking(client.events(task_id, after, follow=True, live=True)):
                if event:
                    after = event.get("seq", after)
                    children.notice(event)
                    progress.show(event)
                    continue
                progress.tick()
                if stalled := _attend_to_children(client, task_id, children, progress, asking):
                    return stalled
            task = client.get("tasks", task_id)
            if task["status"] == "waiting" and asking:
                _ask_all(client, task, progress)
            elif _is_at_rest(task, after):
                return task
    finally:
        progress.flush()
        progress.clear()


class Children:
    """Delegated tasks, at any depth. They are polled, which is prompt enough for lines about tool calls."""

    def __init__(self, client: RouteClient, progress: Progress) -> None:
        self._client, self._progress = client, progress
        self.seen: dict[str, int] = {}  # how many of each one's events
        self.looked_at = 0.0

    def adopt(self, parent: str, after: int) -> None:
        """Come in on a task that has a past: learn the calls and the children that it has under way."""
        for event in map(json.loads, self._client.events(parent, max(after - RECALLED_EVENTS, 0))):
            self._progress.recall(event)
        for child in unfinished_children(self._client, parent):
            self.seen[child["id"]] = child["events"]
            self._progress.count(**child["usage"])
            self.adopt(child["id"], child["events"])

    def notice(self, event: Json) -> None:
        if event["type"] == "child_started":
            self.seen.setdefault(event["child"]["id"], 0)
        elif event["type"] == "child_ended":
            self._read(event["child_id"])
            self.seen.pop(event["child_id"], None)

    def catch_up(self) -> None:
        for child in list(self.seen):
            self._read(child)
        self.looked_at = time.monotonic()

    def _read(self, child: str) -> None:
        for event in map(json.loads, self._client.events(child, self.seen[child]) if child in self.seen else ()):
            self.seen[child] = event["seq"]
            self.notice(event)
            self._progress.show(event, child)


def _attend_to_children(
    client: RouteClient, task_id: str, children: Children, progress: Progress, asking: bool
) -> Json | None:
    """Show their news, and ask for their approvals. Returns the task if they all wait, with nobody here to ask."""
    if not children.seen or time.monotonic() - children.looked_at <= CHILDREN_SECONDS:
        return None
    children.catch_up()
    task = client.get("tasks", task_id)
    if asking:
        _ask_all(client, task, progress)
    elif needs_a_person(client, task):
        children.catch_up()
        return task
    return None


def _is_at_rest(task: Json, events_shown: int) -> bool:
    return task["status"] not in ACTIVE and task["events"] <= events_shown


def _ask_all(client: RouteClient, task: Json, progress: Progress) -> None:
    for approval in open_approvals(client, task):
        progress.clear()
        ask(client, approval)


def _ticking(lines: Iterator[str]) -> Iterator[Json | None]:
    """The events, with a None every tick while there is no backlog."""
    inbox: queue.SimpleQueue[str | BaseException | None] = queue.SimpleQueue()

    def read() -> None:
        try:
            for text in lines:
                inbox.put(text)
            inbox.put(None)
        except BaseException as error:
            inbox.put(error)

    threading.Thread(target=read, daemon=True).start()
    ticked = time.monotonic()
    while True:
        try:
            item = inbox.get(timeout=TICK_SECONDS)
        except queue.Empty:
            item = ""
        if item is None:
            return
        if isinstance(item, BaseException):
            raise item
        if item:
            yield json.loads(item)
        if inbox.empty() and time.monotonic() - ticked >= TICK_SECONDS:
            ticked = time.monotonic()
            yield None
