"""A server's list of tools, gathered a page at a time. Each page is bounded as a message, and here so is their sum."""

from __future__ import annotations

from typing import Any

from mcp.shared.inbound import find_invalid_x_mcp_header

from treadle.core.values import Json
from treadle.tools.health import MAX_MESSAGE_BYTES, Unusable
from treadle.tools.text import brief
from treadle.tools.toolset import MAX_TOOLS, MAX_WARNINGS

MAX_PAGES = 500
MAX_VALUES = 1_000_000
MAX_CHARACTERS = MAX_MESSAGE_BYTES
HEADER_KEYWORD = "x-mcp-header"


class Listing:
    def __init__(self) -> None:
        self.tools: list[Any] = []  # every definition as the server wrote it
        self.pages = 0
        self.cursor: str | None = None  # of the next page
        self.is_whole = False
        self._cursors: set[str] = set()
        self._values = self._characters = 0

    @property
    def is_full(self) -> bool:
        return self.pages >= MAX_PAGES or len(self.tools) > MAX_TOOLS or self._is_too_large

    @property
    def _is_too_large(self) -> bool:
        return self._values > MAX_VALUES or self._characters > MAX_CHARACTERS

    def add(self, page: Json) -> None:
        """A page that would make the list too large is left out. It visits every value, so call it in a thread."""
        self._measure(page)
        if self._is_too_large:
            return
        self.tools += definitions(page)
        self.pages += 1
        cursor = page.get("nextCursor")
        self.is_whole = cursor is None or str(cursor) in self._cursors
        self.cursor = str(cursor)
        self._cursors.add(self.cursor)

    def _measure(self, page: Json) -> None:
        pending: list[Any] = [page]
        while pending:
            self._values += 1
            match value := pending.pop():
                case str():
                    self._characters += len(value)
                case list():
                    pending += value
                case dict():
                    self._characters += sum(map(len, value))
                    pending += value.values()


def definitions(page: Json) -> list[Any]:
    if not isinstance(tools := page.get("tools"), list):
        raise Unusable("its answer to tools/list holds no list of tools")
    return tools


def tools_with_headers(page: Json) -> list[Json]:
    """Those that want arguments copied into HTTP headers, in a form that the SDK is sure to accept."""
    return [*filter(None, map(_with_headers, definitions(page)))]


def without_invalid_headers(tools: list[Any]) -> tuple[list[Any], list[str]]:
    """Over stateless HTTP a client must not offer a tool whose headers it cannot send. With a warning for each."""
    kept, warnings = [], []
    for tool in tools:
        if isinstance(tool, dict) and (fault := find_invalid_x_mcp_header(tool.get("inputSchema"))):
            warnings.append(f"The tool {brief(str(tool.get('name')), 100)} is withheld: {brief(fault, 300)}.")
        else:
            kept.append(tool)
    return kept, warnings[:MAX_WARNINGS]


def _with_headers(tool: Any) -> Json | None:
    match tool:
        case {"name": str(name), "inputSchema": {"properties": dict(properties)}} if _marks_a_header(properties):
            marked = {key: schema for key, schema in properties.items() if isinstance(schema, dict)}
            return {"name": name, "inputSchema": {"type": "object", "properties": marked}}
    return None


def _marks_a_header(schema: Any) -> bool:
    if isinstance(schema, dict):
        return HEADER_KEYWORD in schema or any(map(_marks_a_header, schema.values()))
    return isinstance(schema, list) and any(map(_marks_a_header, schema))
