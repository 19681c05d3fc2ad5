"""Model, tools, results, repeat."""

import re

import pytest

from support.model_api import fail, say, use, use_all

BOTH = pytest.mark.parametrize("api", ["anthropic", "openai"])

USUAL_TOOLS = {
    *("fs__read", "fs__list", "fs__search", "fs__write", "fs__edit", "http__get", "http__send"),
    *("shell__run", "shell__output", "shell__input", "read_output", "give_up", "wait", "ask_user"),
}


@BOTH
async def test_a_task_reads_a_file_and_answers(world, api):
    world.configure(api=api)
    (world.workspace / "notes.txt").write_text("the word is heron\n")
    world.model.will(use("fs__read", {"path": "notes.txt"}, thinking="Look first."), say("It is heron."))

    task = await world.run("What is the word?")

    assert (task["status"], task["result"], task["verified"]) == ("done", "It is heron.", None)
    assert "heron" in world.model.requests[1].results[0].text
    assert set(world.model.requests[0].tools) == USUAL_TOOLS
    assert task["usage"] == {"steps": 2, "tokens": world.model.tokens, "usd": pytest.approx(world.model.usd)}


@BOTH
async def test_bad_calls_go_back_to_the_model_and_run_nothing(world, api):
    world.stub()
    world.configure('gates.allow = ["stub__*"]', api=api)
    calls = [("stub__efect", {"key": "a"}), ("stub__effect", {"key": 1}), ("stub__effect", '{"key": "a",}')]
    world.model.will(use_all(calls), say("Sorry."))

    task = await world.run()

    unknown, mistyped, malformed = world.results(task)
    assert "Did you mean stub__effect" in unknown["text"]
    assert "$.key: 1 is not of type 'string'" in mistyped["text"]
    assert "JSON object" in malformed["text"]
    assert all(result["is_error"] for result in (unknown, mistyped, malformed))
    assert (task["status"], world.effects) == ("done", [])


async def test_reads_run_side_by_side_and_writes_in_order(world):
    world.stub()
    world.configure('gates.allow = ["stub__effect"]')
    reads = [("stub__wait", {"seconds": 1}), ("stub__echo", {"text": "quick"})]
    writes = [("stub__effect", {"key": "slow", "seconds": 0.2}), ("stub__effect", {"key": "quick"})]
    world.model.will(use_all(reads + writes), say("Done."))

    task = await world.run()

    story = [(event["type"], event["tool"]) for event in world.events(task, "tool_started", "tool_finished")]
    assert story[:2] == [("tool_finished", "stub__echo"), ("tool_finished", "stub__wait")]
    assert story[2:] == [("tool_started", "stub__effect"), ("tool_finished", "stub__effect")] * 2
    assert world.effects == ["slow", "quick"]
    assert world.model.requests[1].results[1].text == "quick"


@BOTH
async def test_a_call_that_is_cut_off_never_runs_and_three_end_the_task(world, api):
    world.stub()
    world.configure('gates.allow = ["stub__*"]', api=api)
    world.model.script = lambda request: use("stub__effect", {"key": "looks whole"}, stop="max_tokens")

    task = await world.run()

    assert (task["status"], world.effects, len(world.model.requests)) == ("failed", [], 3)
    assert "output limit" in task["reason"]
    assert "Send less" in world.model.requests[1].results[0].text


@pytest.mark.parametrize(
    ("first", "status", "requests"),
    [
        (say("Done.", stop="stop_sequence"), "done", 1),
        (say("Done.", stop="a_reason_from_the_future"), "done", 1),
        (say("Thinking on", stop="pause_turn"), "done", 2),
        (say("Half an ans", stop="max_tokens"), "done", 2),
        (say("Half an ans", stop="model_context_window_exceeded"), "done", 2),
        (use("stub__effect", {"key": "a"}, stop="schema_enforcement_failed"), "done", 2),
        (use("stub__effect", {"key": "a"}, stop="refusal"), "failed", 1),
        (say("", thinking="Only a thought."), "done", 2),
    ],
    ids=lambda value: getattr(value, "stop", None),
)
async def test_each_stop_reason_has_its_outcome(world, first, status, requests):
    world.stub()
    world.configure('gates.allow = ["stub__*"]')
    world.model.will(first, say("Done."))

    task = await world.run()

    assert (task["status"], len(world.model.requests), world.effects) == (status, requests, [])
    assert task["result"] == ("Done." if status == "done" else None)


@BOTH
async def test_an_empty_answer_is_never_done(world, api):
    world.configure(api=api)
    world.model.script = lambda request: say(" \n")

    task = await world.run()

    assert (task["status"], task["reason"]) == ("failed", "3 replies in a row were empty or invalid")


