"""What each sender's documentation says that it sends, and wants back."""

import json
import time
from urllib.parse import urlencode

import pytest

from support.hooks import FORM, WHSEC, created, from_github, from_slack, hook, prompts, signed, standard, triggering


def from_linear(delivery="d1", age=0):
    payload = {"action": "create", "type": "Issue", "webhookTimestamp": int((time.time() - age) * 1000)}
    body = json.dumps(payload).encode()
    return {"content": body, "headers": {"linear-signature": signed(body), "linear-delivery": delivery}}


def slack_event(event_id, **event):
    return from_slack(json.dumps({"type": "event_callback", "event_id": event_id, "event": {"channel": "C1"} | event}))


async def test_linear_gets_the_200_that_it_needs_and_an_old_or_forged_delivery_is_refused(world):
    hook(world, scheme="linear", prompt="{{ event }} {{ payload.action }}")
    forged = from_linear("d4") | {"content": b'{"type": "Issue"}'}
    async with triggering(world) as client:
        sent = (from_linear(), from_linear(), from_linear("d2", age=400), from_linear("d3", age=-400), forged)
        replies = [await client.post("/hooks/hook", **each) for each in sent]
    assert [reply.status_code for reply in replies] == [200, 200, 401, 401, 401]
    assert replies[0].json()["id"] == replies[1].json()["id"]
    assert prompts(world) == ["⟦Issue⟧ ⟦create⟧"]


async def test_a_signed_delivery_that_is_refused_for_its_age_is_the_triggers_error(world):
    world.configure('webhooks.listen = "127.0.0.1:8750"')  # or its lack would be the error
    hook(world, scheme="linear", prompt="{{ event }}")
    async with triggering(world) as client:
        await client.post("/hooks/hook", **from_linear(age=3600) | {"content": b"{}"})
        assert [trigger["error"] for trigger in await world.triggers.describe()] == [None]
        await client.post("/hooks/hook", **from_linear(age=3600))
        [trigger] = await world.triggers.describe()
    assert "is dated over 5 minutes from now" in trigger["error"] and not created(world)


async def test_dedupe_by_body_knows_a_retry_that_linear_has_stamped_again(world):
    hook(world, scheme="linear", prompt="{{ event }}", dedupe="body")
    async with triggering(world) as client:
        first, retry = [await client.post("/hooks/hook", **from_linear(age=age)) for age in (60, 0)]
    assert first.json()["id"] == retry.json()["id"]


@pytest.mark.parametrize(
    ("resource", "action", "tasks"),
    [("issue", "created", 2), ("event_alert", "triggered", 2), ("issue", "assigned", 3)],
)
async def test_sentrys_retry_has_a_new_request_id_and_is_one_task_if_the_event_cannot_recur(
    world, resource, action, tasks
):
    hook(world, scheme="sentry", prompt="{{ event }}")
    async with triggering(world) as client:
        for request_id, subject in (("r1", 1), ("r2", 1), ("r3", 2), ("r3", 2)):
            body = json.dumps({"action": action, "data": {"id": subject}}).encode()
            headers = {"Sentry-Hook-Resource": resource, "Request-ID": request_id}
            await client.post("/hooks/hook", content=body, headers=headers | {"Sentry-Hook-Signature": signed(body)})
    assert len(created(world)) == tasks


async def test_sentry_under_each_name_that_it_gives_its_signature(world):
    hook(world, scheme="sentry", prompt="{{ event }} {{ payload.action }}")
    body, names = b'{"action": "ignored"}', ("Sentry-Hook-Signature", "Sentry-App-Signature", "X-ServiceHook-Signature")
    async with triggering(world) as client:
        for name in names:
            headers = {"Sentry-Hook-Resource": "issue", "Request-ID": name}
            for signature, status in ((signed(b"{}"), 401), (signed(body), 202), (signed(body).upper(), 202)):
                reply = await client.post("/hooks/hook", content=body, headers=headers | {name: signature})
                assert reply.status_code == status
    assert prompts(world) == ["⟦issue⟧ ⟦ignored⟧"] * 3


