"""What a token may do beyond reaching a route: whose tasks, on what budget, and of which agents."""

import pytest

from support.shared_daemon import complaint
from support.world import until


@pytest.fixture(scope="module")
def ci(daemon):
    return daemon.holder("ci", "submitter")


@pytest.fixture(scope="module")
def rival(daemon):
    return daemon.holder("rival", "submitter")


def submit(client, key=None, **fields):
    body = {"prompt": "Go", "agent": "red"} | fields
    return client.post("/v1/tasks", json=body, headers={"Idempotency-Key": key} if key else {})


ABOVE = {"usd": 2.01, "steps": 251, "tokens": 10**9, "seconds": 3601, "output_tokens": 16_001, "wait_seconds": 10**7}


@pytest.mark.parametrize("budget", [{limit: amount} for limit, amount in ABOVE.items()], ids=ABOVE)
def test_a_submitter_raises_no_limit_when_it_submits_or_resumes(daemon, ci, budget):
    task = daemon.run(ci, "Go", agent="red", budget={"usd": 1})
    resume = ci.post(f"/v1/tasks/{task['id']}/resume", json={"message": "More", "budget": budget})

    for refused in (submit(ci, budget=budget), resume):
        assert f"may not raise budget.{next(iter(budget))} above" in complaint(refused, 403)
    assert daemon.show(task) == task


def test_a_submitter_goes_up_to_the_agents_budget_and_keeps_its_model(daemon, ci):
    task = daemon.run(ci, "Go", agent="red", model="mock:m", budget={"usd": 1})
    resume = f"/v1/tasks/{task['id']}/resume"

    assert ci.post(resume, json={"message": "More", "budget": {"usd": 2}}).json()["budget"]["usd"] == 2
    assert "may not change the agent's model" in complaint(submit(ci, model="mock:dearer"), 403)
    assert "outcome is unknown" in complaint(ci.post(resume, json={"run_again": True}), 403)
    assert submit(daemon.holder("boss", "admin"), budget={"usd": 9}).json()["budget"]["usd"] == 9


def test_a_submitter_steers_and_cancels_only_its_own_tasks(daemon, ci, rival):
    mine, operators = (daemon.run(client, "Now, write", agent="red") for client in (ci, daemon.operator))
    assert (mine["submitted_by"], operators["submitted_by"]) == ("ci", None)

    for client, task in ((rival, mine), (ci, operators)):
        assert client.get(f"/v1/tasks/{task['id']}").is_success
        for verb in ("cancel", "resume"):
            assert "only its own" in complaint(client.post(f"/v1/tasks/{task['id'][:10]}/{verb}"), 403)
    assert ci.post(f"/v1/tasks/{mine['id']}/cancel").json()["status"] == "cancelled"


@pytest.mark.parametrize("order", ["ci rival trigger", "trigger rival ci", "rival operator ci", "ci admin rival"])
def test_whoever_names_a_thread_first_a_submitter_neither_takes_nor_feeds_nor_blocks_anothers(daemon, ci, rival, order):
    name = order.replace(" ", "-")
    toml = f'kind = "cron"\nschedule = "0 3 1 1 *"\nprompt = "Go"\nagent = "red"\nthread = "{name}"'
    daemon.write(f"triggers.d/{name}.toml", toml)
    clients = {"ci": ci, "rival": rival, "operator": daemon.operator, "admin": daemon.holder(name, "admin")}

    def task_of(sender):
        if sender == "trigger":
            return daemon.wait(daemon.api.post(f"/v1/triggers/{name}/run").json()["tasks"][0])["id"]
        return daemon.run(clients[sender], "Go", agent="red", thread=name)["id"]

    first = {sender: task_of(sender) for sender in order.split()}

    assert len(set(first.values())) == 3
    assert {sender: task_of(sender) for sender in first} == first
    [shared] = {task_of(sender) for sender in ("trigger", "operator", "admin")}
    assert shared not in (first["ci"], first["rival"])
    ci.post(f"/v1/tasks/{first['ci']}/cancel").raise_for_status()
    assert (task_of("rival"), task_of("trigger")) == (first["rival"], shared)
    assert task_of("ci") not in first.values()


@pytest.mark.parametrize(("role", "is_shared"), [("admin", True), ("submitter", False)])
def test_a_thread_stays_whose_it_was_when_its_token_is_revoked_or_replaced(daemon, role, is_shared):
    name = f"former-{role}"
    task = daemon.run(daemon.holder(name, role), "Go", agent="red", thread=name)
    daemon.api.post(f"/v1/tokens/{name}/revoke").raise_for_status()

    assert (submit(daemon.operator, thread=name).json()["id"] == task["id"]) == is_shared
    assert submit(daemon.holder(name, role), thread=name).json()["id"] == task["id"]


def test_an_admin_that_is_made_a_submitter_gets_no_more_of_the_others_events(daemon):
    task = daemon.run(daemon.holder("demoted", "admin"), "Go", agent="red", thread="demoted")
    daemon.api.post("/v1/tokens/demoted/revoke").raise_for_status()
    daemon.holder("demoted", "submitter")

    assert submit(daemon.operator, thread="demoted").json()["id"] != task["id"]


