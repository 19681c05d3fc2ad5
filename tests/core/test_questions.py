"""`ask_user` parks a task until a person answers, and only an answer is ever told as one."""

import json

import pytest

from support.model_api import say, use, use_all
from support.world import KEY, eventually
from treadle.errors import Conflict, TreadleError
from treadle.notify.notifier import deliver_pending
from treadle.ops.backup import back_up
from treadle.service.requests import Answer, Decision, Resume

DAY = 24 * 3600
ASKED = {"question": "Which region?", "choices": ["eu", " us ", "eu", ""]}
ASK = use("ask_user", ASKED)


async def open_question(world):
    await eventually(lambda: world.sql("SELECT 1 FROM tasks WHERE status = 'waiting'"))
    [question] = (await world.host.tasks.approvals())["items"]
    return question


async def answer(world, text):
    return await world.host.tasks.answer((await open_question(world))["id"], Answer(text=text), "ada")


async def test_a_question_outlasts_a_restart_and_is_answered_once(world):
    world.model.will(ASK, say("Deployed."))
    task = await world.run()
    assert (task["status"], task["reason"]) == ("waiting", "question")

    async with world.running() as host:
        question = await open_question(world)
        answered = await answer(world, f" ap-south \0 {KEY}\n")
        with pytest.raises(Conflict, match=r"Question \w+ is closed: answered by ada"):
            await host.tasks.answer(question["id"][:6], Answer(text="us"), "bob")
        assert (await world.outcome(task))["result"] == "Deployed."

    assert question["question"] == {"text": "Which region?", "choices": ["eu", "us"]}
    assert answered["answer"].startswith("ap-south") and KEY not in json.dumps(world.events(task))
    assert world.model.requests[1].results[0].text.startswith("The user answered: ap-south")
    assert "call ask_user" in world.model.requests[0].system


@pytest.mark.parametrize(
    ("decision", "told"),
    [
        (Decision(decision="approve", always=True), "closed with no answer. Do not take that as agreement"),
        (Decision(decision="deny", reason="Your call."), "declined to answer. They said: Your call."),
    ],
)
async def test_a_program_that_decides_whatever_waits_moves_the_task_on_but_answers_nothing(world, decision, told):
    world.model.will(ASK, ASK)
    async with world.running() as host:
        task = await world.run()
        question = await open_question(world)
        with pytest.raises(TreadleError, match="treadle answer"):
            await host.tasks.decide(question["id"], Decision(decision="approve", answer={"text": "eu"}), "script")
        await host.tasks.decide(question["id"], decision, "script")

        assert (await world.outcome(task))["reason"] == "question"  # The next one is still put.
    assert told in world.model.requests[1].results[0].text


async def test_an_answer_cannot_approve_a_call(world):
    world.model.will(use("fs__write", {"path": "a", "content": "x"}))
    async with world.running():
        task = await world.run()
        with pytest.raises(Conflict, match="not a question"):
            await answer(world, "yes")
        assert (await world.resume(task, "yes"))["status"] == "waiting"
    assert not (world.workspace / "a").exists()


@pytest.mark.parametrize(("toml", "seconds"), [("", DAY), ("gates.expire_seconds = 604800", 7 * DAY)])
async def test_a_question_expires(world, clock, toml, seconds):
    world.configure(toml)
    world.model.will(ASK, say("I assumed eu."))
    task = await world.run()
    assert world.sql("SELECT ROUND(expires_at - created_at) FROM approvals") == [(seconds,)]

    clock.sleep(seconds + 1)

    assert (await world.once(task, lambda now: now["status"] == "done"))["result"] == "I assumed eu."
    assert world.model.requests[1].results[0].text.startswith("Nobody answered in time.")


async def test_a_restored_backup_does_not_go_on_by_itself_with_a_task_that_asked(world, tmp_path):
    world.model.will(ASK)
    await world.run()

    back_up(world.state, tmp_path / "copy")

    live, world.state = world.state, tmp_path / "copy"
    assert world.sql("SELECT decision, expires_at FROM approvals") == [(None, None)]
    world.state = live


