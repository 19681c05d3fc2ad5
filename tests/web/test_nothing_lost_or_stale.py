"""What was typed is kept and sent once, and what is shown is current."""

import json
import re
import sys
import threading

from playwright.sync_api import expect

from support.model_api import say, use
from support.world import STUB, until
from web.conftest import add_agent, excuse, look_again


def test_typing_goes_on_when_the_task_ends(page, site):
    end = threading.Event()
    site.model.will(say("Finished.", hold=end))
    task = site.post("End while I type")
    page.visit(f"/tasks/{task['id']}")
    page.get_by_text("Add a message or budget").click()
    page.get_by_label("Message").press_sequentially("A")

    end.set()
    expect(page.locator(".standfirst .badge")).to_have_text("done")
    page.keyboard.type("nd then")

    expect(page.get_by_label("Message")).to_have_value("And then")
    page.visit("/agents")
    page.go_back()
    expect(page.get_by_label("Message")).to_have_value("And then")


def test_keys_meant_for_a_field_that_has_gone_are_no_shortcuts(page, site):
    task = site.finish("Withdrawn while I type", use("stub__effect", {"key": "k"}))
    page.visit("/approvals")
    page.get_by_label("Reason for denying").press_sequentially("Do ")

    site.api.post(f"/v1/tasks/{task['id']}/cancel")
    look_again(page)
    expect(page.get_by_label("Reason for denying")).to_have_count(0)
    page.keyboard.type("not")

    assert page.evaluate("location.hash") == "#/approvals"
    expect(page.locator(".approval")).to_contain_text("What you had typed was not sent: Do")


def test_the_draft_of_a_new_task_keeps_its_agent_and_budget(page, site):
    page.visit("/new")
    page.get_by_label("What should the agent do?").fill("A cheap one")
    page.get_by_role("combobox", name="Agent").select_option("editor")
    page.get_by_label("Dollars").fill("0.1")

    page.visit("/agents")
    page.visit("/new")
    page.get_by_role("button", name="Submit task").click()

    expect(page.locator("h1")).to_have_text("A cheap one")
    task = site.api.get("/v1/tasks").json()["items"][0]
    assert (task["agent"], task["budget"]["usd"]) == ("editor", 0.1)
    page.visit("/new")
    expect(page.get_by_label("Dollars")).to_have_value("")


def test_an_unknown_agent_in_the_address_does_not_become_the_default(page, site):
    page.visit("/new?agent=editro")
    expect(page.get_by_role("option", name="editor")).to_be_attached()
    page.get_by_label("What should the agent do?").fill("For nobody")

    page.get_by_role("button", name="Submit task").click()

    expect(page.get_by_role("alert").filter(has_text="Did you mean editor?")).to_be_visible()
    assert "For nobody" not in site.api.get("/v1/tasks").text
    excuse(page, "400")


def test_a_follow_up_whose_answer_is_lost_says_so_and_is_sent_once(page, site):
    task = site.finish("Follow me")
    page.visit(f"/tasks/{task['id']}")

    def lose_the_answer(route):
        route.fetch()
        site.wait(task)
        route.abort()

    page.route("**/resume", lose_the_answer, times=1)
    page.get_by_text("Follow up").click()
    page.get_by_label("Message").fill("Once only")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".said")).to_have_text("Once only")
    expect(page.get_by_role("alert").filter(has_text="may or may not have reached it")).to_be_visible()

    with page.expect_response("**/resume"):
        page.get_by_role("button", name="Send").click()

    expect(page.get_by_label("Message")).to_have_value("")
    assert len(site.events(task, "resumed")) == 1
    excuse(page, "ERR_FAILED")


