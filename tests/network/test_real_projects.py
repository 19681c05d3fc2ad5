"""A Python project and a Node one, worked on at once by a real daemon, with the sandbox on."""

import json
import subprocess
import threading

import pytest

from support.forking import forking
from support.model_api import say, use
from support.programs import missing, need
from support.remote_host import TOKEN, RemoteHost
from support.repository import git

PORT = 8000

PYTHON = {
    ".gitignore": ".venv/\n__pycache__/\n",
    "app.py": f"""
from http.server import BaseHTTPRequestHandler, HTTPServer
from greeting import greet

class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(greet("python").encode())

server = HTTPServer(("127.0.0.1", {PORT}), Page)
print("listening", flush=True)
server.serve_forever()
""",
    "test_app.py": f"""
import unittest, urllib.request

class Test(unittest.TestCase):
    def test_it_greets(self):
        self.assertEqual(urllib.request.urlopen("http://localhost:{PORT}").read(), b"hello, python")
""",
}
NODE = {
    ".gitignore": "node_modules/\n",
    "package.json": '{"name": "app", "version": "1.0.0"}',
    "app.js": f"""
const greet = require("greeting");
require("http").createServer((_, response) => response.end(greet("node"))).listen({PORT}, "127.0.0.1");
""",
    "app.test.js": f"""
require("node:test")("it greets", async () =>
  require("assert").equal(await (await fetch("http://127.0.0.1:{PORT}")).text(), "hello, node"));
""",
}


def commands(remote):
    """For each project: how to install the dependency, start the server, and run the tests."""
    return {
        "python": (
            f"printf '%s\\n' '--index-url {remote.url}/private/simple' greeting > requirements.txt && "
            "python3 -m venv --without-pip .venv && "
            "python3 -m pip --python .venv/bin/python install --disable-pip-version-check -r requirements.txt",
            "python app.py",
            "python -m unittest",
        ),
        "node": (
            f"npm install --no-update-notifier --no-audit --fetch-retries 0 "
            f"--registry {remote.url}/private/npm greeting",
            "node app.js",
            "node --test",
        ),
    }


@pytest.fixture
def projects(world, remote):
    need("npm"), need("node")
    if subprocess.run(["/usr/bin/env", "-i", "python3", "-c", "import pip"], capture_output=True).returncode:
        missing("python3-pip")
    remote.publish_wheel("greeting", "def greet(name): return f'hello, {name}'")
    remote.publish_npm("greeting", "module.exports = (name) => `hello, ${name}`")
    world.configure(f'gates.allow = ["shell__run"]\n{remote.settings}')
    for name, files in {"python": PYTHON, "node": NODE}.items():
        (folder := world.root / name).mkdir()
        for file, text in files.items():
            (folder / file).write_text(text)
        git(folder, "init", "-q", "--bare", "-b", "main", str(remote.repositories / f"{name}.git"))
        for words in ("init -q -b main", "add .", "commit -qm Begin", f"remote add origin {remote.url}/{name}.git"):
            git(folder, *words.split())
        git(folder, "push", "-q", str(remote.repositories / f"{name}.git"), "main")
        world.write(
            f"agents.d/{name}.toml", f'workspace = "{folder}"\nsandbox.write_urls = ["{remote.url}/{name}.git"]'
        )


@pytest.mark.long
@pytest.mark.usefixtures("projects")
def test_two_tasks_install_serve_test_and_push_without_ever_holding_the_token(world, remote):
    both_are_serving = threading.Barrier(2, timeout=80)
    remote.pages["/meet"] = lambda handler: (both_are_serving.wait(), handler.reply(b"met"))
    call = f"curl -sS --retry 30 --retry-delay 1 --retry-connrefused localhost:{PORT} 2> /dev/null"
    meet = f"curl -fsS {remote.url}/meet"
    # For the token, and for what stands in its place, to show that the search can find something.
    wanted = f"-e {TOKEN[:8]}''{TOKEN[8:]} -e 'redacted]''**'"
    search = f"grep -rlsaF {wanted} . ~ /tmp /dev/sandbox /proc/[0-9]*/environ | sort -u"

    def script(request):
        name = "python" if "the python project" in request.prompt else "node"
        install, serve, test = commands(remote)[name]
        steps = [
            {"command": install},
            {"command": serve, "background": True},
            {"command": f"{call} > /dev/null && {meet} && {call} && {meet}"},
            {"command": test},
            {"command": "git fetch -q && git add -A && git commit -qm 'Add greeting' && git push origin main"},
            {"command": f"curl -sS {remote.url}/echo > /tmp/echo; {search}"},
            {"command": f"curl -fsS {elsewhere.url} || git ls-remote https://elsewhere.test/a.git || true"},
        ]
        return use("shell__run", steps[request.step]) if request.step < len(steps) else say("Pushed.")

    world.model.script = script
    with RemoteHost() as elsewhere:
        forking(world).serve()
        tasks = {name: world.post(f"Add greeting to the {name} project", agent=name) for name in ("python", "node")}
        tasks = {name: world.wait(task) for name, task in tasks.items()}

    for name, task in tasks.items():
        results = world.results(task)
        assert task["status"] == "done" and not any(result["is_error"] for result in results), results
        _, _, called, _, _, searched, refused = (result["text"] for result in results)
        assert f"methello, {name}met" in called
        assert searched == "Exit code 0\n/tmp/echo\n"
        pushed = git(remote.repositories / f"{name}.git", "show", "main")
        assert "Add greeting" in pushed and "+greeting" in pushed.replace(" ", "").replace('"', "")

        line = f'hosts = ["{remote.host}", "elsewhere.test"]'
        assert line in refused and line in world.cli("show", task["id"]).stdout
        assert task["network"]["reached"] == [remote.host]
        assert [refusal["host"] for refusal in task["network"]["refused"]] == [elsewhere.host, "elsewhere.test:443"]
        writes = [(write["method"], write["url"]) for write in world.events(task, "network_write_started")]
        assert writes[-1] == ("POST", f"{remote.url}/{name}.git/git-receive-pack")

    assert not elsewhere.seen
    assert TOKEN not in json.dumps([request.body for request in world.model.requests])
    assert not [path for path in world.root.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
