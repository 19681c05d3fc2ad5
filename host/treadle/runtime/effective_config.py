"""What the current config means for one task: its policy, its hooks, and the servers that it may use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from treadle.config.folder import Config
from treadle.config.settings import Agent, Hook
from treadle.core.budget.limits import Budget
from treadle.core.clip import BYTES_PER_TOKEN, page_for
from treadle.core.events import TaskCreated
from treadle.core.file_names import plain_name
from treadle.core.gates.rules import Gates
from treadle.core.policy import LOOP_REVISION, Policy
from treadle.places import SYSTEM_SOCKET, Places
from treadle.runtime.builtin_servers import builtin_servers
from treadle.runtime.clones import private_folder
from treadle.runtime.network import proxy_settings
from treadle.tools.supervisor import Scope
from treadle_servers import sandbox
from treadle_servers.definitions import TOOLS
from treadle_servers.settings import Confinement

READ_TOKENS = 14_000  # of room, in which a page has about 12,000


@dataclass(frozen=True)
class AgentHook:
    """A hook runs with the `env` of the agent that has it, whichever agent makes the call."""

    hook: Hook
    env: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class EffectiveConfig:
    """It is worked out afresh after each reload, so an edit reaches tasks that are running."""

    agent: Agent  # the task's own
    policy: Policy
    hooks: tuple[AgentHook, ...]
    scope: Scope
    agents: tuple[Agent, ...]  # its own and each above it, outermost first


def effective_config_of(config: Config, places: Places, task: TaskCreated) -> EffectiveConfig:
    """Raises TreadleError if the config lacks one of the task's agents."""
    attachments = str(attachments_folder(places, task)) if task.attachments else ""
    return effective_config(
        config,
        places,
        task.lineage,
        task.workspace,
        task.allow,
        task.untrusted,
        task.is_trial,
        bool(task.thread),
        attachments,
    )


@lru_cache(maxsize=256)
def effective_config(
    config: Config,
    places: Places,
    lineage: tuple[str, ...],
    workspace: str,
    allow: tuple[str, ...] = (),
    untrusted: bool = False,
    trial: bool = False,
    in_thread: bool = False,
    attachments: str = "",
) -> EffectiveConfig:
    """A sub-agent is held to the gates, hooks and servers of every agent above it, in the outermost one's sandbox."""
    agents = [config.agent(name) for name in lineage]
    root, own = agents[0], agents[-1]
    unsandboxed = sandbox.problem() if root.sandbox.enabled else None
    # The gate asks a person about each such command. A server that alone finds the sandbox broken must refuse.
    confinement = replace(_confinement(root, own, places, workspace), approved_unsandboxed=bool(unsandboxed))
    confinement = _with_attachments(confinement, attachments)
    if confinement.hosts and root.sandbox.enabled and not unsandboxed:
        confinement = replace(confinement, proxy=proxy_settings(config, places, root, trial))
    delegates = _delegates(config, agents)
    policy = Policy(
        revision=LOOP_REVISION,
        gates=tuple(_also_allowing(agent.gates, allow) for agent in agents),
        clip_tokens=own.clip.tokens,
        read_tokens=_read_tokens(own),
        unsandboxed=unsandboxed,
        shell_is_offline=confinement.is_offline_sandbox and "shell" not in config.servers.entries,
        commands=_commands(agents, trial),
        repeatable=own.repeatable,
        agents=delegates,
        budgets=_budgets_of_others(config, delegates, lineage[-1]),
        servers_for_strangers=_servers_for_strangers(config, agents, in_thread),
        fallback_after_seconds=own.fallback_after_seconds,
        patience_seconds=config.settings.outage_seconds,
    )
    builtins = builtin_servers(config.settings, agents, confinement)
    scope = Scope(workspace, builtins, _server_names(config, agents, untrusted), confinement)
    return EffectiveConfig(own, policy, _hooks(agents), scope, tuple(agents))


def _with_attachments(confinement: Confinement, folder: str) -> Confinement:
    if not folder:
        return confinement
    return replace(confinement, attachments=folder, env=confinement.env | {"TREADLE_ATTACHMENTS": folder})


def _budgets_of_others(config: Config, delegates: tuple[str, ...], own: str) -> dict[str, Budget]:
    return {name: config.agents[name].budget.for_one_task for name in delegates if name != own}


