"""Chat completions, as OpenAI and the many servers that imitate it really speak them."""

from __future__ import annotations

import logging
from collections.abc import Callable

import httpx2
import openai

from treadle.config.known_providers import UNKNOWN, provider_at
from treadle.config.providers import model_heading
from treadle.core.model import Failure, ModelInfo, Prefix, Reply, Request
from treadle.core.values import AssistantMessage, Image, Json, Message, Result, UserMessage
from treadle.models.adapter import Adapter
from treadle.models.chat_draft import ChatDraft, assistant_turn
from treadle.models.connection import Connection
from treadle.models.endpoints import Endpoint
from treadle.models.history import Body, history_of
from treadle.models.sdk_connection import SdkConnection
from treadle.models.sendable import NO_WORDS, encode
from treadle.models.wordings import RequestPart

log = logging.getLogger(__name__)

ERROR_PREFIX = "[error] "  # the format has no flag for a call that failed
MOST_CHARACTERS_A_TOKEN = 8  # twice the usual; fewer tokens than this allows means that some text was dropped


class OpenAIModel(Adapter):
    api = "openai"
    route = "/chat/completions"

    def __init__(self, info: ModelInfo, params: Json, connection: Connection) -> None:
        super().__init__(info, params, connection)
        settings = self.endpoint.settings
        usual = (provider_at(self.endpoint.host) or UNKNOWN).max_tokens_field
        self._limit_field = settings.max_tokens_field or usual
        self._ask_for_usage = True
        self._warned = False
        self._wire = f"openai {settings.images} {settings.reasoning_filler!r}"

    @staticmethod
    def connect(endpoint: Endpoint) -> Connection:
        return SdkConnection(endpoint, openai, sdk_client)

    def draft(self) -> ChatDraft:
        return ChatDraft()

    async def attempt(self, body: Body, request: Request, on_text: Callable[[str], None]) -> Reply | Failure:
        outcome = await super().attempt(body, request, on_text)
        if isinstance(outcome, Reply):
            return self._noting_truncation(outcome, request, sum(map(len, body)))
        return outcome

    def adapt(self, blamed: list[RequestPart], request: Request) -> None:
        if RequestPart.USAGE_OPTION in blamed:
            self._ask_for_usage = False
        if RequestPart.LIMIT_FIELD in blamed:
            self._limit_field = "max_completion_tokens"

    def body(self, request: Request) -> Body:
        options = {"model": self.model, **self.params_for(request), self._limit_field: request.max_tokens}
        options["stream"] = True
        if self._ask_for_usage:
            options["stream_options"] = {"include_usage": True}
        if request.prefix.tools and not request.may_call:
            options["tool_choice"] = "none"
        history = history_of(request, self._wire, _opening, self._encoded)
        return history.body(encode(options)[:-1], history.ending)

    def _encoded(self, message: Message) -> bytes:
        turns = [self._assistant(message)] if isinstance(message, AssistantMessage) else self._user(message)
        return encode(turns)[1:-1]

    def _assistant(self, message: AssistantMessage) -> Json:
        turn = message.native
        if not turn or "role" not in turn or isinstance(turn.get("content"), list):  # another format's
            turn = assistant_turn(message.text, message.calls) or {"role": "assistant", "content": NO_WORDS}
        turn = self._signed(turn)
        filler = self.endpoint.settings.reasoning_filler
        if filler is not None and message.calls and not turn.get("reasoning_content"):
            return turn | {"reasoning_content": filler}
        return turn

    def _signed(self, turn: Json) -> Json:
        """Gemini refuses a turn whose first call has no thought signature, as one that it did not write has not."""
        stand_in = self.endpoint.provider.unsigned_call
        first, *others = turn.get("tool_calls") or [None]
        return turn | {"tool_calls": [{**stand_in, **first}, *others]} if stand_in and first else turn

    def _user(self, message: UserMessage) -> list[Json]:
        sees_images = self.endpoint.settings.images
        turns: list[Json] = [
            {"role": "tool", "tool_call_id": call.id, "content": result_text(result, sees_images=sees_images)}
            for call, result in message.results
        ]
        # A tool's turn holds only text, so its images follow in the user's.
        content = _user_content(message, sees_images)
        if content or not turns:
            turns.append({"role": "user", "content": content or NO_WORDS})
        return turns

    def _noting_truncation(self, reply: Reply, request: Request, body_bytes: int) -> Reply:
        """Ollama drops the start of a prompt that is over its own window, and reports only what was left."""
        if not reply.usage:
            return reply
        most = reply.usage.prompt * MOST_CHARACTERS_A_TOKEN
        if body_bytes <= most or (characters := _characters(request)) <= most:
            return reply
        warning = (
            f"{self.info.name} read only {reply.usage.prompt:,} tokens of a prompt of about {characters // 4:,}, so it "
            "probably dropped the rest. Raise the server's window (for Ollama, OLLAMA_CONTEXT_LENGTH), and set "
            f"context_window under {model_heading(self.info.name)} to match."
        )
        if not self._warned:
            self._warned = True
            log.warning("%s", warning)
        return reply.model_copy(update={"detail": f"{reply.detail} {warning}".strip()})


