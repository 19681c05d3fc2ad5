"""A task whose model is down, out of credit or retired goes on with another, and loses nothing."""

import pytest

from support.model_api import PRICE, ModelAPI, fail, say, use
from support.replaying import in_process
from support.world import eventually
from treadle.evals import suite
from treadle.evals.trials import Evaluation, Evaluator, Variant

NO_CREDIT = fail(402, "Your credit balance is too low.")
RETIRED = fail(404, "The model `m` does not exist.", code="model_not_found")


def down(request):
    return fail(529)


@pytest.fixture
def spare(world):
    """A second provider, in another wire format. `spare.configure` makes its model the fallback."""
    world.stub()
    with ModelAPI() as api:

        def configure(toml="", fallback='["spare:s"]', window=200_000):
            api.window, price = window, ", ".join(f"{kind} = {rate}" for kind, rate in PRICE.items())
            world.configure(
                f'fallback = {fallback}\n{toml}\n[providers.spare]\napi = "openai"\nbase_url = "{api.url}/v1"\n'
                + "".join(f'[models."spare:{n}"]\ncontext_window = {window}\nprice = {{ {price} }}\n' for n in "st")
            )

        api.configure = configure
        configure()
        yield api
    assert not api.rejections


def moves(world, task):
    return [(event["model"]["name"], event["cause"]) for event in world.events(task, "fell_back")]


@pytest.mark.parametrize(("refusal", "cause"), [(NO_CREDIT, "no_credit"), (RETIRED, "model_gone")])
async def test_the_fallback_takes_over_at_once_with_the_task_its_progress_and_its_budget(world, spare, refusal, cause):
    spare.configure('gates.allow = ["stub__effect"]')
    read = use("stub__echo", {"text": "seven herons"}, text="I will count first.", thinking="Hm.")
    world.model.will(read, use("stub__effect", {"key": "sent"}), refusal)
    spare.will(use("stub__echo", {"text": "more"}), say("Done."))

    task = await world.run("Count the herons.")

    assert (task["result"], task["model"], task["fell_back_from"]) == ("Done.", "spare:s", "mock:m")
    assert (moves(world, task), world.effects) == ([("spare:s", cause)], ["sent"])
    told = spare.requests[0].prompt
    assert told.startswith("Count the herons.") and "seven herons" in told and "I will count first." in told
    assert 'stub__effect {"key": "sent"}' in told.partition("have been made already")[2]
    assert task["usage"]["usd"] == pytest.approx(world.model.usd + spare.usd)
    assert "falls back from mock:m to spare:s" in (await in_process(world, "log", task["id"])).stdout


async def test_the_fallback_is_given_the_whole_of_the_skill_in_use(world, spare):
    steps = "".join(f"Step {number}: go on.\n" for number in range(900))
    world.write("skills/long/SKILL.md", f"---\ndescription: Long.\n---\n{steps}")
    world.model.will(use("read_skill", {"name": "long"}), NO_CREDIT)

    await world.run()

    assert spare.requests[0].prompt.count(steps.strip()) == 1


async def test_an_outage_is_waited_out_for_as_long_as_the_agent_says(world, spare):
    spare.configure("fallback_after_seconds = 0.8")
    world.model.will(fail(529), use("stub__echo", {"text": "a"}))
    world.model.script = down

    task = await world.run()

    outage = world.events(task, "fell_back")[0]["at"] - world.events(task, "tool_finished")[0]["at"]
    assert (task["status"], moves(world, task)) == ("done", [("spare:s", "outage")]) and outage >= 0.8


async def test_a_wait_that_the_provider_asks_for_is_not_sat_out_if_it_is_longer(world, spare):
    world.model.will(fail(429, retry_after=600))

    task = await world.run("Count the herons.")

    assert (task["status"], spare.requests[0].texts) == ("done", world.model.requests[0].texts)


async def test_a_task_that_the_breaker_holds_falls_back_without_a_call_of_its_own(world, spare):
    spare.configure("fallback_after_seconds = 0")
    world.model.script = lambda request: fail(529, retry_after=50)
    async with world.running():
        tasks = [await world.run() for _ in range(3)]
        spare.configure("fallback_after_seconds = 0.3")
        tasks.append(await world.run())

    assert [task["status"] for task in tasks] == ["done"] * 4 and len(world.model.requests) == 3


async def test_denials_and_unknown_outcomes_are_told_and_still_bind(world, spare):
    spare.configure('gates.allow = ["stub__effect"]\ngates.deny = ["stub__env"]')
    slow = {"key": "once", "seconds": 600}
    world.model.will(use("stub__env"), use("stub__effect", slow), NO_CREDIT)
    spare.will(use("stub__effect", slow))
    async with world.running():
        task = await world.submit()
        await eventually(lambda: world.effects)
    assert (await world.outcome(task))["reason"] == "outcome_unknown"

    task = await world.resume(task)

    denied, _, unknown = spare.requests[0].prompt.partition("were denied")[2].partition("may or may not have taken")
    assert "stub__env" in denied and '"key": "once"' in unknown
    assert (task["status"], world.effects) == ("waiting", ["once"])