def test_signing_out_works_while_the_daemon_is_away(fresh_page, site):
    fresh_page.visit("/agents")
    expect(fresh_page.get_by_role("heading", name="editor")).to_be_visible()
    fresh_page.route("**/*", lambda route: route.abort())

    fresh_page.get_by_role("button", name="Sign out").click()

    expect(fresh_page.get_by_role("heading", name="editor")).to_have_count(0)
    assert "treadle-pass" not in fresh_page.evaluate("JSON.stringify(localStorage)")
    fresh_page.unroute_all(behavior="wait")
    fresh_page.get_by_role("button", name="Sign in").click()
    expect(fresh_page.get_by_label("Token")).to_be_visible()
    excuse(fresh_page, "ERR_FAILED", "401")


def test_an_open_tool_list_follows_the_gates(page, site):
    add_agent(site, "default", "# As treadle.toml has it.")
    page.visit("/servers")
    card = page.locator(".card", has=page.get_by_role("heading", name="stub", exact=True))
    card.get_by_text("What each does").click()
    verdict = card.locator(".tools li", has_text="stub__echo").locator(".badge")
    expect(verdict).to_have_text("allow")

    add_agent(site, "default", 'gates.deny = ["stub__echo"]')
    look_again(page)

    expect(verdict).to_have_text("deny")


def test_an_open_stderr_stays_open_as_it_grows(page, site, tmp_path):
    (log := tmp_path / "log").write_text("first line\n")
    script = f"tail -s 0.1 --pid $$ -f {log} >&2 & exec {sys.executable} {STUB}"
    site.write("servers.d/chatty.json", json.dumps({"command": "sh", "args": ["-c", script]}))
    until(lambda: "first line" in site.api.get("/v1/servers").text)
    page.visit("/servers")
    card = page.locator(".card", has=page.get_by_role("heading", name="chatty"))
    card.get_by_text("Its latest stderr").click()
    expect(card.get_by_text("first line")).to_be_visible()

    with log.open("a") as file:
        file.write("second line\n")
    until(lambda: "second line" in site.api.get("/v1/servers").text)
    look_again(page)

    expect(card.get_by_text("second line")).to_be_visible()


def test_an_error_goes_when_its_cause_has(page, site):
    task = site.finish("Hard to cancel", use("stub__effect", {"key": "k"}))
    page.visit(f"/tasks/{task['id']}")
    page.route("**/cancel", lambda route: route.fulfill(status=503, json={"error": "The store is away."}), times=1)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel task").click()
    expect(page.get_by_text("The store is away.")).to_be_visible()

    site.model.will(say("Never.", stall=True))
    page.get_by_role("button", name="Deny").click()

    expect(page.locator(".standfirst .badge")).to_have_text("running")
    expect(page.get_by_text("The store is away.")).to_have_count(0)
    excuse(page, "503")


def test_back_returns_to_the_same_place_in_a_list(phone, site):
    for n in range(15):
        site.finish(f"Row {n}")
    phone.visit("/tasks")
    row = phone.get_by_role("link", name="Row 1", exact=True)
    row.evaluate("row => row.scrollIntoView({ block: 'center' })")
    place = phone.evaluate("scrollY")
    assert place > 500

    row.click()
    expect(phone.locator("h1")).to_have_text("Row 1")
    phone.go_back()

    expect(row).to_be_in_viewport()
    assert phone.evaluate("scrollY") == place


def test_search_ignores_case_in_any_alphabet_and_the_order_of_words(page, site):
    site.finish("Überprüfe die alten Rechnungen")
    site.finish("Die neuen Rechnungen")

    for words in ("überprüfe", "rechnungen alten"):
        page.visit(f"/tasks?search={words}")
        expect(page.locator(".tasks .title")).to_have_text(["Überprüfe die alten Rechnungen"])


def test_the_next_run_is_given_by_the_clock(page, site):
    site.write(
        "triggers.d/tokyo.toml", 'kind = "cron"\nschedule = "30 9 2 1 *"\ntimezone = "Asia/Tokyo"\nprompt = "Hi"'
    )
    site.api.get("/v1/servers")
    page.visit("/triggers")

    next_run = page.locator(".card", has_text="Asia/Tokyo").locator("dt:text('Next run') + dd")
    expect(next_run).to_contain_text(re.compile(r"2 Jan.*00:30 UTC \(in .*2 Jan.*09:30"))


