"""How each kind of sender proves itself, and what it calls its events and deliveries."""

from __future__ import annotations

import hashlib
import hmac
import json
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import parse_qsl

from treadle.config.triggers import Webhook
from treadle.core.json_size import count_values
from treadle.core.values import Json
from treadle.errors import TooLarge, TreadleError

Headers = Mapping[str, str]  # names in lower case, values decoded as Latin-1

TOLERANCE_SECONDS = 300
MAX_DEPTH = 100
MAX_VALUES = 3_000_000  # 25 MB of a real sender's JSON has about a million
MAX_FORM_FIELDS = 1000
FORM = "application/x-www-form-urlencoded"
# Of the senders that sign the body alone: each header that may hold the hex digest, and what comes before it there.
BODY_SIGNATURES = {
    "github": {"x-hub-signature-256": "sha256=", "x-hub-signature": "sha256="},
    "linear": {"linear-signature": ""},
    "sentry": {"sentry-hook-signature": "", "sentry-app-signature": "", "x-servicehook-signature": ""},
}
LINEAR_TIMESTAMP = re.compile(rb'"webhookTimestamp": ?[0-9]+')
SENTRY_ACTIONS_THAT_HAPPEN_ONCE = ("created", "triggered")
STANDARD_HEADERS = ("id", "timestamp", "signature")
SLACK_INTERACTIONS = (
    *("block_actions", "block_suggestion", "interactive_message", "message_action", "shortcut"),
    *("view_submission", "view_closed", "dialog_submission", "dialog_cancellation", "dialog_suggestion"),
)


@dataclass(frozen=True)
class Delivery:
    payload: Any
    event: str
    id: str | None
    handshake: Json | None = None  # the answer, if the sender is only checking the address
    wants_silence: bool = False  # it needs an empty 200, and shows a person anything else
    status: int = 202  # that tells this sender that its delivery was taken
    sent_at: float | None = None  # if the signed body says

    @property
    def is_stale(self) -> bool:
        return self.sent_at is not None and not abs(time.time() - self.sent_at) <= TOLERANCE_SECONDS


def may_be_authentic(hook: Webhook, headers: Headers) -> bool:
    """All that can be told before reading the body."""
    if hook.standard:
        return "webhook-signature" in _standard_headers(headers)
    if hook.scheme == "bearer":
        kind, _, token = headers.get("authorization", "").partition(" ")
        return kind.lower() == "bearer" and _same(token.strip(), hook.secret)
    if hook.scheme == "gitlab":
        return _same(headers.get("x-gitlab-token", ""), hook.secret)
    return any(name in headers for name in BODY_SIGNATURES.get(hook.scheme, ["x-slack-signature"]))


def is_authentic(hook: Webhook, headers: Headers, body: bytes) -> bool:
    if not may_be_authentic(hook, headers):
        return False
    if hook.standard:
        import standardwebhooks.webhooks as standard

        try:
            standard.Webhook(hook.secret).verify(body, _standard_headers(headers), json_parse=False)
        except standard.WebhookVerificationError:
            return False
    elif prefixes := BODY_SIGNATURES.get(hook.scheme):
        name = next(name for name in prefixes if name in headers)
        return _same(headers[name].lower(), prefixes[name] + _sign(hook, body))
    elif hook.scheme == "slack":
        sent = headers.get("x-slack-request-timestamp", "")
        if not re.fullmatch("[0-9]{1,12}", sent) or abs(time.time() - int(sent)) > TOLERANCE_SECONDS:
            return False
        return _same(headers["x-slack-signature"], "v0=" + _sign(hook, b"v0:%b:%b" % (sent.encode(), body)))
    return True


def _standard_headers(headers: Headers) -> dict[str, str]:
    """Svix, which many services send through, gives the same three headers under its own name."""
    prefix = "webhook" if "webhook-signature" in headers or "svix-signature" not in headers else "svix"
    return {
        f"webhook-{part}": headers[f"{prefix}-{part}"] for part in STANDARD_HEADERS if f"{prefix}-{part}" in headers
    }


def read(hook: Webhook, headers: Headers, body: bytes) -> Delivery:
    """What an authentic request says. Raises TreadleError if its body is malformed."""
    payload = _payload(hook, headers.get("content-type", "").partition(";")[0].strip().lower(), body)
    same_at_each_try = LINEAR_TIMESTAMP.sub(b"", body) if hook.scheme == "linear" else body
    digest = hashlib.sha256(same_at_each_try).hexdigest()
    delivery = READERS[hook.scheme](payload, headers, digest)
    return replace(delivery, id=digest) if hook.dedupe == "body" else delivery


def _from_github(payload: Any, headers: Headers, digest: str) -> Delivery:
    event = headers.get("x-github-event", "")
    handshake = {"ignored": "ping"} if event == "ping" else None
    return Delivery(payload, event, headers.get("x-github-delivery") or digest, handshake)


def _from_gitlab(payload: Any, headers: Headers, digest: str) -> Delivery:
    # Older releases send only the event's UUID, which events that caused one another share.
    older_id = headers.get("x-gitlab-event-uuid", "") + digest
    sent_id = headers.get("webhook-id") or headers.get("idempotency-key") or older_id
    return Delivery(payload, headers.get("x-gitlab-event", ""), sent_id)


def _from_standard(payload: Any, headers: Headers, digest: str) -> Delivery:
    return Delivery(payload, _text(payload, "type"), _standard_headers(headers).get("webhook-id", digest) or None)


