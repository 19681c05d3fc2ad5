"""Running the triggers."""

from __future__ import annotations

from starlette.applications import Starlette

from treadle.core.values import Json
from treadle.intake.tasks import Tasks
from treadle.running.parts import Parts


class Triggers:
    def __init__(self, parts: Parts, tasks: Tasks) -> None:
        self._parts, self._tasks = parts, tasks
        self.app = Starlette()

    async def run(self) -> None:
        """Fire schedules and file triggers until cancelled."""

    async def describe(self) -> list[Json]:
        return [{"name": name, "agent": trigger.agent} for name, trigger in self._parts.config.now.triggers.items()]
