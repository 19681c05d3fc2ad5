"""What a person is shown of a call that waits for them: the command, the diff or the request, whole."""

from __future__ import annotations

import difflib
import json
import os

from treadle.core.values import Call
from treadle_servers.paths import follow, read_small
from treadle_servers.protection import Reach
from treadle_servers.settings import Confinement

MAX_DIFFED_BYTES = 300_000


def preview(call: Call, confinement: Confinement) -> str:
    # A drop-in may stand in for a built-in server, so a short form is used only if it leaves no argument out.
    match call.name, call.arguments:
        case "shell__run", {"command": str(command), **rest} if rest.keys() <= {"timeout_seconds"}:
            return f"$ {command}"
        case "fs__write", {"path": str(path), "content": str(content), **rest} if not rest:
            return _diff(*_current(confinement, path), content)
        case "fs__edit", {"path": str(path), "old": str(old), "new": str(new), **rest} if not rest:
            path, text = _current(confinement, path)
            return _diff(path, text, text.replace(old, new)) if text.count(old) == 1 else _diff(path, old, new)
        case "http__get", {"url": str(url), **rest} if not rest:
            return f"GET {url}"
        case "http__send", {"method": str(method), "url": str(url), **rest} if rest.keys() <= {"headers", "body"}:
            if isinstance(headers := rest.get("headers") or {}, dict):
                lines = [f"{method} {url}", *(f"{name}: {value}" for name, value in headers.items())]
                return "\n".join([*lines, "", str(rest.get("body") or "")]).strip()
    return json.dumps(call.arguments, indent=2, ensure_ascii=False)


def _current(confinement: Confinement, path: str) -> tuple[str, str]:
    """The name of the file that would really change, and its text."""
    try:
        reach = Reach.of(confinement)
        real, links = follow(reach.workspace / path)
        if links:
            path += f" (which leads to {os.fsencode(real).decode(errors='replace')})"
        if not (reach.may_change(real) and real.is_file()):
            return path, ""
        if real.stat().st_size > MAX_DIFFED_BYTES:
            return path, f"({real.stat().st_size:,} bytes, too many to compare)\n"
        return path, read_small(real).decode(errors="replace").replace("\r\n", "\n")
    except (OSError, ValueError):
        return path, ""


def _diff(path: str, old: str, new: str) -> str:
    before, after = (text.removesuffix("\n").split("\n") if text else [] for text in (old, new))
    return "\n".join(difflib.unified_diff(before, after, path, path, lineterm="")) or f"{path}: no line changes"