async def test_a_huge_result_is_clipped_and_its_middle_can_be_found(world):
    world.stub()

    def script(request):
        if request.step == 0:
            return use("stub__big", {"megabytes": 20})
        if request.step == 1:
            output = re.search(r'read_output\(id="(.+?)"\)', request.results[0].text)[1]
            return use_all(
                [("read_output", {"id": output, **how}) for how in ({"pattern": "150000"}, {"offset": 10**7})]
            )
        return say("Found.")

    world.model.script = script
    task = await world.run()

    clipped, (found, page) = world.model.requests[1].results[0].text, world.model.requests[2].results
    kept = world.events(task, "tool_finished")[0]["clipped"]
    whole = (world.state / "outputs" / task["id"] / "out-1.txt").read_text()
    assert len(clipped.encode()) <= 8000 and kept["size"] == len(whole) > 19_000_000
    assert clipped.startswith(whole[:1000]) and clipped.endswith(whole[-1000:]) and kept["path"] in clipped
    assert "150000" in found.text and "150000" not in clipped
    assert page.text.startswith(whole[10**7 : 10**7 + 7000]) and "Go on with offset=" in page.text


async def test_a_turn_of_many_results_has_a_cap(world):
    world.stub()
    world.model.will(use_all([("stub__echo", {"text": str(n), "size": 7900}) for n in range(40)]), say("Done."))

    await world.run()

    results = world.model.requests[1].results
    assert len(results) == 40 and sum(len(result.text.encode()) for result in results) <= 64_000


async def test_pages_of_an_output_join_up_whatever_its_characters(world):
    world.stub()
    text, pages = "né€😀" * 3000, []

    def script(request):
        if request.step == 0:
            return use("stub__echo", {"text": text})
        if request.step == 1:
            return use("read_output", {"id": "out-1"})
        page, _, notice = request.results[0].text.rpartition("\n")
        pages.append(page)
        more = re.search(r"offset=(\d+)", notice)
        return use("read_output", {"id": "out-1", "offset": int(more[1])}) if more else say("Done.")

    world.model.script = script
    await world.run(output_tokens=40_000)

    assert "".join(pages) == text


async def test_a_wrong_key_fails_the_task_with_the_remedy(world):
    world.model.will(fail(401, "invalid key"))

    task = await world.run()

    assert (task["status"], task["usage"]["usd"], len(world.model.requests)) == ("failed", 0, 1)
    assert "key" in task["reason"]


async def test_hundreds_of_tools_become_a_search_and_gates_judge_the_real_tool(world):
    world.stub("many")
    world.configure('gates.allow = ["call_tool"]')
    world.model.will(
        use("search_tools", {"query": "effect"}),
        use("call_tool", {"name": "stub__echo", "arguments": {"text": "hello"}}),
        use("call_tool", {"name": "stub__effect", "arguments": {"key": "a"}}),
    )

    task = await world.run()

    first, second, third = world.model.requests
    assert set(first.tools) == USUAL_TOOLS | {"search_tools", "call_tool"}
    assert first.body["tools"] == third.body["tools"]
    assert second.results[0].text.startswith("stub__effect:") and third.results[0].text == "hello"
    assert (task["status"], task["reason"], world.effects) == ("waiting", "approval of stub__effect", [])
    assert (await world.decide(task))["status"] == "done" and world.effects == ["a"]


async def test_a_tool_that_the_provider_refuses_is_dropped_and_the_call_tried_again(world):
    world.model.will(fail(400, "tools.0.custom.input_schema: JSON schema is invalid"), say("Done."))

    task = await world.run()

    before, after = (request.tools for request in world.model.requests)
    assert (task["status"], after) == ("done", before[1:])


async def test_a_write_whose_server_dies_is_reported_and_not_sent_again(world):
    world.stub("crash")
    world.configure('gates.allow = ["stub__*"]')
    world.model.will(use("stub__crash", {"key": "once"}), use("stub__echo", {"text": "back"}), say("Done."))

    task = await world.run()

    lost, later = world.results(task)
    assert lost["is_error"] and later["text"] == "back" and world.effects == ["once"]


@pytest.mark.parametrize("leaves_a_file", [False, True])
async def test_a_task_whose_workspace_has_gone_pays_for_no_more_steps(world, leaves_a_file):
    task = await world.run()
    world.workspace.rmdir()
    if leaves_a_file:
        world.workspace.touch()

    task = await world.resume(task, "More.")

    assert (task["status"], len(world.model.requests)) == ("failed", 1) and "is not a folder" in task["reason"]


async def test_a_workspace_may_be_a_top_level_folder(world):
    assert (await world.run(origin={"workspace": "/tmp"}))["status"] == "done"


@pytest.mark.parametrize("limit", ["treadle.toml", "agents.d/single.toml"])
async def test_a_task_that_waits_for_a_worker_starts_when_one_is_free_and_not_at_the_next_poll(
    world, monkeypatch, limit
):
    monkeypatch.setattr("treadle.dispatch.local.BUSY_POLL_SECONDS", 3600)
    monkeypatch.setattr("treadle.dispatch.local.IDLE_POLL_SECONDS", 3600)
    world.configure("concurrency = 1" if limit == "treadle.toml" else "")
    world.write("agents.d/single.toml", "" if limit == "treadle.toml" else "concurrency = 1")
    world.model.script = lambda request: say("Done.")
    async with world.running("visitor"):
        tasks = [await world.submit(agent="single") for _ in range(3)]

    async with world.running():
        assert [(await world.outcome(task))["status"] for task in tasks] == ["done"] * 3
