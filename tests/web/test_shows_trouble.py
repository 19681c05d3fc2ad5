"""The dashboard never says that all is well when it is not."""

import re
import time

from playwright.sync_api import expect

from support.model_api import fail, say, use, use_all
from support.world import until
from web.conftest import add_agent, excuse, look_again


def needs(page):
    return page.locator(".card", has=page.get_by_role("heading", name="Needs you"))


def calm_status(site):
    nothing = {"total": 0, "counts": {"approval": 0, "failed": 0}, "items": []}
    return site.api.get("/v1/status").json() | {"needs_you": nothing}


def metric(site, name):
    return float(re.search(rf"^treadle_{re.escape(name)} (\S+)$", site.api.get("/metrics").text, re.MULTILINE)[1])


def test_nine_failures_are_shown_and_counted_though_six_children_fail_after_them(page, site):
    for n in range(9):
        site.finish(f"Night job {n}", fail(401, "no such key"))
    helpers = use_all([("delegate", {"prompt": f"Help {n}"}) for n in range(6)])
    site.finish("Get help", helpers, *[fail(401)] * 6, say("Nobody could."), agent="editor")
    page.visit("/")

    expect(needs(page).get_by_role("link", name="Night job")).to_have_count(9)
    expect(needs(page).get_by_role("link", name="Help")).to_have_count(0)
    [(failed,)] = site.sql("SELECT COUNT(*) FROM tasks WHERE status = 'failed' AND parent IS NULL")
    expect(needs(page)).to_contain_text(f"{failed} failed in the last 24 hours")
    assert f"{failed} failed in the last 24 hours" in site.cli("status").stdout
    assert metric(site, 'needs_you{kind="failed"}') == failed


def test_an_old_task_that_fails_again_is_shown(page, site):
    old = site.finish("From last week", fail(401))
    site.sql("UPDATE tasks SET created_at = ?1, updated_at = ?1 WHERE id = ?2", time.time() - 7 * 86_400, old["id"])
    for n in range(10):
        site.finish(f"Newer {n}", fail(401))
    site.model.will(fail(401, "still no key"))
    site.api.post(f"/v1/tasks/{old['id']}/resume").raise_for_status()
    site.wait(old)
    page.visit("/")

    expect(page.locator(".need", has_text="From last week")).to_contain_text("still no key")
    expect(needs(page).get_by_role("link", name=re.compile(r"And \d+ more"))).to_be_visible()


def test_a_provider_that_is_down_is_a_problem_until_its_tasks_are_gone(page, site):
    tasks = [site.post(f"Stranded {n}", model="away:m") for n in range(3)]
    until(lambda: all(site.events(task, "held") for task in tasks))
    page.visit("/")

    row = page.locator(".need", has_text="away:m")
    expect(row).to_contain_text("3 tasks")
    assert "The provider of away:m is failing 3 tasks" in site.cli("status").stdout
    assert metric(site, "problems") == page.locator(".need .badge", has_text="problem").count()
    for task in tasks:
        site.api.post(f"/v1/tasks/{task['id']}/cancel")
        site.wait(task)
    look_again(page)
    expect(row).to_have_count(0)


def test_a_server_file_that_never_loaded_is_on_the_servers_page_with_its_line(page, site):
    site.write("servers.d/typo.json", '{"mcpServers": {"typo": {\n"command": "x"\n"args": []}}}')
    page.visit("/servers")

    expect(page.locator("main")).to_contain_text(re.compile(r"typo\.json is not valid JSON: line 3"))


def test_an_agent_file_that_never_loaded_is_on_the_agents_page_with_its_line(page, site):
    add_agent(site, "typo", '# Which modle?\nsystem = "Ask which modle."\nmodle = "x"')
    page.visit("/agents")

    expect(page.locator("main")).to_contain_text("typo.toml, line 3: unknown key modle. Did you mean model?")


def test_a_working_server_whose_file_breaks_says_so(page, site):
    page.visit("/servers")
    card = page.locator(".card", has=page.get_by_role("heading", name="stub", exact=True))
    expect(card).to_contain_text("ready")

    site.write("servers.d/stub.json", (site.config / "servers.d/stub.json").read_text()[:-1])
    look_again(page)

    expect(card).to_contain_text(re.compile(r"stub\.json is not valid JSON: line 1.*last good version stays in use"))


