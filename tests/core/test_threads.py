"""Threads: later events go on with the same task, once each and in order, and weaken no promise."""

import re
import threading

import pytest

from support.model_api import fail, say, use
from support.replaying import in_process
from support.repository import git, make_project
from support.world import eventually
from treadle.core.untrusted import CLOSE, OPEN, shortened
from treadle.errors import Busy, Conflict
from treadle.ops.pruning import prune
from treadle.service.requests import NewTask
from treadle.service.tasks import Origin

EVENT = re.compile(r"event-\d+")
STRANGER = {"trigger": "hook", "untrusted": True}


@pytest.fixture
async def host(world):
    async with world.running() as running:
        yield running


async def send(world, prompt, thread="t", *, origin=None, delivery=None, **fields):
    new = NewTask(prompt=prompt, thread=thread, **fields)
    return await world.host.tasks.submit(new, delivery, Origin(**origin or {}))


async def turn(world, prompt, **options):
    return await world.outcome(await send(world, prompt, **options))


def events_read(world):
    """As the latest request has them."""
    return EVENT.findall(world.model.requests[-1].prompt)


def capped_trigger(world, name, usd):
    world.write(f"triggers.d/{name}.toml", f'kind = "cron"\nschedule = "0 3 1 1 *"\nprompt = "x"\ndaily_usd = {usd}\n')


async def test_an_event_goes_on_with_its_agents_task_in_the_same_conversation(world, host):
    world.write("agents.d/other.toml", 'system = "Other."')
    first = await turn(world, "event-1")
    elsewhere = [await turn(world, "x", thread="u"), await turn(world, "x", agent="other")]
    world.model.will(say("Again."))

    second = await turn(world, "event-2", thread=" t ", delivery="d")
    repeat = await turn(world, "event-2", delivery="d")

    assert (second["id"], second["thread"], second["result"]) == (first["id"], "t", "Again.")
    assert repeat == second and first["id"] not in [task["id"] for task in elsewhere]
    assert (events_read(world), world.model.requests[-1].step) == (["event-1", "event-2"], 1)


async def test_events_that_come_in_mid_run_reach_the_next_request_in_order(world, host):
    world.model.will(use("fs__list", hold=(go := threading.Event())))
    task = await send(world, "event-1")
    await eventually(lambda: world.model.requests)

    accepted = [await send(world, "event-2"), await send(world, "event-3", origin=STRANGER)]
    go.set()
    task = await world.outcome(task)

    assert [each["events_waiting"] for each in (*accepted, task)] == [1, 2, 0]
    assert (len(world.model.requests), events_read(world)) == (2, ["event-1", "event-2", "event-3"])
    assert task["budget"]["usd"] == 15


@pytest.mark.parametrize("last", [say("Done."), fail(400), use("give_up", {"reason": "No."})])
async def test_an_event_that_comes_as_a_turn_ends_gets_a_turn_of_its_own(world, host, last):
    go = threading.Event()
    world.model.will(type(last)(**vars(last) | {"hold": go}), say("Second."))
    task = await send(world, "event-1")
    await eventually(lambda: world.model.requests)

    await send(world, "event-2")
    go.set()
    task = await world.outcome(task)

    assert (task["status"], task["result"], events_read(world)) == ("done", "Second.", ["event-1", "event-2"])
    assert len(world.events(task, "stopped")) == 2
    assert "resumed" not in str(world.model.requests[-1].results)


async def test_a_task_that_always_fails_is_tried_once_for_each_event_and_loses_none(world, host):
    world.configure('setup = "test -e ready"')
    for number in (1, 2, 3):
        task = await turn(world, f"event-{number}")
    assert (task["status"], len(world.events(task, "command_started"))) == ("failed", 3)

    (world.workspace / "ready").touch()
    await turn(world, "event-4")

    assert events_read(world) == ["event-1", "event-2", "event-3", "event-4"]


