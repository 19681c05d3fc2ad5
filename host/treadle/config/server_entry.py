"""One MCP server as the operator described it, whichever host's spelling they used."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal

Transport = Literal["stdio", "http", "sse"]
WORKSPACE = "${workspaceFolder}"
WORKSPACE_NAME = "${workspaceFolderBasename}"


@dataclass(frozen=True)
class OAuth:
    """What an authorization server cannot tell us. Most need none of it."""

    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    client_metadata_url: str | None = None
    issuer: str | None = None
    scopes: tuple[str, ...] | None = None
    callback_port: int = 8752
    redirect_uri: str | None = None
    grant: str = "authorization_code"


@dataclass(frozen=True)
class ServerEntry:
    name: str
    command: str | None = None
    args: Sequence[str] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    transport: Transport | None = None  # None: stdio for a command, "http" for a URL; "http" falls back to SSE
    socket: str | None = None  # a Unix socket that carries the HTTP
    oauth: OAuth = OAuth()
    start_timeout_seconds: float = 60
    call_timeout_seconds: float = 300
    allow_tools: Sequence[str] | None = None  # globs on the server's own names; None allows all
    deny_tools: Sequence[str] = ()
    sandbox: bool = False
    disabled: bool = False
    error: str | None = None  # why the entry cannot be used
    # Definitions in wire form. They make the entry lazy: listed unstarted, started by a call, stopped when idle.
    known_tools: Sequence[Mapping[str, Any]] | None = field(default=None, repr=False)
    source: str = field(default="built in", compare=False)
    warnings: tuple[str, ...] = field(default=(), compare=False)

    def __hash__(self) -> int:
        return hash((self.name, self.command, self.url))

    @cached_property
    def key(self) -> str:
        """Equal for entries that may share a process."""
        values = [getattr(self, item.name) for item in fields(self) if item.compare]
        return hashlib.sha256(json.dumps(values, sort_keys=True, default=vars).encode()).hexdigest()

    @cached_property
    def per_workspace(self) -> bool:
        texts = [self.command, self.cwd, self.url, self.socket, *self.args, *self.env.values(), *self.headers.values()]
        return self.sandbox or any(WORKSPACE in text or WORKSPACE_NAME in text for text in texts if text)

    def offers(self, tool: str) -> bool:
        allowed = self.allow_tools is None or _matches(tool, self.allow_tools)
        return allowed and not _matches(tool, self.deny_tools)

    def within(self, workspace: str) -> ServerEntry:
        """The entry with its workspace filled in."""

        def fill(text: str) -> str:
            return text.replace(WORKSPACE_NAME, PurePath(workspace).name).replace(WORKSPACE, workspace)

        return replace(
            self,
            command=self.command and fill(self.command),
            args=tuple(map(fill, self.args)),
            env={name: fill(value) for name, value in self.env.items()},
            cwd=self.cwd and fill(self.cwd),
            url=self.url and fill(self.url),
            socket=self.socket and fill(self.socket),
            headers={name: fill(value) for name, value in self.headers.items()},
        )


def _matches(tool: str, patterns: Sequence[str]) -> bool:
    return any(tool == pattern or fnmatchcase(tool, pattern) for pattern in patterns)