def test_estimated_spend_is_marked_wherever_it_shows(page, site):
    site.model.will(say("Unmetered.", no_usage=True))
    task = site.wait(site.post("No usage reported"))
    assert task["usage_estimated"]
    page.visit("/")

    expect(page.locator(".tasks .row", has_text="No usage reported")).to_contain_text("estimated")
    expect(page.locator(".standing")).to_contain_text("estimated")
    page.get_by_role("slider").press("End")
    expect(page.locator("figcaption")).to_contain_text("of it estimated")


def test_the_chart_leaves_out_what_has_left_the_last_24_hours(page, site):
    now = int(time.time() // 60)
    for minute, dollars in ((now - 1442, 7), (now - 1400, 2)):
        site.sql("INSERT INTO ledger VALUES (?, 'default', '', 'yesterday', 1, 1, ?, 0)", minute, dollars * 10**9)
    spent = site.api.get("/v1/spend").json()["usd"]
    try:
        page.visit("/")
        expect(page.locator(".standing .gauge b")).to_have_text(f"${spent:.2f}")
        expect(page.locator("figcaption")).to_contain_text(f"${spent:.2f} since")
        page.get_by_role("slider").press("Home")
        expect(page.locator("figcaption")).to_contain_text(re.compile(r": \$[02]\.00"))
    finally:
        site.sql("DELETE FROM ledger WHERE model = 'yesterday'")


def test_the_all_clear_is_withdrawn_while_the_daemon_gives_no_status(page, site):
    calm = calm_status(site)
    page.route("**/v1/status", lambda route: route.fulfill(json=calm))
    page.visit("/")
    expect(needs(page)).to_contain_text("Nothing needs you")

    page.route("**/v1/status", lambda route: route.abort())
    look_again(page)

    expect(needs(page)).to_contain_text("There is no telling")
    expect(needs(page)).not_to_contain_text("Nothing needs you")
    page.unroute_all(behavior="wait")
    look_again(page)
    expect(page.locator("#trouble")).to_be_hidden()
    excuse(page, "ERR_FAILED")


def test_the_all_clear_is_withdrawn_while_the_daemon_hangs(fresh_page, site):
    calm, unanswered = calm_status(site), []
    fresh_page.route("**/v1/status", lambda route: unanswered.append(route))
    fresh_page.route("**/v1/status", lambda route: route.fulfill(json=calm), times=1)
    fresh_page.clock.install()
    fresh_page.visit("/")
    expect(needs(fresh_page)).to_contain_text("Nothing needs you")

    fresh_page.clock.fast_forward(9000)

    expect(needs(fresh_page)).to_contain_text("There is no telling yet")
    until(lambda: fresh_page.evaluate("true") and unanswered)[0].fulfill(json=calm)
    expect(needs(fresh_page)).to_contain_text("Nothing needs you")


def test_an_agent_that_loads_but_cannot_work_is_a_problem(page, site):
    add_agent(site, "lost", 'model = "nowhere:m"\nservers = ["fs", "githb"]\nworkspace = "absent"')

    for route in ("/", "/agents"):
        page.visit(route)
        expect(page.locator("main")).to_contain_text("Agent lost cannot use its model")
        expect(page.locator("main")).to_contain_text("There is no server githb.")
        expect(page.locator("main")).to_contain_text("absent is not a folder.")


def test_a_server_that_is_down_is_on_its_page_whichever_agent_is_chosen(page, site):
    add_agent(site, "default", 'servers = ["stub"]')
    page.visit("/")

    page.get_by_role("link", name="Server broken is down").click()

    expect(page.get_by_role("heading", name="stub")).to_be_visible()
    expect(page.locator("main")).to_contain_text("no-such-program")


def test_a_parent_is_marked_for_its_childs_estimated_spend(page, site):
    handed = use("delegate", {"prompt": "Unmetered help"}), say("Helped.", no_usage=True)
    site.finish("Pay for a child", *handed, agent="editor")
    page.visit("/tasks")

    expect(page.locator(".row", has_text="Pay for a child")).to_contain_text("estimated")
