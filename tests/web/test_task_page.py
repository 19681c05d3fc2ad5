"""A task's page, in Chromium, against a real daemon."""

import json
import threading

from playwright.sync_api import expect

from support.model_api import say, use, use_all
from support.programs import need
from support.world import until
from web.conftest import MARKUP


def status(page):
    return page.locator(".standfirst .badge")


def test_a_task_is_submitted_watched_live_and_followed_up(page, site):
    first, last = threading.Event(), threading.Event()
    site.model.will(use("stub__echo", {"text": "heron"}, text="Looking **now**.", hold=first), say("Seen.", hold=last))
    page.visit("/new")
    page.get_by_role("combobox", name="Agent").select_option("editor")
    expect(page.get_by_role("spinbutton", name="Steps")).to_have_attribute("placeholder", "77")
    page.get_by_label("Dollars").fill("2.5")
    page.get_by_label("What should the agent do?").fill("Watch the birds")
    page.keyboard.press("Control+Enter")

    expect(status(page)).to_have_text("running")
    expect(page.locator(".live")).to_be_visible()
    first.set()
    expect(page.locator(".timeline strong")).to_have_text("now")
    expect(page.locator(".call .output")).to_have_count(0)
    page.locator(".call summary").click()
    expect(page.locator(".call .output")).to_have_text("heron")
    page.get_by_text("Add a message or budget").click()
    page.get_by_label("Message").fill("And the ducks?")
    last.set()

    expect(status(page)).to_have_text("done")
    expect(page.locator(".outcome")).to_contain_text("Seen.")
    expect(page.get_by_role("meter", name="Steps")).to_have_attribute("aria-valuetext", "2 of 77")
    expect(page.get_by_role("meter", name="Cost")).to_have_attribute("aria-valuemax", "2.5")
    expect(page.get_by_role("slider", name="Context").locator("i")).to_have_count(2)
    site.model.will(say("Three ducks."))
    page.get_by_role("button", name="Send").click()  # What was typed while it ran is still there.
    expect(page.locator(".outcome")).to_contain_text("Three ducks.")
    expect(page.locator(".said")).to_have_text("And the ducks?")


def test_text_shows_as_it_streams_and_the_task_can_be_cancelled(page, site):
    site.model.will(say("Half a thought", stall=True))
    task = site.post("Think for ever")
    until(lambda: site.events(task, "model_called"))
    page.visit(f"/tasks/{task['id'][:8]}")
    expect(page.locator(".live")).to_contain_text("Half")

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel task").click()

    expect(status(page)).to_have_text("cancelled")
    expect(page.locator(".live")).to_be_hidden()


def test_an_escalated_task_is_found_on_the_overview_and_resumed_with_more_budget(page, site):
    answers = use("stub__echo", {"text": "a"}), say("Half way.")
    task = site.finish("A long job", *answers, budget={"steps": 2})
    page.visit("/")
    page.locator(".need").get_by_role("link", name="A long job").click()
    expect(page.locator(".outcome")).to_contain_text("Used all of its steps")

    page.get_by_role("spinbutton", name="Steps").fill("")
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("alert").filter(has_text="has used its budget")).to_be_visible()
    assert "409" in page.complaints.pop()
    page.reload()
    site.model.will(say("All the way."))
    page.get_by_role("button", name="Resume").click()

    expect(status(page)).to_have_text("done")
    assert (site.show(task)["result"], site.show(task)["budget"]["steps"]) == ("All the way.", 4)


def test_diffs_children_and_the_whole_of_a_clipped_output_are_a_click_away(page, site):
    (site.workspace / "poem.txt").write_text("one\ntwo\nthree\n")
    edit = use("fs__edit", {"path": "poem.txt", "old": "one\ntwo\nthree", "new": "one\n2\nthree"})
    handed = use("delegate", {"prompt": "Count the lines"}), say("Three.")
    task = site.finish("Edit", edit, *handed, use("stub__big", {"megabytes": 0.3}), say("Done."), agent="editor")
    page.visit(f"/tasks/{task['id']}")

    page.locator("summary", has_text="fs__edit").click()
    expect(page.locator(".diff > *")).to_have_text(
        ["--- poem.txt", "+++ poem.txt", "@@ -1,3 +1,3 @@", "one", "-two", "+2", "three"]
    )
    expect(page.locator(".step .line b")).to_have_text(["Step 1", "Step 2", "Step 3", "Step 4"])
    page.locator("summary", has_text="stub__big").click()
    output = page.locator(".call", has_text="stub__big").locator(".output")
    expect(output).to_contain_text("Clipped")
    page.get_by_role("button", name="Show the full output").click()
    page.get_by_role("button", name="Show more").click()
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert output.text_content() == download.value.path().read_text()
    assert output.text_content().count("line ") == 3000

    page.locator(".row").get_by_role("link", name="Count the lines").click()
    expect(page.locator(".outcome")).to_contain_text("Three.")
    expect(page.get_by_role("link", name=task["id"][:8])).to_be_visible()


