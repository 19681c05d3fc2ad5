"""What the dashboard shows of tasks that do not simply run to their end."""

import threading

from playwright.sync_api import expect

from support.model_api import fail, say, use
from support.world import until
from treadle.client.host_thread import host_thread
from treadle.service.requests import NewTask
from treadle.service.tasks import Origin
from web.conftest import add_agent

EVENTFUL = """
fallback = ["mock:spare"]
verify.command = "[ -e checked ] || { touch checked; seq 30000; exit 1; }"
finish = "[ -e pushed ] || { touch pushed; kill -9 $$; }"
"""


def test_a_fallback_a_long_check_and_a_finish_in_doubt_are_shown_with_the_way_on(page, site, tmp_path):
    add_agent(site, "eventful", f'workspace = "{tmp_path}"{EVENTFUL}')
    retired = fail(404, "The model `m` does not exist.", code="model_not_found")
    task = site.finish("Push it", retired, say("Ready."), say("Ready now."), agent="eventful")
    page.visit(f"/tasks/{task['id']}")
    expect(page.locator(".timeline")).to_contain_text("The task fell back from mock:m to mock:spare")
    expect(page.locator("dt:text('Fell back from') + dd")).to_have_text("mock:m")
    check = page.locator(".timeline li", has_text="The command check failed")
    check.get_by_text("Output", exact=True).click()
    expect(check.locator(".output")).not_to_contain_text("\n15000\n")
    check.get_by_role("button", name="Show the full output").click()
    expect(check.locator(".output")).to_contain_text("14999 15000 15001")
    expect(page.locator(".card", has=page.get_by_role("heading", name="May have run", exact=True))).to_contain_text(
        "finish"
    )
    assert task["result"].endswith(f"\n\n{task['resume_hint']}")
    expect(page.locator(".outcome")).not_to_contain_text("treadle resume")
    page.get_by_label("Run finish again").check()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".timeline")).to_contain_text("Resumed, to run the command again")
    expect(page.locator(".timeline")).to_contain_text("The finish command succeeded")


def test_a_task_that_could_not_afford_a_step_says_what_it_needs(page, site):
    poor = site.finish("Spend little", budget={"usd": 0.000001})
    page.visit(f"/tasks/{poor['id']}")
    expect(page.locator(".outcome .need")).to_have_text(poor["need"]["text"])
    expect(page.get_by_label("Dollars")).to_have_value(f"{poor['need']['totals']['usd']:g}")
    expect(page.locator(".outcome")).not_to_contain_text("treadle resume")
    assert poor["hold"] is None


def test_tasks_that_wait_for_config_or_a_key_say_so(page, site):
    add_agent(site, "brief", "budget.steps = 9")
    go_on, asked = threading.Event(), len(site.model.requests)
    site.model.will(use("fs__list", {"path": "."}, hold=go_on))
    with host_thread(site.places, "visitor") as thread:
        first, second = (
            thread.call(thread.host.tasks.submit, NewTask(prompt=prompt, agent="brief"), None, Origin(key="same"))
            for prompt in ("First in line", "Second in line")
        )
    until(lambda: site.model.requests[asked:])
    (site.config / "agents.d/brief.toml").unlink()
    until(lambda: site.api.get("/v1/tools", params={"agent": "brief"}).is_error)
    go_on.set()
    page.visit(f"/tasks/{first['id']}")
    expect(page.locator(".standfirst")).to_contain_text("Waiting for the config: agents.d/brief.toml is missing")
    expect(page.locator(".timeline")).to_contain_text("Waiting for the config")
    page.visit("/tasks")
    expect(page.locator(".row", has_text="Second in line")).to_contain_text("an earlier task with the same key")
    assert [site.show(each)["hold"] for each in (first, second)] == ["config", "key"]
    assert "queued: config " in site.cli("list").stdout
