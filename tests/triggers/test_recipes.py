"""configs/ as it is shipped, in a real daemon, with a scripted model and a mock GitHub."""

import http.server
import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import pytest

from support.hooks import SECRET, from_github
from support.model_api import say, use
from support.programs import need
from support.repository import BUGS, git, make_project
from support.world import KEY, free_port, until

CONFIGS = Path(__file__).parents[2] / "configs"
TOKEN = "github-token-for-loopback"


class GitHub(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        if allowed := self.headers["Authorization"] == f"Bearer {TOKEN}":
            self.server.comments.append((self.path, body))
        self.send_response(201 if allowed else 401)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def comments(world):
    need("bwrap")
    shutil.copytree(CONFIGS, world.config, dirs_exist_ok=True)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.comments = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        world.env |= {
            "PROJECT_DIR": str(world.workspace),
            "WEBHOOK_LISTEN": f"127.0.0.1:{free_port()}",
            "GITHUB_WEBHOOK_SECRET": SECRET,
            "GITHUB_TOKEN": TOKEN,
            "GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}",
        }
        with (world.config / "treadle.toml").open("a") as file:
            file.write(f'[providers.anthropic]\napi = "anthropic"\nbase_url = "{world.model.url}"\napi_key = "{KEY}"\n')
        yield server.comments
        server.shutdown()


def deliver(world, route, event="issues", issue=None, **changes):
    payload = json.loads((CONFIGS / "samples/issue.json").read_text()) | changes
    payload["issue"] |= issue or {}
    url = f"http://{world.env['WEBHOOK_LISTEN']}/hooks/{route}"
    return httpx2.post(url, **from_github(payload, event), timeout=60, trust_env=False, verify=False)


def label(world, number, title, name="treadle-fix"):
    return deliver(world, "fix", action="labeled", label={"name": name}, issue={"number": number, "title": title})


def mend(name):
    return use("fs__edit", {"path": f"src/calc/{name}.py", "old": BUGS[name][0], "new": BUGS[name][1]})


def test_triage_answers_members_and_never_itself(world, comments):
    make_project(world.workspace)
    world.model.will(
        use("fs__read", {"path": "src/calc/add.py"}), say("A bug in add.py, @everyone. Say /triage again.")
    )
    world.serve()

    task = world.wait(deliver(world, "triage").json())

    assert task["status"] == "done", task["reason"]
    [(path, body)] = comments
    assert path == "/repos/example/calc/issues/12/comments"
    assert "A bug in add.py" in body and "@everyone" not in body
    assert "a - b" in world.model.requests[1].results[0].text
    assert not [tool for tool in world.model.requests[0].tools if tool.startswith(("shell", "http"))]

    def comment(text, role="MEMBER"):
        said = {"body": text, "author_association": role}
        return deliver(world, "triage", "issue_comment", action="created", comment=said).status_code

    assert deliver(world, "triage", issue={"author_association": "NONE"}).status_code == 200
    assert deliver(world, "triage", sender={"type": "Bot"}).status_code == 200
    assert (comment(body), comment("/triage", "NONE"), comment("/triage")) == (200, 200, 202)


def test_the_nightly_report_is_made_up_for_and_saved(world, comments):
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


def test_a_fix_is_pushed_only_once_the_untouched_tests_pass(world, comments):
    remote = make_project(world.workspace, with_pytest=True)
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
    assert len(comments) == 1


def test_overnight_three_issues_become_three_verified_branches_and_three_comments(world, comments):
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
    assert len(comments) == 3
    for number, (task, name) in enumerate(zip(tasks, BUGS, strict=True), 1):
        branch = f"treadle/{task['id']}"
        # The source passes throughout, so only the clone's own code can have failed the first check.
        assert [event["passed"] for event in world.events(task, "checked")] == [False, True]
        assert "1 passed, 2 skipped" in world.results(task)[-1]["text"]
        assert git(remote, "diff", "--name-only", "main", branch) == f"src/calc/{name}.py"
        assert git(remote, "show", f"{branch}:src/calc/{name}.py").endswith(BUGS[name][1])
        assert branch in dict(comments)[f"/repos/example/calc/issues/{number}/comments"]
    assert not world.sql("SELECT 1 FROM approvals")
    assert git(world.workspace, "status", "--short") == ""
    assert TOKEN not in json.dumps([request.body for request in world.model.requests]) + world.log
