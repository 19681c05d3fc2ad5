"""Someone who signs in with a named token is offered only what its role can do."""

import pytest
from playwright.sync_api import expect

from support.model_api import use
from web.conftest import excuse, go_to, login_link, look_again


def sign_in(page, site, name, role, route, **limits):
    token = site.api.post("/v1/tokens", json={"name": name, "role": role, **limits}).raise_for_status().json()["token"]
    page.goto(f"{site.url}/#{route}")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.locator("footer")).to_contain_text(f"Signed in as {name} ({role}")
    excuse(page, "401")


@pytest.mark.parametrize(("role", "buttons"), [("viewer", []), ("approver", ["Approve", "Deny"])])
def test_a_role_that_cannot_submit_or_steer_is_not_offered_either(stranger, site, role, buttons):
    task = site.finish("Ask first", use("stub__effect", {"key": "k"}))
    sign_in(stranger, site, f"a-{role}", role, f"/tasks/{task['id']}")

    expect(stranger.locator(".approval")).to_be_visible()
    expect(stranger.locator("main").get_by_role("button")).to_have_text(buttons)
    expect(stranger.get_by_role("link", name="New task")).to_be_hidden()
    expect(stranger.get_by_text("Add a message")).to_be_hidden()
    go_to(stranger, "/triggers")
    expect(stranger.get_by_role("heading", name="yearly")).to_be_visible()
    expect(stranger.get_by_role("button", name="Run now")).to_have_count(0)
    assert stranger.complaints == []


def test_a_submitter_for_one_agent_steers_its_own_tasks_until_it_is_revoked(stranger, site):
    others = site.finish("Not yours", use("stub__effect", {"key": "k"}), agent="editor")
    sign_in(stranger, site, "builds", "submitter", "/new", agents=["editor"])
    expect(stranger.get_by_role("combobox", name="Agent")).to_have_value("editor")
    site.model.will(use("stub__effect", {"key": "k"}))
    stranger.get_by_label("What should the agent do?").fill("Mine")
    stranger.get_by_role("button", name="Submit task").click()

    expect(stranger.locator(".approval")).to_contain_text("Your role cannot decide this.")
    expect(stranger.locator("main").get_by_role("button")).to_have_text(["Cancel task"])
    go_to(stranger, f"/tasks/{others['id']}")
    expect(stranger.locator(".approval")).to_contain_text("Not yours")
    expect(stranger.locator("main").get_by_role("button")).to_have_count(0)
    for route, words in (("/", "Mine"), ("/servers", "stub"), ("/agents", "editor"), ("/triggers", "No triggers")):
        go_to(stranger, route)
        expect(stranger.locator("main")).to_contain_text(words)
    assert stranger.complaints == []

    site.api.post("/v1/tokens/builds/revoke").raise_for_status()
    look_again(stranger)
    expect(stranger.get_by_label("Token")).to_be_visible()


def test_a_tab_follows_a_sign_in_from_another(fresh_page, site):
    sign_in(fresh_page, site, "onlooker", "viewer", "/agents")

    fresh_page.context.new_page().goto(login_link(site.url))

    expect(fresh_page.locator("header").get_by_role("link", name="New task")).to_be_visible()
    expect(fresh_page.locator("footer")).not_to_contain_text("onlooker")
