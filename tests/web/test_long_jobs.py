"""Questions, threads, waits, notes, files, clones, jobs, instructions and triggers, on the dashboard."""

import threading

import httpx2
from playwright.sync_api import expect

from support.hooks import from_github, hook
from support.model_api import fail, say, use
from support.programs import need
from support.repository import git
from support.world import until
from web.conftest import MARKUP, add_agent, look_again


def test_text_streams_in_piece_by_piece_through_a_message(page, site):
    drip = threading.Semaphore(0)
    site.model.will(say("First half,then **it**.", drip=drip))
    task = site.post("Think aloud")
    for _ in ("as it comes", "to one who comes late"):
        page.visit("/nowhere")
        page.visit(f"/tasks/{task['id']}")
        expect(page.locator(".live")).to_have_text("First half,")

    site.api.post(f"/v1/tasks/{task['id']}/resume", json={"message": "Take your time"}).raise_for_status()
    expect(page.locator(".said")).to_have_text("Take your time")
    drip.release()
    expect(page.locator(".live")).to_have_text("First half,then **it**.")
    drip.release()

    expect(page.locator(".step strong")).to_have_text("it")
    expect(page.locator(".live")).to_be_hidden()


def test_a_question_is_found_on_the_overview_and_answered(phone, site):
    add_agent(site, "curious", "questions = true")
    question = use("ask_user", {"question": f"Which branch? {MARKUP}", "choices": ["main", "next"]})
    task = site.finish("Release it", question, agent="curious")
    phone.visit("/")
    phone.locator(".need", has_text="Which branch?").get_by_role("link").click()
    expect(phone.locator(".question")).to_have_text(f"Which branch? {MARKUP}")

    phone.get_by_role("button", name="next").click()
    phone.get_by_role("button", name="Answer").click()

    expect(phone.locator(".approval").get_by_role("status")).to_contain_text("answered by dashboard")
    site.wait(task)
    assert "next" in site.results(task)[0]["text"]
    phone.get_by_role("link", name="Release it").click()
    expect(phone.locator(".said").last).to_have_text("next")


def test_a_thread_sleeps_until_its_next_event(page, site):
    site.model.will(use("wait", {"seconds": 7200}))
    task = site.post("Watch the build", thread="repo#7")
    page.visit(f"/tasks/{task['id']}")
    expect(page.locator(".standfirst")).to_contain_text("sleeping")
    expect(page.locator(".standfirst")).to_contain_text("UTC (in 2 h)")

    page.visit("/new")
    page.get_by_label("What should the agent do?").fill("The build is red")
    page.get_by_label("Thread").fill("repo#7")
    page.get_by_role("button", name="Submit task").click()

    expect(page.locator("li", has_text="An event arrived").locator(".said")).to_have_text("The build is red")
    expect(page.get_by_role("button", name="Close thread")).to_be_visible()
    page.get_by_role("link", name="repo#7").click()
    expect(page.locator(".tasks .title")).to_have_text(["Watch the build"])


def test_a_note_is_read_edited_and_deleted(page, site):
    add_agent(site, "keeper", 'memory = true\ngates.allow = ["remember"]')
    task = site.finish("Learn", use("remember", {"name": "port", "text": MARKUP}), agent="keeper")
    page.visit("/agents")
    page.get_by_role("link", name="Its notes").click()
    note = page.locator("section.card", has=page.get_by_role("heading", name="port"))
    expect(note).to_contain_text(MARKUP)
    expect(note.get_by_role("link", name=task["id"][:8])).to_be_visible()

    note.get_by_text("Edit").click()
    note.get_by_label("Text").fill("It is 8080.")
    note.get_by_role("button", name="Save").click()
    expect(note.locator(".prose")).to_have_text("It is 8080.")
    note.get_by_text("Edit").click()
    page.once("dialog", lambda dialog: dialog.accept())
    note.get_by_role("button", name="Delete").click()

    expect(page.get_by_text("No notes.")).to_be_visible()


def test_a_file_goes_in_and_another_comes_out(page, site):
    add_agent(site, "courier", 'deliver = true\ngates.allow = ["deliver"]')
    (site.workspace / "report.html").write_text(MARKUP)
    site.model.will(use("deliver", {"path": "report.html"}))
    page.visit("/new?agent=courier")
    page.get_by_label("What should the agent do?").fill("Report on this")
    page.get_by_label("Attachments").set_input_files({"name": "in.csv", "mimeType": "text/csv", "buffer": b"a,\xff"})
    page.get_by_role("button", name="Submit task").click()

    for name, content in (("report.html", MARKUP.encode()), ("in.csv", b"a,\xff")):
        with page.expect_download() as download:
            page.get_by_role("button", name=f"Download {name}").click()
        assert (download.value.suggested_filename, download.value.path().read_bytes()) == (name, content)


