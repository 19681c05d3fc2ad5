"""Deciding approvals, in Chromium, against a real daemon."""

from playwright.sync_api import expect

from support.model_api import say, use, use_all
from support.world import until
from web.conftest import MARKUP, look_again


def test_a_call_is_approved_on_a_phone(phone, site):
    task = site.finish("Ship it", use("stub__effect", {"key": "shipped" + "x" * 300}))
    phone.visit("/approvals")
    card = phone.locator(".approval")
    for words in ("stub__effect", "shippedxxx", "ask stub__eff*", "Ship it"):
        expect(card).to_contain_text(words)
    expect(phone).to_have_title("(1) Approvals · Treadle")
    assert phone.evaluate("document.documentElement.scrollWidth") <= 360
    assert card.get_by_role("button", name="Approve").bounding_box()["height"] >= 44
    assert not any(effect.startswith("shipped") for effect in site.effects)

    card.get_by_role("button", name="Approve").click()

    expect(card.get_by_role("status")).to_contain_text("approved by dashboard")
    assert site.wait(task)["status"] == "done"
    assert sum(effect.startswith("shipped") for effect in site.effects) == 1


def test_unseen_characters_are_shown_and_enter_in_the_reason_denies(page, site):
    content = f"safe\u202e\u200bname\r\x1b[2K\u00a0\U000e0041\u3164 é {MARKUP}"
    task = site.finish("Write it", use("fs__write", {"path": "run.sh", "content": content}))
    page.visit(f"/tasks/{task['id']}")

    expect(page.locator(".approval .notice")).to_contain_text("invisible")
    shown = page.locator(".approval ins").text_content()
    assert shown == f"+safeU+202E U+200BnameU+000D U+001B[2KU+00A0 U+E0041 U+3164 é {MARKUP}\n"
    site.model.will(say("Understood."))
    page.get_by_label("Reason for denying").fill("Not like that")
    page.keyboard.press("Enter")

    expect(page.locator(".outcome")).to_contain_text("Understood.")
    expect(page.locator(".call .badge")).to_have_text("denied")
    assert "Not like that" in site.results(task)[0]["text"]
    assert not (site.workspace / "run.sh").exists()


def test_a_card_decided_elsewhere_keeps_its_place_and_the_next_keeps_what_was_typed(phone, site):
    first = site.finish("First", use("stub__effect", {"key": "first"}))
    second = site.finish("Second", use("stub__effect", {"key": "second"}))
    phone.visit("/approvals")
    cards = phone.locator(".approval")
    cards.last.get_by_label("Reason for denying").fill("Half typed")
    expect(cards.first).to_contain_text("First")
    place = cards.last.evaluate("card => card.offsetTop")

    site.api.post(f"/v1/tasks/{first['id']}/cancel").raise_for_status()
    look_again(phone)

    expect(cards.first.get_by_role("status")).to_have_text("withdrawn.")
    assert abs(cards.last.evaluate("card => card.offsetTop") - place) <= 1
    expect(cards.last.get_by_label("Reason for denying")).to_have_value("Half typed")
    cards.last.get_by_role("button", name="Deny").click()
    expect(phone.get_by_text("Nothing is waiting for you.")).to_be_visible()
    assert site.wait(second)["status"] == "done"
    assert not {"first", "second"} & set(site.effects)


def test_a_double_tap_cannot_approve_the_next_call(fresh_page, site):
    task = site.finish("Two", use_all([("stub__effect", {"key": "meant"}), ("stub__effect", {"key": "unmeant"})]))
    fresh_page.clock.install(time=0)
    fresh_page.clock.pause_at(1000)
    fresh_page.visit(f"/tasks/{task['id']}")
    approve = fresh_page.get_by_role("button", name="Approve").first
    expect(approve).to_be_disabled()
    fresh_page.clock.run_for(600)

    approve.click()

    until(lambda: len(site.events(task, "approval_requested")) == 2)
    look_again(fresh_page)  # with no time passing
    expect(fresh_page.locator(".approval")).to_contain_text("unmeant")
    expect(approve).to_be_disabled()


def test_always_covers_later_calls_and_a_servers_question_is_a_form(page, site):
    task = site.finish("Ask twice", use("stub__ask", {"key": "a"}))
    site.model.will(use("stub__ask", {"key": "b"}))
    page.visit(f"/tasks/{task['id']}")

    page.get_by_label("Allow this tool for the rest of this task").check()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".approval")).to_contain_text("Whose name?")
    page.get_by_label("name", exact=True).fill("Ada")
    page.get_by_role("button", name="Answer").click()
    expect(page.locator(".call")).to_have_count(2)
    expect(page.get_by_label("name", exact=True)).to_have_value("")
    page.get_by_role("button", name="Decline").click()

    expect(page.locator(".standfirst .badge")).to_have_text("done")
    assert [result["text"] for result in site.results(task)] == ["recorded a for Ada", "the answer was decline"]


def test_each_kind_of_field_gives_a_value_of_its_type(page):
    properties = {
        "count": {"type": "integer", "default": 3},
        "sure": {"type": "boolean"},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
        "tags": {"type": "array", "items": {"enum": ["a", "b", "c"]}, "default": ["a", "c"]},
        "note": {"type": "string"},
    }
    page.visit("/nowhere")
    page.evaluate(
        """async (properties) => {
            window.answer = (await import("./static/answer.js")).answerFields({ properties });
            document.querySelector("main").append(answer.element);
        }""",
        properties,
    )

    page.get_by_label("sure").select_option(label="No")
    page.get_by_label("size").select_option(label="Large")

    answer = page.evaluate("JSON.parse(JSON.stringify(answer.read()))")
    page.evaluate("answer.element.remove()")
    assert answer == {"count": 3, "sure": False, "size": "l", "tags": ["a", "c"]}