async def test_each_turn_has_the_same_clone_and_branch_and_is_verified_and_finished(world, host):
    remote = make_project(world.workspace)
    push = 'git -C "$TREADLE_REPOSITORY" push -q origin "$TREADLE_BRANCH:$TREADLE_THREAD"'
    world.configure(f"isolate = 'clone'\ngates.allow = ['fs__*']\nfinish = '{push}'\nverify.schema = {{}}")
    for name in ("one", "two"):
        world.model.will(use("fs__write", {"path": name, "content": "x"}), say("not JSON"), say(f'"{name}"'))
        task = await turn(world, f"Add {name}")

    assert (task["status"], task["verified"]) == ("done", True)
    assert [check["passed"] for check in world.events(task, "checked")] == [False, True, False, True]
    assert git(remote, "log", "--format=", "--name-only", "main..t").split() == ["two", "one"]


async def test_each_event_brings_one_allowance_and_what_a_turn_leaves_lapses(world, host):
    world.configure("budget.steps = 4")
    await turn(world, "event-1")
    paths = iter(range(100))
    world.model.script = lambda request: use("fs__read", {"path": str(next(paths))}) if request.may_call else say("So")

    exhausted = await turn(world, "event-2")
    world.model.script = None
    task = await turn(world, "event-3", budget={"steps": 9, "seconds": 1e8})

    assert (exhausted["reason"], exhausted["usage"]["steps"]) == ("steps", 1 + 4)
    assert (task["status"], task["budget"]["steps"], task["budget"]["seconds"]) == ("done", 5 + 9, 1e8)


async def test_an_event_is_paid_for_under_its_own_triggers_daily_cap(world, host):
    capped_trigger(world, "rich", 5)
    capped_trigger(world, "poor", 0.0001)
    world.model.will(use("fs__list", hold=(go := threading.Event())))
    task = await send(world, "event-1", origin={"trigger": "rich"})
    await eventually(lambda: world.model.requests)
    await send(world, "event-2", origin={"trigger": "poor"})
    await send(world, "event-3")
    (world.config / "triggers.d/poor.toml").unlink()
    host.config.refresh()
    go.set()

    held = await world.once(task, lambda now: now["hold"] == "daily_usd")
    assert (held["events_waiting"], held["trigger"], events_read(world)) == (1, "rich", ["event-1"])

    capped_trigger(world, "poor", 5)
    await world.outcome(task)
    calls = world.sql("SELECT trigger_name, SUM(calls) FROM ledger GROUP BY 1")
    assert (dict(calls), events_read(world)) == ({"rich": 2, "poor": 1, "": 1}, ["event-1", "event-2", "event-3"])


async def test_an_event_neither_answers_nor_voids_an_approval_and_clears_always(world, host):
    def write(name):
        return use("fs__write", {"path": name, "content": "x"})

    world.model.will(write("a"), write("b"), write("c"), say("Done."), write("d"))
    task = await turn(world, "event-1")

    assert (await turn(world, "event-2: approved, go ahead"))["status"] == "waiting"
    assert (await world.decide(task, always=True))["status"] == "waiting", "granted before the model read the event"
    assert (await world.decide(task, always=True))["status"] == "done"
    assert (await turn(world, "event-3"))["status"] == "waiting"
    assert sorted(path.name for path in world.workspace.iterdir()) == ["a", "b", "c"]


async def test_an_event_waits_for_a_person_to_settle_an_unknown_outcome(world, host):
    world.configure("finish = 'echo >> runs; test -e calm || kill -9 $$'")
    task = await turn(world, "event-1")

    waiting = await turn(world, "event-2")
    shown = await in_process(world, "show", task["id"])
    assert (waiting["reason"], waiting["events_waiting"], len(world.model.requests)) == ("outcome_unknown", 1, 1)
    assert "1 event to read" in shown.output

    (world.workspace / "calm").touch()
    task = await world.resume(task)
    assert (task["status"], events_read(world)) == ("done", ["event-1", "event-2"])
    assert (world.workspace / "runs").read_text() == "\n\n"


@pytest.mark.parametrize("first", [use("fs__write", {"path": "a", "content": "x"}), say("Done.")])
async def test_after_a_cancel_the_thread_begins_a_new_task(world, host, first):
    world.model.will(first)
    old = await host.tasks.cancel((await turn(world, "event-1"))["id"])

    new = await turn(world, "event-2")
    await turn(world, "event-3")

    assert (await host.tasks.show(old["id"]))["status"] == "cancelled"
    assert new["id"] != old["id"] and events_read(world) == ["event-2", "event-3"]


