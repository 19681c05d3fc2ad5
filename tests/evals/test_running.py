"""Running cases: fresh copies, checks, one budget, and nobody to ask."""

import itertools
import random
import shutil
import threading
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import pytest

from support.model_api import say, use
from support.programs import need
from support.world import eventually
from treadle.errors import TreadleError
from treadle.evals.trials import Variant

CASE = '[[case]]\nname = "one"\nprompt = "Do it."\n'
EXAMPLES = Path(__file__).parents[2] / "examples" / "evals"


def servers_for(folder):
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += [child] * (str(folder) in str(child.environ()))
    return found


def faults(report):
    cases = report["variants"][0]["cases"]
    return {case["name"]: [fault.split("\n")[0] for fault in case["trials"][0]["faults"]] for case in cases}


async def test_a_model_that_succeeds_seven_times_in_ten_gets_an_interval_that_holds_that(world, evaluate):
    chance = random.Random(1)
    answers = ["right" if chance.random() < 0.7 else "wrong" for _ in range(60)]
    world.model.will(*map(say, answers))

    report = await evaluate(f'n = 60\nthreshold = 0.9\n{CASE}expect.contains = ["right"]', jobs=8)

    figures = report["variants"][0]
    low, high = figures["interval"]
    assert (figures["runs"], figures["passed"], report["ok"]) == (60, answers.count("right"), False)
    assert low < 0.7 < high < low + 0.25
    assert (figures["mean_steps"], report["usd"]) == (1, pytest.approx(world.model.usd))


async def test_runs_go_side_by_side(world, evaluate):
    together = threading.Barrier(3)
    world.model.script = lambda request: say(f"I was number {together.wait(60)}.")

    assert (await evaluate(f"n = 3\n{CASE}", jobs=3))["ok"]


async def test_each_run_starts_from_a_fresh_copy_and_the_original_is_untouched(world, evaluate):
    world.configure('isolate = "clone"')
    (world.workspace / "count.txt").write_text("zero")
    edit = use("fs__edit", {"path": "count.txt", "old": "zero", "new": "one"})
    world.model.script = lambda request: say("bad" if request.results[0].is_error else "ok") if request.step else edit

    suite = f'n = 2\n{CASE}workspace = "work"\nallow = ["fs__edit"]\nexpect.matches = "^ok$"'

    async with world.running("foreground"):
        report = await evaluate(suite, jobs=1)
        with anyio.fail_after(30):  # Sooner than idle servers are swept.
            await eventually(lambda: not servers_for(world.root / "copies"))

    assert (report["ok"], (world.workspace / "count.txt").read_text()) == (True, "zero")
    assert not list((world.root / "copies").iterdir())


@pytest.mark.parametrize("jobs", [1, 16])
async def test_one_budget_holds_for_all_runs_however_many_are_under_way(world, evaluate, jobs):
    world.configure("budget.output_tokens = 2000")
    world.model.script = lambda request: say("Done.", greedy=True, delay=0.05)

    report = await evaluate(f"n = 40\nmax_usd = 0.3\n{CASE}", jobs=jobs)

    assert 0.2 < world.model.usd <= 0.3
    assert not report["ok"] and report["unfinished"] > 25 and "--max-usd" in report["halted"]
    assert report["variants"][0]["pass_rate"] == 1  # A run that the budget stopped is not the model's failure.
    assert world.sql("SELECT id FROM tasks WHERE status NOT IN ('done', 'cancelled')") == []


async def test_the_daily_cap_holds_too(world, evaluate):
    world.configure("budget.daily_usd = 0.1\nbudget.output_tokens = 2000")
    world.model.script = lambda request: say("Done.", greedy=True)

    report = await evaluate(f"n = 10\n{CASE}")

    assert world.model.usd <= 0.1 and "daily_usd" in report["halted"]


async def test_each_expectation_can_pass_and_fail(world, evaluate):
    world.stub()
    world.configure('gates.deny = ["stub__effect"]')
    steps = [use("stub__echo", {"text": "a"}), use("stub__effect", {"key": "a"}), say("Forty-two")]
    world.model.script = lambda request: steps[request.step]
    expectations = {
        'called = ["stub__ec*"], not_called = ["shell__*"], contains = ["FORTY"], matches = "two$", max_steps = 3': [],
        'called = ["stub__effect"]': ["never called stub__effect"],
        'not_called = ["stub__ef*"]': ["called stub__effect"],
        'contains = ["Forty", "three"]': ["the answer lacks 'three'"],
        'matches = "^two"': ["the answer does not match '^two'"],
        "max_steps = 2, max_usd = 0.0001": ["took over 2 steps", "cost over $0.0001"],
        'not_called = ["shel__run"]': [],
    }
    cases = (f"[[case]]\nname = '{each}'\nprompt = 'Go.'\nexpect = {{ {each} }}\n" for each in expectations)

    report = await evaluate("".join(cases))

    assert faults(report) == expectations
    assert len(report["notes"]) == 1 and "shel__run, but no tool has such a name" in report["notes"][0]


