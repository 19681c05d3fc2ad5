"""The mock's HTTP: the REST API, signed webhooks, and POST /mock/ACTION for playing the people and CI."""

from __future__ import annotations

import hmac
import json
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from . import routes
from .repository import Json, Repository
from .routes import Refusal

ACTIONS = ("open_issue", "label", "comment", "open_pull", "review", "build", "close")


@dataclass
class Delivery:
    event: str
    body: bytes
    id: str
    status: int | None = None  # None if nothing answered
    answer: Any = None


class MockGitHub(ThreadingHTTPServer):
    """It serves inside a `with` block. `hook` is the plain HTTP address for webhooks; without one, none is sent."""

    def __init__(self, remote: Path, token: str, secret: str = "", hook: str | None = None, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url, self.token, self.secret, self.hook = f"http://127.0.0.1:{self.server_port}", token, secret, hook
        self.repository = Repository(remote, self._announce)
        self.deliveries: list[Delivery] = []
        self.page_size = 100
        # For staging faults. Each is given "METHOD path" of a request to the API. The first may give a status to
        # refuse it with. The second is called once it has taken effect, and before it is answered.
        self.refuse: Callable[[str], int | None] = lambda request: None
        self.before_answer: Callable[[str], object] = lambda request: None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def deliver(self, delivery: Delivery) -> None:
        """Once. As with GitHub, one that fails is sent again only if someone asks."""
        address = urlsplit(self.hook or "")
        signature = hmac.new(self.secret.encode(), delivery.body, "sha256").hexdigest()
        headers = {"X-GitHub-Event": delivery.event, "X-GitHub-Delivery": delivery.id}
        headers |= {"Content-Type": "application/json", "X-Hub-Signature-256": f"sha256={signature}"}
        connection = HTTPConnection(address.netloc, timeout=60)
        try:
            connection.request("POST", address.path, delivery.body, headers)
            reply = connection.getresponse()
            delivery.status, delivery.answer = reply.status, json.load(reply)
        except (OSError, HTTPException, ValueError):
            delivery.status = delivery.answer = None
        finally:
            connection.close()

    def _announce(self, event: str, payload: Json) -> None:
        self.deliveries.append(delivery := Delivery(event, json.dumps(payload).encode(), str(uuid.uuid4())))
        if self.hook:
            self.deliver(delivery)


class _Handler(BaseHTTPRequestHandler):
    server: MockGitHub

    def do_GET(self) -> None:
        try:
            self._answer()
        except Refusal as refusal:
            self._send(refusal.status, {"message": refusal.message})
        except (LookupError, TypeError, ValueError) as error:
            self._send(422, {"message": f"The mock cannot do that: {error!r}"})

    do_POST = do_GET

    def _answer(self) -> None:
        repository, address = self.server.repository, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        match self.command, address.path.strip("/").split("/"):
            case "GET", [""]:
                self._send(200, _overview(repository))
            case "GET", ["logs", job]:  # GitHub's storage refuses a token that was sent on to it.
                self._send(403 if "Authorization" in self.headers else 200, repository.logs[int(job)])
            case "POST", ["mock", action] if action in ACTIONS:
                self._send(200, {"result": getattr(repository, action)(**body)})
            case _:
                self._api(address.path.removeprefix(f"/repos/{repository.name}/"), dict(parse_qsl(address.query)), body)

    def _api(self, path: str, query: dict[str, str], body: Json) -> None:
        request = f"{self.command} {path}"
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            raise Refusal(401, "Bad credentials")
        if status := self.server.refuse(request):
            raise Refusal(status, "The mock was told to refuse this")
        if self.command == "POST":
            status, answer, headers = 201, routes.write(self.server.repository, path, body), {}
        elif path.endswith("/logs"):
            status, answer, headers = 302, "", {"Location": f"{self.server.url}/logs/{path.split('/')[-2]}"}
        elif path.removeprefix("issues/").isdecimal():
            status, answer, headers = 200, routes.issue(self.server.repository, int(path.removeprefix("issues/"))), {}
        else:
            status, (answer, headers) = 200, self._page(path, query)
        self.server.before_answer(request)
        self._send(status, answer, headers)

    def _page(self, path: str, query: dict[str, str]) -> tuple[Any, dict[str, str]]:
        items, field = routes.read(self.server.repository, path, query)
        size, number = min(int(query.get("per_page", 30)), self.server.page_size), int(query.get("page", 1))
        page, headers = items[(number - 1) * size : number * size], {}
        if len(items) > number * size:
            following = f"{urlsplit(self.path).path}?{urlencode(query | {'page': number + 1})}"
            headers["Link"] = f'<{self.server.url}{following}>; rel="next"'
        return {"total_count": len(items), field: page} if field else page, headers

    def _send(self, status: int, answer: Any, headers: dict[str, str] | None = None) -> None:
        kind, text = ("text/plain", answer) if isinstance(answer, str) else ("application/json", json.dumps(answer))
        data = text.encode()
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(data))}
        try:
            self.send_response(status)
            for name, value in (own | (headers or {})).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # The caller was killed.

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _overview(repository: Repository) -> str:
    """Each issue and pull request, with its comments, for a person to read."""
    parts = []
    for number, issue in repository.issues.items():
        kind = f"pull request from {repository.pulls[number]['head']['ref']}" if "pull_request" in issue else "issue"
        parts.append(f"#{number} {issue['title']} ({issue['state']} {kind})\n{issue['body'] or ''}")
        parts += ["    " + comment.replace("\n", "\n    ") for comment in repository.comments(number)]
    return "\n\n".join(parts) + "\n"