async def test_slacks_unsigned_certificate_check_gets_200_and_nothing_else_unsigned_does(world):
    hook(world, scheme="slack")
    hook(world, "github")
    async with triggering(world) as client:
        checks = [
            await client.post("/hooks/hook", data={"ssl_check": "1", "token": "t", "command": "/ask"}),
            await client.get("/hooks/hook?ssl_check=1&token=t"),
            await client.post("/hooks/hook", **from_slack("ssl_check=1", **{"content-type": FORM})),
        ]
        others = [
            await client.post("/hooks/hook", data={"command": "/ask", "text": "ssl_check=1"}),
            await client.post("/hooks/github", data={"ssl_check": "1"}),
        ]
    assert {(reply.status_code, reply.content) for reply in checks} == {(200, b"")}
    assert {reply.status_code for reply in others} == {401} and not created(world)


async def test_slack_interactions_without_a_trigger_id_get_an_empty_200(world):
    hook(world, scheme="slack", prompt="{{ event }}", when="event != 'block_suggestion'")
    async with triggering(world) as client:
        for kind in ("view_closed", "dialog_submission", "block_suggestion"):
            form = urlencode({"payload": json.dumps({"type": kind})})
            reply = await client.post("/hooks/hook", **from_slack(form, **{"content-type": FORM}))
            assert (reply.status_code, reply.content) == (200, b"")
    assert prompts(world) == ["⟦view_closed⟧", "⟦dialog_submission⟧"]


@pytest.mark.parametrize(
    ("when", "events"),
    [
        ("true", ["message", "message", "message"]),
        ("event == 'app_mention'", ["app_mention", "app_mention"]),
    ],
)
async def test_one_slack_mention_makes_one_task(world, when, events):
    hook(world, scheme="slack", prompt="{{ event }}", when=when)
    edit = {"ts": "2.0", "edited": {"ts": "3.0"}}
    async with triggering(world) as client:
        for delivery in (
            slack_event("E1", type="message", ts="1.0"),
            slack_event("E2", type="app_mention", ts="1.0"),
            slack_event("E3", type="message", ts="2.0"),
            slack_event("E4", type="message", subtype="message_changed", ts="3.1", message=edit),
            slack_event("E5", type="app_mention", **edit),
        ):
            await client.post("/hooks/hook", **delivery)
    assert prompts(world) == [f"⟦{event}⟧" for event in events]


async def test_svix_headers_and_the_endpoint_challenge_of_standard_webhooks(world):
    hook(world, scheme="standard", secret=WHSEC)
    hook(world, "example", scheme="standard", secret="whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw")  # the specification's
    hook(world, "public", scheme="standard", secret="whpk_" + "A" * 43 + "=")
    sent = standard({"title": "a"})
    as_svix = sent | {"headers": {name.replace("webhook", "svix"): value for name, value in sent["headers"].items()}}
    challenge = {"webhook-challenge": "0njH7N3kV5eXPB+/eh+eoA2Ahvz2JgNp0iC/BLOl6yM="}
    async with triggering(world) as client:
        first, again = [await client.post("/hooks/hook", **each) for each in (as_svix, sent)]
        probed = await client.post("/hooks/example", headers=challenge)
        assert "public key" in world.host.config.now.trigger_faults["public"]
    assert first.json()["id"] == again.json()["id"] and len(created(world)) == 1
    assert probed.headers["webhook-challenge-response"] == "v1,2WoO4Z1kjgoudcvk4PX/8LDD6FNJDEUHMtYqZpNx/FA="


async def test_a_sha256_signature_under_githubs_older_header_is_taken_and_sha1_is_not(world):
    hook(world)
    async with triggering(world) as client:
        for prefix, status in (("sha1=", 401), ("sha256=", 202)):
            headers = {"x-hub-signature": prefix + signed(b"{}")}
            assert (await client.post("/hooks/hook", content=b"{}", headers=headers)).status_code == status
        both = from_github({}, x_hub_signature="sha1=" + "0" * 40)
        assert (await client.post("/hooks/hook", **both)).status_code == 202
