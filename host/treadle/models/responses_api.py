"""OpenAI's Responses API, used without state: each request holds the whole conversation, reasoning included."""

from __future__ import annotations

import hashlib
import re
from functools import partial

import openai

from treadle.core.model import ModelInfo, Prefix, Request
from treadle.core.values import AssistantMessage, Call, Image, Json, Message, Result, UserMessage
from treadle.models.adapter import Adapter
from treadle.models.connection import Connection
from treadle.models.endpoints import Endpoint
from treadle.models.history import Body, history_of
from treadle.models.openai_api import data_url, result_text, sdk_client, user_words
from treadle.models.responses_draft import ResponsesDraft, call_item
from treadle.models.sdk_connection import SdkConnection
from treadle.models.sendable import NO_WORDS, encode
from treadle.models.wordings import RequestPart

_ENCRYPTED_REASONING = "reasoning.encrypted_content"
# Codes of a failed response that another try cannot mend. It has no status to tell by.
_REQUEST_AT_FAULT = re.compile(r"invalid_|image|_policy|data_residency")
# Keys of `Request.cache`, which lasts as long as a conversation does.
_CACHE_KEY, _REASONING_REFUSED = "prompt_cache_key", "reasoning refused"


class ResponsesModel(Adapter):
    api = "openai-responses"
    route = "/responses"
    echoes = 3  # in the events created, in_progress and completed

    def __init__(self, info: ModelInfo, params: Json, connection: Connection) -> None:
        super().__init__(info, params, connection)
        self._ask_for_reasoning = True

    @staticmethod
    def connect(endpoint: Endpoint) -> Connection:
        return SdkConnection(endpoint, openai, sdk_client)

    def draft(self) -> ResponsesDraft:
        return ResponsesDraft()

    def adapt(self, blamed: list[RequestPart], request: Request) -> None:
        if RequestPart.REASONING_OPTION in blamed:
            self._ask_for_reasoning = False  # The model does not reason.
        elif RequestPart.ENCRYPTED_REASONING in blamed:
            request.cache[_REASONING_REFUSED] = True  # Only the account that sealed it can open it.

    def error_in(self, event: Json) -> Json | None:
        if event.get("type") == "response.failed":
            error: Json = event["response"].get("error") or {"message": "the response failed"}
        elif found := super().error_in(event):
            error = found["error"] if isinstance(found.get("error"), dict) else found
        else:
            return None
        return error | {"type": "invalid_request_error"} if _REQUEST_AT_FAULT.search(str(error.get("code"))) else error

    def body(self, request: Request) -> Body:
        options = {"model": self.model, "prompt_cache_key": _cache_key(request), **self.params_for(request)}
        options |= {"max_output_tokens": request.max_tokens, "stream": True, "store": False}
        if self._ask_for_reasoning:
            options["include"] = list(dict.fromkeys([_ENCRYPTED_REASONING, *self.params.get("include", ())]))
        if request.prefix.tools and not request.may_call:
            options["tool_choice"] = "none"
        images, verbatim = self.endpoint.settings.images, _REASONING_REFUSED not in request.cache
        encoded = partial(_encoded, images=images, verbatim=verbatim)
        history = history_of(request, f"responses {images} {verbatim}", _opening, encoded)
        return history.body(encode(options)[:-1], history.ending)


def _cache_key(request: Request) -> str:
    """Steers a conversation's requests to the machine that has its cache. One key for all tasks would overflow it."""
    if _CACHE_KEY not in request.cache:
        first = request.messages[0]
        assert isinstance(first, UserMessage)
        request.cache[_CACHE_KEY] = hashlib.sha256(encode([request.prefix.system, first.texts[:1]])).hexdigest()[:32]
    return str(request.cache[_CACHE_KEY])


def _opening(prefix: Prefix) -> bytes:
    # Tools are strict unless told otherwise, which would make the model fill in every optional argument.
    tools = [
        {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters, "strict": False}
        for t in prefix.tools
    ]
    parts = {"tools": tools, "instructions": prefix.system if prefix.system.strip() else ""}
    return b"".join(b',"%b":%b' % (key.encode(), encode(v)) for key, v in parts.items() if v) + b',"input":['


def _encoded(message: Message, *, images: bool, verbatim: bool) -> bytes:
    items = _assistant(message, verbatim) if isinstance(message, AssistantMessage) else _user(message, images)
    return encode(items)[1:-1]


def _assistant(message: AssistantMessage, verbatim: bool) -> list[Json]:
    """The reply's own items. Those of another format, or not to be sent `verbatim`, are rebuilt without reasoning."""
    if verbatim and message.native and "output" in message.native:
        return list(message.native["output"])
    calls = [call_item(call) for call in message.calls]
    if message.text.strip():
        return [{"role": "assistant", "content": message.text}, *calls]
    return calls or [{"role": "assistant", "content": NO_WORDS}]


def _user(message: UserMessage, images: bool) -> list[Json]:
    items = [_result(call, result, images) for call, result in message.results]
    words = user_words(message, sees_images=images)
    if message.images and images:
        items.append({"role": "user", "content": [*_pictures(message.images), {"type": "input_text", "text": words}]})
    elif words or not items:
        items.append({"role": "user", "content": words or NO_WORDS})
    return items


def _result(call: Call, result: Result, images: bool) -> Json:
    text = result_text(result, sees_images=images)
    output: str | list[Json] = text
    if result.images and images:
        output = [{"type": "input_text", "text": text}, *_pictures(result.images)]
    return {"type": "function_call_output", "call_id": call.id, "output": output}


def _pictures(images: tuple[Image, ...]) -> list[Json]:
    return [{"type": "input_image", "image_url": data_url(image)} for image in images]
