"""What an operator's scripts do, with the config folder, commands and routes of the first release, and what they see.

tests/fixtures/answers-format-1.json is what that release itself answered. It was recorded by running, in tests/,

    python -m support.first_release PATH/TO/THAT/RELEASES/treadle > fixtures/answers-format-1.json
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import httpx2

from support.github import ROOT, recipes
from support.hooks import from_github
from support.model_api import say, use
from support.repository import make_project
from support.world import TREADLE, World, free_port, until

RELEASED = ROOT / "tests/fixtures/configs-format-1"
SHORT_TOKEN = "hunter22"
# The operator's own agent. Its hook and its `finish` save what they are given.
CLERK = """
servers = ["stub"]
gates.ask = ["stub__effect"]
finish = 'cat > "$HOME/finish.json"'
[[hooks]]
when = "before"
tool = "stub__effect"
command = ["sh", "-c", 'cat > "$HOME/hook.json"']
"""
PLANS = {
    "Record": [use("stub__effect", {"key": "a"})],
    "Loop": [use("stub__echo", {"text": text}) for text in "abc"],
    "Triage": [use("fs__read", {"path": "src/calc/add.py"})],
}
REPORTS = ("status", "spend", "agents", "triggers", "servers?agent=clerk", "tools?agent=clerk", "approvals")
VARYING = {
    r"(?<![\w.])[0-9a-f]{16}\b": "ID",
    r"\d{4}-\d\d-\d\d(T[\d:.]+(Z|\+00:00))?": "TIME",
    r"127\.0\.0\.1:\d+": "ADDRESS",
}


class Scripts:
    """`seen` has each exit code or status, with the answer, by the line that asked."""

    def __init__(self, world, dashboard):
        self.world, self.seen = world, {}
        self.web = httpx2.Client(base_url=dashboard, trust_env=False, verify=False, timeout=60)

    def note(self, asked, code, answer):
        text = json.dumps([f"{len(self.seen):02} {asked}", answer]).replace(str(self.world.root), "ROOT")
        for pattern, name in VARYING.items():
            text = re.sub(pattern, name, text)
        label, steady = json.loads(text)
        self.seen[label] = {"code": str(code), "answer": steady}
        return answer

    def treadle(self, *arguments):
        done = self.world.cli(*arguments)
        is_json = "--json" in arguments and done.stdout
        return self.note(" ".join(arguments), done.returncode, json.loads(done.stdout) if is_json else done.stdout)

    def curl(self, path, body=None, token=SHORT_TOKEN, **headers):
        method, headers = "GET" if body is None else "POST", {"Authorization": f"Bearer {token}", **headers}
        response = self.web.request(method, path, json=body, headers=headers)
        return self.note(f"{method} {path}", response.status_code, response.json())


def answers_to_the_scripts(world):
    with recipes(world, world.workspace.with_name("remote.git"), RELEASED, hook=None) as github:
        make_project(world.workspace)
        for _ in range(12):
            github.repository.open_issue("Something is wrong")
        address = f"127.0.0.1:{free_port()}"
        with (world.config / "treadle.toml").open("a") as file:
            file.write(f'[dashboard]\nlisten = "{address}"\ntoken = "{SHORT_TOKEN}"\n')
        world.write("agents.d/clerk.toml", CLERK)
        world.stub()
        world.model.script = _follow_the_plan
        scripts = Scripts(world, f"http://{address}")
        with scripts.web:
            _with_no_daemon(scripts)
            world.serve()
            _over_http(scripts)
            _in_a_shell(scripts)
            _from_github(scripts, github.repository)
        return scripts.seen


def _follow_the_plan(request):
    plan = next((plan for word, plan in PLANS.items() if request.texts[0].startswith(word)), ())
    return plan[request.step] if request.step < len(plan) else say("Finished.")


def _with_no_daemon(scripts):
    scripts.treadle("submit", "Greet")
    scripts.treadle("run", "Greet", "--agent", "clerk")


def _over_http(scripts):
    new, key = {"prompt": "Record it", "agent": "clerk", "budget": {"usd": 1}}, {"Idempotency-Key": "week-05"}
    task = scripts.world.wait(scripts.curl("/v1/tasks", new, **key))
    assert scripts.curl("/v1/tasks", new, **key)["id"] == task["id"]
    [approval] = scripts.curl(f"/v1/approvals?task={task['id']}")["items"]
    scripts.curl(f"/v1/approvals/{approval['id']}", {"decision": "approve", "reason": "Fine"})
    scripts.world.wait(task)
    for name in ("hook", "finish"):
        scripts.note(f"given to {name}", 0, json.loads((scripts.world.root / f"home/{name}.json").read_text()))
    scripts.note("effects", 0, scripts.world.effects)
    scripts.curl(f"/v1/approvals/{approval['id']}", {"decision": "deny"})
    scripts.curl(f"/v1/tasks/{task['id']}/cancel", {})
    scripts.curl(f"/v1/tasks/{task['id']}/accounting")
    scripts.curl("/v1/tasks?status=done&limit=1&_=cache-buster")
    scripts.curl("/v1/tasks", {"prompt": " "})
    scripts.curl("/v1/tasks/ffff")
    scripts.curl("/v1/tasks", token="not-the-token")
    scripts.curl("/v1/explain", {"tool": "stub__effect", "agent": "clerk"})
    for path in ("/healthz", *(f"/v1/{report}" for report in REPORTS)):
        scripts.curl(path)


def _in_a_shell(scripts):
    task = scripts.treadle("submit", "Loop", "--agent", "clerk", "--max-steps", "2", "--wait", "--json")
    scripts.treadle("resume", task["id"], "--max-steps", "20", "--wait")
    scripts.treadle("show", task["id"], "--json")
    task = scripts.treadle("submit", "Record more", "--agent", "clerk", "--wait", "--json")
    [approval] = scripts.treadle("approvals", "--json")
    scripts.treadle("deny", approval["id"], "--reason", "Not now", "--json")
    scripts.world.wait(task)
    scripts.treadle("list", "--agent", "clerk", "--limit", "1", "--json")
    scripts.treadle("show", "ffff")


def _from_github(scripts, repository):
    world, payload = scripts.world, json.loads((RELEASED / "samples/issue.json").read_text())
    for secret in ({"secret": "not-the-secret"}, {}):
        delivery = from_github(payload, "issues", **secret)
        response = httpx2.post(f"http://{world.env['WEBHOOK_LISTEN']}/hooks/triage", **delivery, trust_env=False)
        task = scripts.note("POST /hooks/triage", response.status_code, response.json())
    scripts.curl(f"/v1/tasks/{world.wait(task)['id']}")
    scripts.note("comments", 0, until(lambda: repository.comments(12)))


if __name__ == "__main__":
    TREADLE[:] = sys.argv[1:]
    with tempfile.TemporaryDirectory() as root:
        recorded = World(Path(root))
        try:
            seen = answers_to_the_scripts(recorded)
        finally:
            recorded.close()
    print("{\n" + ",\n".join(f"{json.dumps(asked)}: {json.dumps(seen[asked])}" for asked in seen) + "\n}")
