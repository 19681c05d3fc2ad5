"""The keys of treadle.toml and of an agent's file."""

from __future__ import annotations

import json
import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from treadle.config.notify import Notify
from treadle.config.providers import ModelSettings, ProviderSettings
from treadle.core.budget.limits import Budget, Dollars, Seconds
from treadle.core.events import CommandName
from treadle.core.gates.rules import Gates
from treadle.core.model import Effort
from treadle.core.policy import Verify
from treadle.core.values import Setting
from treadle_servers.http.addresses import problem_with
from treadle_servers.sandbox.network.credentials import problem_with_write_url


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError('give a host and a port, such as "127.0.0.1:8750"')
    return host.strip("[]"), int(port)


def _address(address: str) -> str:
    host_and_port(address)
    return address


Address = Annotated[str, AfterValidator(_address)]


def _host_entry(entry: str) -> str:
    if problem := problem_with(entry):
        raise ValueError(problem)
    return entry


def _write_url(url: str) -> str:
    if problem := problem_with_write_url(url):
        raise ValueError(problem)
    return url


def _delegate(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError('should be true, false or a list of agents, such as ["reviewer"]') from None


class AgentBudget(Budget):
    daily_usd: Dollars = 25.0
    """For any rolling 24 hours. Tasks past it wait. In treadle.toml it also caps all agents together."""

    @property
    def for_one_task(self) -> Budget:
        return Budget(**self.model_dump(exclude={"daily_usd"}))


class Clip(Setting):
    tokens: Annotated[int, Field(ge=100, le=1_000_000)] = 2000
    """The most of one tool result that the model is shown at once. If you set it, it binds `fs__read` too."""


class Hook(Setting):
    when: Literal["before", "after"]
    """Whether it runs before the call, which it can stop, or after, when it can change the result."""
    tool: str = "*"
    """A glob on the names of the tools that it is for."""
    command: Annotated[tuple[str, ...], Field(min_length=1)]
    """A program and its arguments. It runs in the config folder, outside the sandbox."""
    timeout_seconds: Seconds = 30
    """One that takes longer denies the call, or withholds its result."""


class Sandbox(Setting):
    enabled: bool = True
    """With `false`, an allowed command can do all that Treadle's user can."""
    network: bool = False
    """Gives commands the machine's whole network, loopback included. It does not apply beside `hosts`."""
    hosts: tuple[Annotated[str, AfterValidator(_host_entry)], ...] = ()
    """The [hosts that commands may reach](network.md), through a proxy."""
    write_urls: tuple[Annotated[str, AfterValidator(_write_url)], ...] = ()
    """URLs at or below which [commands' writes](network.md#writes) get the `[http] headers` too."""
    read: tuple[str, ...] = ()
    """More folders that commands and fs may read, such as a toolchain in your home folder."""
    write: tuple[str, ...] = ()
    """More folders that they may change."""
    memory_mb: Annotated[int, Field(ge=0)] = 0
    """For each process. 0 is half the machine's memory, and at least 2 GB."""
    processes: Annotated[int, Field(ge=16)] = 2048
    """The most processes and threads in one command or job."""
    scratch_mb: Annotated[int, Field(ge=0, le=10**8)] = 0
    """For a task's `/tmp` and home folder together. 0 is half of `memory_mb`."""
    env: dict[str, str] = {}
    """Variables for commands and the verifier, such as `{ CI = "1" }`. The model can read them."""

    @field_validator("env", mode="before")
    @classmethod
    def _variables(cls, env: object) -> object:
        """A number, true or false stands for the text that it is written as."""
        if not isinstance(env, dict):
            return env
        for name, value in env.items():
            if not re.fullmatch(r"[^=\0\s]+", name) or "\0" in str(value):
                raise ValueError(f'{name!r} cannot be set. Give each name with its value, as in env = {{ CI = "1" }}')
        return {name: json.dumps(value) if isinstance(value, int) else value for name, value in env.items()}


class Http(Setting):
    private_hosts: tuple[str, ...] = ()
    """[Private hosts](builtin-servers.md#http) that the http server may reach; commands too, if in `hosts`."""
    headers: dict[str, dict[str, str]] = Field(default={}, repr=False)
    """Headers to add, by host: `{ "api.github.com" = { Authorization = "Bearer ${GH_TOKEN}" } }`."""


class Agent(Setting):
    model: str = "anthropic:claude-sonnet-5-6"
    """`PROVIDER:MODEL`. See [models](models.md)."""
    effort: Effort | None = None
    """[How hard the model thinks](models.md#effort). Unset, the provider decides."""
    fallback: tuple[str, ...] = ()
    """[Models to go on with](fallback.md), in order, when this one is down, retired or out of credit."""
    fallback_after_seconds: Annotated[float, Field(ge=0, le=10**8, strict=True)] = 120
    """How long an outage lasts before a task falls back."""
    system: str | None = None
    """Replaces Treadle's own short system prompt."""
    workspace: str | None = None
    """The folder that tasks work in. Unset, `run` uses the current one, and the daemon
    `$XDG_DATA_HOME/treadle/workspace`."""
    workspaces: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Folders under which a request may [choose its workspace](task-options.md#workspace)."""
    servers: tuple[str, ...] | None = None
    """The [MCP servers](mcp-servers.md) that its tasks get. Unset, the three built in and every drop-in, but a
    webhook's or a poll's tasks get no drop-in."""
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 16
    """Its tasks that may run at once. In treadle.toml it also caps all agents together."""
    isolate: Literal["none", "clone"] = "none"
    """`"clone"` gives each task [a git clone of the workspace](clones.md#give-each-task-a-clone)."""
    setup: str | None = None
    """[A shell line](clones.md#run-your-own-commands-before-and-after) that runs before the model starts, outside the
    sandbox."""
    sync: str | None = None
    """A shell line that [keeps the clone in step with a branch](clones.md#follow-a-branch-that-others-push-to)."""
    finish: str | None = None
    """A shell line that runs once the verifier has agreed, outside the sandbox."""
    repeatable: tuple[CommandName, ...] = ()
    """Those of `setup` and `finish` that do no harm if they run twice, and so are tried again after a crash."""
    commit_new: tuple[str, ...] | None = None
    """Gitignore patterns for the new files that a clone's commit takes without `git add`. Unset, it takes all."""
    command_seconds: Seconds = 900
    """The timeout of each `setup`, `sync` and `finish`."""
    env: dict[str, str] = Field(default={}, repr=False)
    """Variables for `setup`, `sync`, `finish`, polls, hooks and notify commands. The model never sees them."""
    delegate: Annotated[bool | tuple[str, ...], WrapValidator(_delegate)] = False
    """Offers [sub-agents](sub-agents.md): `true` for every agent, or a list of them."""
    deliver: bool = False
    """Offers the tool [`deliver`](files.md#deliver-files), which keeps a file with the task."""
    questions: bool | None = None
    """Offers the tool `ask_user`. Unset, it is offered [where a person can be
    expected](asking-and-waiting.md#which-tasks-can-ask)."""
    memory: bool = False
    """Offers the tool [`remember`](memory.md), and shows new tasks the agent's notes."""
    queue: str | None = None
    """In a [cluster](cluster.md#where-tasks-run), its tasks run only on the nodes that serve this queue."""
    budget: AgentBudget = Field(default_factory=AgentBudget)
    """What a task may spend. See [budgets](budgets.md)."""
    clip: Clip = Field(default_factory=Clip)
    """How much of a long [tool result](tasks.md#tool-results) reaches the model."""
    gates: Gates = Field(default_factory=Gates)
    """Which tool calls run, wait for a person or are refused. See [gates](gates.md)."""
    hooks: tuple[Hook, ...] = ()
    """[Commands of your own](gates.md#hooks) that judge tool calls."""
    sandbox: Sandbox = Field(default_factory=Sandbox)
    """What the model's commands can reach. See [the sandbox](builtin-servers.md#the-sandbox)."""
    http: Http = Field(default_factory=Http)
    """What [the http server](builtin-servers.md#http) can reach, and the credentials that it adds."""
    verify: Verify | None = None
    """[The checks](gates.md#the-verifier) that an answer must pass. Give at least one of `command`, `rubric` and
    `schema`."""
    notify: tuple[Notify, ...] = ()
    """[Who is told](monitoring.md#notifications) when a task needs a person. Give each a `url` or a `command`."""


class Webhooks(Setting):
    listen: Address
    """Such as `"127.0.0.1:8750"`. It speaks plain HTTP, and serves only `POST /hooks/NAME`."""


class Dashboard(Setting):
    listen: Address
    """Such as `"127.0.0.1:8751"`."""
    token: Annotated[str, Field(min_length=8)] | None = Field(default=None, repr=False)
    """An admin's token, of at least 8 characters: make it long and random. Unset, one is made and kept in
    `dashboard-token` in the state folder."""
    url: str | None = None
    """Where people reach it, if by a host name or through a proxy. Sign-in links and notices use it."""

    @property
    def base_url(self) -> str:
        host, port = host_and_port(self.listen)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return (self.url or f"http://{f'[{host}]' if ':' in host else host}:{port}").rstrip("/")


class Cluster(Setting):
    postgres: str = Field(repr=False)
    """A libpq URL or `key=value` string. TLS goes in it: `?sslmode=verify-full&sslrootcert=…`."""
    temporal: Address = "127.0.0.1:7233"
    """Temporal's host and port."""
    namespace: str = "default"
    """Temporal's namespace. Clusters with different databases can share one."""
    queues: Annotated[tuple[str, ...], Field(min_length=1)] = ("default",)
    """The queues that this node serves."""
    slots: Annotated[int, Field(ge=1, le=10_000)] = 100
    """The most runs that this node takes at once from each queue."""
    api_key: str | None = Field(default=None, repr=False)
    """For Temporal. It turns TLS on."""
    tls: bool = False
    """Use TLS to Temporal, checked against the system's roots."""
    tls_ca: str | None = None
    """A PEM file of other roots. It turns TLS on."""
    tls_cert: str | None = None
    """A PEM file with a client certificate. It turns TLS on."""
    tls_key: str | None = None
    """A PEM file with that certificate's key."""
    takeover_seconds: Annotated[float, Field(ge=2, le=3600)] = 15
    """How long a node may be silent before its tasks go to another."""

    @model_validator(mode="after")
    def _a_whole_identity(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("give both tls_cert and tls_key, or neither")
        return self


class Retention(Setting):
    days: Annotated[float, Field(ge=0, le=36_500)] = 30
    """How long a finished task is kept. 0 keeps everything."""


class Settings(Agent):
    """treadle.toml: what every agent starts from, and the daemon's own keys."""

    providers: dict[str, ProviderSettings] = {}
    """[A provider of your own](models.md#your-own-provider), or changes to the built-in one of that name."""
    models: dict[str, ModelSettings] = {}
    """[What Treadle should know of one model](models.md#describing-a-model). NAME is `"PROVIDER:MODEL"`, in quotes."""
    webhooks: Webhooks | None = None
    """Turns on the port for [webhooks](triggers.md#webhooks). A change takes a restart."""
    dashboard: Dashboard | None = None
    """Turns on [the dashboard](dashboard.md), and the API on its port. A change takes a restart."""
    cluster: Cluster | None = None
    """Makes this daemon a node of [a cluster](cluster.md). A change takes a restart."""
    retention: Retention = Field(default_factory=Retention)
    """When the daemon [removes old tasks](upkeep.md#remove-old-tasks)."""
    socket_group: str | None = None
    """A group whose members may use the socket, and so submit and approve. A change takes a restart."""
    queue_limit: Annotated[int, Field(ge=1)] = 10_000
    """The most queued tasks for each trigger, and for the socket, apart from those that sleep."""
    drain_seconds: Annotated[float, Field(ge=0, le=3600)] = 30
    """How long calls in flight have to finish at SIGTERM."""
    outage_seconds: Seconds = 6 * 3600
    """How long a task waits for a provider that is failing, before it fails too."""

    @property
    def own_ports(self) -> tuple[int, ...]:
        """Those that the daemon listens on, which no task may reach."""
        return tuple(host_and_port(listener.listen)[1] for listener in (self.webhooks, self.dashboard) if listener)
