"""Servers that other people wrote, as .ci/install-mcp-servers installs them, and ones built on the SDK."""

import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
from jsonschema import Draft202012Validator

from support.mcp_host import eventually, hosting
from support.programs import missing, need
from treadle.config.servers import ServerEntry
from treadle.core.tools import Answer, InputNeeded, Lost
from treadle_servers.processes import spawn

HOME = Path(os.environ.get("MCP_SERVERS_DIR") or Path(__file__).parents[2] / ".cache/mcp-servers")
NODE, EVERYTHING = "node/bin/node", "npm/node_modules/.bin/mcp-server-everything"
# The server takes a port but no address, and would listen on every interface.
ON_LOOPBACK = """
const { Server } = require("node:net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) { return listen.call(this, Number(port), "127.0.0.1", ...rest); };
"""
ON_MCP_1 = """
from mcp.server.fastmcp import FastMCP
server = FastMCP("old")
@server.tool()
def add(a: int, b: int) -> int:
    return a + b
server.run()
"""
ASKS = """
from typing import Annotated
from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel
class Who(BaseModel):
    name: str
    title: str = "Dr"
def first() -> Elicit[Who]:
    return Elicit("From whom?", Who)
def second() -> Elicit[Who]:
    return Elicit("To whom?", Who)
server = MCPServer("asks")
@server.tool()
def greet(sender: Annotated[Who, Resolve(first)], reader: Annotated[Who, Resolve(second)]) -> str:
    return f"{sender.name} greets {reader.title} {reader.name}"
server.run()
"""


def installed(path):
    return str(HOME / path) if (HOME / path).exists() else missing(f"{path} (see .ci/install-mcp-servers)")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@asynccontextmanager
async def everything_on(port, transport, folder):
    (preload := folder / "loopback.cjs").write_text(ON_LOOPBACK)
    argv = [installed(NODE), "--require", str(preload), installed(EVERYTHING), transport]
    async with spawn(argv, env={"PORT": str(port)}, stdin=subprocess.DEVNULL, stdout=None, stderr=None) as process:
        await eventually(lambda: listening(port))
        yield process


async def exercise_everything(host, transport):
    status = await host.reaches("ready", "all")
    catalog = await host.catalog()
    assert status["transport"] == transport and len(catalog.tools) >= 12 and catalog.instructions
    for tool in catalog.tools:
        Draft202012Validator.check_schema(tool.parameters)
    assert "42" in (await host.call("all__get-sum", a=40, b=2)).text
    assert (await host.call("all__get-tiny-image")).images[0].media_type == "image/png"
    assert "[link: " in (await host.call("all__get-resource-links", count=2)).text
    assert "decline" in (await host.call("all__trigger-elicitation-request")).text
    assert not (await host.call("all__trigger-long-running-operation", duration=0.2, steps=2)).is_error
    assert host.progress[0] == "1/2"
    assert (await host.call("all__get-sum", a="not a number")).is_error


@pytest.mark.long
async def test_everything_on_stdio(tmp_path):
    async with hosting(tmp_path, ServerEntry("all", installed(NODE), (installed(EVERYTHING), "stdio"))) as host:
        await exercise_everything(host, "stdio")


@pytest.mark.long
@pytest.mark.parametrize(("mode", "path", "transport"), [("streamableHttp", "mcp", "http"), ("sse", "sse", "sse")])
async def test_everything_on_http_through_a_restart(tmp_path, mode, path, transport):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    entry = ServerEntry("all", url=f"http://127.0.0.1:{port}/{path}")
    async with hosting(tmp_path) as host:
        async with everything_on(port, mode, tmp_path) as process, anyio.create_task_group() as tasks:
            host.configure(entry)
            await exercise_everything(host, transport)
            host.progress.clear()

            async def kill_in_mid_call():
                await eventually(lambda: host.progress)
                process.kill()

            tasks.start_soon(kill_in_mid_call)
            assert isinstance(await host.call("all__trigger-long-running-operation", duration=60, steps=600), Lost)
        async with everything_on(port, mode, tmp_path):
            assert "again" in (await host.call("all__echo", message="again")).text
            host.configure(replace(entry, transport=transport))
            assert "named" in (await host.call("all__echo", message="named")).text


@pytest.mark.long
async def test_filesystem_git_time_and_mcp_1_side_by_side(tmp_path):
    subprocess.run([need("git"), "init", "-q", tmp_path], check=True)
    files = installed("npm/node_modules/.bin/mcp-server-filesystem")
    entries = [
        ServerEntry("files", installed(NODE), (files, str(tmp_path))),
        ServerEntry("git", installed("python/bin/mcp-server-git")),
        ServerEntry("time", installed("python/bin/mcp-server-time")),
        ServerEntry("old", installed("mcp1/bin/python"), ("-c", ON_MCP_1)),
    ]
    async with hosting(tmp_path, *entries) as host:
        for entry in entries:
            await host.reaches("ready", entry.name)
        assert (await host.catalog()).warnings == ()
        assert not (await host.call("files__write_file", path=str(tmp_path / "note.txt"), content="hi")).is_error
        assert "note.txt" in (await host.call("git__git_status", repo_path=str(tmp_path))).text
        assert "Asia/Tokyo" in (await host.call("time__get_current_time", timezone="Asia/Tokyo")).text
        assert (await host.call("old__add", a=40, b=2)).text == "42"


@pytest.mark.long
async def test_answers_outlive_the_server_that_asked_for_them(tmp_path):
    entry = ServerEntry("sdk", sys.executable, ("-c", ASKS))
    async with hosting(tmp_path, entry) as host:
        await host.reaches("ready", "sdk")
        first = await host.call("sdk__greet")
        second = await host.call("sdk__greet", Answer(ticket=first.ticket, content={"name": "Ada"}))
        assert isinstance(second, InputNeeded) and (first.message, second.message) == ("From whom?", "To whom?")
    async with hosting(tmp_path, entry) as host:  # The new process cannot read the old one's request state.
        await host.reaches("ready", "sdk")
        done = await host.call("sdk__greet", Answer(ticket=second.ticket, content={"name": "Bo"}))
    assert done.text == "Ada greets Dr Bo"
