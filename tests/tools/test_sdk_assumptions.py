"""What the client takes for granted about the MCP SDK's insides. If an upgrade fails one, its docstring says why."""

import inspect
import json
import logging
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError
from mcp.client import streamable_http
from mcp.server import Server
from pydantic import ValidationError

from support.http_stub import http_stub
from support.stub_server import tool
from treadle.config.servers import ServerEntry
from treadle.tools.call_errors import NO_ANSWER_WORDS
from treadle.tools.health import Health
from treadle.tools.remote import Exchange, exchange, streamable_transport


@asynccontextmanager
async def sdk_client(site, **options):
    """The SDK's client on our transport, with none of `Connection`."""
    async with Client(streamable_transport(ServerEntry("web", url=site.url), None, Health(str)), **options) as client:
        yield client


async def test_the_sdk_fails_a_whole_list_for_one_tool_and_a_whole_result_for_one_block():
    """So `Connection._tolerate` takes both past its validation. Once this fails, that can go."""
    with http_stub() as site:
        async with sdk_client(site, validate_tool_results=False) as client:
            with pytest.raises(ValidationError):
                await client.call_tool("raw", {"result": json.dumps({"content": [{"type": "hologram"}]})})
            site.stub.tools.append(tool("odd", "Odd.") | {"inputSchema": {}})
            with pytest.raises(ValidationError):
                await client.list_tools()


async def test_a_request_is_posted_in_its_callers_context_and_its_error_has_no_status():
    """Whether a write may be sent again depends on the status, which reaches us only through `exchange`."""
    with http_stub() as site:
        async with sdk_client(site, validate_tool_results=False) as client:
            site.after_call = 502
            exchange.set(sent := Exchange())
            with pytest.raises(MCPError) as raised:
                await client.call_tool("echo", {"text": "a"})
    assert (sent.status, sent.in_session) == (502, True)
    assert not hasattr(raised.value, "status_code")


async def test_the_sdk_reads_a_body_through_the_stream_that_we_put_in_its_place(monkeypatch):
    """It has no limit of its own on a JSON body, so `remote._Body` replaces the response's stream."""
    monkeypatch.setattr("treadle.tools.remote.MAX_MESSAGE_BYTES", 10_000)
    with http_stub() as site:
        async with sdk_client(site, validate_tool_results=False) as client:
            exchange.set(sent := Exchange())
            with pytest.raises(MCPError):
                await client.call_tool("echo", {"text": "a", "size": 20_000})
    assert sent.too_large


@pytest.mark.parametrize(
    "words", ["SSE stream failed", "SSE stream ended", "Unexpected content type", "server answered a request with 202"]
)
def test_the_sdk_still_says_in_these_words_that_no_answer_came(words):
    """It gives them under codes that servers use too. Were one reworded, a lost write would pass for a refused one."""
    assert words in inspect.getsource(streamable_http) and NO_ANSWER_WORDS.match(words)


async def test_a_session_stamps_a_request_in_place():
    """`Connection._stamped` has it add the stateless protocol's fields to a call that does not go through it."""
    async with Client(Server("empty")) as client:
        client.session._stamp({"method": "tools/call", "params": (params := {"name": "a"})}, {})

        assert client.protocol_version in params["_meta"].values()


def test_the_sdks_loggers_are_the_ones_that_we_silence():
    """They log whole URLs, which may hold a key."""
    from mcp.client import session, sse

    import treadle.tools.connection  # noqa: F401 - importing it silences them

    assert not any(module.logger.isEnabledFor(logging.ERROR) for module in (session, sse, streamable_http))
