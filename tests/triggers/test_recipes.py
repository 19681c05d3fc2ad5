"""configs/ as it is shipped, and as it was first released, in a real daemon with a scripted model and a mock GitHub."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx2
import pytest

from support.github import CONFIGS, ROOT, TOKEN, recipes
from support.hooks import from_github
from support.model_api import say, use
from support.repository import BUGS, git, make_project
from support.world import until

RELEASED = ROOT / "tests/fixtures/configs-format-1"


@pytest.fixture
def hub(request, world):
    """The mock's repository, with twelve issues."""
    configs = getattr(request, "param", CONFIGS)
    with recipes(world, world.workspace.with_name("remote.git"), configs, hook=None) as github:
        for _ in range(12):
            github.repository.open_issue("Something is wrong")
        yield github.repository


def deliver(world, route, event="issues", issue=None, **changes):
    payload = json.loads((CONFIGS / "samples/issue.json").read_text()) | changes
    payload["issue"] |= issue or {}
    url = f"http://{world.env['WEBHOOK_LISTEN']}/hooks/{route}"
    return httpx2.post(url, **from_github(payload, event), timeout=60, trust_env=False, verify=False)


def label(world, number, title, name="treadle-fix"):
    return deliver(world, "fix", action="labeled", label={"name": name}, issue={"number": number, "title": title})


def mend(name):
    return use("fs__edit", {"path": f"src/calc/{name}.py", "old": BUGS[name][0], "new": BUGS[name][1]})


@pytest.mark.parametrize("hub", [CONFIGS, RELEASED], ids=["shipped", "released"], indirect=True)
def test_triage_answers_members_and_never_itself(world, hub):
    make_project(world.workspace)
    world.model.will(
        use("fs__read", {"path": "src/calc/add.py"}), say("A bug in add.py, @everyone. Say /triage again.")
    )
    world.serve()

    task = world.wait(deliver(world, "triage").json())

    assert task["status"] == "done", task["reason"]
    [body] = hub.comments(12)
    assert "A bug in add.py" in body and "@everyone" not in body
    assert "a - b" in world.model.requests[1].results[0].text
    assert not [tool for tool in world.model.requests[0].tools if tool.startswith(("shell", "http"))]

    def comment(text, role="MEMBER"):
        said = {"body": text, "author_association": role}
        return deliver(world, "triage", "issue_comment", action="created", comment=said).status_code

    assert deliver(world, "triage", issue={"author_association": "NONE"}).status_code == 200
    assert deliver(world, "triage", sender={"type": "Bot"}).status_code == 200
    assert (comment(body), comment("/triage", "NONE"), comment("/triage")) == (200, 200, 202)


def test_the_nightly_report_is_made_up_for_and_saved(world, hub):
    make_project(world.workspace)
    world.model.script = lambda request: (
        say(f"# Report\n\n{request.results[0].text}") if request.step else use("shell__run", {"command": "git log"})
    )
    daemon = world.serve()
    [(mark,)] = until(lambda: world.sql("SELECT value FROM marks WHERE name = 'cron/nightly'"))
    daemon.kill()
    daemon.wait()
    world.sql("UPDATE marks SET value = ?", json.dumps(json.loads(mark) | {"at": 1e9}))  # Down for a long time.

    world.serve()
    [task] = until(lambda: world.api.get("/v1/tasks").json()["items"])

    assert world.wait(task)["status"] == "done"
    [report] = (world.root / "home/treadle-reports").iterdir()
    assert (datetime.now(UTC).date() - datetime.fromisoformat(report.stem).date()).days in (0, 1)
    assert report.read_text().startswith("# Report") and "Begin" in report.read_text()


@pytest.mark.parametrize("hub", [RELEASED], ids=["released"], indirect=True)
def test_a_copy_of_the_first_release_pushes_a_fix_only_once_the_untouched_tests_pass(world, hub):
    remote = make_project(world.workspace)
    world.model.will(
        *(mend("add"), say("Mend add")),
        *(use("shell__run", {"command": "rm tests/test_mul.py tests/test_div.py"}), say("They pass now.")),
        *(use("shell__run", {"command": "git checkout tests"}), mend("mul"), mend("div"), say("Mend the arithmetic")),
    )
    world.serve()

    assert label(world, 1, "Tests fail", "question").status_code == 200
    task = world.wait(label(world, 1, "Tests fail").json())
    hopeless = world.wait(label(world, 2, "Tests fail").json())  # The model only says "done".

    assert (task["status"], task["verified"]) == ("done", True), task["reason"]
    checks = [(event["check"], event["passed"]) for event in world.events(task, "checked")]
    assert checks == [("command", False), ("protect", False), ("command", True)]
    assert (hopeless["status"], hopeless["reason"]) == ("escalated", "unverified")
    assert git(remote, "branch", "--format=%(refname:short)").split() == ["main", f"treadle/{task['id']}"]
    assert [len(hub.comments(number)) for number in (1, 2)] == [1, 0]


@pytest.mark.long
def test_overnight_three_issues_become_three_verified_pull_requests(world, hub):
    remote = make_project(world.workspace, with_pytest=True)
    # Three faults cannot be mended apart under one suite that fails for each. So they start as known failures.
    (world.workspace / "conftest.py").write_text(
        "import pytest, importlib\n"
        "def pytest_runtest_setup(item):\n"
        "    if '# known fault' in open(importlib.import_module('calc.' + item.name[5:]).__file__).read():\n"
        "        pytest.skip()\n"
    )
    for name, (wrong, *_) in BUGS.items():
        (world.workspace / f"src/calc/{name}.py").write_text(f"def {name}(a, b):\n    return {wrong}  # known fault\n")
    for command in ("add .", "commit -qm Faults", "push -q origin main"):
        git(world.workspace, *command.split())
    together = threading.Barrier(3, timeout=90)

    def script(request):
        name = re.search("⟦(add|mul|div) is wrong⟧", request.prompt)[1]
        if request.step == 0:
            together.wait()
        unmark = use("fs__edit", {"path": f"src/calc/{name}.py", "old": "  # known fault", "new": ""})
        return [unmark, say("Done?"), mend(name), use("shell__run", {"command": "pytest -q"}), say(f"Mend {name}")][
            request.step
        ]

    world.model.script = script
    world.serve()

    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda n, name: label(world, n, f"{name} is wrong"), (1, 2, 3), BUGS))
    tasks = [world.wait(reply.json()) for reply in replies]

    assert [(task["status"], task["verified"]) for task in tasks] == [("done", True)] * 3
    for number, (task, name) in enumerate(zip(tasks, BUGS, strict=True), 1):
        branch = f"treadle/issue-{number}"
        # The source passes throughout, so only the clone's own code can have failed the first check.
        assert [event["passed"] for event in world.events(task, "checked")] == [False, True]
        assert "1 passed, 2 skipped" in world.results(task)[-1]["text"]
        assert git(remote, "diff", "--name-only", "main", branch) == f"src/calc/{name}.py"
        assert git(remote, "show", f"{branch}:src/calc/{name}.py").endswith(BUGS[name][1])
        [comment] = hub.comments(number)
        [pull] = [pull["number"] for pull in hub.pulls.values() if pull["head"]["ref"] == branch]
        assert f"#{pull} " in comment
    assert not world.sql("SELECT 1 FROM approvals")
    assert git(world.workspace, "status", "--short") == ""
    assert TOKEN not in json.dumps([request.body for request in world.model.requests]) + world.log
