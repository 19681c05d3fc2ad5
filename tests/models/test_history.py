"""A history that is kept as bytes between requests must always say what a fresh encoding would."""

import asyncio
from dataclasses import replace

from support.model_api import use
from treadle.core.values import Result, UserMessage
from treadle.models.history import PIECE_BYTES

LARGE = Result(text="é" * (PIECE_BYTES // 5))


async def grow(api, chat, rounds):
    api.window, api.script = 10**7, lambda request: use("fs__read")
    for _ in range(rounds):
        await chat.ask(LARGE)


async def test_a_long_history_arrives_whole_and_as_after_a_restart(api, chat):
    for rounds in range(1, 13):
        await grow(api, chat, 1)
        kept, fresh = (
            chat.model.adapter.body(request) for request in (chat.request(), replace(chat.request(), cache={}))
        )

        assert b"".join(kept) == b"".join(fresh)
        assert api.requests[-1].step == rounds - 1
    assert len(kept) > 4
    assert str(api.requests[-1].body).count(LARGE.text) == 11
    assert "transfer-encoding" not in map(str.lower, api.requests[-1].headers)


async def test_the_past_is_not_copied_again(api, chat):
    await grow(api, chat, 8)
    _, piece, *_ = chat.model.adapter.body(chat.request())
    await grow(api, chat, 4)

    assert chat.model.adapter.body(chat.request())[1] is piece


async def test_a_last_message_that_was_not_kept_leaves_no_trace(api, chat):
    await grow(api, chat, 6)
    before = chat.model.adapter.body(chat.request())
    other = [*chat.messages[:-1], UserMessage(chat.messages[-1].results, ("Write a checkpoint.",))]

    assert b"Write a checkpoint." in chat.model.adapter.body(replace(chat.request(), messages=other))[-1]
    assert chat.model.adapter.body(chat.request()) == before


async def test_a_last_message_that_changed_joins_the_past_as_it_is_now(api, chat):
    await grow(api, chat, 2)
    stale = [*chat.messages[:-1], UserMessage(chat.messages[-1].results, ("Never answered.",))]
    longer = [*chat.messages, *chat.messages[-2:]]

    chat.model.adapter.body(replace(chat.request(), messages=stale))
    kept = chat.model.adapter.body(replace(chat.request(), messages=longer))

    assert kept == chat.model.adapter.body(replace(chat.request(), messages=longer, cache={}))


async def test_a_refusal_that_comes_before_the_body_is_read_is_understood(api, start):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
        await reader.read()
        writer.close()

    chat = start()
    await grow(api, chat, 12)
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        chat.model = start(base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1").model
        failure = await chat.ask()
        await chat.model.adapter.connection.aclose()

    assert (failure.kind, failure.billed) == ("fatal", False)
