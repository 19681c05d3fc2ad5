"""Deliveries as each sender makes them."""

import asyncio
import json
from urllib.parse import urlencode

import anyio
import pytest

from support.hooks import (
    FORM,
    SECRET,
    WHSEC,
    created,
    from_github,
    from_slack,
    hook,
    prompts,
    standard,
    triggering,
)
from support.model_api import say
from treadle.config.triggers import Webhook
from treadle.triggers import senders, webhooks


async def test_a_repeat_gets_the_first_task_at_once_and_after_a_restart_but_not_on_another_route(world):
    hook(world, rate="1/day")
    hook(world, "other")
    delivery = from_github({"title": "Crash"})

    async with triggering(world) as client:
        twins = await asyncio.gather(*(client.post("/hooks/hook", **delivery) for _ in range(5)))
    async with triggering(world) as client:
        later = await client.post("/hooks/hook", **delivery)
        elsewhere = await client.post("/hooks/other", **delivery)

    first, second = created(world)
    assert {(reply.status_code, reply.json()["id"]) for reply in (*twins, later)} == {(202, first["id"])}
    assert elsewhere.json()["id"] == second["id"]
    assert first["untrusted"]


async def test_a_sender_learns_nothing_of_the_work(world):
    hook(world)
    delivery = from_github({"title": "Crash"})
    async with triggering(world, "daemon") as client:
        await world.outcome((await client.post("/hooks/hook", **delivery)).json())
        again = (await client.post("/hooks/hook", **delivery)).json()
        others = [await client.get(path) for path in ("/", "/v1/tasks", "/healthz", "/openapi.json", "/hooks/")]
        wrong_method = await client.get("/hooks/hook")

    assert (sorted(again), again["status"]) == (["agent", "created_at", "id", "status", "trigger"], "done")
    assert {reply.status_code for reply in others} == {404}
    assert wrong_method.status_code == 405


async def test_dedupe_by_body_stops_a_replay_under_a_new_id(world):
    hook(world, dedupe="body")
    async with triggering(world) as client:
        for title in ("a", "a", "b"):
            await client.post("/hooks/hook", **from_github({"title": title}))
    assert prompts(world) == ["See ⟦a⟧", "See ⟦b⟧"]


async def test_github_forms_odd_spacing_and_pings(world):
    hook(world)
    form = urlencode({"payload": json.dumps({"title": "a+b & ü"}, ensure_ascii=False)}).encode()
    async with triggering(world) as client:
        await client.post("/hooks/hook", **from_github(form, content_type=FORM))
        await client.post("/hooks/hook", **from_github(' {\r\n "title" :\t"日本 \\ud83d\\u0000語" } \n'.encode()))
        ping = await client.post("/hooks/hook", **from_github({"zen": "Hello"}, "ping"))
    assert prompts(world) == ["See ⟦a+b & ü⟧", "See ⟦日本 語⟧"]
    assert ping.status_code == 200


