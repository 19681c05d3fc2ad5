"""Treadle patches two of the SDKs' internals, and reads httpx2's. A patch's test shows what an SDK does without it.

If the first assertion of a test fails after an upgrade, the patch may no longer be needed. If the second does, the
internal has moved.
"""

import anthropic
import httpx2
import openai
import pytest

from treadle.models.anthropic_api import HEADERS
from treadle.models.connection import proxy_for
from treadle.models.sdk_connection import send_only_our_headers


@pytest.fixture(params=[anthropic.AsyncAnthropic, openai.AsyncOpenAI])
async def client(request, monkeypatch):
    for variable in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, "X-Secret: meant for another server")
    async with request.param(api_key="made-up", base_url="http://127.0.0.1:1") as client:
        yield client


@pytest.mark.parametrize("header", ["X-Secret", "X-Stainless-OS"], ids=["from the environment", "about the machine"])
async def test_an_sdk_would_send_any_server_a_header_that_the_user_never_gave_it(client, header):
    assert header in client.default_headers

    send_only_our_headers(client)

    assert header not in client.default_headers


async def test_the_messages_format_has_the_headers_that_its_sdk_would_send():
    async with anthropic.AsyncAnthropic(api_key="made-up", base_url="http://127.0.0.1:1") as client:
        send_only_our_headers(client)
        theirs = {name: value for name, value in client.default_headers.items() if "Stainless" not in name}

    assert theirs | {"User-Agent": "Treadle"} == HEADERS | {"Authorization": "Bearer made-up"}


def test_the_variables_choose_the_proxy(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://me:word@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "near.example")

    far, near = proxy_for(httpx2.URL("https://far.example")), proxy_for(httpx2.URL("https://api.near.example"))

    assert (str(far.url), far.auth, near) == ("http://127.0.0.1:1", ("me", "word"), None)
