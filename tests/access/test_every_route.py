"""Every route against every role, and against a token of another agent. A new route needs a row here."""

from dataclasses import dataclass, field
from typing import get_args

import pytest

from support.browser import TOKEN
from support.shared_daemon import complaint
from treadle.config.settings import Dashboard
from treadle.core.roles import Role
from treadle.web.app import make_dashboard

ALL = ("viewer", "submitter", "approver", "admin")
SUBMITTERS, APPROVERS, ADMINS = ("submitter", "admin"), ("approver", "admin"), ("admin",)


@dataclass
class Row:
    route: str
    roles: tuple
    elsewhere: int  # what an admin of red alone gets, who asks about blue. With 200, it must say nothing of blue.
    allowed: int = 200  # what those roles get. It is a refusal where success would spoil the next role's try.
    body: dict | None = None
    query: dict = field(default_factory=dict)
    name: str = "{trigger}"


TABLE = [
    Row("POST /v1/tasks", SUBMITTERS, 403, 202, {"prompt": "Go", "agent": "{agent}"}),
    Row("GET /v1/tasks", ALL, 200),
    Row("GET /v1/tasks/{task_id}", ALL, 404),
    Row("GET /v1/tasks/{task_id}/events", ALL, 404),
    Row("GET /v1/tasks/{task_id}/accounting", ALL, 404),
    Row("GET /v1/tasks/{task_id}/jobs", ALL, 404),
    Row("GET /v1/tasks/{task_id}/outputs/{output_id}", ALL, 404),
    Row("GET /v1/tasks/{task_id}/files", ALL, 404),
    Row("GET /v1/tasks/{task_id}/files/{file_id}", ALL, 404),
    Row("GET /v1/tasks/{task_id}/diff", ALL, 404, 409),
    Row("POST /v1/tasks/{task_id}/resume", SUBMITTERS, 404),
    Row("GET /v1/approvals", ALL, 200),
    Row("GET /v1/approvals/{approval_id}", ALL, 404),
    Row("POST /v1/approvals/{approval_id}/answer", APPROVERS, 404, 409, {"text": "Yes"}),
    Row("POST /v1/approvals/{approval_id}", APPROVERS, 404, body={"decision": "deny"}),
    Row("POST /v1/tasks/{task_id}/cancel", SUBMITTERS, 404),
    Row("GET /v1/memory", ALL, 200),
    Row("POST /v1/memory", ADMINS, 403, body={"agent": "{agent}", "name": "m", "text": "Changed"}),
    Row("GET /v1/instructions", ALL, 403, query={"path": "/absent"}),
    Row("POST /v1/instructions/accept", ADMINS, 403, 404, {"path": "/absent", "version": "1"}),
    Row("GET /v1/status", ALL, 200),
    Row("GET /v1/spend", ALL, 200),
    Row("POST /v1/explain", ALL, 403, body={"tool": "stub__effect", "agent": "{agent}"}),
    Row("GET /v1/servers", ALL, 403, query={"agent": "{agent}"}),
    Row("GET /v1/tools", ALL, 403, query={"agent": "{agent}"}),
    Row("GET /v1/agents", ALL, 200),
    Row("GET /v1/triggers", ALL, 200),
    Row("POST /v1/triggers/{name}/run", ADMINS, 404),
    Row("POST /v1/triggers/{name}/resume", ADMINS, 404),
    Row("GET /v1/whoami", ALL, 200),
    Row("GET /v1/tokens", ADMINS, 403),
    Row("POST /v1/tokens", ADMINS, 403, body={"name": "made-by-{task_id}", "role": "viewer"}),
    Row("POST /v1/tokens/{name}/revoke", ADMINS, 403, name="made-by-{task_id}"),
    Row("GET /v1/doctor", ALL, 403),
    Row("GET /metrics", ALL, 403),
]
# What the dashboard's port adds is open to every role. It holds no data, and /mcp goes through the routes above.
PORT_ONLY = {
    "/": None,
    "/static/main.js": None,
    "/openapi.json": None,
    "/markdown": ["text"],
    "/mcp": {"jsonrpc": "2.0", "id": 1, "method": "ping"},
}
RELEASED = {  # and so only warn of a query parameter that they do not take
    *("POST /v1/tasks", "GET /v1/tasks", "GET /v1/approvals", "POST /v1/explain", "GET /metrics"),
    *(f"GET /v1/tasks/{{task_id}}{end}" for end in ("", "/events", "/accounting", "/outputs/{output_id}")),
    *(f"POST /v1/tasks/{{task_id}}/{end}" for end in ("cancel", "resume")),
    *(f"{method} /v1/approvals/{{approval_id}}" for method in ("GET", "POST")),
    *(f"GET /v1/{end}" for end in ("status", "spend", "servers", "tools", "agents", "triggers", "doctor")),
}


