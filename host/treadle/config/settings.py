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

    @property
    def for_one_task(self) -> Budget:
        return Budget(**self.model_dump(exclude={"daily_usd"}))


class Clip(Setting):
    tokens: Annotated[int, Field(ge=100, le=1_000_000)] = 2000


class Hook(Setting):
    when: Literal["before", "after"]
    tool: str = "*"
    command: Annotated[tuple[str, ...], Field(min_length=1)]
    timeout_seconds: Seconds = 30


class Sandbox(Setting):
    enabled: bool = True
    network: bool = False
    hosts: tuple[Annotated[str, AfterValidator(_host_entry)], ...] = ()
    write_urls: tuple[Annotated[str, AfterValidator(_write_url)], ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    memory_mb: Annotated[int, Field(ge=0)] = 0
    processes: Annotated[int, Field(ge=16)] = 2048
    scratch_mb: Annotated[int, Field(ge=0, le=10**8)] = 0
    env: dict[str, str] = {}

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
    headers: dict[str, dict[str, str]] = Field(default={}, repr=False)


class Agent(Setting):
    model: str = "anthropic:claude-sonnet-5-6"
    effort: Effort | None = None
    fallback: tuple[str, ...] = ()
    fallback_after_seconds: Annotated[float, Field(ge=0, le=10**8, strict=True)] = 120
    system: str | None = None
    workspace: str | None = None
    workspaces: tuple[Annotated[str, Field(min_length=1)], ...] = ()  # a request may choose one under these
    servers: tuple[str, ...] | None = None
    concurrency: Annotated[int, Field(ge=1, le=10_000)] = 16
    isolate: Literal["none", "clone"] = "none"
    setup: str | None = None
    sync: str | None = None
    finish: str | None = None
    repeatable: tuple[CommandName, ...] = ()  # those that do no harm if they run twice
    commit_new: tuple[str, ...] | None = None  # the new files that a clone's commit takes unasked; by default all
    command_seconds: Seconds = 900
    env: dict[str, str] = Field(default={}, repr=False)
    delegate: Annotated[bool | tuple[str, ...], WrapValidator(_delegate)] = False  # all agents, or these
    deliver: bool = False
    questions: bool | None = None  # whether it has `ask_user`; if unset, where a person can be expected
    memory: bool = False
    queue: str | None = None
    budget: AgentBudget = Field(default_factory=AgentBudget)
    clip: Clip = Field(default_factory=Clip)
    gates: Gates = Field(default_factory=Gates)
    hooks: tuple[Hook, ...] = ()
    sandbox: Sandbox = Field(default_factory=Sandbox)
    http: Http = Field(default_factory=Http)
    verify: Verify | None = None
    notify: tuple[Notify, ...] = ()


class Webhooks(Setting):
    listen: Address


class Dashboard(Setting):
    listen: Address
    token: Annotated[str, Field(min_length=8)] | None = Field(default=None, repr=False)
    url: str | None = None  # where people reach it, if that is through a proxy

    @property
    def base_url(self) -> str:
        host, port = host_and_port(self.listen)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return (self.url or f"http://{f'[{host}]' if ':' in host else host}:{port}").rstrip("/")


class Cluster(Setting):
    postgres: str = Field(repr=False)
    temporal: Address = "127.0.0.1:7233"
    namespace: str = "default"
    queues: Annotated[tuple[str, ...], Field(min_length=1)] = ("default",)  # that this node serves
    slots: Annotated[int, Field(ge=1, le=10_000)] = 100  # runs that this node takes at once from each queue
    api_key: str | None = Field(default=None, repr=False)
    tls: bool = False
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    takeover_seconds: Annotated[float, Field(ge=2, le=3600)] = 15

    @model_validator(mode="after")
    def _a_whole_identity(self) -> Self:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("give both tls_cert and tls_key, or neither")
        return self


class Retention(Setting):
    days: Annotated[float, Field(ge=0, le=36_500)] = 30  # 0 keeps everything


class Settings(Agent):
    """treadle.toml: what every agent starts from, and the daemon's own keys."""

    providers: dict[str, ProviderSettings] = {}
    models: dict[str, ModelSettings] = {}
    webhooks: Webhooks | None = None
    dashboard: Dashboard | None = None
    cluster: Cluster | None = None
    retention: Retention = Field(default_factory=Retention)
    socket_group: str | None = None
    queue_limit: Annotated[int, Field(ge=1)] = 10_000
    drain_seconds: Annotated[float, Field(ge=0, le=3600)] = 30
    outage_seconds: Seconds = 6 * 3600

    @property
    def own_ports(self) -> tuple[int, ...]:
        """Those that the daemon listens on, which no task may reach."""
        return tuple(host_and_port(listener.listen)[1] for listener in (self.webhooks, self.dashboard) if listener)
