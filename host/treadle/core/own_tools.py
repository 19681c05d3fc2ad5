"""The tools that Treadle itself offers, and the search that stands in for hundreds of schemas."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence

import anyio.lowlevel

from treadle.core.values import Call, Json, Result, ToolSpec

MAX_OFFERED_TOOLS = 64
MAX_OFFERED_BYTES = 60_000
SEARCH_HITS = 8
MAX_QUERY_CHARACTERS = 2000
MAX_NOTE_NAME_CHARACTERS = 100
MAX_NOTE_CHARACTERS = 4000


def _tool(name: str, description: str, required: list[str], /, **properties: Json) -> ToolSpec:
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return ToolSpec(name=name, description=description, parameters=schema, read_only=True)


READ_OUTPUT = _tool(
    "read_output",
    "Read the whole of a clipped tool result, a page at a time, or search it. Prefer a pattern to paging.",
    ["id"],
    id={"type": "string", "description": "From the clip notice."},
    offset={"type": "integer", "minimum": 0, "description": "Byte to start at."},
    pattern={"type": "string", "description": "Regular expression; gives the matching lines and their offsets."},
)
READ_SKILL = _tool(
    "read_skill",
    "Read the instructions of a skill that the system prompt lists, before you do what it covers.",
    ["name"],
    name={"type": "string"},
    file={"type": "string", "description": "Another file of that skill, by the path that its instructions give."},
)
DELEGATE = _tool(
    "delegate",
    "Hand a self-contained piece of work to a sub-agent and get its answer. It shares your workspace and spends your "
    "budget, but sees nothing of this conversation, so say all that it needs. Calls in one turn run side by side.",
    ["prompt"],
    prompt={"type": "string", "pattern": "\\S"},
    agent={"type": "string", "description": "By default, one like you."},
)
GIVE_UP = _tool(
    "give_up",
    "Stop and hand the task to a person, when you cannot do it or cannot go on without something from them. "
    "A reply with no tool call reports the task as done, so use this instead.",
    ["reason"],
    # No pattern: llama.cpp refuses a request that holds one without anchors.
    reason={"type": "string", "minLength": 1, "description": "What is done, what is in the way, and what you need."},
)
ASK_USER = _tool(
    "ask_user",
    "Ask the user what only they can tell you, and get the answer. It may take hours.",
    ["question"],
    question={"type": "string", "maxLength": 4000},
    choices={"type": "array", "items": {"type": "string", "maxLength": 200}, "maxItems": 20},
)
WAIT = _tool(
    "wait",
    "Sleep at no cost, to check on something later. A message ends it early.",
    ["seconds"],
    seconds={"type": "number"},
)
REMEMBER = _tool(
    "remember",
    "Keep a short note, which your later tasks are shown. It replaces the note of that name; empty text forgets it.",
    ["name", "text"],
    name={"type": "string", "maxLength": MAX_NOTE_NAME_CHARACTERS},
    text={"type": "string", "maxLength": MAX_NOTE_CHARACTERS},
).model_copy(update={"read_only": False})
SEARCH_TOOLS = _tool(
    "search_tools",
    "Find further tools by keywords. Gives each one's name, description and schema, for use with call_tool.",
    ["query"],
    query={"type": "string"},
)
CALL_TOOL = _tool(
    "call_tool",
    "Call a tool that search_tools found.",
    ["name"],
    name={"type": "string"},
    arguments={"type": "object"},
)


# The loop itself acts on a call of one of these, so none is a mere read, and none has a server.
ACTED_ON_BY_LOOP = frozenset(tool.name for tool in (DELEGATE, GIVE_UP, ASK_USER, WAIT, REMEMBER))


def is_giving_up(tool: ToolSpec | None) -> bool:
    """Whether a call of this tool stops the task."""
    return _is_the_real(GIVE_UP, tool)


def is_delegating(tool: ToolSpec | None) -> bool:
    """Whether a call of this tool starts a child."""
    return _is_the_real(DELEGATE, tool)


def is_parking(tool: ToolSpec | None) -> bool:
    """Whether a call of this tool parks the task, until a time or an answer."""
    return _is_the_real(WAIT, tool) or _is_the_real(ASK_USER, tool)


def is_remembering(tool: ToolSpec | None) -> bool:
    """Whether a call of this tool writes one of the agent's notes."""
    return _is_the_real(REMEMBER, tool)


def _is_the_real(own: ToolSpec, tool: ToolSpec | None) -> bool:
    """A replay against another model offers namesakes, with a remote name, that only give the recorded result."""
    return tool is not None and tool.name == own.name and not tool.remote_name


def split_offer(tools: Sequence[ToolSpec]) -> tuple[tuple[ToolSpec, ...], tuple[ToolSpec, ...]]:
    """The tools to send and those to leave to the search. The bulkiest servers go first."""
    sizes: dict[str | None, list[int]] = defaultdict(list)
    for tool in tools:
        sizes[tool.server].append(len(tool.description) + len(json.dumps(tool.parameters)))
    while sum(map(len, sizes.values())) > MAX_OFFERED_TOOLS or sum(map(sum, sizes.values())) > MAX_OFFERED_BYTES:
        del sizes[max(sizes, key=lambda server: sum(sizes[server]))]
    offered = tuple(tool for tool in tools if tool.server in sizes)
    deferred = tuple(tool for tool in tools if tool.server not in sizes)
    return (*offered, SEARCH_TOOLS, CALL_TOOL) if deferred else offered, deferred


def real_call(call: Call) -> Call:
    """The call that a `call_tool` stands for, so that gates and hooks judge the real tool."""
    name, arguments = call.arguments.get("name"), call.arguments.get("arguments", {})
    if call.name != CALL_TOOL.name or not isinstance(name, str) or not isinstance(arguments, dict):
        return call
    return Call(id=call.id, name=name, arguments=arguments, malformed=call.malformed)


async def search(tools: Sequence[ToolSpec], query: str) -> Result:
    """The `search_tools` tool: the few whose names and descriptions best match the query's words."""
    terms = set(re.findall(r"[^\W_]+", query[:MAX_QUERY_CHARACTERS].casefold()))

    def score(tool: ToolSpec) -> int:
        name, description = tool.name.casefold(), tool.description.casefold()
        parts = re.findall(r"[^\W_]+", name)
        return sum(4 * (term in parts) + 2 * (term in name) + (term in description) for term in terms)

    scores = {}
    for tool in tools:
        scores[tool.name] = score(tool)
        await anyio.lowlevel.checkpoint()  # There may be thousands, and other tasks must run meanwhile.
    hits = sorted((tool for tool in tools if scores[tool.name]), key=lambda tool: -scores[tool.name])[:SEARCH_HITS]
    if not hits:
        servers = ", ".join(sorted({tool.server or "" for tool in tools}))
        return Result(text=f"No tool matches. Try other words, or a server's name: {servers}.")
    return Result(text="\n\n".join(f"{t.name}: {t.description}\n{json.dumps(t.parameters)}" for t in hits))
