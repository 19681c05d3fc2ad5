"""What a task needs of the config. While any of it is missing the task waits, and does not run under looser rules."""

from __future__ import annotations

from treadle.config.folder import SETTINGS_FILE, Config, agent_file
from treadle.core.events import TaskCreated
from treadle.core.state import State
from treadle.errors import TreadleError
from treadle.models.registry import Models
from treadle.runtime import chosen_workspace
from treadle.store import cursors
from treadle.store.engine.database import Tx

HAD_SETTINGS = "had_settings"  # a cursor: a task has been accepted under a treadle.toml with text in it


def missing_config(config: Config, models: Models, state: State) -> str | None:
    """The reason for holding the task, if there is one."""
    task = state.task
    for name in task.lineage:
        if name not in config.agents:
            return no_such_agent(config, name)
    for file in task.accepted_under.files:
        if file not in config.files:
            return f"config: {file} is missing or empty. The task goes on when it is back."
    try:
        for model in _models_known_before(config, state):
            models.info(model)
    except TreadleError as error:
        return f"config: {error}"
    lapse = chosen_workspace.lapse(config, task)
    return lapse and f"config: {lapse}"


def needing_blanked_settings(tx: Tx, config: Config, task: TaskCreated) -> TaskCreated:
    """The task to accept. A process that began while treadle.toml was emptied has no last good version to go by.

    Only the store knows that there was one, so the task is made to wait for it, as those accepted earlier do.
    """
    had_settings = cursors.get(tx, HAD_SETTINGS)
    if SETTINGS_FILE in config.files and not had_settings:
        cursors.put(tx, HAD_SETTINGS, True)
    if task.foreground or not (had_settings and config.settings_are_blank):
        return task
    needs = task.accepted_under.model_copy(update={"files": (SETTINGS_FILE, *task.accepted_under.files)})
    return task.model_copy(update={"accepted_under": needs})


def no_such_agent(config: Config, name: str) -> str:
    fault = config.faults.get(name) or f"{agent_file(name)} is missing. The task goes on when it is back."
    return f"config: {fault}"


def _models_known_before(config: Config, state: State) -> list[str]:
    """A model that has never been usable is a mistake, and fails the task so that someone is told."""
    task = state.task
    if state.prepared:
        return [model.name for model in (state.prepared.model, state.prepared.judge) if model]
    return [task.model or config.agents[task.agent].model] if task.accepted_under.model_known else []
