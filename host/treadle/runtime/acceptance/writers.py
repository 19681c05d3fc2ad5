"""Which calls need a window. Opening and closing one searches the writable folders, so others are spared it."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from treadle.config.server_entry import ServerEntry
from treadle.core.values import ToolSpec


def may_write_files(tool: ToolSpec, entries: Mapping[str, ServerEntry]) -> bool:
    """The loop's own tools cannot, nor our http server, nor a server elsewhere. Any other on this machine might."""
    if tool.read_only or tool.server is None:
        return False
    if (entry := entries.get(tool.server)) is None:
        return tool.server != "http"
    return not _is_elsewhere(entry)


def _is_elsewhere(entry: ServerEntry) -> bool:
    """A server that is told the workspace's path presumably shares the folder."""
    if not entry.url or entry.socket or entry.per_workspace:
        return False
    host = urlsplit(entry.url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith((".localhost", ".local", ".internal"))
