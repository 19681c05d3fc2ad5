"""Treadle patches two of the SDKs' internals, and reads a third. A patch's test shows what an SDK does without it.

If the first assertion of a test fails after an upgrade, the patch may no longer be needed. If the second does, the
internal has moved.
"""

import anthropic
import openai
import pytest

from treadle.models.connection import proxy_for, send_only_our_headers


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


@pytest.mark.parametrize("sdk", [anthropic, openai])
async def test_an_sdks_http_client_tells_which_proxy_it_would_use(sdk, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://me:word@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "near.example")
    async with sdk.DefaultAioHttpClient() as http:
        far, near = proxy_for(http, "https://far.example"), proxy_for(http, "https://api.near.example")

    assert (str(far.url), far.auth, near) == ("http://127.0.0.1:1", ("me", "word"), None)