def test_a_clones_diff_and_its_background_job_are_shown(page, site, tmp_path):
    need("bwrap")
    (tmp_path / "app.py").write_text("old\n")
    for command in ("init -q", "add .", "commit -qm Begin"):
        git(tmp_path, *command.split())
    add_agent(site, "cloner", f'workspace = "{tmp_path}"\nisolate = "clone"\ngates.allow = ["shell__run"]')
    serve = use("shell__run", {"command": "sleep 600", "background": True})
    edit, ask = use("shell__run", {"command": "echo new > app.py"}), use("stub__effect", {"key": "k"})
    task = site.finish("Change it", serve, edit, ask, agent="cloner")
    page.visit(f"/tasks/{task['id']}")

    expect(page.locator(".job", has_text="sleep 600")).to_contain_text("running")
    page.get_by_text("Changes in its clone").click()
    expect(page.locator(".changes :is(del, ins)")).to_have_text(["-old", "+new"])
    page.get_by_role("button", name="Deny").click()
    expect(page.locator(".job")).to_contain_text("stopped")


def test_instructions_that_a_task_wrote_are_read_and_accepted(page, site, tmp_path):
    need("bwrap")
    add_agent(site, "scribe", f'workspace = "{tmp_path}"\ngates.allow = ["shell__run"]')
    task = site.finish("Write rules", use("shell__run", {"command": "echo Use tabs. > AGENTS.md"}), agent="scribe")
    page.visit(f"/tasks/{task['id']}")
    expect(page.locator(".instruction pre")).to_have_text("Use tabs.")
    assert f"treadle accept {tmp_path}" in site.cli("status").stdout
    page.visit("/")
    page.locator(".need", has_text="AGENTS.md").get_by_role("link").click()
    expect(page.locator(".instruction pre")).to_have_text("Use tabs.")

    page.get_by_role("button", name="Accept this version").click()

    expect(page.get_by_text("Nothing here waits to be accepted.")).to_be_visible()
    assert "AGENTS.md" not in site.api.get("/v1/status").text
    assert "Use tabs." in site.events(site.finish("Next", agent="scribe"), "task_prepared")[0]["system"]


def test_a_trigger_is_run_pauses_and_is_resumed(page, site):
    site.write("triggers.d/frail.toml", 'kind = "cron"\nschedule = "0 3 1 1 *"\nprompt = "Try"\npause_after = 1')
    site.api.get("/v1/servers")
    site.model.will(fail(401))
    page.visit("/triggers")
    card = page.locator(".card", has_text="frail")

    card.get_by_role("button", name="Run now").click()
    expect(card.get_by_role("status")).to_contain_text("Sent to")
    card.get_by_role("button", name="Run now").dispatch_event("click", {"detail": 2})  # The rest of a double click.
    until(lambda: "Trigger frail is paused" in site.api.get("/v1/status").text)
    look_again(page)
    expect(card).to_contain_text("1 task in a row did not end done")
    card.get_by_role("button", name="Resume").click()

    expect(card).to_contain_text("Next run")
    assert "Trigger frail" not in site.api.get("/v1/status").text
    assert len(site.api.get("/v1/tasks", params={"trigger": "frail"}).json()["items"]) == 1


def test_what_a_paused_webhook_keeps_is_counted_until_each_has_its_task(page, site):
    def deliver(n):
        url = f"http://{site.api.get('/v1/status').json()['webhooks']}/hooks/hook"
        return httpx2.post(url, **from_github({"n": n}), trust_env=False, verify=False).json()

    hook(site, pause_after=1, prompt="{{ payload.n | trusted }}")
    site.api.get("/v1/servers")
    site.model.will(fail(401))
    site.wait(deliver(0))
    assert [deliver(1), deliver(2)] == [{"kept": "paused"}] * 2
    page.visit("/")
    expect(page.locator(".need", has_text="Trigger hook is paused")).to_contain_text("Deliveries kept for then: 2.")
    page.visit("/triggers")
    card = page.locator(".card", has_text="/hooks/hook")
    expect(card).to_contain_text("2 deliveries, kept until it is resumed")
    card.get_by_text("Run it by hand").click()
    card.get_by_label("Payload").fill('{"n":')
    page.visit("/agents")
    page.visit("/triggers")
    expect(card.get_by_label("Payload")).to_have_value('{"n":')

    card.get_by_role("button", name="Resume").click()

    expect(card).not_to_contain_text("In line")
    tasks = site.api.get("/v1/tasks", params={"trigger": "hook"}).json()["items"]
    assert [site.wait(task)["prompt"] for task in tasks] == ["2", "1", "0"]
