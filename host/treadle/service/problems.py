"""What is wrong with the host itself, as opposed to one task: its config, servers, triggers, providers and caps."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from treadle.config.folder import Config, agent_file
from treadle.config.settings import Agent
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.models.registry import Models
from treadle.places import Places
from treadle.runtime.effective_config import configured_path
from treadle.service.unaccepted import Waiting
from treadle.store.engine.database import Tx
from treadle.store.journal import troubled
from treadle.store.journal.views import need_view
from treadle.store.queue import task_queue
from treadle_servers import sandbox
from treadle_servers.definitions import TOOLS

About = Literal[
    "settings", "agent", "server", "trigger", "provider", "cap", "held", "instructions", "sandbox", "daemon"
]
NAMED_INSTRUCTIONS = 5  # in one workspace's problem


@dataclass(frozen=True, slots=True)
class Problem:
    about: About
    name: str | None  # of the agent, server, trigger, model or workspace, where it is about one
    title: str
    detail: str  # the cause, and any remedy
    needs_title: bool = True  # False if the detail names its own subject, as a file's fault does

    @property
    def text(self) -> str:
        """In one piece, for `status.problems`."""
        return f"{self.title}: {self.detail}" if self.needs_title else self.detail


def of_config(config: Config) -> Iterator[Problem]:
    """The files that do not load, whether or not an earlier version of each is in use."""
    for name, fault in config.faults.items():
        if name:
            yield Problem("agent", name, f"Agent {name} has a mistake in its file", fault, needs_title=False)
        else:
            yield Problem("settings", None, "The config has a mistake", fault, needs_title=False)
    for fault in config.servers.problems:
        yield Problem("server", None, "A server's file has a mistake", fault, needs_title=False)
    for slip in config.slips:
        yield Problem("settings", None, "The config may have a mistake", slip, needs_title=False)
    for name, fault in config.trigger_faults.items():
        title = f"Trigger {name} has a mistake in its file" if name else "The triggers cannot be read"
        yield Problem("trigger", name or None, title, fault, needs_title=False)


def of_agents(config: Config) -> Iterator[Problem]:
    """Those that load, and yet name a server that is not there."""
    for name, agent in config.agents.items():
        if unknown := sorted(set(agent.servers or ()) - config.servers.entries.keys() - TOOLS.keys()):
            detail = f"There is no server {', '.join(unknown)}. Add it to servers.d, or correct `servers`."
            yield Problem("agent", name, f"Agent {name} lacks a server", detail)


def agents_in_use(config: Config) -> dict[str, Agent]:
    """`default` exists even for someone who only ever uses other agents, with other providers."""
    triggered = {trigger.agent for trigger in config.triggers.values() if trigger.enabled}
    return {
        name: agent for name, agent in config.agents.items() if name in triggered or agent_file(name) in config.files
    }


def of_workspaces(agents: Mapping[str, Agent], places: Places) -> Iterator[Problem]:
    """Those that are not on this machine."""
    for name, agent in agents.items():
        folder = agent.workspace and configured_path(places, agent.workspace)
        if folder and not os.path.isdir(folder):  # noqa: PTH112 - it never raises
            detail = f"{folder} is not a folder. Create it, or correct `workspace`."
            yield Problem("agent", name, f"Agent {name} has no workspace", detail)


def of_models(agents: Mapping[str, Agent], models: Models) -> Iterator[Problem]:
    """Those that this process cannot use."""
    for name, agent in agents.items():
        try:
            models.info(agent.model)
        except TreadleError as error:
            yield Problem("agent", name, f"Agent {name} cannot use its model", str(error))


def of_servers(config: Config, statuses: Iterable[Json]) -> Iterator[Problem]:
    """Those that have failed, but for a mistake in the file, which `of_config` tells of."""
    mistaken = {name for name, entry in config.servers.entries.items() if entry.error}
    errors = {server["name"]: server["error"] for server in statuses if _is_down(server)}
    for name in sorted(errors.keys() - mistaken):
        yield Problem("server", name, f"Server {name} is down", errors[name] or "it is being started again")


def _is_down(server: Json) -> bool:
    """Also during each new try, which may hang for a long time."""
    return bool(server["status"] == "failed" or (server["status"] == "starting" and server["restarts"]))


def of_triggers(config: Config, triggers: Iterable[Json]) -> Iterator[Problem]:
    """Those that load, and yet start no tasks."""
    for trigger in triggers:
        name = trigger["name"]
        if trigger["error"] and name not in config.trigger_faults:
            yield Problem("trigger", name, f"Trigger {name} is failing", trigger["error"])
        if trigger.get("paused"):
            why = "Too many of its tasks in a row did not end done. It starts no more until it is resumed."
            if trigger["kind"] == "webhook":
                why += f" Deliveries kept for then: {trigger['items_waiting']:,}."
            yield Problem("trigger", name, f"Trigger {name} is paused", why)


def of_instructions(workspaces: Iterable[Waiting]) -> Iterator[Problem]:
    for each in workspaces:
        names = ", ".join(os.path.relpath(path, each.root) for path in each.paths[:NAMED_INSTRUCTIONS])
        if (others := len(each.paths) - NAMED_INSTRUCTIONS) > 0:
            names += f" and {others:,} more"
        command = shlex.join(["treadle", "accept", each.root])
        detail = each.fault or f"A task may have changed {names}. Read and accept that on the dashboard, or: {command}"
        yield Problem("instructions", each.root, f"Tasks pass over instructions in {each.root}", detail)


def of_sandbox(config: Config) -> Iterator[Problem]:
    if any(agent.sandbox.enabled for agent in config.agents.values()) and (why := sandbox.problem()):
        yield Problem("sandbox", None, "No sandbox, so every command asks first", why)


def of_daemon(complaints: Iterable[str | None]) -> Iterator[Problem]:
    """From the store, the notifier and the cluster."""
    for complaint in filter(None, complaints):
        yield Problem("daemon", None, "The daemon reports a problem", complaint, needs_title=False)


def of_queue(tx: Tx, agents: troubled.Agents) -> list[Problem]:
    """Why queued tasks are getting nowhere. Waiting for a timer, a key or a sub-agent is no problem."""
    found = [*map(_of_outage, troubled.outages(tx, agents))]
    for group in task_queue.lacking_config(tx):
        if agents is None or group.payer in agents:
            title, detail = f"Missing config holds back {_tasks(group.tasks)}", f"{group.tasks} held for {group.reason}"
            found.append(Problem("held", None, title, detail, needs_title=False))
    capped = troubled.held_by_a_cap(tx, agents)
    if capped.first:
        need = need_view(capped.first[0].need)
        detail = f"{_tasks(capped.total)} held. {need['text'] if need else 'Raise daily_usd, or wait.'}"
        found.append(Problem("cap", None, "A daily cap is holding tasks back", detail))
    return found


def _of_outage(outage: troubled.Outage) -> Problem:
    title = f"The provider of {outage.model} is failing {_tasks(outage.tasks)}"
    return Problem("provider", outage.model, title, outage.message or "its latest calls have all failed")


def _tasks(count: int) -> str:
    return f"{count:,} task{'' if count == 1 else 's'}"
