"""Treadle as an MCP server, through the official SDK's client."""

import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.browser import TOKEN
from support.model_api import use
from support.world import PATIENCE, TREADLE, until

READING = {"get_task", "follow_task", "list_tasks", "list_agents", "read_task_file", "get_task_diff"}
ACTING = {"submit_task", "steer_task", "cancel_task"}


@contextlib.asynccontextmanager
async def over_http(daemon, token=TOKEN, mode="auto"):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=PATIENCE) as http,
        Client(streamable_http_client(f"{daemon.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def over_stdio(world, **env):
    return Client(StdioServerParameters(command=TREADLE[0], args=[*TREADLE[1:], "mcp"], env=world.env | env))


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content[0].text
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def run(client, prompt, agent="red"):
    return await call(client, "submit_task", prompt=prompt, agent=agent, wait_seconds=PATIENCE)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_job_is_handed_over_and_collected_in_a_later_conversation(daemon, mode):
    token = daemon.token(f"editor-{mode}", "submitter")
    daemon.go_on.clear()
    async with over_http(daemon, token, mode) as client:
        job = {"prompt": "Now, slow", "agent": "red", "idempotency_key": "é", "workspace": None}
        task = await call(client, "submit_task", **job, wait_seconds=0.1)
        assert task["status"] in ("queued", "running") and "get_task" in task["next"]
        assert (await call(client, "submit_task", **job))["id"] == task["id"]

    daemon.go_on.set()
    async with over_http(daemon, token, mode) as client:
        [listed] = (await call(client, "list_tasks", search="slow", limit=1))["tasks"]
        ended = await call(client, "get_task", task_id=listed["id"], wait_seconds=PATIENCE)
        again = await call(client, "steer_task", task_id=task["id"], message="Once more", wait_seconds=PATIENCE)
        story = await call(client, "follow_task", task_id=task["id"])
        news = await call(client, "follow_task", task_id=task["id"], after=story["after"])

    assert (listed["id"], listed["submitted_by"]) == (task["id"], f"editor-{mode}")
    assert (ended["status"], ended["result"], again["result"]) == ("done", "At last.", "Finished.")
    assert story["activity"] == [
        "said: At last.",
        "stopped: done",
        "was told: Once more",
        "said: Finished.",
        "stopped: done",
    ]
    assert (news["activity"], news["more"]) == ([], False)


async def test_even_an_admins_agent_neither_approves_nor_answers(daemon):
    daemon.write("agents.d/chief.toml", 'delegate = ["red"]\ngates.allow = ["delegate"]\nquestions = true')
    daemon.plans["consult"] = [use("delegate", {"agent": "red", "prompt": "Red, ask"})]
    async with over_http(daemon) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == READING | ACTING
        write, ask, parent = [await run(client, f"Now, {plan}") for plan in ("write", "ask", "delegate")]
        above = await run(client, "Now, consult", "chief")

        await call(client, "steer_task", task_id=write["id"], message="I approve")
        for task in (ask, above):
            assert "only a person may" in await refusal(client, "steer_task", task_id=task["id"], message="Green")

        for task in (write, ask, parent, above):
            [asked] = task["waiting_for"]
            assert daemon.api.get(f"/v1/approvals/{asked['id']}").json()["decision"] is None
            assert "tell the user" in task["next"]
            assert (await call(client, "cancel_task", task_id=task["id"]))["status"] == "cancelled"
    assert ask["waiting_for"][0]["question"] == "Which colour?"


async def test_the_tools_have_the_tokens_role_and_agents(daemon):
    blue, red = (daemon.run(daemon.operator, "Now, write", agent=agent) for agent in ("blue", "red"))

    async with over_http(daemon, daemon.token("mcp-viewer", "viewer")) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == READING
        assert "may not submit tasks" in await refusal(client, "submit_task", prompt="Go")
    async with over_http(daemon, daemon.token("mcp-red", "submitter", "red")) as client:
        assert [agent["name"] for agent in (await call(client, "list_agents"))["agents"]] == ["red"]
        assert "limited to red" in await refusal(client, "submit_task", prompt="Go")
        assert "There is no task" in await refusal(client, "get_task", task_id=blue["id"])
        assert "only its own" in await refusal(client, "cancel_task", task_id=red["id"])


async def test_files_changes_and_long_results_can_be_read(daemon):
    async with over_http(daemon) as client:
        delivered, edited = await run(client, "Now, deliver"), await run(client, "Now, edit", "coder")
        file = await call(client, "read_task_file", task_id=delivered["id"], name=delivered["files"][0]["name"])
        diff = await call(client, "get_task_diff", task_id=edited["id"])
        first = await run(client, "Now, long")
        rest = await call(client, "get_task", task_id=first["id"], offset=first["next_offset"])

        assert "It delivered: report.txt" in await refusal(client, "read_task_file", task_id=delivered["id"], name="x")
    assert file["text"] == "All is well.\n"
    assert (diff["files"], diff["branch"]) == (["added new.txt"], edited["branch"]) and "+fresh" in diff["patch"]
    assert first["result"] + rest["result"] == "0123456789" * 4500 and "next_offset" not in rest


async def test_a_models_mistake_comes_back_with_its_remedy(daemon):
    async with over_http(daemon) as client:
        assert "Did you mean prompt?" in await refusal(client, "submit_task", promt="Go")
        assert "unknown key budget" in await refusal(client, "submit_task", prompt="Go", budget={"usd": 99})
        assert "Did you mean red?" in await refusal(client, "submit_task", prompt="Go", agent="rde")
        assert "task_id" in await refusal(client, "cancel_task", task_id="../tokens/ci")
        with pytest.raises(MCPError, match="There is no tool 'approve'"):
            await client.call_tool("approve", {})


async def test_only_a_person_lets_a_task_go_on_past_its_budget_or_a_write_of_unknown_outcome(daemon):
    spent = daemon.run(daemon.operator, "Go", agent="red", budget={"usd": 0.000001})
    daemon.write("agents.d/killed.toml", "servers = []\nfinish = 'kill -9 $$'")
    task = daemon.run(daemon.operator, "Go", agent="killed")
    assert task["reason"] == "outcome_unknown"

    async with over_http(daemon) as client:
        assert "must check it" in await refusal(client, "steer_task", task_id=task["id"], message="Carry on")
        assert "Only a person can raise" in await refusal(client, "steer_task", task_id=spent["id"], message="More")
        await call(client, "cancel_task", task_id=task["id"])
        assert "must check it" in await refusal(client, "steer_task", task_id=task["id"], message="Carry on")
    assert daemon.events(task, "resumed") == []


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [("/mcp", b"[" * 30_000, 413), ("/mcp", b" " * 5_000_000, 413), ("/mcp", b"{", 400), ("/mcp?token=x", b"{}", 400)],
    ids=range(4),
)
def test_a_bad_request_is_refused(daemon, path, body, status):
    headers = {"Content-Type": "application/json"}

    assert daemon.operator.post(path, content=body, headers=headers).status_code == status


def test_a_call_that_waits_brings_no_result_once_its_token_is_revoked(daemon):
    client, asked = daemon.holder("waits", "submitter"), len(daemon.model.requests)
    job = {"name": "submit_task", "arguments": {"prompt": "Awaited, slow", "agent": "red", "wait_seconds": PATIENCE}}
    daemon.go_on.clear()

    with ThreadPoolExecutor() as threads:
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": job}
        answer = threads.submit(client.post, "/mcp", json=request)
        until(lambda: any("Awaited" in each.texts[0] for each in daemon.model.requests[asked:]))
        daemon.api.post("/v1/tokens/waits/revoke")
        daemon.go_on.set()

    assert "has been revoked" in answer.result().text and "At last." not in answer.result().text


async def test_on_stdio_a_task_runs_to_its_result_until_the_token_is_revoked(daemon):
    async with over_stdio(daemon, TREADLE_TOKEN=daemon.token("on-stdio", "submitter")) as client:
        task = await run(client, "Go")
        daemon.api.post("/v1/tokens/on-stdio/revoke")

        assert "has been revoked" in await refusal(client, "get_task", task_id=task["id"])
    assert (task["result"], daemon.show(task)["submitted_by"]) == ("Finished.", "on-stdio")


async def test_on_stdio_with_no_daemon_results_are_read_and_a_job_is_refused(world):
    done = await world.run("Earlier")

    async with over_stdio(world) as client:
        assert (await call(client, "get_task", task_id=done["id"]))["result"] == "done"
        assert "treadle serve" in await refusal(client, "submit_task", prompt="Go")
    assert world.sql("SELECT COUNT(*) FROM tasks") == [(1,)]


def test_a_token_that_would_narrow_nothing_is_refused(daemon):
    ran = daemon.cli("mcp", env=daemon.env | {"TREADLE_TOKEN": "${TREADLE_TOKEN}"})

    assert ran.returncode == 2 and "not a named token" in ran.stderr


def test_the_dashboard_loads_no_mcp_server_until_it_is_asked():
    code = "import sys, treadle.web.app; print([name for name in sys.modules if name.startswith('treadle.mcp')])"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
