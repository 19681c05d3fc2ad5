"""What both wire formats must do alike when the provider answers."""

import asyncio
import base64
import threading

import pytest

from support.model_api import say, use, use_all
from treadle.core.values import AssistantMessage, Image, Result, UserMessage
from treadle.models import connection

PNG = Image(media_type="image/png", data=base64.b64encode(b"\x89PNG\r\n\x1a\n").decode())


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_call_and_its_result_make_the_round_trip(api, chat):
    api.will(use("fs__read", {"path": "café"}, text="Looking.", thinking="Hm."))

    reply = await chat.ask(Result(text="no such file", is_error=True))

    assert (reply.text, reply.ending, reply.detail, "".join(chat.shown)) == ("Looking.", "end", "", "Looking.")
    assert [(call.name, call.arguments) for call in reply.calls] == [("fs__read", {"path": "café"})]
    assert await chat.goes_on()
    sent = api.requests[-1]
    assert (sent.system, sent.prompt, sent.tools) == ("Be brief.", "Hello.", ["fs__read", "fs__write"])
    assert [(result.text, result.is_error) for result in sent.results] == [("no such file", True)]


async def test_reported_usage_adds_up_to_the_bill_of_each_kind(api, start):
    chat = start(system="Be thorough. " * 500)
    api.script = lambda request: use("fs__read")

    usages = [(await chat.ask()).usage for _ in range(4)]

    assert {kind: sum(getattr(usage, kind) for usage in usages) for kind in api.bill} == api.bill
    assert api.bill["cache_read"] > 0


async def test_missing_usage_is_reported_as_missing(api, chat):
    api.will(say("Hi.", no_usage=True))
    assert (await chat.ask()).usage is None


async def test_a_closing_call_keeps_the_tools_but_forbids_them(api, start):
    await start().ask(may_call=False, max_tokens=77)
    await start(tools=(), system=" ").ask(may_call=False)

    closing, bare = api.requests
    assert (len(closing.tools), closing.may_call, closing.max_tokens) == (2, False, 77)
    assert (bare.tools, bare.system) == ([], "")


async def test_the_provider_is_not_told_about_the_machine(api, chat):
    await chat.ask()
    assert not {"x-stainless-os", "x-stainless-arch"} & set(map(str.lower, api.requests[0].headers))


async def test_params_are_sent_as_they_are(api, start):
    params = {"temperature": 0, "metadata": {"user_id": "u"}}
    await start(params=params).ask()
    assert api.requests[0].body.items() >= params.items()


@pytest.mark.parametrize("raw", ["", " ", "{}"])
async def test_empty_arguments_are_an_empty_object(api, chat, raw):
    api.will(use("fs__read", raw))
    (call,) = (await chat.ask()).calls
    assert (call.arguments, call.malformed) == ({}, None)


@pytest.mark.parametrize(
    "raw",
    ["null", "[1]", '{"a": 1,}', '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud83d"}', '{"a":' * 100 + "1" + "}" * 100],
    ids=lambda raw: raw[:12],
)
async def test_malformed_arguments_are_marked_and_leave_the_history_valid(api, chat, raw):
    api.will(use("fs__write", raw))
    (call,) = (await chat.ask()).calls
    assert call.malformed and call.arguments == {}
    assert await chat.goes_on()


async def test_a_call_cut_off_at_max_tokens_is_not_mistaken_for_a_whole_one(api, chat):
    api.will(use("fs__write", {"path": "a", "content": "x" * 5000}))

    reply = await chat.ask(max_tokens=50)

    assert (reply.ending, reply.calls[0].arguments) == ("max_tokens", {})
    assert "cut off" in reply.calls[0].malformed
    assert await chat.goes_on()


async def test_only_blank_illegal_and_repeated_ids_are_replaced(api, chat):
    api.will(use_all([("fs__read", {"n": n}) for n in range(4)], ids=["", "a", "a", "../b c"]))
    api.will(use_all([("fs__read", {})] * 2, ids=["a", "b"]))

    calls = (await chat.ask()).calls + (await chat.ask()).calls

    ids = [call.id for call in calls]
    assert [call.arguments.get("n") for call in calls[:4]] == [0, 1, 2, 3]
    assert (ids[1], ids[5], len(set(ids))) == ("a", "b", 6)
    assert all(call_id.isalnum() for call_id in ids)
    assert await chat.goes_on()


async def test_blank_text_a_blank_name_and_a_lone_surrogate_do_not_poison_the_history(api, chat):
    api.will(use("", text="\n\n"), say("half \ud83d of an emoji"), say("\ud83d\ude00"))

    assert (await chat.ask()).calls[0].name == "unnamed"
    assert (await chat.ask()).text == "half \ufffd of an emoji"
    assert (await chat.ask()).text == "😀"  # its halves came in two events
    assert "".join(chat.shown).encode()
    assert await chat.goes_on()


