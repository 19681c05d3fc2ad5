"""The fix recipe's git, against `git http-backend` behind TLS and a token."""

import base64
import http.server
import json
import os
import ssl
import subprocess
import sys
import threading

import pytest

from support.github import CONFIGS, TOKEN
from support.programs import need
from support.repository import git, make_project

AUTHORIZATION = "Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
FETCH_AND_PUSH = """import json, sys
sys.path.insert(0, "scripts/github")
from remote import UPSTREAM, Repository, Trouble
try:
    (repository := Repository(sys.argv[1])).follow("HEAD")
    repository.push(repository.commit_of(UPSTREAM), "treadle/issue-1")
    print(json.dumps([repository.default_branch(), None]))
except Trouble as trouble:
    print(json.dumps([str(trouble), trouble.may_pass]))
"""


class Backend(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        if self.headers["Authorization"] != AUTHORIZATION:
            return self._send(401, ["WWW-Authenticate: Basic"])
        if "git-receive-pack" in self.path and self.server.push_status:
            return self._send(self.server.push_status, [])
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": self.server.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "REMOTE_USER": "token",
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        output = subprocess.check_output([need("git"), "http-backend"], env=env, input=sent)
        head, _, body = output.partition(b"\r\n\r\n")
        return self._send(200, head.decode().splitlines(), body)

    do_POST = do_GET

    def _send(self, status, headers, body=b""):
        self.send_response(status)
        for header in (*headers, f"Content-Length: {len(body)}"):
            self.send_header(*header.split(": ", 1))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([need("openssl"), *make.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Backend) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.root, server.tokens, server.push_status = str(tmp_path), [], None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_git_gets_the_token_for_githubs_host_alone_and_tells_a_refusal_from_an_outage(tmp_path, server):
    remote, bare, url = (
        make_project(tmp_path / "work"),
        tmp_path / "task.git",
        f"https://127.0.0.1:{server.server_port}",
    )
    git(tmp_path, "init", "-q", "--bare", str(bare))
    git(bare, "remote", "add", "origin", f"{url}/{remote.name}")

    def attempt(push_status=None, **changes):
        server.push_status = push_status
        env = {"PATH": os.defpath, "GIT_SSL_CAINFO": str(tmp_path / "cert.pem")}
        env |= {"GITHUB_TOKEN": TOKEN, "GITHUB_API_URL": f"{url}/api/v3"} | changes
        command = [sys.executable, "-IB", "-c", FETCH_AND_PUSH, bare]
        said, may_pass = json.loads(subprocess.check_output(command, cwd=CONFIGS, env=env))
        assert TOKEN not in said
        return said.rpartition(". ")[2], may_pass

    no_access = ("Check the token and its access to Contents.", False)
    assert attempt(GITHUB_API_URL="https://127.0.0.1:1/api/v3") == no_access and set(server.tokens) == {None}
    assert attempt(GITHUB_TOKEN="expired") == attempt(push_status=403) == no_access
    said, may_pass = attempt(push_status=502)
    assert may_pass and "502" in said and "token" not in said

    assert attempt() == ("main", None)
    assert git(remote, "rev-parse", "treadle/issue-1") == git(remote, "rev-parse", "main")
    assert TOKEN not in (bare / "config").read_text()