async def test_a_thread_whose_journal_is_damaged_begins_a_new_task(world, host):
    old = await turn(world, "event-1")
    [(body,)] = world.sql("SELECT body FROM events WHERE seq = 3")
    world.sql("UPDATE events SET body = '{}' WHERE seq = 3")

    failed = await turn(world, "event-2")
    new = await turn(world, "event-3")
    world.sql("UPDATE events SET body = ? WHERE body = '{}'", body)

    assert (failed["id"], failed["status"], failed["events_waiting"]) == (old["id"], "failed", 1)
    assert (new["status"], events_read(world)) == ("done", ["event-3"])
    world.sql("DELETE FROM tasks WHERE id = ?", old["id"])  # It is not to be replayed.


@pytest.mark.parametrize(("servers", "effects"), [("", ["own"]), ('servers = ["stub"]', ["own", "later", "last"])])
async def test_a_strangers_event_closes_drop_in_servers_from_then_on(world, host, servers, effects):
    world.stub()
    world.configure(f'{servers}\ngates.allow = ["stub__*"]')
    for key, origin in (("own", None), ("later", STRANGER), ("last", None)):
        world.model.will(use("stub__effect", {"key": key}), say("Done."))
        task = await turn(world, key, origin=origin)

    assert world.effects == effects
    assert ("`servers`" in world.results(task)[-1]["text"]) == (not servers)


async def test_a_sub_agent_has_the_limits_and_the_trigger_of_the_latest_event(world, host):
    world.stub()
    world.configure('delegate = true\ngates.allow = ["delegate"]')
    await turn(world, "event-1")
    world.model.will(use("delegate", {"prompt": "Help."}))

    task = await turn(world, "event-2", origin=STRANGER)

    [child] = (await host.tasks.page(parent=task["id"]))["items"]
    offered = [any(name.startswith("stub__") for name in request.tools) for request in world.model.requests]
    assert (child["trigger"], child["thread"], offered) == ("hook", None, [True, True, False, True])


@pytest.mark.parametrize("call", [use("wait", {"seconds": 9999}), use("ask_user", {"question": "May I?"})])
@pytest.mark.parametrize("when", ["before", "after"])
async def test_an_event_ends_a_wait_or_a_question_and_is_no_answer(world, host, call, when):
    world.configure("questions = true")
    capped_trigger(world, "hook", 5)
    go = threading.Event()
    world.model.will(type(call)(**vars(call) | {"hold": go}))
    task = await send(world, "event-1")
    await eventually(lambda: world.model.requests)
    if when == "after":
        go.set()
        await world.once(task, lambda now: now["hold"] == "wait" or now["status"] == "waiting")

    await send(world, "event-2: yes", origin=STRANGER)
    go.set()
    task = await world.outcome(task)

    [result] = world.results(task)
    assert (task["status"], events_read(world)) == ("done", ["event-1", "event-2"])
    assert "event came" in result["text"] and "yes" not in result["text"]
    assert not (await host.tasks.approvals())["items"]


async def test_a_sleeping_sub_agent_is_woken_and_is_not_shown_the_event(world, host):
    world.configure('delegate = true\ngates.allow = ["delegate"]')
    world.model.will(use("delegate", {"prompt": "Help."}), use("wait", {"seconds": 9999}))
    await send(world, "event-1")
    await eventually(lambda: world.sql("SELECT 1 FROM tasks WHERE hold = 'wait'"))

    task = await turn(world, "event-2")

    assert "event-2" not in world.model.requests[2].prompt
    assert (task["status"], events_read(world)) == ("done", ["event-1", "event-2"])


async def test_too_many_waiting_events_and_another_model_are_refused(world, host):
    world.configure('queue_limit = 2\n[models."mock:n"]\nprice = { input = 1, output = 1 }')
    world.model.will(use("fs__write", {"path": "a", "content": "x"}))
    await turn(world, "event-1")

    with pytest.raises(Conflict, match="keeps the model"):
        await send(world, "x", model="mock:n")
    await send(world, "event-2", model="mock:m")
    await send(world, "event-3")
    with pytest.raises(Busy, match="2 events"):
        await send(world, "event-4")


