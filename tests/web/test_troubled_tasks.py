"""What the dashboard shows of tasks that do not simply run to their end."""

import contextlib
import threading

import pytest
from playwright.sync_api import expect

from support.browser import Site
from support.forking import forking
from support.model_api import fail, say, use
from support.world import until
from treadle.client.host_thread import host_thread
from treadle.service.requests import NewTask
from treadle.service.tasks import Origin

SPARE = '[models."mock:spare"]\ncontext_window = 200000\nprice = { input = 1, output = 1 }'
EVENTFUL = """
fallback = ["mock:spare"]
verify.command = "[ -e checked ] || { touch checked; seq 30000; exit 1; }"
finish = "[ -e pushed ] || { touch pushed; kill -9 $$; }"
"""


@pytest.fixture
def site(tmp_path):
    with contextlib.closing(Site(tmp_path, SPARE)) as made:
        made.write("agents.d/eventful.toml", EVENTFUL)
        made.write("agents.d/brief.toml", "budget.steps = 9")
        forking(made).serve()
        yield made


def test_each_trouble_is_shown_with_its_way_on(fresh_page, site):
    retired = fail(404, "The model `m` does not exist.", code="model_not_found")
    task = site.finish("Push it", retired, say("Ready."), say("Ready now."), agent="eventful")
    fresh_page.visit(f"/tasks/{task['id']}")
    expect(fresh_page.locator(".timeline")).to_contain_text("The task fell back from mock:m to mock:spare")
    expect(fresh_page.locator("dt:text('Fell back from') + dd")).to_have_text("mock:m")
    check = fresh_page.locator(".timeline li", has_text="The command check failed")
    check.get_by_text("Output", exact=True).click()
    expect(check.locator(".output")).not_to_contain_text("\n15000\n")
    check.get_by_role("button", name="Show the full output").click()
    expect(check.locator(".output")).to_contain_text("14999 15000 15001")
    expect(
        fresh_page.locator(".card", has=fresh_page.get_by_role("heading", name="May have run", exact=True))
    ).to_contain_text("finish")
    assert task["result"].endswith(f"\n\n{task['resume_hint']}")
    expect(fresh_page.locator(".outcome")).not_to_contain_text("treadle resume")
    fresh_page.get_by_label("Run finish again").check()
    fresh_page.get_by_role("button", name="Resume").click()
    expect(fresh_page.locator(".timeline")).to_contain_text("Resumed, to run the command again")
    expect(fresh_page.locator(".timeline")).to_contain_text("The finish command succeeded")

    poor = site.finish("Spend little", budget={"usd": 0.000001})
    fresh_page.goto(f"{site.url}/#/tasks/{poor['id']}")
    expect(fresh_page.locator(".outcome .need")).to_have_text(poor["need"]["text"])
    expect(fresh_page.get_by_label("Dollars")).to_have_value(f"{poor['need']['totals']['usd']:g}")
    expect(fresh_page.locator(".outcome")).not_to_contain_text("treadle resume")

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
    fresh_page.goto(f"{site.url}/#/tasks/{first['id']}")
    expect(fresh_page.locator(".standfirst")).to_contain_text("Waiting for the config: agents.d/brief.toml is missing")
    expect(fresh_page.locator(".timeline")).to_contain_text("Waiting for the config")
    fresh_page.goto(f"{site.url}/#/tasks")
    expect(fresh_page.locator(".row", has_text="Second in line")).to_contain_text("an earlier task with the same key")
    assert [site.show(each)["hold"] for each in (first, second, poor)] == ["config", "key", None]
    assert "queued: config " in site.cli("list").stdout
