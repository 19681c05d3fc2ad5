import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import anyio
import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from treadle_servers.definitions import TOOLS
from treadle_servers.processes import minimal_env, spawn
from treadle_servers.settings import SETTINGS_VARIABLE, Confinement, HttpAccess

TOKEN = "a-token-for-this-test"


def stdio(name, settings, **options):
    env = {**minimal_env(), SETTINGS_VARIABLE: settings.to_json(), "SOME_API_KEY": "dummy"}
    return Client(
        StdioServerParameters(command=sys.executable, args=["-m", f"treadle_servers.{name}"], env=env), **options
    )


@asynccontextmanager
async def launched(name, *flags, cwd=None):
    async with spawn([sys.executable, "-m", f"treadle_servers.{name}", *flags], env=minimal_env(), cwd=cwd) as server:
        said = b""
        while b"\n" not in said:
            said += await server.stderr.receive()
        assert said.startswith(b"Listening on "), said
        yield server, said.decode().split()[-1]


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return result.is_error, result.content[0].text


async def listed(client):
    return [tool.model_dump(by_alias=True, exclude_none=True) for tool in (await client.list_tools()).tools]


@pytest.mark.parametrize(
    "settings", [Confinement("/w", hidden=("/a", "/\udcff")), HttpAccess(("a",), {"a": {"K": "v"}}, (1, 2))]
)
def test_settings_survive_json(settings):
    assert settings.from_json(settings.to_json()) == settings


def test_what_a_host_imports_loads_no_sdk():
    program = "import sys; from treadle_servers import definitions, sandbox; print('mcp_types' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"False\n"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_fs_serves_its_definitions_and_checks_arguments(work, mode):
    (work / os.fsdecode(b"bad\xff")).touch()
    async with stdio("fs", Confinement(str(work)), mode=mode) as client:
        assert await listed(client) == TOOLS["fs"]
        assert await call(client, "write", path="a", content="hi") == (False, "Created a (2 bytes).")
        assert await call(client, "read", path="a", limit=None) == (False, "hi")
        assert await call(client, "list") == (False, "a\n'bad\\udcff'")
        for tool, arguments, cause in [("read", {"path": "a", "lines": 1}, "'lines'"), ("delete", {}, "no tool")]:
            failed, text = await call(client, tool, **arguments)
            assert failed and cause in text


async def test_shell_reports_codes_and_serves_calls_at_once(work, sleeper, until):
    async with stdio("shell", Confinement(str(work), sandbox=False)) as client:
        assert await listed(client) == TOOLS["shell"]
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: call(client, "run", command=sleeper.command))
            await until(sleeper.alive)
            assert await call(client, "run", command="echo no >&2; exit 3") == (True, "Exit code 3\nno\n")
            group.cancel_scope.cancel()
        await until(lambda: not sleeper.alive())
        failed, names = await call(client, "run", command="env")
        assert not failed and "PATH=" in names and "dummy" not in names and SETTINGS_VARIABLE not in names
        assert "lack of memory" in (await call(client, "run", command="kill -9 $$"))[1]
        assert "Timed out after 0.1 s" in (await call(client, "run", command="sleep 99", timeout_seconds=0.1))[1]
        assert "maximum of 3600" in (await call(client, "run", command="true", timeout_seconds=3601))[1]


async def test_on_loopback_every_request_needs_the_token(tmp_path):
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")
    flags = ["--listen", "127.0.0.1:0", "--token-file", str(tmp_path / "token"), "--private-host", "127.0.0.1"]
    async with launched("http", *flags) as (_, url), httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xff"}):
            assert (await http.post(url, json={}, headers=headers)).status_code == 401
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        async with Client(streamable_http_client(url, http_client=http)) as client:
            assert await listed(client) == TOOLS["http"]
            failed, text = await call(client, "get", url=url)
            assert failed and "never reached" in text


async def test_a_unix_socket_is_private_and_sigterm_tidies_up(sh, work, sleeper, until):
    transport = httpx2.AsyncHTTPTransport(uds=str(path := work.with_name("s")))
    async with (
        launched("shell", "--unix", str(path), cwd=work) as (server, _),
        httpx2.AsyncClient(transport=transport, timeout=60) as http,
        Client(
            streamable_http_client("http://treadle/mcp", http_client=http, keep_open_on_network_error=True)
        ) as client,
        anyio.create_task_group() as group,
    ):

        async def sleep():
            with suppress(MCPError):
                await call(client, "run", command=sleeper.command)

        assert path.stat().st_mode & 0o777 == 0o600
        group.start_soon(sleep)
        await until(sleeper.alive)
        server.send_signal(signal.SIGTERM)
        assert await server.wait() == 0
    assert (sleeper.alive(), list(work.iterdir()), path.exists()) == ([], [], False)


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("fs", ["--listen", "127.0.0.1:0"], "a token of at least 16"),
        ("shell", ["--listen", "0.0.0.0:0"], "not a loopback address"),
        ("fs", ["--workspace", "missing"], "is not a folder"),
        ("http", ["--private-host", "a b"], "is not a host"),
    ],
)
def test_a_bad_flag_gets_a_remedy(tmp_path, name, flags, message):
    argv = [sys.executable, "-m", f"treadle_servers.{name}", *flags]
    done = subprocess.run(argv, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr
