"""What a built-in server may touch, as values that cross a process boundary in JSON."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

SETTINGS_VARIABLE = "TREADLE_SERVER_SETTINGS"


@dataclass(frozen=True)
class _Settings:
    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Raises ValueError for anything but an object with this class's keys."""
        try:
            return cls(**{key: tuple(v) if isinstance(v, list) else v for key, v in json.loads(text).items()})
        except (AttributeError, TypeError) as error:
            raise ValueError(f"not {cls.__name__} settings: {error}") from None


@dataclass(frozen=True)
class ProxySettings(_Settings):
    """What the proxy for `Confinement.hosts` is told besides. None of it enters the sandbox."""

    private_hosts: tuple[str, ...] = ()  # This and the next two are as in HttpAccess.
    headers: dict[str, dict[str, str]] = field(default_factory=dict, repr=False, hash=False)
    blocked_ports: tuple[int, ...] = ()
    write_urls: tuple[str, ...] = ()  # Below these, writes get the headers too.
    reads_only: bool = False  # No write gets them, whatever `write_urls` says.
    upstream: dict[str, str] = field(default_factory=dict, repr=False, hash=False)  # https_proxy and its kin
    journal_socket: str = ""
    journal_token: str = field(default="", repr=False)


@dataclass(frozen=True)
class Confinement(_Settings):
    """The limits of the fs and shell servers."""

    workspace: str
    hidden: tuple[str, ...] = ()  # Absolute, and may not exist yet. Beats `read` and `write`.
    unprotected: tuple[str, ...] = ()  # Instruction files that may be changed, relative to the workspace.
    sandbox: bool = True
    network: bool = False
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    page_bytes: int = 7000
    approved_unsandboxed: bool = False  # A person approves each command, so it may run where bubblewrap cannot.
    memory_mb: int = 0  # For each sandboxed process. 0 is half of the machine's, and at least 2048.
    processes: int = 2048  # Threads count too.
    scratch_mb: int = 0  # For a sandbox's /tmp and home together, which are in memory. 0 is half of `memory_mb`.
    env: dict[str, str] = field(default_factory=dict, hash=False)  # For commands, so the model can read these.
    skills: str = ""  # A folder of skills, absolute. It can be read, even inside a hidden folder.
    attachments: str = ""  # The same, for the folder of the task's attachments.
    hosts: tuple[str, ...] = ()  # With any, commands reach these through a proxy, and `network` does not apply.
    proxy: ProxySettings = ProxySettings()
    guards_instructions: bool = False  # Commands may not change them either, as the host would load what they wrote.
    owns_repository: bool = False  # The workspace is a clone made for the task, which may configure it as its own.

    def __post_init__(self) -> None:
        if not isinstance(self.proxy, ProxySettings):  # As it comes from JSON.
            object.__setattr__(self, "proxy", ProxySettings.from_json(json.dumps(self.proxy)))
        if self.hosts:
            object.__setattr__(self, "network", False)

    @property
    def is_offline_sandbox(self) -> bool:
        """Whether a command can change nothing but files in its folders, and ends for certain when it is killed."""
        return self.sandbox and not (self.network or self.hosts or self.approved_unsandboxed)


@dataclass(frozen=True)
class HttpAccess(_Settings):
    """The limits of the http server."""

    private_hosts: tuple[str, ...] = ()
    headers: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)  # Secrets, by host.
    blocked_ports: tuple[int, ...] = ()  # Never reached on this machine, whatever `private_hosts` says.