async def test_what_a_person_approved_for_the_task_stays_approved(world, spare):
    world.model.will(use("stub__effect", {"key": "a"}), NO_CREDIT)
    spare.will(use("stub__effect", {"key": "b"}))

    task = await world.decide(await world.run(), always=True)

    assert (task["status"], world.effects) == ("done", ["a", "b"])


async def test_a_long_conversation_is_cut_to_the_fallbacks_window(world, spare):
    spare.configure(window=12_000)
    world.model.will(*(use("stub__echo", {"text": f"<{n}>", "size": 6000}) for n in range(25)), NO_CREDIT)

    task = await world.run()

    (first,) = spare.requests
    assert task["status"] == "done" and first.input_tokens < 6000 and "<24>" in first.prompt


async def test_fallbacks_are_tried_in_order_and_one_that_cannot_be_used_is_told_early_and_skipped(world, spare):
    spare.configure(fallback='["openai:gpt-5.5", "spare:unpriced", "spare:s", "spare:t"]')
    world.model.will(use("stub__echo", {"text": "marker"}), NO_CREDIT)
    spare.will(fail(401))

    task = await world.run()

    no_key, no_price = world.events(task, "task_prepared")[0]["warnings"]
    assert "openai:gpt-5.5 will be skipped" in no_key and "spare:unpriced will be skipped" in no_price
    assert (task["status"], moves(world, task)) == ("done", [("spare:s", "no_credit"), ("spare:t", "refused")])
    assert "marker" in spare.requests[-1].prompt


async def test_with_no_fallback_left_a_task_returns_to_a_model_that_was_only_down(world, spare):
    spare.configure("fallback_after_seconds = 0")
    world.model.will(fail(529), fail(529))
    spare.will(NO_CREDIT)

    task = await world.run()

    assert (task["status"], task["model"], task["fell_back_from"]) == ("done", "mock:m", None)


async def test_when_every_model_is_out_of_credit_the_task_fails_and_a_resume_tries_them_all_again(world, spare):
    world.model.will(NO_CREDIT)
    spare.script = lambda request: NO_CREDIT
    async with world.running():
        failed = await world.run()
        resumed = await world.resume(failed)

    assert (failed["status"], resumed["status"], resumed["model"]) == ("failed", "done", "mock:m")


async def test_a_fallback_keeps_to_the_wire_format_that_it_first_answered_in(world, spare):
    world.model.will(use("stub__echo", {"text": "marker"}, thinking="Hm."), NO_CREDIT)
    spare.will(say("One."), say("Two."))
    task = await world.run()
    settings = (world.config / "treadle.toml").read_text()

    world.write("treadle.toml", settings.replace('api = "openai"', 'api = "openai-responses"'))
    resumed = await world.resume(task, "And again.")

    assert (resumed["result"], [request.api for request in spare.requests]) == ("Two.", ["openai", "openai"])


async def test_a_fallback_that_takes_no_effort_is_refused_once_and_finishes_the_task(world, spare):
    spare.configure('effort = "high"')
    world.model.will(NO_CREDIT)
    spare.will(fail(400, "`reasoning_effort` is not supported with this model"), use("stub__echo", {"text": "a"}))

    task = await world.run()

    assert task["status"] == "done"
    assert [request.body.get("reasoning_effort") for request in spare.requests] == ["high", None, None]


async def test_a_sub_agent_falls_back_by_itself(world, spare):
    spare.configure("delegate = true")
    world.model.will(use("delegate", {"prompt": "Help."}), NO_CREDIT, say("Thanks."))
    spare.will(say("Helped."))

    task = await world.run()

    assert (task["result"], task["model"], world.results(task)[0]["text"]) == ("Thanks.", "mock:m", "Helped.")


@pytest.mark.parametrize(("named", "status"), [("", "done"), ('verify.model = "mock:m"', "failed")])
async def test_a_judge_falls_back_unless_the_operator_named_it(world, spare, named, status):
    spare.configure(f'verify.rubric = "Is polite."\n{named}')
    world.model.will(say("Thanks."), NO_CREDIT)
    spare.will(say("PASS"))

    task = await world.run()

    assert (task["status"], task["model"], len(spare.requests)) == (status, "mock:m", int(status == "done"))


async def test_an_eval_never_falls_back(world, spare):
    world.model.script = lambda request: NO_CREDIT
    path = world.root / "suite.toml"
    path.write_text('[[case]]\nname = "one"\nprompt = "Say done."\nexpect.contains = ["done"]\n')

    async with world.running("foreground") as host:
        await Evaluator(host, Evaluation(suite.load(path), [Variant()]), world.root / "home").run(1)

    assert world.model.requests and not spare.requests


async def test_a_replay_against_another_model_never_falls_back(world, spare):
    task = await world.run()
    world.model.will(NO_CREDIT)

    replayed = await in_process(world, "replay", task["id"], "--model", "mock:m")

    assert "credit" in replayed.stderr and not spare.requests
