"""What the checks work with: commands, an installed service, and the model and the HTTPS host that its tasks reach."""

import contextlib
import dataclasses
import http.server
import json
import shlex
import ssl
import subprocess
import threading
import time
from pathlib import Path

from support.model_api import ModelAPI

TREADLE = "/opt/treadle/bin/treadle"
MODEL_KEY = "dummy-model-key"
HOST_TOKEN = "dummy-registry-token"
HOST_ADDRESS = "127.0.0.2"  # 127.0.0.1 is the sandbox's own.
PATIENCE_SECONDS = 120  # by the guest's clock; longer than WatchdogSec
CONFIG = """
model = "scripted:m"
gates.allow = ["shell__*"]
sandbox.hosts = ["named.test"]
http.private_hosts = ["named.test", "other.test"]
http.headers."named.test" = { Authorization = "Bearer ${REGISTRY_TOKEN}" }
providers.scripted = { api = "anthropic", api_key = "${MODEL_KEY}", base_url = "MODEL_URL" }
models."scripted:m" = { context_window = 200_000, price = { input = 3.0, output = 15.0 } }
"""


def sh(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, f"`{command}` exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def until(what, condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}"
        time.sleep(1)
    return found


def processes(command):
    """The /proc folder of each process whose whole command line is this."""
    found = subprocess.run(["pgrep", "--full", "--exact", command], capture_output=True, text=True)
    return [Path("/proc", pid) for pid in found.stdout.split()]


@dataclasses.dataclass
class Service:
    """The system's service, or a user's."""

    model: ModelAPI
    owner: str  # who installs it
    runs_as: str
    config: Path
    socket: Path

    def sh(self, command):
        if self.owner == "root":
            return sh(command)
        login = f"XDG_RUNTIME_DIR=/run/user/$(id -u {self.owner})"
        return sh(f"cd / && runuser -u {self.owner} -- env {login} sh -c {shlex.quote(command)}")

    def systemctl(self, arguments):
        return self.sh(f"systemctl {'--system' if self.owner == 'root' else '--user'} {arguments}")

    def show(self, name):
        return self.systemctl(f"show treadle.service --value --property {name}")

    def log(self):
        return sh("journalctl --sync && journalctl --identifier treadle --output cat")

    def write_config(self):
        text = CONFIG.replace("MODEL_URL", self.model.url)
        self.sh(f"mkdir -p {self.config} && printf %s {shlex.quote(text)} > {self.config}/treadle.toml")

    def write_credentials(self):
        self.sh(f"printf %s {MODEL_KEY} > {self.config}/credentials/MODEL_KEY")
        self.sh(f"printf %s {HOST_TOKEN} > {self.config}/credentials/REGISTRY_TOKEN")

    def api(self, route, body=None):
        """By curl, which starts many times faster than the command line when emulated."""
        data = f"--data {shlex.quote(json.dumps(body))}" if body else ""
        return json.loads(self.sh(f"curl -sS --fail-with-body --unix-socket {self.socket} {data} treadle/v1/{route}"))

    def model_will(self, *answers):
        """Forget the model's earlier script and requests, so that one failed check does not spoil the next."""
        remaining = iter(answers)
        self.model.script = lambda request: next(remaining)
        self.model.requests.clear()

    def submit(self):
        return self.api("tasks", {"prompt": "Go."})["id"]

    def finish(self, task_id):
        """Wait for the task to be done, and return the text of each tool result that the model was sent."""

        def stopped():
            task = self.api(f"tasks/{task_id}")
            return task["status"] not in ("queued", "running") and task

        task = until("the task to stop", stopped)
        assert task["status"] == "done", task
        return [result.text for request in self.model.requests for result in request.results]


class _Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        has_token = self.headers["Authorization"] == f"Bearer {HOST_TOKEN}"
        body = b"served with the token" if has_token else b"served to a stranger"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def https_hosts():
    """Serve named.test and other.test on loopback, with a certificate that the guest trusts."""
    sh(f"echo '{HOST_ADDRESS} named.test other.test' >> /etc/hosts")
    sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=named.test "
        "-addext subjectAltName=DNS:named.test,DNS:other.test -keyout /root/host.key -out /root/host.crt"
    )
    sh("cat /root/host.crt >> /etc/ssl/certs/ca-certificates.crt")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("/root/host.crt", "/root/host.key")
    with http.server.ThreadingHTTPServer((HOST_ADDRESS, 443), _Page) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()