def test_a_long_task_shows_its_end_first_and_its_whole_prompt(page, site):
    steps = [use("stub__echo", {"text": f"n{n}"}) for n in range(59)]
    task = site.finish("Count. " * 100 + "The end.", *steps, say("Done."), budget={"steps": 70})
    page.visit(f"/tasks/{task['id']}")
    numbers = page.locator(".step .line b")

    expect(numbers.last).to_have_text("Step 60")
    assert numbers.count() < 60
    expect(page.locator(".prompt")).to_contain_text("The end.")
    page.locator(".call summary").last.click()
    page.get_by_role("button", name="Show earlier steps").click()
    expect(numbers).to_have_text([f"Step {n}" for n in range(1, 61)])
    expect(page.locator(".call[open] .output")).to_have_text("n58")
    expect(page.get_by_role("button", name="Show earlier steps")).to_be_hidden()


def test_markup_in_a_prompt_a_tool_name_a_result_and_a_reply_stays_text(page, site):
    calls = [(MARKUP, {MARKUP: MARKUP}), ("stub__raw", {"result": json.dumps({"content": [text(MARKUP)]})})]
    links = "![pixel](http://127.0.0.1:9/planted) [run](javascript:alert(1)) [bank](https://example.com/x) **bold**"
    task = site.finish(MARKUP, use_all(calls, thinking=MARKUP), say(f"{MARKUP}\n\n{links}"))
    # The adapters make a tool's name legal. The page must not lean on that.
    site.sql("UPDATE events SET body = replace(body, ?, ?)", '"name":"stub__raw"', f'"name":{json.dumps(MARKUP)}')
    page.visit(f"/tasks/{task['id']}")
    expect(page.locator(".outcome strong")).to_have_text("bold")
    expect(page.locator(".call")).to_have_count(2)
    for summary in page.locator("main summary:visible").all():
        summary.click()

    for place in (page.locator("h1"), page.locator(".call .output").last, page.locator(".outcome")):
        expect(place).to_contain_text(MARKUP)
    expect(page.locator(".tool").last).to_have_text(MARKUP)
    expect(page.locator(".outcome")).to_contain_text("[image: pixel, http://127.0.0.1:9/planted]")
    expect(page.locator(".outcome")).to_contain_text("bank (example.com)")
    assert [link.get_attribute("href") for link in page.locator(".outcome a").all()] == ["https://example.com/x"]
    assert_inert(page)
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".tasks .title").first).to_have_text(MARKUP)
    assert_inert(page)
    page.get_by_role("link", name="Servers").click()
    page.locator(".card", has_text="stub__odd").get_by_text("What each does").click()
    expect(page.locator(".tools:visible")).to_contain_text(MARKUP)
    assert_inert(page)


def test_the_page_says_when_the_daemon_is_away_and_catches_up(page, site):
    answer = threading.Event()
    site.model.will(say("Back again.", hold=answer))
    task = site.post("Outlast an outage")
    until(lambda: site.events(task, "model_called"))
    page.route("**/events?*follow=1*", lambda route: route.abort())
    page.visit(f"/tasks/{task['id']}")
    expect(page.locator("#trouble")).to_contain_text("Cannot reach the daemon")

    page.unroute_all(behavior="wait")
    expect(page.locator("#trouble")).to_be_hidden()
    answer.set()

    expect(page.locator(".step")).to_contain_text("Back again.")
    page.complaints[:] = [complaint for complaint in page.complaints if "ERR_FAILED" not in complaint]


def text(words):
    return {"type": "text", "text": words}


def assert_inert(page):
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("window.planted") is None


def test_a_refused_host_is_shown_with_the_line_to_add(page, site):
    need("bwrap"), need("curl")
    site.write("agents.d/fetcher.toml", 'gates.allow = ["shell__run"]\nsandbox.hosts = ["a.test"]')
    until(lambda: "fetcher" in site.api.get("/v1/agents").text)
    task = site.finish("Fetch", use("shell__run", {"command": "curl -s https://b.test"}), say("No."), agent="fetcher")
    (site.config / "agents.d/fetcher.toml").unlink()
    page.visit(f"/tasks/{task['id']}")
    expect(page.locator(".card", has_text="Network").locator(".notice")).to_contain_text('hosts = ["a.test", "b.test"]')
    expect(page.locator(".timeline")).to_contain_text("Refused b.test:443")
