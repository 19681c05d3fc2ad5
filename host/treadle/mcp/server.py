"""The tools behind the MCP protocol, on stdio or for one HTTP request."""

from __future__ import annotations

import json
from importlib.metadata import version
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from treadle.config.parsing import explain
from treadle.core.roles import POWERS
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.mcp.api import Connect
from treadle.mcp.tools import TOOLS, Tool

INSTRUCTIONS = (
    "Treadle runs agents unattended, under a spending cap. Hand it a long job with submit_task, carry on with other "
    "work, and collect the result with get_task, in this conversation or a later one. When a task needs an approval "
    "or asks a question, tell the user: only a person may decide or answer."
)


async def serve_stdio(connect: Connect) -> None:
    """Until the client closes stdin."""
    server = make_server(connect)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def serve_request(connect: Connect, scope: Scope, receive: Receive, send: Send) -> None:
    """There is no session, so nothing outlives the request, and any node of a cluster can take the next one."""
    manager = StreamableHTTPSessionManager(
        make_server(connect), stateless=True, json_response=True, json_cancel_on_disconnect=True
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def make_server(connect: Connect) -> Server[Any]:
    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        powers = await _powers(connect)
        return types.ListToolsResult(tools=[_described(tool) for tool in TOOLS.values() if tool.needs in powers])

    async def call_tool(_: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in TOOLS:
            raise MCPError(
                types.INVALID_PARAMS, f"There is no tool {call.name[:100]!r}. There are: {', '.join(TOOLS)}."
            )
        try:
            tool = _parsed(TOOLS[call.name], call.arguments or {})
            async with connect() as api:
                answer = await tool.run(api)
        except TreadleError as error:
            return types.CallToolResult(content=[_text(str(error))], is_error=True)
        return types.CallToolResult(content=[_text(json.dumps(answer, ensure_ascii=False))], structured_content=answer)

    return Server(
        "treadle",
        version=version("treadle"),
        instructions=INSTRUCTIONS,
        get_tool_input_schema=lambda name: _schema_of(TOOLS[name]) if name in TOOLS else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _powers(connect: Connect) -> list[str]:
    """If they cannot be learnt, every tool is listed, so that a call brings the cause to the model."""
    try:
        async with connect() as api:
            return list((await api.get("whoami"))["powers"])
    except TreadleError:
        return list(POWERS["admin"])


def _parsed(tool: type[Tool], arguments: Json) -> Tool:
    """Models send null for an argument that they mean to leave out."""
    try:
        return tool.model_validate({name: value for name, value in arguments.items() if value is not None})
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise TreadleError(explain(tool, fault)) from None


def _described(tool: type[Tool]) -> types.Tool:
    reads = tool.needs == "read"
    return types.Tool(
        name=tool.tool_name,
        description=" ".join((tool.__doc__ or "").split()),
        input_schema=_schema_of(tool),
        annotations=types.ToolAnnotations(read_only_hint=reads, open_world_hint=not reads),
    )


def _schema_of(tool: type[Tool]) -> Json:
    """With no titles and no unions with null, which cost tokens, and which some providers refuse."""
    schema = tool.model_json_schema()
    properties = {}
    for name, field in schema["properties"].items():
        merged = field.get("anyOf", [{}])[0] | field
        properties[name] = {
            key: each for key, each in merged.items() if key not in ("title", "anyOf") and each is not None
        }
    required = schema.get("required", [])
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text)
