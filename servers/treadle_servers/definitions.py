"""The built-in tools in MCP wire form, so that a host can list them without starting a server."""

from typing import Any

DEFAULT_TIMEOUT_SECONDS = 120
MAX_TIMEOUT_SECONDS = 3600
MAX_TYPED_CHARACTERS = 100_000


def _tool(name: str, description: str, hints: dict[str, bool], required: str, **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": required.split(), "additionalProperties": False}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


def _hints(*, reads: bool, repeatable: bool, open_world: bool) -> dict[str, bool]:
    return {
        "readOnlyHint": reads,
        "destructiveHint": not reads,
        "idempotentHint": repeatable,
        "openWorldHint": open_world,
    }


_TEXT = {"type": "string"}
_FILLED = {"type": "string", "minLength": 1}
_LOOKS = _hints(reads=True, repeatable=True, open_world=False)
_ACTS = _hints(reads=False, repeatable=False, open_world=True)

TOOLS: dict[str, list[dict[str, Any]]] = {
    "fs": [
        _tool(
            "read",
            "Read a text file, picture or PDF, a page at a time. Paths are relative to the workspace.",
            _LOOKS,
            "path",
            path=_FILLED,
            offset={"type": "integer", "minimum": 0, "description": "First line or PDF page, from 1"},
            limit={"type": "integer", "minimum": 1, "description": "Most lines"},
            line_numbers={"type": "boolean"},
        ),
        _tool(
            "list",
            "List a folder, or with glob find files at any depth under it. Skips what .gitignore does.",
            _LOOKS,
            "",
            path=_TEXT,
            glob={"type": "string", "description": "Such as *.py or src/**/*.{ts,tsx}"},
        ),
        _tool(
            "search",
            "Search a file or folder for a regular expression; (?i) ignores case. "
            "Returns path:line:text. Skips what .gitignore does.",
            _LOOKS,
            "pattern",
            pattern=_FILLED,
            path=_TEXT,
            glob=_TEXT,
            context={"type": "integer", "minimum": 0, "maximum": 100, "description": "Lines"},
        ),
        _tool(
            "write",
            "Create or replace a whole file, and any missing folders. To change part of one, use edit.",
            _hints(reads=False, repeatable=True, open_world=False),
            "path content",
            path=_FILLED,
            content=_TEXT,
        ),
        _tool(
            "edit",
            "Replace old with new in a file. old must match exactly once, whitespace included: "
            "add nearby lines to make it unique, or set replace_all.",
            _hints(reads=False, repeatable=False, open_world=False),
            "path old new",
            path=_FILLED,
            old=_FILLED,
            new=_TEXT,
            replace_all={"type": "boolean"},
        ),
    ],
    "shell": [
        _tool(
            "run",
            "Run a bash command in the workspace; returns exit code and output. There is no input. Each call is a new "
            "shell: cd, variables and & processes end with it. Calls share /tmp, home and localhost, but only the "
            "workspace outlasts a pause.",
            _ACTS,
            "command",
            command=_FILLED,
            timeout_seconds={
                "type": "number",
                "exclusiveMinimum": 0,
                "maximum": MAX_TIMEOUT_SECONDS,
                "description": f"Default {DEFAULT_TIMEOUT_SECONDS}; none for a job",
            },
            background={
                "type": "boolean",
                "description": "Start a job, such as a server or long build, that runs until you finish",
            },
        ),
        _tool(
            "output",
            "Get a job's new output and status.",
            _hints(reads=True, repeatable=False, open_world=False),
            "id",
            id=_FILLED,
            wait_seconds={
                "type": "number",
                "minimum": 0,
                "maximum": MAX_TIMEOUT_SECONDS,
                "description": "First wait up to this long for it to end",
            },
            stop={"type": "boolean", "description": "Then end it"},
        ),
        _tool(
            "input",
            "Type into a job's terminal. Newline is Enter, U+0003 Ctrl-C, U+0004 Ctrl-D.",
            _ACTS,
            "id text",
            id=_FILLED,
            text={"type": "string", "minLength": 1, "maxLength": MAX_TYPED_CHARACTERS},
        ),
    ],
    "http": [
        _tool(
            "get",
            "Fetch a URL. HTML comes back as Markdown, a PDF as text. Configured credentials are added for you.",
            _hints(reads=True, repeatable=True, open_world=True),
            "url",
            url=_FILLED,
        ),
        _tool(
            "send",
            "Send an HTTP request with a method, headers or body. Configured credentials are added for you.",
            _ACTS,
            "method url",
            method={"type": "string", "enum": ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]},
            url=_FILLED,
            headers={"type": "object", "additionalProperties": _TEXT},
            body=_TEXT,
        ),
    ],
}
