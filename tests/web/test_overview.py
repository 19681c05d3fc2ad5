"""The overview, the other pages and the keyboard, in Chromium."""

import contextlib

from playwright.sync_api import expect

from support.browser import Site
from support.forking import forking
from support.model_api import fail, say


def test_the_overview_leads_with_trouble_then_spend(page, site):
    site.finish("Cost something", say("Done."))
    site.finish("Doomed", fail(401, "no such key"))
    page.visit("/")

    expect(page.locator("main h2:visible")).to_have_text(
        ["Needs you", "Last 24 hours", "Spend over time", "Recent tasks"]
    )
    expect(page.locator(".need", has_text="Doomed")).to_contain_text("no such key")
    expect(page.locator(".need", has_text="Server broken is down")).to_contain_text("no-such-program")
    spent = site.api.get("/v1/spend").json()["usd"]
    expect(page.get_by_role("meter", name="Spent")).to_have_attribute("aria-valuenow", str(spent))
    total = page.locator(".standing .gauge b").text_content()
    expect(page.locator("figcaption")).to_contain_text(f"{total} since")
    page.get_by_label("Period").select_option("7")
    expect(page.locator(".plot i")).to_have_count(7)
    expect(page.locator("figcaption")).to_contain_text(f"{total} since")
    page.get_by_role("slider").press("Home")
    expect(page.locator("figcaption")).to_contain_text(": $0.00")


def test_tasks_are_searched_filtered_and_paged_and_the_address_remembers(page, site):
    for n in range(17):
        site.finish(f"Chore 100% no. {n}", agent="editor" if n == 3 else None)
    page.visit("/")
    titles = page.locator(".tasks .title")

    page.keyboard.press("/")
    page.keyboard.type("chore 100%")
    page.wait_for_url("**/#/?search=chore+100%25")
    page.get_by_role("button", name="Older").click()
    expect(titles).to_have_text(["Chore 100% no. 1", "Chore 100% no. 0"])
    page.reload()
    expect(titles).to_have_count(2)
    page.get_by_role("button", name="Newer").click()
    expect(titles).to_have_count(15)
    page.get_by_label("Filter by agent").select_option("editor")
    expect(titles).to_have_text(["Chore 100% no. 3"])
    page.get_by_label("Filter by status").select_option("failed")
    expect(page.get_by_text("No task matches.")).to_be_visible()


def test_the_keyboard_reaches_servers_triggers_agents_and_tasks(page, site):
    site.finish("The newest")
    page.visit("/")

    page.keyboard.type("gs")
    expect(page.locator(".card").first).to_contain_text("no-such-program")
    page.keyboard.type("gr")
    expect(page.locator(".card")).to_contain_text("0 3 1 1 *")
    expect(page.locator(".card dt:text('Next run') + dd")).to_contain_text("in ")
    page.keyboard.type("ge")
    expect(page.locator(".card", has_text="editor")).to_contain_text("77 steps")
    page.keyboard.type("gt")
    expect(page.locator(".title").first).to_have_text("The newest")
    page.keyboard.type("jjk\n")
    expect(page.locator("h1")).to_have_text("The newest")
    page.keyboard.type("?")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")


def test_the_theme_follows_the_system_until_one_is_chosen(fresh_page):
    fresh_page.visit("/agents")
    light, dark = "rgb(246, 246, 243)", "rgb(17, 20, 22)"
    expect(fresh_page.locator("body")).to_have_css("background-color", light)
    fresh_page.emulate_media(color_scheme="dark")
    expect(fresh_page.locator("body")).to_have_css("background-color", dark)

    fresh_page.get_by_label("Theme").select_option("light")
    fresh_page.reload()

    expect(fresh_page.locator("body")).to_have_css("background-color", light)


def test_a_new_daemon_says_how_to_begin_and_when_its_cap_holds_a_task(fresh_page, tmp_path, warm_socket):
    with contextlib.closing(Site(tmp_path, "budget.daily_usd = 0.0001\nsandbox.enabled = false")) as fresh:
        forking(fresh).warm_socket = warm_socket
        fresh.serve()
        fresh_page.visit("/", fresh.url)
        for words in ("Nothing needs you.", "Nothing was spent", "No tasks yet."):
            expect(fresh_page.get_by_text(words)).to_be_visible()
        fresh_page.get_by_role("link", name="Triggers").click()
        expect(fresh_page.get_by_text("No triggers yet.")).to_be_visible()

        fresh.post("Too dear")
        fresh_page.get_by_role("link", name="Overview").click()
        expect(fresh_page.locator(".need")).to_contain_text("A daily cap is holding tasks back")
        fresh_page.goto(f"{fresh.url}/#/tasks/ffff")
        expect(fresh_page.locator("h1")).to_have_text("No such task")
        fresh_page.close()
    fresh_page.complaints[:] = [complaint for complaint in fresh_page.complaints if "404" not in complaint]