def send(client, row, things, **more_query):
    def filled(values):
        return {key: value.format(**vars(things)) for key, value in values.items()}

    method, path = row.route.replace("{name}", row.name).format(**vars(things)).split()
    return client.request(method, path, json=row.body and filled(row.body), params=filled(row.query) | more_query)


def on_the_port(client, path):
    return client.post(path, json=PORT_ONLY[path]) if PORT_ONLY[path] else client.get(path)


@pytest.fixture(scope="module")
def blue(daemon):
    return daemon.belongings("blue", daemon.operator)


def test_the_table_has_every_route_and_every_role(daemon):
    paths = daemon.api.get("/openapi.json").json()["paths"]
    dashboard = make_dashboard(object(), Dashboard(listen="127.0.0.1:1", token=TOKEN), daemon.places, None)._app
    served = [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]

    assert sorted(served) == sorted([*(row.route for row in TABLE), "GET /healthz"])
    assert [route.path for route in dashboard.routes] == ["/", "/logout", "/markdown", "/mcp", "/static", ""]
    assert set(ALL) == set(get_args(Role))


@pytest.mark.parametrize("role", ALL)
def test_each_role_gets_exactly_its_routes(daemon, role):
    client = daemon.holder(f"table-{role}", role)
    things = daemon.belongings("red", client if role == "submitter" else daemon.operator)

    got = {row.route: send(client, row, things).status_code for row in TABLE}

    assert got == {row.route: row.allowed if role in row.roles else 403 for row in TABLE}
    assert {path: on_the_port(client, path).status_code for path in PORT_ONLY} == dict.fromkeys(PORT_ONLY, 200)


def test_the_dashboards_own_token_gets_every_route(daemon):
    things = daemon.belongings("red", daemon.operator)

    got = {row.route: send(daemon.operator, row, things).status_code for row in TABLE}

    assert got == {row.route: row.allowed for row in TABLE}


def test_no_token_and_a_revoked_one_get_no_route(daemon, blue):
    revoked = daemon.holder("table-revoked", "admin")
    daemon.api.post("/v1/tokens/table-revoked/revoke")

    for client in (daemon.client(), revoked):
        assert {send(client, row, blue).status_code for row in TABLE} == {401}
        assert {on_the_port(client, path).status_code for path in PORT_ONLY} == {401}


def test_an_admin_of_one_agent_neither_sees_nor_touches_another(daemon, blue):
    client, before = daemon.holder("table-red", "admin", "red"), daemon.show({"id": blue.task_id})

    answers = {row.route: send(client, row, blue) for row in TABLE}

    assert {route: each.status_code for route, each in answers.items()} == {row.route: row.elsewhere for row in TABLE}
    for answer in answers.values():
        if answer.is_success:
            assert not [word for word in ("blue", blue.task_id, blue.approval_id) if word in answer.text], answer.url
    assert daemon.show({"id": blue.task_id}) == before


def test_an_admin_of_one_agent_has_all_that_is_its_own(daemon):
    client = daemon.holder("table-own", "admin", "red")
    things = daemon.belongings("red", daemon.operator)
    of_the_daemon = ("/v1/instructions", "/v1/tokens", "/v1/doctor", "/metrics")

    got = {row.route: send(client, row, things).status_code for row in TABLE}

    assert got == {row.route: 403 if row.route.split()[1].startswith(of_the_daemon) else row.allowed for row in TABLE}


def test_an_unknown_query_parameter_is_warned_of_on_released_routes_and_refused_on_new_ones(daemon):
    things = daemon.belongings("red", daemon.operator)

    for row in TABLE:
        answer = send(daemon.api, row, things, colour="green")
        if row.route in RELEASED:
            assert (answer.status_code, "no query parameter colour" in answer.headers["warning"]) == (row.allowed, True)
        else:
            assert "no query parameter colour" in complaint(answer, 400)


def test_a_misspelt_filter_is_named_with_the_right_one(daemon):
    assert "Did you mean status?" in daemon.api.get("/v1/tasks?stauts=done").headers["warning"]
    assert "no query parameter stauts" in daemon.log
    assert "Did you mean agent?" in complaint(daemon.api.get("/v1/memory?agnet=red"), 400)
    assert "a%0D%0A%22%C3%A9" in daemon.api.get("/v1/tasks", params={'a\r\n"é': ""}).headers["warning"]
    assert "warning" not in daemon.api.get("/v1/tasks?status=done&limit=1").headers