def test_a_forms_error_names_no_flag(page, site):
    task = site.finish("Out of steps", use("stub__echo", {"text": "a"}), say("Half way."), budget={"steps": 2})
    page.visit(f"/tasks/{task['id']}")

    page.get_by_role("spinbutton", name="Steps").fill("")
    page.get_by_role("button", name="Resume").click()

    error = page.get_by_role("alert").filter(has_text="has used its budget")
    expect(error).to_contain_text("Give a new total for steps.")
    page.get_by_role("spinbutton", name="Steps").fill("9")
    expect(error).to_have_count(0)
    excuse(page, "409")


def test_an_answer_outlasts_a_suggestion_a_look_at_its_task_and_coming_too_late(page, site):
    add_agent(site, "curious", "questions = true")
    task = site.finish("Ask me", use("ask_user", {"question": "Which?", "choices": ["main", "next"]}), agent="curious")
    page.visit("/approvals")
    page.get_by_label("Your answer").fill("But wait for Friday.")
    page.get_by_role("button", name="main").click()
    page.get_by_role("button", name="next").click()

    page.get_by_role("link", name="Ask me").click()
    expect(page.locator("h1")).to_have_text("Ask me")
    expect(page.get_by_label("Your answer")).to_have_value("next\nBut wait for Friday.")

    page.route("**/answer", lambda route: (site.api.post(f"/v1/tasks/{task['id']}/cancel"), route.continue_()))
    page.get_by_role("button", name="Answer").click()
    expect(page.locator(".approval")).to_contain_text("was not sent: next But wait for Friday.")
    excuse(page, "409")


def test_a_note_that_is_being_edited_outlasts_another_page_and_its_own_deletion(page, site):
    add_agent(site, "keeper", "memory = true")
    note = {"agent": "keeper", "name": "hours", "text": "Nine to five."}
    site.api.post("/v1/memory", json=note).raise_for_status()
    page.visit("/notes")
    page.get_by_text("Add a note").click()
    page.get_by_label("Name").fill("half typed")
    page.get_by_text("Edit", exact=True).click()
    text = page.locator("section.card").get_by_label("Text")
    text.fill("Ten to six.")

    page.visit("/agents")
    page.visit("/notes")
    expect(text).to_be_visible()
    site.api.post("/v1/memory", json=note | {"text": ""}).raise_for_status()
    look_again(page)

    expect(page.get_by_text("no longer listed")).to_be_visible()
    expect(text).to_have_value("Ten to six.")
    expect(page.get_by_label("Name")).to_have_value("half typed")
    page.locator("details.card").get_by_label("Text").fill("Now whole.")
    page.get_by_role("button", name="Add note").click()
    expect(page.locator("section.card", has_text="half typed")).to_contain_text("Now whole.")
    site.api.post("/v1/memory", json=note | {"name": "half typed", "text": ""}).raise_for_status()


def test_a_task_is_not_sent_without_the_attachments_that_a_reload_lost(page, site):
    page.visit("/new")
    page.get_by_label("What should the agent do?").fill("Sum the attached")
    page.get_by_label("Attachments").set_input_files({"name": "in.csv", "mimeType": "text/csv", "buffer": b"1"})
    page.reload()

    page.get_by_role("button", name="Submit task").click()

    expect(page.get_by_role("alert").filter(has_text="lost in a reload")).to_be_visible()
    assert "Sum the attached" not in site.api.get("/v1/tasks").text
    page.get_by_role("button", name="Go on without them").click()
    page.get_by_role("button", name="Submit task").click()
    expect(page.locator("h1")).to_have_text("Sum the attached")