def _read_tokens(agent: Agent) -> int:
    """A size that the operator has set binds files too."""
    return 0 if "tokens" in agent.clip.model_fields_set else READ_TOKENS


def _also_allowing(gates: Gates, allow: tuple[str, ...]) -> Gates:
    return gates.model_copy(update={"allow": gates.allow + allow})


def _commands(agents: Sequence[Agent], trial: bool) -> tuple[str, ...]:
    """Which of `setup`, `sync` and `finish` run. They are for a whole job, so a sub-agent has none."""
    if len(agents) > 1:
        return ()
    # `sync` would change what a trial is given, and `finish` would publish its work.
    names = ("setup",) if trial else ("setup", "sync", "finish")
    return tuple(name for name in names if getattr(agents[0], name))


def _server_names(config: Config, agents: Sequence[Agent], untrusted: bool) -> tuple[str, ...] | None:
    """The servers that every one of the agents may use. None means all."""
    lists = [agent.servers for agent in agents if agent.servers is not None]
    if untrusted and agents[0].servers is None:  # Strangers reach a drop-in only where `servers` names it.
        lists.append(tuple(name for name in TOOLS if name not in config.servers.entries))
    if not lists:
        return None
    common = set(lists[0]).intersection(*lists)
    return tuple(name for name in lists[0] if name in common)


def _servers_for_strangers(config: Config, agents: Sequence[Agent], in_thread: bool) -> tuple[str, ...] | None:
    """Only a thread can meet a stranger after its tools are fixed. Any other task is offered no more than these."""
    return _server_names(config, agents, untrusted=True) if in_thread else None


def _hooks(agents: Sequence[Agent]) -> tuple[AgentHook, ...]:
    """One that several agents inherit runs once for each different `env`."""
    hooks = (AgentHook(hook, tuple(sorted(agent.env.items()))) for agent in agents for hook in agent.hooks)
    return tuple(dict.fromkeys(hooks))


def _delegates(config: Config, agents: Sequence[Agent]) -> tuple[str, ...]:
    """The agents that the last of these may delegate to. `true` reaches no further than the nearest list above it."""
    if not all(agent.delegate for agent in agents):
        return ()
    lists = [agent.delegate for agent in agents if isinstance(agent.delegate, tuple)]
    return tuple(name for name in config.agents if not lists or name in lists[-1])


def configured_path(places: Places, path: str) -> Path:
    """A relative path in the config means one in the config folder."""
    return (places.config / Path(path).expanduser()).resolve()


def attachments_folder(places: Places, task: TaskCreated) -> Path:
    """A sub-agent shares its parent's. The id may come from a transcript, which anyone could have written."""
    return places.attachments.resolve() / plain_name(task.attached_to or task.id)


def own_folders(places: Places) -> tuple[str, ...]:
    """Those that are hidden from a task whose workspace is not Treadle's own."""
    return _hidden(places, "/")


def _confinement(root: Agent, own: Agent, places: Places, workspace: str) -> Confinement:
    """The sandbox of the outermost agent, `root`, with pages of a size that suits the task's `own`."""
    return Confinement(
        workspace=workspace,
        hidden=_hidden(places, workspace),
        sandbox=root.sandbox.enabled,
        network=root.sandbox.network,
        hosts=root.sandbox.hosts,
        read=tuple(str(configured_path(places, path)) for path in root.sandbox.read),
        write=tuple(str(configured_path(places, path)) for path in root.sandbox.write),
        page_bytes=page_for(own.clip.tokens * BYTES_PER_TOKEN),
        memory_mb=root.sandbox.memory_mb,
        processes=root.sandbox.processes,
        skills=str(places.config / "skills"),
        scratch_mb=root.sandbox.scratch_mb,
        env=root.sandbox.env,
        owns_repository=Path(workspace).parent == places.clones,
    )


def _hidden(places: Places, workspace: str) -> tuple[str, ...]:
    usual = Places.find()
    ours = [places.config, places.state, places.socket, places.clones, usual.config, usual.state, SYSTEM_SOCKET.parent]
    ours += (path.resolve() for glob in ("*", "*.d/*") for path in places.config.glob(glob) if path.is_symlink())
    # A clone must read the virtualenv in its private folder, and cannot write there.
    if not Path(workspace).is_relative_to(places.clones):
        ours.append(private_folder(places.clones / "any").parent)
    return tuple(dict.fromkeys([*map(str, ours), "/run/credentials"]))