async def test_a_write_that_was_chosen_before_the_answer_does_not_run(world):
    world.configure('gates.allow = ["fs__*"]')
    before, after = [("fs__write", {"path": name, "content": "x"}) for name in ("before", "after")]
    calls = [before, ("ask_user", ASKED), ("ask_user", {"question": "Sure?"}), ("fs__read", {"path": "before"}), after]
    world.model.will(use_all(calls), use("fs__write", {"path": "later", "content": "x"}))
    async with world.running():
        task = await world.run()
        await answer(world, "eu")
        await world.outcome(task)
        await answer(world, "No!")
        await world.outcome(task)

    results = world.model.requests[1].results
    assert [result.is_error for result in results] == [False, False, False, False, True]
    assert [result.text for result in results[1:3]] == ["The user answered: eu", "The user answered: No!"]
    assert sorted(path.name for path in world.workspace.iterdir()) == ["before", "later"]


async def test_a_message_wakes_a_sub_agent_that_asks_and_is_not_its_answer(world, receiver):
    dashboard = 'dashboard = { listen = "127.0.0.1:1" }'
    world.configure(f'delegate = true\n{dashboard}\n[[notify]]\nurl = "{receiver.url}"')
    world.model.will(use("delegate", {"prompt": "Part"}), ASK, say("Part done."), say("All done."))
    async with world.running() as host:
        task = await world.submit()
        question = await open_question(world)
        await deliver_pending(host.config, host.places, host.store)
        await host.tasks.resume(task["id"], Resume(message="Use eu."))

        assert (await world.outcome(task))["result"] == "All done."
        assert (await host.tasks.approval(question["id"]))["decision"] == "withdrawn"
    woken = world.model.requests[2]
    assert woken.results[0].text.startswith("Not answered") and "Use eu." in woken.texts[-1]
    notice = json.loads(receiver.requests[0][2])
    assert notice["text"].endswith("asks: Which region?") and notice["url"].endswith(f"/#/approvals/{question['id']}")
    assert notice["data"]["root"]["id"] == task["id"]


async def test_a_gate_may_ask_before_a_question_is_put_and_a_cancel_withdraws_it(world):
    world.configure('gates.ask = ["ask_user"]')
    world.model.will(use("ask_user", {"question": " "}), ASK, say("Resumed."))
    async with world.running() as host:
        task = await world.run()
        await world.decide(task)
        assert (await world.decide(task))["reason"] == "question"
        await host.tasks.cancel(task["id"])

        assert not (await host.tasks.approvals())["items"]
        assert (await world.resume(task))["result"] == "Resumed."
    assert "blank" in world.model.requests[1].results[0].text


@pytest.mark.parametrize(
    ("toml", "role", "origin", "offered"),
    [
        ("", "daemon", {}, True),
        ("", "foreground", {"at_terminal": True}, True),
        ("", "foreground", {}, False),
        ("", "daemon", {"trigger": "eval:suite"}, False),
        ('gates.default = "deny"', "daemon", {}, False),
        ("questions = false", "daemon", {}, False),
        ('questions = true\ngates.default = "deny"', "foreground", {}, True),
    ],
)
async def test_it_is_offered_only_where_a_person_can_be_expected(world, toml, role, origin, offered):
    world.configure(f"servers = []\n{toml}")
    async with world.running(role):
        await world.run(origin=origin)

    [request] = world.model.requests
    assert ("ask_user" in request.tools, "ask_user" in request.system) == (offered, offered)


async def test_an_agent_that_may_not_ask_cannot_have_a_sub_agent_do_it(world):
    world.configure("delegate = true\nquestions = false\nservers = []")
    world.write("agents.d/chatty.toml", "questions = true")
    world.model.will(use("delegate", {"prompt": "Part", "agent": "chatty"}))

    await world.run()

    assert world.model.requests[1].prompt == "Part" and "ask_user" not in world.model.requests[1].tools
