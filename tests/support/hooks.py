"""Webhook senders, and triggers running on a world's host."""

import base64
import contextlib
import hashlib
import hmac
import json
import time
import uuid

import anyio
import httpx2

from support.world import free_port
from treadle.api.listeners import serving, tcp_socket
from treadle.triggers.running import Triggers

SECRET = "a-secret-for-loopback"
FORM = "application/x-www-form-urlencoded"
WHSEC = "whsec_" + base64.b64encode(b"twenty-four-bytes-of-key").decode()


def trigger(world, name="hook", **keys):
    return world.write(f"triggers.d/{name}.toml", "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()))


def hook(world, name="hook", **keys):
    defaults = {"kind": "webhook", "scheme": "github", "secret": SECRET, "prompt": "See {{ payload.title }}"}
    return trigger(world, name, **defaults | keys)


def signed(body, secret=SECRET):
    return hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def from_github(payload, event="issues", delivery=None, secret=SECRET, **headers):
    """The arguments for `post`."""
    body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    own = {
        "content-type": "application/json",
        "x-github-event": event,
        "x-github-delivery": delivery or str(uuid.uuid4()),
        "x-hub-signature-256": f"sha256={signed(body, secret)}",
    }
    return {"content": body, "headers": own | {name.replace("_", "-"): value for name, value in headers.items()}}


def from_slack(body, age=0, **headers):
    at = str(int(time.time() - age))
    signature = "v0=" + signed(f"v0:{at}:{body}".encode())
    return {"content": body, "headers": {"x-slack-request-timestamp": at, "x-slack-signature": signature, **headers}}


def standard(payload, message="msg_1", age=0):
    body, at = json.dumps(payload), str(int(time.time() - age))
    mac = base64.b64encode(hmac.digest(b"twenty-four-bytes-of-key", f"{message}.{at}.{body}".encode(), "sha256"))
    headers = {"webhook-id": message, "webhook-timestamp": at, "webhook-signature": f"v1,b2xk v1,{mac.decode()}"}
    return {"content": body, "headers": headers}


@contextlib.asynccontextmanager
async def triggering(world, role="visitor"):
    """A client of the webhook port. By default the tasks stay queued."""
    async with world.running(role) as host, anyio.create_task_group() as group:
        world.triggers, address = Triggers(host.config, host.places, host.store, host.tasks), f"127.0.0.1:{free_port()}"
        group.start_soon(world.triggers.run)
        with tcp_socket(address, "webhooks") as listener:
            async with (
                serving(world.triggers.app, listener),
                httpx2.AsyncClient(base_url=f"http://{address}", timeout=60, trust_env=False, verify=False) as client,
            ):
                yield client
        group.cancel_scope.cancel()


def created(world):
    """The first event of each task, oldest first."""
    return [json.loads(body) for (body,) in world.sql("SELECT body FROM events WHERE seq = 1 ORDER BY task")]


def prompts(world):
    """Without the notice that ends them."""
    return [task["prompt"].partition("\n\nEverything between")[0] for task in created(world)]
