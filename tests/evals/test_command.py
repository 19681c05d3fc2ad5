"""`treadle eval`, as a process."""

import json
import os
import pty
import signal
import subprocess
import threading
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from support.model_api import say
from support.replaying import in_process
from support.world import until

SUITE = '[[case]]\nname = "one <&>"\nprompt = "Do it."\nexpect.contains = ["right"]\n'


@pytest.fixture(autouse=True)
def suite(world):
    (world.workspace / "suite.toml").write_text(SUITE)


def test_two_models_side_by_side_with_junit_and_the_threshold(world):
    world.configure('[models."mock:weak"]\nprice = { input = 1, output = 1 }', api="openai")
    world.model.script = lambda request: say("\x1b[2J wrong" if request.model == "weak" else "right")
    models = ["--model", "mock:m", "--model", "mock:weak"]

    done = world.cli("eval", ".", "-n", "5", *models, "--threshold", "80%", "--junit", "out/junit.xml")

    rows = [" ".join(row.split()) for row in done.stdout.splitlines()]
    assert done.returncode == 1, done.stderr
    assert rows[1].startswith("one <&> mock:m 5/5 100% 57% to 100% 1.0")
    assert rows[2].startswith("mock:weak 0/5 0% 0% to 43% 1.0")
    assert "5 × one <&> (mock:weak): the answer lacks 'right'" in done.stdout
    assert "mock:weak against mock:m: -100 points (-100 to -39)" in done.stdout
    assert rows[-1] == "Under the threshold of 80%." and "10/10 runs" in done.stderr
    suites = ElementTree.parse(world.workspace / "out" / "junit.xml").getroot()
    assert [(each.get("tests"), each.get("failures")) for each in suites] == [("5", "0"), ("5", "5")]
    assert len(suites.findall("*/testcase/failure")) == 5 and suites[0][0].get("name") == "one <&> #1"


def test_a_terminal_gets_a_bar_and_a_rate_at_the_threshold_passes(world):
    world.model.will(say("right"), say("wrong"))
    ours, theirs = pty.openpty()
    arguments = ["eval", "suite.toml", "-n", "2", "--threshold", "0.5", "--json"]
    process = world.start(*arguments, stdout=subprocess.PIPE, stderr=theirs, env=world.env | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk

    report = json.loads(process.communicate()[0])
    assert (process.returncode, report["ok"], report["variants"][0]["pass_rate"]) == (0, True, 0.5)
    assert b"2/2" in shown and b"1 passed" in shown and b"2/2 runs" not in shown


def test_an_interrupted_eval_reports_what_it_has_and_leaves_nothing_running(world):
    world.model.will(say("right"), say("right", hold=threading.Event()))
    process = world.start("eval", ".", "-n", "5", "-j", "1", "--json", stdout=subprocess.PIPE)
    until(lambda: len(world.model.requests) == 2)

    process.send_signal(signal.SIGINT)

    report = json.loads(process.communicate()[0])
    assert (process.returncode, report["variants"][0]["passed"], report["unfinished"]) == (130, 1, 4)
    assert world.sql("SELECT status FROM tasks ORDER BY n") == [("done",), ("cancelled",)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--threshold", "80"], "such as 80%"),
        (["--max-usd", "nan"], "not a number from 0 to"),
        (["--model", "mock:m", "--model", ""], "it is empty"),
        (["--agent", ""], "it is empty"),
        (["--case", "two"], "No case matches 'two'"),
        (["-n", "1000000"], "over the limit"),
        (["--junit", "/dev/null/junit.xml"], "Cannot write"),
    ],
)
async def test_bad_usage_is_refused_before_anything_is_spent(world, arguments, cause):
    done = await in_process(world, "eval", str(world.workspace), *arguments)

    assert (done.exit_code, world.model.requests) == (2, [])
    assert cause in done.stderr