def sdk_client(endpoint: Endpoint, http: httpx2.AsyncClient) -> openai.AsyncOpenAI:
    client = openai.AsyncOpenAI(
        api_key=endpoint.settings.api_key or "unused",
        base_url=endpoint.base_url,
        http_client=http,
        timeout=http.timeout,
        max_retries=0,
    )
    # The SDK takes all of these from the environment, whichever server it is pointed at.
    client.admin_api_key = client.organization = client.project = None
    return client


def _opening(prefix: Prefix) -> bytes:
    functions = [{"name": t.name, "description": t.description, "parameters": t.parameters} for t in prefix.tools]
    tools = b',"tools":' + encode([{"type": "function", "function": f} for f in functions]) if functions else b""
    system = encode({"role": "system", "content": prefix.system}) + b"," if prefix.system.strip() else b""
    return tools + b',"messages":[' + system


def result_text(result: Result, *, sees_images: bool) -> str:
    """A tool's result in words, for either of OpenAI's formats."""
    text = ERROR_PREFIX + result.text if result.is_error else result.text
    if result.images and not sees_images:
        return f"{text}\n{_left_out(result.images)}"
    return text


def user_words(message: UserMessage, *, sees_images: bool) -> str:
    """A message's own words, for either of OpenAI's formats."""
    unseen = [_left_out(message.images)] if message.images and not sees_images else []
    return "\n\n".join(text for text in (*message.texts, *unseen) if text.strip())


def _left_out(images: tuple[Image, ...]) -> str:
    return f"[{len(images)} image(s) left out: this model cannot see them]"


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def _image_parts(message: UserMessage) -> list[Json]:
    """The images in a message's results and those attached to it, under lines that say whose they are."""
    groups = [(f"From {call.name} (call {call.id}):", result.images) for call, result in message.results]
    parts: list[Json] = []
    for heading, images in (*groups, ("Attached:", message.images)):
        if images:
            parts.append({"type": "text", "text": heading})
            parts += [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
    return parts


def _user_content(message: UserMessage, sees_images: bool) -> str | list[Json]:
    words, images = user_words(message, sees_images=sees_images), _image_parts(message) if sees_images else []
    if images and words:
        return [*images, {"type": "text", "text": words}]
    return images or words


def _characters(request: Request) -> int:
    """Of the text that any server must read. Images and old reasoning are not among it."""
    total = len(request.prefix.system) + sum(len(tool.description) for tool in request.prefix.tools)
    for message in request.messages:
        if isinstance(message, AssistantMessage):
            total += len(message.text)
        else:
            total += sum(map(len, message.texts)) + sum(len(result.text) for _, result in message.results)
    return total
