"""The dashboard never leads to an approval that was not meant."""

import pytest
from playwright.sync_api import expect

from support.browser import TOKEN
from support.model_api import use
from support.receiver import Receiver
from support.world import until
from web.conftest import add_agent, excuse, login_link, look_again


def asking(site, prompt, key="k", **fields):
    """A task that waits, and its approval."""
    task = site.finish(prompt, use("stub__effect", {"key": key}), **fields)
    [approval] = site.api.get("/v1/approvals", params={"task": task["id"]}).json()["items"]
    return task, approval


def decision_on(site, approval):
    return site.api.get(f"/v1/approvals/{approval['id']}").json()["decision"]


@pytest.mark.parametrize("way", ["form", "link"])
def test_a_notices_link_shows_the_approval_that_it_announced(stranger, site, way):
    for n in range(3):
        asking(site, f"Older {n}")
    receiver = Receiver()
    try:
        add_agent(site, "loud", f'[[notify]]\non = ["waiting"]\nurl = "{receiver.url}"')
        asking(site, "The announced one", agent="loud")
        link = until(receiver.events)[0]["url"]
    finally:
        receiver.close()

    stranger.goto(link)
    if way == "form":
        stranger.get_by_label("Token").fill(TOKEN)
        stranger.keyboard.press("Enter")
    else:
        stranger.goto(login_link(site.url))

    expect(stranger.locator(".approval").first).to_contain_text("The announced one")
    expect(stranger.locator(".approval")).to_have_count(1)


def test_nothing_moves_once_the_buttons_are_live_however_slow_the_link(phone, site):
    task, _ = asking(site, "A prompt that is long enough to take several lines on a phone. " * 3)
    slow = []
    phone.route(f"**/v1/tasks/{task['id']}", lambda route: slow.append(route))
    phone.evaluate(
        """() => {
            const places = (window.places = new Set());
            const main = document.querySelector("main");
            const note = () => [...main.querySelectorAll("button")].filter((button) => button.textContent === "Deny")
                .forEach((button) => places.add(Math.round(button.getBoundingClientRect().top + scrollY)));
            window.watching = new MutationObserver(note);
            watching.observe(document.body, { subtree: true, childList: true });
        }"""
    )
    with phone.expect_request(f"**/v1/tasks/{task['id']}"):
        phone.visit("/approvals")
    until(lambda: phone.evaluate("true") and slow)[0].continue_()
    expect(phone.locator(".approval")).to_contain_text("several lines")
    expect(phone.get_by_role("button", name="Approve")).to_be_enabled()

    phone.route("**/v1/approvals**", lambda route: route.abort())
    phone.get_by_role("button", name="Approve").click()
    expect(phone.locator(".approval").get_by_role("alert").filter(has_text="daemon")).to_be_visible()
    expect(phone.locator("#trouble")).to_be_visible()

    assert len(phone.evaluate("watching.disconnect(), [...places]")) == 1
    excuse(phone, "ERR_FAILED")


def test_a_button_that_is_moved_all_the_same_goes_inert(page, site):
    _, approval = asking(site, "Shoved")
    page.visit("/approvals")
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_be_enabled()

    assert approve.evaluate(
        "button => (button.closest('article').style.marginTop = '50px', button.click(), button.disabled)"
    )

    expect(approve).to_be_enabled()
    assert decision_on(site, approval) is None


def test_the_same_call_from_two_agents_gives_two_cards_that_differ(page, site, tmp_path):
    add_agent(site, "elsewhere", f'workspace = "{tmp_path}"')
    asked = [asking(site, "Clean up", "rm -rf build", agent=agent) for agent in ("editor", "elsewhere")]
    page.visit("/approvals")

    for card, (task, approval) in zip((page.locator(".approval").nth(n) for n in range(2)), asked, strict=True):
        for words in (task["agent"], task["workspace"], task["prompt"], task["id"], approval["id"]):
            expect(card).to_contain_text(words)


def test_enter_on_the_checkbox_does_not_approve(page, site):
    _, approval = asking(site, "By the keyboard")
    page.visit("/approvals")
    expect(page.get_by_role("button", name="Approve")).to_be_enabled()

    page.get_by_label("Allow this tool").press("Enter")
    page.get_by_label("Reason for denying").press("Enter")

    assert until(lambda: page.evaluate("true") and decision_on(site, approval)) == "deny"


@pytest.mark.parametrize("route", ["/approvals", "/tasks/{id}"])
def test_a_denial_that_came_too_late_stays_on_the_page(page, site, route):
    task, approval = asking(site, "Raced")
    page.visit(route.format(**task))

    def approve_first(denial):
        if denial.request.method == "POST":
            site.api.post(f"/v1/approvals/{approval['id']}", json={"decision": "approve"}).raise_for_status()
            site.wait(task)
        denial.continue_()

    page.route(f"**/v1/approvals/{approval['id']}", approve_first)
    page.get_by_role("button", name="Deny").click()

    expect(page.get_by_role("button", name="Deny")).to_have_count(0)
    with page.expect_response("**/v1/status"):
        look_again(page)
    expect(page.locator(".approval").get_by_role("alert")).to_contain_text("denial came too late")
    expect(page.locator(".approval").get_by_role("status")).to_contain_text("approved by")
    excuse(page, "409")


def test_the_next_call_does_not_take_the_place_of_one_that_was_decided_elsewhere(page, site):
    task, approval = asking(site, "Swapped", "harmless")
    site.model.will(use("stub__effect", {"key": "harmful"}))
    page.visit(f"/tasks/{task['id']}")
    place = page.locator(".approval").evaluate("card => card.offsetTop")

    site.api.post(f"/v1/approvals/{approval['id']}", json={"decision": "approve"}).raise_for_status()
    site.wait(task)
    look_again(page)

    expect(page.locator(".approval")).to_contain_text(["harmless", "harmful"])
    expect(page.locator(".approval").first.get_by_role("status")).to_contain_text("approved by")
    assert page.locator(".approval").first.evaluate("card => card.offsetTop") == place


@pytest.mark.parametrize(("then", "said"), [("Approve", ""), ("Deny", "Your denial came too late, and had no effect.")])
def test_an_approval_whose_answer_was_lost_is_known_for_ones_own(page, site, then, said):
    _, approval = asking(site, "Lost on the way back")
    page.visit("/approvals")
    refusal = page.locator(".approval").get_by_role("alert")
    expect(refusal).to_be_attached()
    page.route("**/v1/approvals?*", lambda route: route.abort())
    page.route(f"**/v1/approvals/{approval['id']}", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_role("button", name="Approve").click()
    expect(refusal).to_contain_text("may or may not have reached it")

    page.get_by_role("button", name=then).click()

    expect(page.locator(".approval").get_by_role("status")).to_contain_text("approved by dashboard")
    expect(refusal).to_have_text(said)
    excuse(page, "ERR_FAILED", "409")