@pytest.mark.parametrize("answer", [say(""), say(" \n"), say("", stop="tool_use"), say("", thinking="Hm.")])
async def test_a_reply_with_nothing_in_it_has_nothing_to_send_back(api, chat, answer):
    api.will(answer)
    reply = await chat.ask()
    assert (reply.text, reply.calls, reply.native) == ("", (), None)
    assert reply.usage.total == api.tokens


async def test_the_content_decides_whatever_the_stop_reason_says(api, chat):
    api.will(use("fs__read", stop="end_turn"), say("All done.", stop="tool_use"))
    first, second = await chat.ask(), await chat.ask()
    assert (first.ending, len(first.calls), second.ending, second.calls) == ("end", 1, "end", ())


@pytest.mark.parametrize(
    ("wire", "stop", "ending", "detail"),
    [
        ("anthropic", "stop_sequence", "end", ""),
        ("anthropic", "pause_turn", "pause", ""),
        ("anthropic", "compaction", "pause", ""),
        ("anthropic", "refusal", "refusal", ""),
        ("anthropic", "model_context_window_exceeded", "overflow", ""),
        ("anthropic", "schema_enforcement_failed", "invalid", "schema_enforcement_failed"),
        ("anthropic", "server_timeout", "invalid", "server_timeout"),
        ("anthropic", "brand_new", "end", "brand_new"),
        ("openai", "function_call", "end", ""),
        ("openai", "content_filter", "refusal", "content_filter"),
        ("openai", "model_length", "overflow", ""),
        ("openai", "insufficient_system_resource", "invalid", "insufficient_system_resource"),
        ("openai", "brand_new", "end", "brand_new"),
    ],
)
async def test_each_stop_reason_has_an_ending(api, chat, stop, ending, detail):
    api.will(use("fs__read", stop=stop))
    reply = await chat.ask()
    assert (reply.ending, reply.detail, reply.usage.total) == (ending, detail, api.tokens)
    assert bool(reply.calls) == bool(reply.native) == (ending != "invalid")


async def test_images_in_results_reach_the_model(api, chat):
    api.will(use_all([("fs__read", {})] * 2))
    await chat.ask(Result(text="A chart.", images=(PNG,)))

    assert await chat.goes_on()
    assert str(api.requests[-1].body).count(PNG.data) == 2
    assert [result.text for result in api.requests[-1].results] == ["A chart."] * 2


async def test_a_history_from_the_other_format_is_sent_as_text_and_calls(api, start, wire):
    other = start(api="openai" if wire == "anthropic" else "anthropic")
    api.will(use("fs__read", text="Looking.", thinking="Hm.", ids=["functions.read:0"]))
    await other.ask()

    chat = start()
    chat.messages = [*other.messages, AssistantMessage(""), UserMessage()]

    assert await chat.goes_on()
    assert "Looking." in str(api.requests[-1].body)


async def test_steps_share_one_socket(api, chat):
    for _ in range(5):
        await chat.ask()
    assert (len(api.requests), api.connections) == (5, 1)


async def test_many_streams_run_at_once_and_their_sockets_are_used_again(api, chat):
    async def wave(total):
        gate = threading.Event()
        api.script = lambda request: say("Hi.", hold=gate)
        replies = asyncio.gather(*(chat.model.reply(chat.request(), len) for _ in range(40)))
        await until(lambda: len(api.requests) == total)
        gate.set()
        return {reply.text for reply in await replies}

    assert await wave(40) == await wave(80) == {"Hi."}
    assert api.connections == 40


async def test_an_idle_provider_holds_no_socket(api, chat, monkeypatch):
    monkeypatch.setattr(connection, "KEEP_ALIVE_SECONDS", 0.01)
    for _ in range(2):
        assert await chat.goes_on()
        await until(lambda: api.open_connections == 0)


async def test_a_reply_that_outlasts_the_keep_alive_is_not_cut(api, chat, monkeypatch):
    monkeypatch.setattr(connection, "KEEP_ALIVE_SECONDS", 0.2)
    assert await chat.goes_on()
    api.will(say("Thinking about it", stall=True))
    asking = asyncio.create_task(chat.ask())

    await asyncio.wait([asking], timeout=1)

    assert not asking.done() and api.open_connections == 1
    asking.cancel()
    await asyncio.wait([asking])


async def test_cancelling_hangs_up_on_the_provider(api, chat):
    api.will(say("Thinking about it", stall=True))
    asking = asyncio.create_task(chat.ask())
    await until(lambda: chat.shown)

    asking.cancel()

    with pytest.raises(asyncio.CancelledError):
        await asking
    await until(lambda: api.open_connections == 0)