def _from_slack(payload: Any, headers: Headers, digest: str) -> Delivery:
    event = _text(payload, "event", "type") or _text(payload, "command") or _text(payload, "type")
    if _text(payload, "ssl_check"):
        return Delivery(payload, event, digest, handshake={}, wants_silence=True)
    only_checking = event in ("url_verification", "app_rate_limited")
    handshake = {"challenge": _text(payload, "challenge")} if only_checking else None
    is_interaction = _text(payload, "type") in SLACK_INTERACTIONS or _text(payload, "command")
    wants_silence = bool(is_interaction or _text(payload, "trigger_id"))
    return Delivery(payload, event, _slack_id(payload) or digest, handshake, wants_silence)


def _slack_id(payload: Any) -> str:
    """A mention comes as `app_mention` and again as `message`, under two event ids, so a message is its own id."""
    kind, channel, posted_at = (_text(payload, "event", key) for key in ("type", "channel", "ts"))
    if kind in ("app_mention", "message") and channel and posted_at:
        return f"message {channel} {_slack_edited_at(payload) or posted_at}"
    return _text(payload, "event_id") or _text(payload, "trigger_id")


def _slack_edited_at(payload: Any) -> str:
    """An edit that adds a mention comes twice as well, and only the time of the edit is in both events."""
    edit = ("event", "message") if _text(payload, "event", "subtype") == "message_changed" else ("event",)
    at = _text(payload, *edit, "edited", "ts")
    return at and f"{_text(payload, *edit, 'ts')} edited {at}"


def _from_linear(payload: Any, headers: Headers, digest: str) -> Delivery:
    """Linear counts any status but 200 as a failure, and in the end switches the webhook off."""
    sent_ms = payload.get("webhookTimestamp") if isinstance(payload, dict) else None
    sent_at = min(max(sent_ms, 0), 10**15) / 1000 if isinstance(sent_ms, int | float) else None
    event = _text(payload, "type") or headers.get("linear-event", "")
    return Delivery(payload, event, headers.get("linear-delivery") or digest, status=200, sent_at=sent_at)


def _from_sentry(payload: Any, headers: Headers, digest: str) -> Delivery:
    """Each try has a new Request-ID, so only the body shows a retry. But an issue assigned twice has one body too."""
    happens_once = _text(payload, "action") in SENTRY_ACTIONS_THAT_HAPPEN_ONCE
    sent_id = digest if happens_once else headers.get("request-id") or digest
    return Delivery(payload, headers.get("sentry-hook-resource", ""), sent_id)


def _from_bearer(payload: Any, headers: Headers, digest: str) -> Delivery:
    return Delivery(payload, _text(payload, "event"), headers.get("idempotency-key") or None)


# By scheme. Each is given the payload, the headers and the body's digest.
READERS: dict[str, Callable[[Any, Headers, str], Delivery]] = {
    "github": _from_github,
    "gitlab": _from_gitlab,
    "standard": _from_standard,
    "slack": _from_slack,
    "linear": _from_linear,
    "sentry": _from_sentry,
    "bearer": _from_bearer,
}


def _payload(hook: Webhook, content_type: str, body: bytes) -> Any:
    """The body as JSON or as a form's fields or, where the sender may send anything, as text."""
    text = body.decode("utf-8-sig", "replace")
    if not text.strip():
        return {}
    if content_type in ("", FORM) and text.lstrip().startswith(("{", "[")):  # `curl -d` calls everything a form.
        return _json(text)
    if content_type == FORM and re.match(r"[^\s=]+=", text):
        return _form(hook, text)
    may_be_text = hook.scheme in ("bearer", "standard") and not content_type.endswith("json")
    return text if may_be_text else _json(text)


def _form(hook: Webhook, text: str) -> Any:
    """GitHub and Slack wrap their JSON in a field called `payload`."""
    try:
        fields = dict(parse_qsl(text, keep_blank_values=True, max_num_fields=MAX_FORM_FIELDS))
    except ValueError:
        raise TreadleError(f"The form has over {MAX_FORM_FIELDS:,} fields. Send JSON.") from None
    return _json(fields["payload"]) if hook.scheme != "bearer" and "payload" in fields else fields


def _json(text: str) -> Any:
    if len(text) > MAX_VALUES and count_values(text.encode()) > MAX_VALUES:
        raise TooLarge(f"The body has over {MAX_VALUES:,} JSON values. Send fewer.")
    too_deep = TreadleError(f"The body is nested over {MAX_DEPTH} deep. Flatten it.")
    try:
        payload = json.loads(text)
    except ValueError as error:
        raise TreadleError(f"The body is not JSON: {error}. Send JSON in UTF-8.") from None
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(payload):
        raise too_deep
    return payload


def _is_too_deep(payload: Any) -> bool:
    level = [payload]
    for _ in range(MAX_DEPTH + 1):
        if not (nested := [value for value in level if isinstance(value, dict | list)]):
            return False
        level = [inner for value in nested for inner in (value.values() if isinstance(value, dict) else value)]
    return True


def _text(payload: Any, *keys: str) -> str:
    for key in keys:
        payload = payload.get(key) if isinstance(payload, dict) else None
    return payload if isinstance(payload, str) else ""


def _sign(hook: Webhook, message: bytes) -> str:
    return hmac.new(hook.secret.encode(errors="surrogateescape"), message, "sha256").hexdigest()


def _same(header: str, expected: str) -> bool:
    # Digests, so that not even the secret's length shows in the time taken.
    given, wanted = header.encode("latin-1"), expected.encode(errors="surrogateescape")
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(wanted).digest())
