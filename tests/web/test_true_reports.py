"""A task's page says what really happened."""

import re

from playwright.sync_api import expect

from support.model_api import say, use
from support.programs import need
from support.world import until
from web.conftest import add_agent, excuse, look_again


def test_an_allowed_overwrite_shows_the_lines_that_it_deleted(page, site):
    add_agent(site, "writer", 'gates.allow = ["fs__write"]')
    (site.workspace / "list.txt").write_text("one\n-- two\nthree\nfour\n")
    task = site.finish("Shorten", use("fs__write", {"path": "list.txt", "content": "one\nfour\n"}), agent="writer")
    page.visit(f"/tasks/{task['id']}")

    page.locator("summary", has_text="fs__write").click()

    expect(page.locator(".diff del")).to_have_text(["--- two", "-three"])
    expect(page.locator(".diff ins")).to_have_count(0)
    assert "three" not in str(site.model.requests[-1].body["messages"])


def test_a_checks_output_is_plain_text_in_a_bounded_box_and_can_be_seen_whole(page, site):
    need("bwrap")
    add_agent(site, "checked", 'verify = { command = "echo src/__init__.py; seq 30000; exit 1", attempts = 1 }')
    task = site.finish("Pass the check", say("It is **fixed**."), agent="checked")
    page.visit(f"/tasks/{task['id']}")
    outcome = page.locator(".outcome")

    expect(outcome.locator("strong")).to_have_text(["fixed"])
    expect(outcome).to_contain_text("src/__init__.py")
    assert outcome.bounding_box()["height"] < 720
    expect(outcome).not_to_contain_text("14999 15000 15001")
    outcome.get_by_role("button", name="Show the full output").click()
    expect(outcome).to_contain_text("14999 15000 15001")


def test_running_time_goes_up_during_a_call_and_is_kept_after_a_cancel(page, site):
    site.model.will(use("stub__wait", {"seconds": 600}))
    task = site.post("Take long")
    until(lambda: site.events(task, "model_replied"))
    before = site.api.get(f"/v1/tasks/{task['id']}/accounting").json()["seconds"]
    page.visit(f"/tasks/{task['id']}")
    has_grown = "least => document.querySelector('[aria-label=\"Running time\"]')?.ariaValueNow >= least"

    page.wait_for_function(has_grown, arg=before + 1.5, polling=100)
    site.api.post(f"/v1/tasks/{task['id']}/cancel")

    assert site.wait(task)["status"] == "cancelled"
    kept = site.api.get(f"/v1/tasks/{task['id']}/accounting").json()["seconds"]
    assert kept >= before + 1.4
    look_again(page)
    expect(page.get_by_role("meter", name="Running time")).to_have_attribute("aria-valuenow", f"{kept:g}")


def test_a_total_below_what_is_spent_is_refused(page, site):
    steps = [use("stub__echo", {"text": f"n{n}"}) for n in range(2)]
    task = site.finish("Three steps", *steps, say("Not yet."), budget={"steps": 3})
    page.visit(f"/tasks/{task['id']}")

    page.get_by_role("spinbutton", name="Steps").fill("2")
    page.get_by_role("button", name="Resume").click()

    expect(page.get_by_role("alert").filter(has_text="has already used 3 steps")).to_be_visible()
    assert site.show(task)["budget"]["steps"] == 3
    excuse(page, "409")


def test_an_escalated_child_of_a_finished_parent_is_not_counted_and_leads_to_its_parent(page, site):
    before = site.api.get("/v1/status").json()["tasks"]["escalated"]
    add_agent(site, "fussy", 'verify = { schema = { type = "object" }, attempts = 1 }')
    handed = use("delegate", {"prompt": "Give JSON", "agent": "fussy"})
    parent = site.finish("Hand it on", handed, say("Not JSON."), say("I did it myself."), agent="editor")
    [child] = site.api.get("/v1/tasks", params={"parent": parent["id"]}).json()["items"]
    assert (parent["status"], child["status"]) == ("done", "escalated")
    page.visit("/")

    expect(page.locator(".tallies a", has_text="escalated")).to_have_text(re.compile(rf"^{before}\D"))
    page.visit(f"/tasks/{child['id']}")
    page.get_by_role("link", name="Open the parent").click()
    expect(page.locator(".outcome")).to_contain_text("I did it myself.")


def test_names_and_data_in_the_models_words_are_not_taken_for_markdown(page, site):
    data = use("stub__echo", {"text": "a"}, text='{"glob": "*a*"}')
    task = site.finish("Name it", data, say("I changed **only** src/__init__.py."))
    page.visit(f"/tasks/{task['id']}")

    expect(page.locator(".outcome strong")).to_have_text(["only"])
    expect(page.locator(".step .markdown")).to_have_text(['{"glob": "*a*"}', "I changed only src/__init__.py."])


def test_a_job_that_has_exited_says_so_before_the_model_has_read_it(page, site):
    need("bwrap")
    add_agent(site, "jobber", 'gates.allow = ["shell__run"]')
    brief = use("shell__run", {"command": "until [ -e now ]; do sleep 0.05; done; exit 3", "background": True})
    task = site.finish("Start it", brief, use("stub__effect", {"key": "k"}), agent="jobber")
    page.visit(f"/tasks/{task['id']}")
    expect(page.locator(".job .badge")).to_have_text("running")

    (site.workspace / "now").touch()
    until(lambda: "exited" in site.api.get(f"/v1/tasks/{task['id']}/jobs").text)
    look_again(page)

    expect(page.locator(".job .badge")).to_have_text("failed")
    expect(page.locator(".job")).to_contain_text("exit code 3")


def test_a_job_whose_sandbox_closed_while_its_task_waits_is_not_running(page, site):
    need("bwrap")
    add_agent(site, "jobber", 'gates.allow = ["shell__run"]')
    endless = use("shell__run", {"command": "sleep 600", "background": True})
    task = site.finish("Start it", endless, use("stub__effect", {"key": "k"}), agent="jobber")

    add_agent(site, "jobber", 'gates.allow = ["shell__run"]\nsandbox.memory_mb = 777')
    until(lambda: not site.api.get(f"/v1/tasks/{task['id']}/jobs").json()["items"])
    page.visit(f"/tasks/{task['id']}")

    expect(page.locator(".job .badge")).to_have_text("lost")
