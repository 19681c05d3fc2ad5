"""Answers that the specification allows, or that real servers give anyway."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from support import http_stub as http
from support.http_stub import http_stub
from support.mcp_host import SECRET, hosting
from support.stub_server import text, tool
from treadle.config.servers import ServerEntry
from treadle.core.tools import Lost
from treadle.tools import connection
from treadle.tools.results import to_result

ANSWER = {"jsonrpc": "2.0", "id": "ID", "result": text("found")}
NOTICE = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "busy"}}
UNADDRESSED = {"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": "Too long", "data": "over 4 kB"}}


def failure(error):
    return {"jsonrpc": "2.0", "id": "ID", "error": error}


REPLIES = [
    ([ANSWER], "found"),
    ([ANSWER, NOTICE], "found"),
    (failure({"code": -32602, "message": "Bad", "data": {"field": "owner"}}), 'Bad: {"field": "owner"}'),
    (failure({"code": 1, "message": "Bad key", "data": SECRET}), "Bad key: [secret]"),
    (failure("Quota used up"), "Quota used up"),
    ([failure({"code": "E_QUOTA", "detail": "wait"})], 'Error: {"code": "E_QUOTA", "detail": "wait"}'),
    (ANSWER | {"result": {"isError": True, "error": "No such table"}}, '{"error": "No such table"}'),
]


def odd(*options, **settings):
    script = str(Path(__file__).parents[1] / "support/odd_server.py")
    return ServerEntry("odd", command=sys.executable, args=("-S", script, *options), **settings)


async def test_batches_and_errors_of_any_form_over_stdio(tmp_path):
    async with hosting(tmp_path, odd("objects")) as host:
        for reply, words in REPLIES:
            result = await host.call("odd__reply", line=json.dumps(reply))
            assert result.text.endswith(words) and result.is_error == (words != "found")


@pytest.mark.parametrize("form", ["json", "events", "legacy"])
async def test_batches_and_errors_of_any_form_over_http(tmp_path, form):
    with http_stub() as site:
        site.events, usual = form == "events", site.stub.handle
        address = {"url": f"{site.origin}/sse", "transport": "sse"} if form == "legacy" else {"url": site.url}

        def handle(message):
            line = message.get("params", {}).get("arguments", {}).get("text")
            return json.loads(line.replace('"ID"', str(message["id"]))) if line else usual(message)

        site.stub.handle = handle
        async with hosting(tmp_path, ServerEntry("web", **address)) as host:
            for reply, words in REPLIES:
                assert (await host.call("web__echo", text=json.dumps(reply))).text.endswith(words)
            unaddressed = await host.call("web__echo", text=json.dumps(UNADDRESSED))
            assert (unaddressed.why if form == "legacy" else unaddressed.text).endswith("Too long: over 4 kB")


async def test_an_error_without_an_id_goes_to_the_call_that_is_left_unanswered(tmp_path):
    async with hosting(tmp_path, odd("objects")) as host:
        alone = await host.call("odd__reply", line=json.dumps(UNADDRESSED))
        both = f"{json.dumps(UNADDRESSED)}\n{json.dumps(ANSWER)}"
        unread, read = await asyncio.gather(host.call("odd__reply", line=""), host.call("odd__reply", line=both))
    assert isinstance(alone, Lost) and alone.why.endswith("Too long: over 4 kB")
    assert (unread, read.text) == (alone, "found")


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (429, b'{"detail": "Try again at noon"}', 'HTTP 429 ({"detail": "Try again at noon"})'),
        (403, b"<html><style>p {}</style><p>No access to /mcp/key-in-the-path</p></html>", "HTTP 403 (No access to …)"),
        (401, b"The token has expired", "not authorized (The token has expired)"),
    ],
)
async def test_the_body_of_an_http_error_reaches_the_model(tmp_path, monkeypatch, status, body, words):
    def refuse(handler, *_):
        handler.send_response(status)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)

    with http_stub() as site:
        async with hosting(tmp_path, ServerEntry("web", url=f"{site.url}/key-in-the-path")) as host:
            await host.catalog()
            monkeypatch.setattr(http.Handler, "serve", refuse)
            assert words in (await host.call("web__echo", text="a")).text


@pytest.mark.parametrize(("era", "offered"), [("modern", False), ("handshake", True)])
async def test_a_tool_with_an_invalid_header_is_withheld_where_headers_are_sent(tmp_path, era, offered):
    with http_stub(era) as site:
        site.stub.tools.append(tool("route", "Route.", region={"type": "string", "x-mcp-header": "Two Words"}))
        async with hosting(tmp_path, ServerEntry("web", url=site.url)) as host:
            names = await host.names()
            assert "web__echo" in names and ("web__route" in names) == offered
            assert ("route is withheld" in str(host.status("web")["warnings"])) != offered


async def test_a_stateless_server_that_starts_after_the_probe_has_given_up_connects(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "PROBE_SECONDS", 1)
    async with hosting(tmp_path, odd("stateless=1.5")) as host:
        assert await host.names() == ["odd__reply"] and host.status("odd")["restarts"] == 0


PROJECTS = {"projects": [{"id": 1, "name": "é"}, {"id": 2}]}


@pytest.mark.parametrize(
    ("texts", "structured", "is_added"),
    [
        (["Found 2 projects."], PROJECTS, True),
        (["10 files"], {"exit_code": 0}, True),
        (["Found."], {"projects": []}, True),
        ([json.dumps(PROJECTS, indent=2, sort_keys=True)], PROJECTS, False),
        ([f"Found:\n```json\n{json.dumps(PROJECTS, indent=1, ensure_ascii=False)}\n```"], PROJECTS, False),
        (list(map(json.dumps, PROJECTS["projects"])), {"result": PROJECTS["projects"]}, False),
        (["two\nlines"], {"content": "two\nlines"}, False),
        (["Done."], {}, False),
    ],
)
def test_structured_content_follows_the_text_unless_it_says_the_same(texts, structured, is_added):
    result = to_result({"content": [{"type": "text", "text": each} for each in texts], "structuredContent": structured})
    added = [json.dumps(structured, ensure_ascii=False)] if is_added else []
    assert result.text == "\n".join(texts + added)


async def test_an_id_that_comes_back_quoted_and_progress_of_any_form_over_stdio(tmp_path):
    def progress(**params):
        return {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": "ID", **params}}

    told = [progress(), progress(progress=10**400), progress(progress="most"), progress(progress=1, total=2)]
    lines = [*map(json.dumps, told), json.dumps(ANSWER).replace('"ID"', '""ID""'), json.dumps(failure("again"))]
    async with hosting(tmp_path, odd()) as host:
        assert (await host.call("odd__reply", line="\n".join(lines))).text == "found"
        assert (await host.call("odd__reply", line=json.dumps(ANSWER))).text == "found"
    assert host.progress == ["1/2"]


async def test_progress_that_cannot_be_shown_does_not_end_the_connection(tmp_path):
    class ClosedTerminal(list):
        def append(self, _):
            raise BrokenPipeError

    told = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": "ID", "progress": 1}}
    async with hosting(tmp_path, odd()) as host:
        host.progress = ClosedTerminal()
        result = await host.call("odd__reply", line=f"{json.dumps(told)}\n{json.dumps(ANSWER)}")
    assert not isinstance(result, Lost) and result.text == "found"
