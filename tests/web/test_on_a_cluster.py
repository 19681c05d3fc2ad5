"""The dashboard of a node that does not run the task, on real Postgres and Temporal."""

import pytest
from playwright.sync_api import expect

from support.browser import TOKEN
from support.cluster import Cluster, PostgresServer, TemporalServer, effect
from support.model_api import use
from support.programs import need
from support.world import free_port, until


@pytest.fixture
def cluster(tmp_path):
    with PostgresServer() as postgres, TemporalServer() as temporal, Cluster(tmp_path, postgres, temporal) as made:
        yield made


def with_dashboard(node):
    address = f"127.0.0.1:{free_port()}"
    node.configure(f'dashboard = {{ listen = "{address}", token = "{TOKEN}" }}')
    node.url = f"http://{address}"
    return node


def test_a_job_on_another_node_is_last_seen_running_until_the_model_reads_its_end(cluster, fresh_page):
    need("bwrap")
    page, watcher, runner = fresh_page, with_dashboard(cluster.node()), with_dashboard(cluster.node(("special",)))
    agent = 'queue = "special"\nservers = ["shell", "stub"]\ngates = { allow = ["shell__*"], ask = ["stub__effect"] }'
    cluster.write("agents.d/builder.toml", agent)
    cluster.up(watcher, runner)
    build = use("shell__run", {"command": "until [ -e built ]; do sleep 0.1; done", "background": True})
    cluster.plans["build"] = [build, effect("first")]
    task = watcher.wait(watcher.post("build", agent="builder"))

    def shows(node, state):
        with page.expect_response(f"{node.url}/v1/tasks/*/jobs*") as asked:  # Until then, any job is "last seen".
            page.visit(f"/tasks/{task['id']}", node.url)
        assert asked.value.json()["known"] == (node is runner)
        expect(page.locator(".job", has_text="until [ -e built ]").locator(".badge")).to_have_text(state)

    shows(runner, "running")
    shows(watcher, "last seen running")

    (cluster.workspace / "built").touch()
    [job] = until(lambda: [job for job in runner.get(f"tasks/{task['id']}/jobs")["items"] if job["state"] == "exited"])
    shows(runner, "ended")
    shows(watcher, "last seen running")

    cluster.plans["build"] += [use("shell__output", {"id": job["id"]}), effect("second")]
    page.get_by_role("button", name="Deny").click()
    expect(page.locator(".job .badge")).to_have_text("ended")
    page.goto("about:blank")  # before the nodes go
