"""When a task has come to rest, and how often to look for that."""

from __future__ import annotations

import math
import time

from treadle.client.route_client import RESTART_SECONDS, RouteClient
from treadle.client.transport import ConnectionLost, Json
from treadle.errors import WaitTimeout

ACTIVE = ("queued", "running")
UNFINISHED = (*ACTIVE, "waiting")
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 0.02, 1.0


def needs_a_person(client: RouteClient, task: Json) -> bool:
    """It waits for one, or for sub-agents that all do."""
    if task["status"] != "queued" or task["reason"] != "delegate":
        return bool(task["status"] == "waiting")
    children = unfinished_children(client, task["id"])
    return bool(children) and all(needs_a_person(client, child) for child in children)


def is_at_rest(client: RouteClient, task: Json) -> bool:
    return task["status"] not in ACTIVE or needs_a_person(client, task)


def unfinished_children(client: RouteClient, parent: str) -> list[Json]:
    return [child for child in reversed(client.items("tasks", parent=parent)) if child["status"] in UNFINISHED]


def open_approvals(client: RouteClient, task: Json) -> list[Json]:
    """Its own, and those of the tasks under it."""
    if task["status"] == "waiting":
        return client.items("approvals", task=task["id"])
    return [each for child in unfinished_children(client, task["id"]) for each in open_approvals(client, child)]


class Watch:
    """One wait for a task. The caller takes turns to `look` and to sleep for `pause`, blocking or not."""

    def __init__(self, client: RouteClient, task_id: str, timeout: float | None) -> None:
        self._client, self._task_id = client, task_id
        self._began = self._answered = time.monotonic()
        self._timeout = math.inf if timeout is None else timeout
        self._standing = "out of reach"

    def look(self) -> Json | None:
        """The task, if it is at rest. A restart of the daemon is waited out."""
        try:
            task = self._client.get("tasks", self._task_id)
            self._answered, self._standing = time.monotonic(), task["status"]
            return task if is_at_rest(self._client, task) else None
        except ConnectionLost:
            self._standing = "out of reach"
            if time.monotonic() - self._answered > RESTART_SECONDS:
                raise
            return None

    def pause(self) -> float:
        """A tenth of the wait so far, so that a short task is seen at once and a long one costs little."""
        waited = time.monotonic() - self._began
        if waited >= self._timeout:
            remedy = "It has not been cancelled: wait again, or cancel it."
            raise WaitTimeout(f"Task {self._task_id} is still {self._standing} after {self._timeout:g} s. {remedy}")
        return min(max(waited / 10, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS, self._timeout - waited)