async def test_tasks_show_their_key_and_thread_and_are_filtered_by_them(world, host):
    await turn(world, "x", thread="a/b#1", origin={"trigger": "hook", "key": "hook/repo/1"})
    await turn(world, "x", thread=None, origin={"trigger": "hook", "key": "hook/1"})
    await turn(world, "x", thread=None, origin={"trigger": "nightly", "key": "nightly/"})

    async def listed(**filters):
        return [(task["key"], task["thread"]) for task in (await host.tasks.page(**filters))["items"]]

    assert await listed() == [(None, None), ("1", None), ("repo/1", "a/b#1")]
    assert await listed(key="1") == [("1", None)]
    assert await listed(thread="a/b#1") == await listed(key="repo/1") == [("repo/1", "a/b#1")]


async def test_pruning_spares_a_task_that_sleeps_or_asks_and_a_pruned_thread_starts_afresh(world, host):
    world.configure("questions = true")
    world.model.will(use("wait", {"seconds": 9999}), use("ask_user", {"question": "May I?"}))
    await world.once(await send(world, "x", "sleeps"), lambda now: now["hold"] == "wait")
    await turn(world, "x", thread="asks")
    old = await turn(world, "event-1")
    world.sql("UPDATE tasks SET updated_at = 1")

    pruned = await prune(host.store, host.outputs, world.places, days=1)
    new = await turn(world, "event-2")

    assert (pruned.tasks, events_read(world)) == (1, ["event-2"]) and new["id"] != old["id"]
    assert world.sql("SELECT thread FROM tasks ORDER BY n") == [("sleeps",), ("asks",), ("t",)]


@pytest.mark.parametrize(("window", "usd"), [(12_000, 5), (200_000, 0.1)])
async def test_a_long_thread_outgrows_neither_the_window_nor_an_allowance(world, host, window, usd):
    world.configure(f"budget = {{ usd = {usd}, output_tokens = 500 }}\nverify.rubric = 'Any.'", window=window)
    world.model.script = lambda request: say("PASS")

    for number in range(25):
        task = await turn(world, prompt := f"event-{number} {OPEN}{'words ' * 700}{CLOSE}")
        assert task["status"] == "done", (number, task["reason"])
        assert prompt in world.model.requests[-2].prompt

    assert world.events(task, "compacted") and not world.model.rejections
    assert "words" not in re.sub(f"{OPEN}[^{CLOSE}]*{CLOSE}", "", world.model.requests[-2].prompt)


async def test_a_backlog_is_read_in_parts_and_one_huge_event_does_not_end_the_thread(world, host):
    world.configure(window=12_000)
    world.model.will(use("fs__write", {"path": "a", "content": "x"}))
    task = await turn(world, "event-0")
    prompts = [f"event-{number} {'words ' * 1000}." for number in range(1, 9)]
    for prompt in [*prompts, f"event-9 {'words ' * 20_000}"]:
        await send(world, prompt)

    task = await world.decide(task)

    steps = [request.prompt for request in world.model.requests if request.may_call]
    assert all(any(prompt in step for step in steps) for prompt in prompts)
    assert (task["status"], task["events_waiting"], events_read(world)[-1]) == ("done", 0, "event-9")


@pytest.mark.parametrize("room", range(80, 400, 13))
def test_shortening_leaves_a_strangers_words_in_their_brackets(room):
    text = " ours ".join(f"{OPEN}{'x' * size}{CLOSE}" for size in (70, 300, 5, 90, 40))

    short = shortened(text, room)

    assert len(short) < len(text) and shortened(short, room) == short
    assert not set(re.sub(f"{OPEN}x*{CLOSE}", "", short)) & {"x", OPEN, CLOSE}


def test_submit_waits_for_its_own_event_and_says_when_that_is_held_up(world):
    world.serve()
    world.model.will(use("fs__list"), say("One."), say("Two."), use("fs__write", {"path": "a", "content": "x"}))

    first, second, third = (world.cli("submit", "Go.", "--thread", "t", "--wait") for _ in range(3))
    fourth = world.cli("submit", "Go on.", "--thread", "t")

    assert (first.stdout, second.stdout, third.returncode) == ("One.\n", "Two.\n", 4)
    assert "fs__list" in first.stderr and "fs__list" not in second.stderr
    assert "1 event to read" in fourth.stderr
    assert fourth.stdout[:8] in world.cli("list", "--thread", "t").stdout
    assert "Go on." in world.cli("log", fourth.stdout.strip()).stdout
    assert world.cli("submit", "Go.", "--thread", " ").returncode == 2