def test_the_example_in_githubs_documentation_verifies():
    github = Webhook(kind="webhook", scheme="github", secret="It's a Secret to Everybody", prompt="x")
    headers = {"x-hub-signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
    assert senders.is_authentic(github, headers, b"Hello, World!")
    assert not senders.is_authentic(github, headers, b"Hello, World!\n")


@pytest.mark.parametrize("scheme", ["github", "gitlab", "standard", "slack", "bearer"])
async def test_a_bad_proof_gets_401_and_uses_none_of_the_rate(world, scheme):
    hook(world, scheme=scheme, secret=WHSEC if scheme == "standard" else SECRET, rate="1/day")
    good, header = {
        "github": (from_github({}), "x-hub-signature-256"),
        "gitlab": ({"content": "{}", "headers": {"x-gitlab-token": SECRET}}, "x-gitlab-token"),
        "standard": (standard({}), "webhook-signature"),
        "slack": (from_slack("{}"), "x-slack-signature"),
        "bearer": ({"content": "{}", "headers": {"authorization": f"bearer {SECRET}"}}, "authorization"),
    }[scheme]
    right = good["headers"][header].encode()
    rest = {name: value for name, value in good["headers"].items() if name != header}

    async with triggering(world) as client:
        for wrong in (None, b"", right[:-2], right + b"0", right[:-2] + "é".encode(), b"\xff\xfe", b"v1,"):
            headers = rest if wrong is None else rest | {header: wrong}
            assert (await client.post("/hooks/hook", content=good["content"], headers=headers)).status_code == 401
        assert (await client.post("/hooks/hook", **good)).status_code == 202


async def test_no_secret_no_route(world):
    hook(world, secret="${UNSET:-}")
    async with triggering(world) as client:
        assert (await client.post("/hooks/hook", **from_github({}, secret=""))).status_code == 404
        assert "without a secret" in (await world.triggers.describe())[0]["error"]


async def test_gitlab_by_token_and_by_signature(world):
    hook(world, scheme="gitlab", when="event == 'Issue Hook'")
    hook(world, "signing", scheme="gitlab", secret=WHSEC)
    common = {"x-gitlab-token": SECRET, "x-gitlab-event": "Issue Hook", "x-gitlab-event-uuid": "shared"}
    async with triggering(world) as client:
        for title, key in (("a", "1"), ("a", "1"), ("a", "2"), ("old", None), ("old", None), ("caused", None)):
            headers = common | ({"idempotency-key": key} if key else {})
            await client.post("/hooks/hook", json={"title": title}, headers=headers)
        await client.post("/hooks/signing", **standard({"title": "signed"}))
        in_the_clear = await client.post("/hooks/signing", json={}, headers={"x-gitlab-token": WHSEC})
    assert prompts(world) == [f"See ⟦{title}⟧" for title in ("a", "a", "old", "caused", "signed")]
    assert in_the_clear.status_code == 401


async def test_standard_webhooks_retry_with_a_new_time_and_expire(world):
    hook(world, scheme="standard", secret=WHSEC, prompt="{{ event }}")
    async with triggering(world) as client:
        replies = [await client.post("/hooks/hook", **standard({"type": "a.b"}, age=age)) for age in (60, 0, 400, -400)]
    assert [reply.status_code for reply in replies] == [202, 202, 401, 401]
    assert prompts(world) == ["⟦a.b⟧"]


async def test_slack_challenge_retries_and_slash_commands(world):
    hook(world, scheme="slack", prompt="{{ event }} {{ payload.event.text or payload.text }}")
    event = json.dumps({"type": "event_callback", "event_id": "Ev1", "event": {"type": "app_mention", "text": "hi"}})
    command = urlencode({"command": "/ask", "text": "why?", "trigger_id": "1.2"})
    async with triggering(world) as client:
        challenge = await client.post("/hooks/hook", **from_slack('{"type": "url_verification", "challenge": "c1"}'))
        first = await client.post("/hooks/hook", **from_slack(event, age=60))
        retry = await client.post("/hooks/hook", **from_slack(event, **{"x-slack-retry-num": "1"}))
        stale = await client.post("/hooks/hook", **from_slack(event, age=400))
        slash = await client.post("/hooks/hook", **from_slack(command, **{"content-type": FORM}))
    assert (challenge.status_code, challenge.json()) == (200, {"challenge": "c1"})
    assert (retry.json()["id"], stale.status_code) == (first.json()["id"], 401)
    assert (slash.status_code, slash.content) == (200, b"")
    assert prompts(world) == ["⟦app_mention⟧ ⟦hi⟧", "⟦/ask⟧ ⟦why?⟧"]


async def test_bearer_takes_what_curl_sends_and_the_payload_chooses_nothing(world):
    hook(world, scheme="bearer", prompt="{{ payload.prompt or payload }}")
    world.write("agents.d/root.toml", 'gates.allow = ["*"]')
    greedy = json.dumps({"prompt": "go", "agent": "root", "budget": {"usd": 99}, "allow": ["*"]})
    async with triggering(world) as client:
        for body, key in ((greedy, "k"), (greedy, "k"), ("prompt=a+form", ""), ("just words", ""), ("just words", "")):
            headers = {"authorization": f"Bearer {SECRET}", "content-type": FORM, "idempotency-key": key}
            assert (await client.post("/hooks/hook", content=body, headers=headers)).status_code == 202
    task = created(world)[0]
    assert (task["agent"], task["budget"]["usd"], task["allow"]) == ("default", 5.0, [])
    assert prompts(world) == ["⟦go⟧", "⟦a form⟧", "⟦just words⟧", "⟦just words⟧"]


async def test_an_agent_that_sets_itself_off_is_stopped_by_the_filter_the_rate_and_the_cap(world):
    hook(world, "filtered", when="payload.sender.type != 'Bot'")
    hook(world, "rated", rate="3/hour")
    hook(world, "capped", daily_usd=0.5)
    world.model.script = lambda request: say("done", greedy=True)

    async def echo(client, name):
        """A fresh delivery each time a task ends."""
        for count in range(20):
            reply = await client.post(f"/hooks/{name}", **from_github({"sender": {"type": "Bot" if count else "User"}}))
            if reply.status_code != 202:
                return count, reply
            task = await world.once(reply.json(), lambda now: now["status"] == "done" or now["reason"])
            if task["status"] != "done":
                return count, task
        raise AssertionError("it never stopped")

    async with triggering(world, "daemon") as client:
        count, reply = await echo(client, "filtered")
        assert (count, reply.status_code, reply.json()) == (1, 200, {"ignored": "filter"})
        count, reply = await echo(client, "rated")
        assert (count, reply.status_code) == (3, 429)
        assert 1000 < int(reply.headers["retry-after"]) <= 1200
        before = world.model.usd
        count, task = await echo(client, "capped")
        assert task["reason"] == "daily_usd"
        assert 0 < world.model.usd - before <= 0.5


async def test_bodies_that_are_too_large_too_deep_or_malformed(world):
    hook(world, max_body_bytes=300_000, prompt="{{ payload.n + 1 }}")

    async def endless():
        for _ in range(4):
            yield b"x" * 80_000

    async with triggering(world) as client:
        bodies = (b"{nope", b"[" * 101 + b"]" * 101, b"[" * 200_000, b"x" * 300_001, b'{"n": "text"}')
        replies = [await client.post("/hooks/hook", **from_github(body)) for body in bodies]
        chunked = await client.post("/hooks/hook", content=endless(), headers=from_github({})["headers"])
        assert "prompt fails on this input" in (await world.triggers.describe())[0]["error"]
    assert [reply.status_code for reply in (*replies, chunked)] == [400, 400, 400, 413, 422, 413]
    assert not created(world)


async def test_a_slow_sender_is_dropped_and_holds_up_nobody(world, monkeypatch):
    monkeypatch.setattr(webhooks, "BODY_SECONDS", 1)
    hook(world)
    async with triggering(world) as client, await anyio.connect_tcp("127.0.0.1", client.base_url.port) as slow:
        await slow.send(b"POST /hooks/hook HTTP/1.1\r\nHost: x\r\nX-Hub-Signature-256: x\r\nContent-Length: 9\r\n\r\n{")
        assert (await client.post("/hooks/hook", **from_github({}))).status_code == 202
        assert b"".join([chunk async for chunk in slow]).startswith(b"HTTP/1.1 408")


async def test_keys_belong_to_their_trigger(world):
    for name in ("one", "two"):
        hook(world, name, key="{{ payload.n }}")
    async with triggering(world) as client:
        for name, payload in (("one", {"n": 7}), ("two", {"n": 7}), ("two", {})):
            await client.post(f"/hooks/{name}", **from_github(payload))
    assert [task["key"] for task in created(world)] == ["one/7", "two/7", None]


async def test_a_broken_edit_keeps_the_last_good_version_and_deleting_closes_the_route(world):
    path = hook(world)
    async with triggering(world) as client:
        world.write("triggers.d/hook.toml", 'kind = "webhook"\nprompt = "half')
        assert (await client.post("/hooks/hook", **from_github({"title": "a"}))).status_code == 202
        [described] = await world.triggers.describe()
        assert "last good version" in described["error"]
        assert (described["scheme"], described["last_run"]["status"]) == ("github", "queued")
        path.unlink()
        world.host.config.refresh()
        assert (await client.post("/hooks/hook", **from_github({}))).status_code == 404
