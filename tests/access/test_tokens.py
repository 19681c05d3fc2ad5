"""Making and revoking tokens, signing in with one, and guessing at them."""

import json
import re
import socket

import anyio
import httpx2
import pytest

from support.browser import TOKEN
from support.forking import forking
from support.shared_daemon import complaint
from support.world import PATIENCE
from treadle.errors import TooManyGuesses
from treadle.web import throttle


def sign_in(daemon, token, **where):
    """A browser, as the page leaves it: with the cookie, and the bearer that it was given."""
    browser = daemon.client(**where)
    page = browser.post("/", data={"token": token}).raise_for_status().text
    browser.headers["Authorization"] = "Bearer " + re.search('name="api-pass" content="(.+?)"', page)[1]
    return browser


def test_a_token_is_added_listed_and_revoked_with_no_daemon(world):
    cli = forking(world).cli
    made = json.loads(cli("tokens", "add", "ci", "--role", "submitter", "--agent", "default", "--json").stdout)
    secret = made.pop("token")

    assert (made["name"], made["role"], made["agents"]) == ("ci", "submitter", ["default"])
    assert json.loads(cli("tokens", "--json").stdout) == [made]
    assert not [path for path in world.state.rglob("*") if path.is_file() and secret[4:].encode() in path.read_bytes()]
    assert cli("tokens", "revoke", "ci").stdout == "Revoked ci.\n"
    assert "no named tokens" in cli("tokens").stderr


def test_the_command_prints_the_token_alone_and_a_table(daemon):
    token = daemon.cli("tokens", "add", "Zoë", "--role", "viewer").stdout.strip()

    assert daemon.client(token).get("/v1/whoami").json() == {
        "name": "Zoë", "token": "Zoë", "role": "viewer", "agents": None, "powers": ["read"]
    }  # fmt: skip
    assert re.search(r"^Zoë +viewer +all agents", daemon.cli("tokens").stdout, re.MULTILINE)
    assert token not in daemon.log


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"name": "two words"}, 400, "letters, digits"),
        ({"name": "Treadle"}, 400, "Treadle's own decisions"),
        ({"name": "TAKEN"}, 409, "already a token named taken"),
        ({"role": "root"}, 400, "viewer"),
        ({"agents": ["rde"]}, 400, "Did you mean red?"),
        ({"agents": []}, 400, "agents"),
        ({"agent": "red"}, 400, "Did you mean agents?"),
    ],
)
def test_a_mistake_makes_no_token(daemon, fields, status, words):
    daemon.api.post("/v1/tokens", json={"name": "taken", "role": "viewer"})

    assert words in complaint(daemon.api.post("/v1/tokens", json={"name": "new", "role": "viewer"} | fields), status)
    assert "no token named 'new'" in complaint(daemon.api.post("/v1/tokens/new/revoke"), 404)