def test_each_token_has_its_own_idempotency_keys(daemon, ci, rival):
    first = [submit(client, "same").json()["id"] for client in (daemon.operator, ci, rival)]

    assert len(set(first)) == 3
    assert [submit(client, "same").json()["id"] for client in (daemon.api, ci, rival)] == first


def test_a_replaced_token_keeps_its_tasks_and_keys_within_its_new_agents(daemon):
    old = daemon.holder("rotated", "submitter")
    red, blue = (submit(old, agent, agent=agent, prompt="Now, write").json() for agent in ("red", "blue"))
    daemon.api.post("/v1/tokens/rotated/revoke")

    new = daemon.holder("rotated", "submitter", "red")

    assert submit(new, "red").json()["id"] == red["id"]
    assert blue["id"] not in complaint(submit(new, "blue"), 409)
    assert [new.post(f"/v1/tasks/{task['id']}/cancel").status_code for task in (red, blue)] == [200, 404]


def test_the_journal_names_who_approved_and_who_answered(daemon):
    alice = daemon.holder("alice@example.com", "approver")
    write, ask = (daemon.run(daemon.operator, prompt, agent="red") for prompt in ("Now, write", "Now, ask"))

    alice.post(f"/v1/approvals/{daemon.asked_by(write)[0]['id']}", json={"decision": "approve"}).raise_for_status()
    alice.post(f"/v1/approvals/{daemon.asked_by(ask)[0]['id']}/answer", json={"text": "Green"}).raise_for_status()

    for task in (write, ask):
        assert [event["by"] for event in daemon.events(task, "approval_decided")] == ["alice@example.com"]


def test_no_filter_or_prefix_shows_another_agents_task(daemon):
    red = daemon.holder("reader-of-red", "viewer", "red")
    blue = daemon.run(daemon.operator, "Unmistakable, write", agent="blue", thread="t")
    daemon.api.post("/v1/triggers/blue-yearly/run").raise_for_status()
    own = {task["id"] for task in red.get("/v1/tasks?limit=1000").json()["items"]}

    for query in ("agent=blue", "search=Unmistakable", f"search={blue['id']}", "thread=t", "trigger=blue-yearly"):
        assert daemon.api.get(f"/v1/tasks?{query}").json()["items"]
        assert red.get(f"/v1/tasks?{query}").json() == {"items": [], "next": None}
    assert red.get(f"/v1/approvals?task={blue['id']}").status_code == 404
    assert red.get("/v1/memory?agent=blue").status_code == 403
    for start in "0123456789abcdef":  # Others' tasks make no prefix ambiguous.
        matches = sum(task.startswith(start) for task in own)
        assert red.get(f"/v1/tasks/{start}").status_code == {0: 404, 1: 200}.get(matches, 400)


def test_an_agent_that_is_not_its_own_looks_the_same_whether_or_not_it_exists(daemon):
    red = daemon.holder("submitter-to-red", "submitter", "red")

    said = {complaint(submit(red, agent=name), 403).replace(name, "…") for name in ("blue", "bleu", "default")}

    assert len(said) == 1 and complaint(submit(red, agent=None), 403).replace("default", "…") in said


def test_spend_and_counts_are_those_of_the_tokens_agents(daemon):
    daemon.write("agents.d/green.toml", "budget.daily_usd = 3")
    green = daemon.holder("reader-of-green", "viewer", "green")
    task = daemon.run(daemon.operator, "Go", agent="green")
    daemon.run(daemon.operator, "Now, write", agent="blue")

    spend, status = green.get("/v1/spend").json(), green.get("/v1/status").json()

    assert spend["usd"] == status["spend"]["usd"] == task["usage"]["usd"] and spend["daily_usd"] == 3
    for totals in ("by_day", "by_hour", "by_model", "by_agent", "by_trigger", "last_24_hours", "caps"):
        assert [total["usd"] for total in spend[totals]] == [task["usage"]["usd"]]
    assert set(status["tasks"].values()) == {0} and status["needs_you"]["total"] == 0


def test_a_sub_agents_task_belongs_to_the_agent_that_delegated(daemon, ci):
    red, helper = (daemon.holder(f"approver-of-{agent}", "approver", agent) for agent in ("red", "helper"))
    parent = submit(ci, prompt="Now, delegate").json()
    [child] = until(lambda: red.get(f"/v1/tasks?parent={parent['id']}&status=waiting").json()["items"])
    approval = f"/v1/approvals/{daemon.asked_by(child)[0]['id']}"

    assert (child["agent"], child["submitted_by"]) == ("helper", "ci")
    assert helper.get("/v1/tasks").json()["items"] == []
    assert [each.post(approval, json={"decision": "deny"}).status_code for each in (helper, red)] == [404, 200]


def test_only_an_admin_has_the_doctor_try_the_providers(ci):
    assert "takes the role admin" in complaint(ci.get("/v1/doctor?online=1"), 403)
