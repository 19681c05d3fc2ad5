"""The ways in which servers that imitate OpenAI differ from it."""

import pytest

from support.model_api import Answer, fail, say, use
from support.model_api_streams import chunk
from treadle.core.values import Image, Result, Usage

DONE = b"data: [DONE]\n\n"


@pytest.fixture
def wire():
    return "openai"


def streamed(*deltas, usage=None):
    return Answer(events=[*map(chunk, deltas), chunk({}, "stop") | {"usage": usage}, DONE])


def piece(arguments, name=None, **rest):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **rest}]}


def last_turn(api):
    return [message for message in api.requests[-1].body["messages"] if message["role"] == "assistant"][-1]


async def test_reasoning_and_signatures_go_back_to_the_provider(api, chat):
    signature = {"google": {"thought_signature": "sig"}}
    detail = {"type": "reasoning.text", "index": 0}
    api.will(
        streamed(
            {"reasoning_content": "First", "reasoning": "A", "reasoning_details": [detail | {"text": "x"}]},
            {"reasoning_content": " this.", "reasoning": "B", "reasoning_details": [detail | {"text": "y"}]},
            {"reasoning_details": [detail | {"signature": "s"}]},
            piece("{}", "fs__read", index=0, id="functions.read:0", extra_content=signature),
        )
    )
    await chat.ask()

    assert await chat.goes_on()
    turn = last_turn(api)
    assert (turn["reasoning_content"], turn["reasoning"]) == ("First this.", "AB")
    assert turn["reasoning_details"] == [detail | {"text": "xy", "signature": "s"}]
    assert (turn["tool_calls"][0]["id"], turn["tool_calls"][0]["extra_content"]) == ("functions.read:0", signature)


@pytest.mark.parametrize(
    ("filler", "thinking", "sent"), [(None, None, None), ("", None, ""), (" ", None, " "), (" ", "Hm.", "Hm.")]
)
async def test_the_filler_stands_in_only_for_missing_reasoning(api, start, filler, thinking, sent):
    chat = start(reasoning_filler=filler)
    api.will(use("fs__read", thinking=thinking))
    await chat.ask()
    assert await chat.goes_on()
    assert last_turn(api).get("reasoning_content") == sent


@pytest.mark.parametrize(
    "deltas",
    [
        [piece(f'{{"n": {n}}}', "fs__read", index=0, id=f"id{n}") for n in (1, 2, 3)],
        [piece(f'{{"n": {n}}}', "fs__read", index=0, id="") for n in (1, 2, 3)],
        [piece({"n": n}, "fs__read") for n in (1, 2, 3)],
        [piece(part, "fs__read", index=n, id=f"id{n}") for n in (1, 2, 3) for part in ('{"n": ', f"{n}}}", "")],
        [piece('{"n": ', "fs__read", index=n, id=f"id{n}") for n in (1, 2, 3)]
        + [piece(f"{n}}}", index=n) for n in (3, 1, 2)],
    ],
    ids=["all at index 0", "no ids", "objects and no index", "id and name repeated", "interleaved"],
)
async def test_parallel_calls_are_told_apart(api, chat, deltas):
    api.will(streamed(*deltas))
    calls = (await chat.ask()).calls
    assert [(call.name, call.arguments) for call in calls] == [("fs__read", {"n": n}) for n in (1, 2, 3)]
    assert await chat.goes_on()


async def test_a_server_that_refuses_stream_options_is_not_asked_again(api, chat):
    api.script = lambda request: (
        fail(422, "stream_options: extra inputs are not permitted") if "stream_options" in request.body else say("Hi.")
    )
    replies = [await chat.ask(), await chat.ask()]
    assert [(reply.text, reply.usage) for reply in replies] == [("Hi.", None)] * 2
    assert len(api.requests) == 3


async def test_a_complaint_that_adapting_does_not_cure_is_reported(api, chat):
    api.script = lambda request: fail(400, "I dislike stream_options")
    assert (await chat.ask()).kind == "fatal"
    assert len(api.requests) == 2


async def test_the_limit_moves_to_the_field_that_the_server_asks_for(api, chat):
    api.will(fail(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."))
    assert await chat.goes_on()
    assert [request.body.get("max_completion_tokens") for request in api.requests] == [None, 4000]


@pytest.mark.parametrize(
    ("reported", "usage"),
    [
        ({"prompt_cache_hit_tokens": 60}, Usage(input=40, output=5, cache_read=60)),
        ({"cached_tokens": 600}, Usage(output=5, cache_read=100)),
        ({"prompt_tokens_details": {"cache_write_tokens": 70}}, Usage(input=30, output=5, cache_write=70)),
        ({"total_tokens": 150}, Usage(input=100, output=50)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, None),
        ({"completion_tokens": None}, None),
        ({"completion_tokens": -1}, None),
    ],
)
async def test_usage_is_read_in_each_spelling_and_zeros_are_not_believed(api, chat, reported, usage):
    api.will(streamed({"content": "Hi."}, usage={"prompt_tokens": 100, "completion_tokens": 5} | reported))
    assert (await chat.ask()).usage == usage


async def test_a_server_that_drops_most_of_the_prompt_is_called_out_once(api, start, caplog):
    chat = start(prompt="word " * 12_000)
    assert (await chat.ask()).detail == ""

    api.script = lambda request: streamed({"content": "Eh?"}, usage={"prompt_tokens": 4096, "completion_tokens": 2})
    details = [(await chat.ask()).detail for _ in range(2)]

    assert all("4,096 tokens" in detail and "OLLAMA_CONTEXT_LENGTH" in detail for detail in details)
    assert caplog.text.count("OLLAMA_CONTEXT_LENGTH") == 1


async def test_either_a_finish_reason_or_done_completes_a_reply(api, chat):
    api.will(Answer(events=[chunk({"content": "One."}), DONE]), Answer(events=[chunk({"content": "Two."}, "stop")]))
    assert [(await chat.ask()).text for _ in range(2)] == ["One.", "Two."]


async def test_a_refusal_in_its_own_field_is_a_refusal(api, chat):
    api.will(streamed({"refusal": "Not "}, {"refusal": "that."}))
    reply = await chat.ask()
    assert (reply.ending, reply.detail) == ("refusal", "Not that.")


async def test_a_model_that_cannot_see_is_told_what_was_left_out(api, start):
    chat = start(images=False)
    api.will(use("fs__read"))
    await chat.ask(Result(text="A chart.", images=(Image(media_type="image/png", data="AAAA"),)))
    assert await chat.goes_on()
    assert "left out" in api.requests[-1].results[0].text