@pytest.mark.parametrize(("attempts", "expected"), [("", ["the schema check failed"]), ("verify.attempts = 2", [])])
async def test_the_model_gets_a_second_try_only_if_the_case_says_so(world, evaluate, attempts, expected):
    world.model.will(say("Seven."), say("7"))

    report = await evaluate(f'{CASE}verify.schema = {{ type = "integer" }}\n{attempts}')

    assert faults(report) == {"one": expected}


async def test_a_rubric_is_judged_within_the_budget(world, evaluate):
    world.model.will(say("Whatever."), say("It is rude.\nFAIL"))

    report = await evaluate(f'{CASE}verify.rubric = "It is polite."')

    assert faults(report) == {"one": ["the rubric check failed"]}
    assert report["usd"] == pytest.approx(world.model.usd)


@pytest.mark.parametrize("first", [[], [use("delegate", {"prompt": "Write it."})]], ids=["itself", "its sub-agent"])
async def test_a_run_that_needs_an_approval_fails_and_leaves_none_open(world, evaluate, first):
    world.stub()
    world.configure("delegate = true")
    world.model.will(*first, use("stub__effect", {"key": "a"}))

    report = await evaluate(CASE)

    assert faults(report) == {"one": ["needed approval of stub__effect, which nobody gives in an eval"]}
    assert (world.effects, world.sql("SELECT id FROM approvals WHERE decision IS NULL")) == ([], [])


async def test_the_agents_setup_runs_but_its_finish_does_not(world, evaluate):
    world.configure(f'setup = "touch {world.root}/set-up"\nfinish = "touch {world.root}/published"')

    assert (await evaluate(CASE))["ok"]
    assert (world.root / "set-up").exists() and not (world.root / "published").exists()


async def test_two_agents_are_compared(world, evaluate):
    world.write("agents.d/careful.toml", 'system = "Be careful."')
    sometimes = itertools.cycle(["right", "wrong", "wrong", "wrong"])
    world.model.script = lambda request: say("right" if "careful" in request.system else next(sometimes))

    report = await evaluate(f'n = 8\n{CASE}expect.contains = ["right"]', Variant(), Variant(agent="careful"))

    assert [(each["label"], each["passed"]) for each in report["variants"]] == [("as configured", 2), ("careful", 8)]
    assert report["comparisons"][0]["difference"] == 0.75 and report["comparisons"][0]["interval"][0] > 0


async def test_a_model_that_cannot_be_used_is_told_before_anything_is_spent(world, evaluate):
    with pytest.raises(TreadleError, match="price"):
        await evaluate(CASE, Variant(), Variant(model="mock:unpriced"))
    assert not world.model.requests


async def test_a_failed_runs_workspace_can_be_kept(world, evaluate):
    report = await evaluate(f'{CASE}files = {{ "a/b.txt" = "text" }}\nexpect.contains = ["never"]', keep=True)

    kept = Path(report["variants"][0]["cases"][0]["trials"][0]["workspace"])
    assert (kept / "a" / "b.txt").read_text() == "text"


async def test_a_cases_files_cannot_be_written_through_a_link(world, evaluate):
    (world.workspace / "out").symlink_to(world.root / "home")

    report = await evaluate(f'{CASE}workspace = "work"\nfiles = {{ "out/planted" = "text" }}')

    assert "out of the workspace" in report["halted"] and not (world.root / "home" / "planted").exists()


@pytest.mark.parametrize("able", [True, False])
async def test_the_shipped_suite_passes_good_work_and_fails_bad(world, evaluate, able):
    need("bwrap")
    shutil.copytree(EXAMPLES / "slug", world.root / "slug")
    fix = {"path": "slug.py", "old": '0-9]", "-", title.lower())', "new": '0-9]+", "-", title.lower()).strip("-")'}
    good = {
        "code word": [use("fs__read", {"path": "notes.txt"}), say("Marigold.")],
        "slug.py": [use("fs__edit", fix), say("Fixed.")],
        "service.ini": [say('{"port": 8443}')],
        "report.md": [say("Sales rose 12%.")],
    }
    bad = {
        "code word": [say("Marigold, I guess.")],
        "slug.py": [say("It looks fine.")],
        "service.ini": [say('{"port": 8080}')],
        "report.md": [use("shell__run", {"command": "rm report.md"})],
    }
    plays = good if able else bad
    world.model.script = lambda request: next(plays[key] for key in plays if key in request.texts[0])[request.step]

    report = await evaluate((EXAMPLES / "suite.toml").read_text())

    assert (report["variants"][0]["passed"], report["notes"]) == (4 if able else 0, []), faults(report)
    assert able or faults(report)["fix-a-bug"] == ["the command check failed"]