def test_a_named_token_on_the_socket_has_its_role_and_no_more(daemon):
    bearer = {"Authorization": f"Bearer {daemon.token('narrow', 'viewer')}"}

    assert daemon.api.get("/v1/tokens", headers=bearer).status_code == 403
    assert daemon.api.get("/v1/tokens", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    daemon.api.post("/v1/tokens/narrow/revoke")
    assert "has been revoked" in complaint(daemon.api.get("/v1/tasks", headers=bearer), 401)


def test_a_sign_in_has_its_tokens_role_and_ends_with_it(daemon):
    token = daemon.token("signs-in", "viewer", "red")
    browser = sign_in(daemon, f" {token}\n")
    cookie_only = daemon.client()
    cookie_only.cookies = browser.cookies

    assert token not in f"{browser.headers['authorization']} {dict(browser.cookies)}"
    assert browser.get("/v1/whoami").json()["agents"] == ["red"]
    assert browser.post("/v1/tasks", json={"prompt": "Go", "agent": "red"}).status_code == 403
    assert [cookie_only.get(path).status_code for path in ("/", "/static/main.js", "/v1/tasks")] == [200, 200, 401]

    daemon.api.post("/v1/tokens/signs-in/revoke")
    daemon.token("signs-in", "admin")  # The same name revives nothing.

    assert browser.get("/v1/whoami").status_code == 401
    assert [cookie_only.get(path).status_code for path in ("/", "/static/main.js")] == [401, 401]
    assert daemon.client().post("/", data={"token": token}).status_code == 401


def test_one_tokens_sign_in_does_not_pass_for_anothers(daemon):
    viewer, admin = (sign_in(daemon, daemon.token(f"a-{role}", role)) for role in ("viewer", "admin"))
    (_, signed), (admins_id, _) = (each.headers["authorization"][7:].split(":") for each in (viewer, admin))

    assert [daemon.client(shown).get("/v1/whoami").status_code for shown in (signed, f"{admins_id}:{signed}")] == [
        401
    ] * 2


def test_revoking_cuts_a_silent_stream_whichever_process_revokes(daemon):
    follower = daemon.holder("follower", "viewer")
    daemon.go_on.clear()
    task = daemon.post("Now, slow", agent="red")

    with follower.stream("GET", f"/v1/tasks/{task['id']}/events?follow=1") as stream:
        lines = stream.iter_lines()
        next(line for line in lines if "model_called" in line)
        daemon.sql("UPDATE tokens SET revoked_at = 1 WHERE name = 'follower'")
        with pytest.raises(httpx2.TransportError) as cut:
            list(lines)

    assert not isinstance(cut.value, httpx2.TimeoutException)
    daemon.go_on.set()
    assert daemon.wait(task)["result"] == "At last."


def test_a_stream_says_nothing_that_happens_after_its_token_is_revoked(daemon):
    follower, heard = daemon.holder("listener", "viewer"), []
    daemon.go_on.clear()
    task = daemon.post("Now, slow", agent="red")

    with follower.stream("GET", f"/v1/tasks/{task['id']}/events?follow=1&live=1") as stream:
        lines = stream.iter_lines()
        next(line for line in lines if "model_called" in line)
        daemon.api.post("/v1/tokens/listener/revoke")
        daemon.go_on.set()
        with pytest.raises(httpx2.TransportError):
            heard.extend(lines)

    assert heard == []


def test_a_request_whose_body_arrives_after_the_revocation_does_nothing(daemon):
    token, body = daemon.token("dawdler", "submitter"), b'{"prompt": "Dawdled"}'
    head = f"POST /v1/tasks HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nExpect: 100-continue\r\n"

    with socket.create_connection(("127.0.0.1", daemon.port), PATIENCE) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
        assert b"100 Continue" in connection.recv(1000)
        daemon.api.post("/v1/tokens/dawdler/revoke")
        connection.sendall(body)
        assert b" 401 " in connection.recv(1000)

    assert daemon.api.get("/v1/tasks?search=Dawdled").json()["items"] == []


def test_wrong_guesses_are_throttled_and_lock_nobody_out(daemon):
    here = {"address": "127.0.0.7"}
    guesser, named, dead = daemon.client(**here), daemon.token("patient", "viewer"), daemon.token("dead", "viewer")
    daemon.api.post("/v1/tokens/dead/revoke")

    answers = [guesser.get("/v1/tasks", headers={"Authorization": f"Bearer trd_{n}"}) for n in range(23)]

    assert [answer.status_code for answer in answers] == [401] * 20 + [429] * 3
    assert answers[-1].headers["retry-after"] == "60" and "127.0.0.7, which is now throttled" in daemon.log
    assert [guesser.post("/", data={"token": "x"}).status_code, guesser.get("/?login=x").status_code] == [429, 429]
    for token in (TOKEN, named):
        assert daemon.client(token, **here).get("/v1/tasks").is_success
        assert sign_in(daemon, token, **here).get("/v1/tasks").is_success
    assert daemon.client(dead, **here).get("/v1/tasks").status_code == 401
    assert daemon.client("wrong", address="127.0.0.8").get("/v1/tasks").status_code == 401


async def test_guesses_take_turns_until_their_address_is_forgotten(monkeypatch):
    now, waits = [1000.0], []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(throttle, "time", type("Time", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(throttle, "anyio", type("Anyio", (), {"sleep": sleep}))
    guard = throttle.Throttle()
    for n in range(throttle.FREE_GUESSES):
        guard.count_wrong(f"2001:db8::{n}")  # One subscriber.

    async with anyio.create_task_group() as group:
        for address in ("2001:db8::a", "2001:db8::b", "2001:db8::c", "2001:db8:1::a"):
            group.start_soon(guard.take_turn, address)

    assert waits == pytest.approx([0, 0.05, 0.1])
    with pytest.raises(TooManyGuesses):
        guard.count_wrong("2001:db8::1")
    now[0] += throttle.FORGET_SECONDS
    guard.count_wrong("2001:db8::1")
