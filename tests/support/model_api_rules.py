"""What the scripted model API accepts. A request is walked once, in the order that a provider caches it."""

import base64
import collections
import dataclasses
import hashlib
import json
import re
import struct
import time

HIDDEN_TOOL_PROMPT_TOKENS = 350
TOKENS_AN_IMAGE = 1600
ERROR_MARK = "[error] "  # the chat format has no flag for a failed call, so Treadle opens its text with this
SIGNATURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}

ToolResult = collections.namedtuple("ToolResult", "text is_error images", defaults=(0,))
Block = collections.namedtuple("Block", "digest tokens marked")  # the first two cover the prompt up to its end
BRIEFING = re.compile(r"(?:\n\n)?(<environment>\nStarted: .*?\n</environment>)", re.DOTALL)


class BadRequest(Exception):
    code = None

    @classmethod
    def too_long(cls, request, window):
        if request.api == "anthropic":
            return cls(f"prompt is too long: {request.input_tokens} tokens > {window} maximum")
        refusal = cls(f"This model's maximum context length is {window} tokens; you sent {request.input_tokens}.")
        refusal.code = "context_length_exceeded"
        return refusal


@dataclasses.dataclass
class Request:
    api: str  # "anthropic", "openai" or "openai-responses"
    body: dict = dataclasses.field(repr=False)
    model: str = ""
    path: str = ""
    system: str = ""
    texts: list = dataclasses.field(default_factory=list)  # all that the user said, block by block
    briefings: list = dataclasses.field(default_factory=list)  # Treadle's <environment> blocks, kept out of `texts`
    tools: list = dataclasses.field(default_factory=list)  # names
    step: int = 0  # replies so far in this conversation
    results: list = dataclasses.field(default_factory=list)  # for the calls of the latest reply
    may_call: bool = False
    max_tokens: int = 0
    input_tokens: int = 0
    headers: dict = dataclasses.field(default_factory=dict, repr=False)
    blocks: list = dataclasses.field(default_factory=list, repr=False)
    at: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def prompt(self):
        return "\n".join(self.texts)

    def signature(self, thinking):
        """What signs `thinking` if it comes straight after the blocks seen so far."""
        return hashlib.blake2s(self.blocks[-1].digest + thinking.encode(errors="replace")).hexdigest()


def parse(route, raw, tokens_in):
    try:
        body = json.loads(raw, parse_constant=lambda word: require(False, f"{word} is not JSON"))
        reader = READERS[route](body, tokens_in)
        reader.read()
    except (KeyError, TypeError, AttributeError, ValueError) as error:  # a lone surrogate is a ValueError
        raise BadRequest(f"The body is malformed: {type(error).__name__}: {error}") from error
    request = reader.request
    request.briefings = [found for text in request.texts for found in BRIEFING.findall(text)]
    request.texts = [BRIEFING.sub("", text) for text in request.texts if not BRIEFING.fullmatch(text)]
    if route.endswith("count_tokens"):
        extra = body.keys() - {"model", "system", "tools", "tool_choice", "messages", "thinking", "output_config"}
        require(not extra, f"{sorted(extra)}: extra inputs are not permitted")
    else:
        require(0 < request.max_tokens <= 128_000, f"max_tokens: {request.max_tokens} is out of range")
        require(body.get("stream") is True, "stream: this API only streams")
    return request


def require(condition, complaint):
    if not condition:
        raise BadRequest(complaint)


class _Reader:
    history = "messages"

    def __init__(self, body, tokens_in):
        self.body, self.tokens_in = body, tokens_in
        self.request = Request(self.api, body, body["model"])
        self.unanswered, self.ids = [], set()
        require(body[self.history], f"{self.history}: at least one item is needed")
        require(body.get("tools") or "tool_choice" not in body, "tool_choice: needs tools")
        require(body.get("tools") != [], "tools: may not be empty")

    def add(self, role, block, images=0):
        request = self.request
        text = json.dumps(block | {"cache_control": None}, ensure_ascii=False, sort_keys=True)
        before = request.blocks[-1].digest if request.blocks else b""
        digest = hashlib.blake2s(before + role.encode() + text.encode()).digest()
        text = text.replace('"cache_control": null', "", 1)
        if images:
            text = re.sub(r"[A-Za-z0-9+/=]{64,}", "", text)
        request.input_tokens += self.tokens_in(text) + images * TOKENS_AN_IMAGE
        request.blocks.append(Block(digest, request.input_tokens, "cache_control" in block))

    def tool(self, definition, name, schema):
        where = f"tools.{len(self.request.tools)}"
        require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"{where}.name: {name!r} is not a legal name")
        require(name not in self.request.tools, f"{where}.name: {name} is taken")
        require(schema.get("type") == "object", f"{where}.input_schema.type: must be 'object'")
        for word in ("allOf", "anyOf", "oneOf"):
            require(word not in schema, f"{where}.input_schema: {word} is not supported at the top level")
        for key in schema.get("properties", {}):
            require(re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII), f"{where}.input_schema: illegal property {key!r}")
        if not self.request.tools:
            self.request.input_tokens += HIDDEN_TOOL_PROMPT_TOKENS
        self.request.tools.append(name)
        self.add("tool", definition)

    def reply_begins(self):
        self.all_answered()
        self.request.step += 1
        self.request.results = []

    def called(self, call_id, name):
        require(re.fullmatch(self.legal_id, call_id, re.ASCII), f"messages: {call_id!r} is not a legal call id")
        require(call_id not in self.ids, f"messages: the call id {call_id} is used twice")
        require(0 < len(name) <= 200, "messages: a call needs a name of at most 200 characters")
        self.ids.add(call_id)
        self.unanswered.append(call_id)

    def answered(self, call_id, result):
        require(call_id in self.unanswered, f"messages: the result for {call_id!r} answers no open call")
        self.unanswered.remove(call_id)
        self.request.results.append(result)

    def all_answered(self):
        require(not self.unanswered, f"messages: results for {self.unanswered} must come straight after the calls")

    def text(self, block):
        require(block["type"] == "text", f"messages: a {block['type']} block is not allowed here")
        require(block["text"].strip(), "messages: a text block may not be blank")
        return block["text"]

    def image(self, media_type, data):
        require(len(data) <= 5 * 1024 * 1024, "messages: an image may be 5 MB at most")
        content, signature = base64.b64decode(data, validate=True), SIGNATURES.get(media_type.removeprefix("image/"))
        require(signature and re.match(signature, content, re.DOTALL), f"messages: the image is not {media_type}")
        if content[12:16] == b"IHDR" and len(content) >= 24:
            require(max(struct.unpack(">II", content[16:24])) <= 8000, "messages: an image side exceeds 8000 pixels")


def _listed(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Messages(_Reader):
    api = "anthropic"
    legal_id = r"[\w-]+"

    def read(self):
        body, request = self.body, self.request
        for tool in body.get("tools", []):
            self.tool(tool, tool["name"], tool["input_schema"])
        system = _listed(body.get("system", []))
        request.system = "\n".join(map(self.text, system))
        for block in system:
            self.add("system", block)
        for position, message in enumerate(body["messages"]):
            role, read = [("user", self.user), ("assistant", self.assistant)][position % 2]
            require(message["role"] == role, f"messages.{position}: roles must alternate, starting with user")
            require(message["content"], f"messages.{position}: content may not be empty")
            read(_listed(message["content"]))
        require(role == "user", "messages: the last must be from the user")
        if "cache_control" in body:
            request.blocks[-1] = request.blocks[-1]._replace(marked=True)
        require(sum(block.marked for block in request.blocks) <= 4, "cache_control: at most 4 blocks may have it")
        choice = body.get("tool_choice", {"type": "auto"})["type"]
        require(choice in ("auto", "none"), "tool_choice: this model cannot be forced to call")
        request.may_call = bool(request.tools) and choice == "auto"
        request.max_tokens = body.get("max_tokens", 0)

    def user(self, blocks):
        for block in blocks:
            if block["type"] == "tool_result":
                texts, images = self.parts(_listed(block.get("content", [])))
                failed = block.get("is_error", False)
                require(texts or not failed, "messages: a result that is an error needs content")
                self.answered(block["tool_use_id"], ToolResult("\n".join(texts), failed, images))
            else:
                self.all_answered()
                texts, images = self.parts([block])
                self.request.texts += texts
            self.add("user", block, images)
        self.all_answered()

    def parts(self, blocks):
        images = [block["source"] for block in blocks if block["type"] == "image"]
        for source in images:
            self.image(source["media_type"], source["data"])
        return [self.text(block) for block in blocks if block["type"] != "image"], len(images)

    def assistant(self, blocks):
        self.reply_begins()
        require("thinking" not in blocks[-1]["type"], "messages: a reply may not end with a thinking block")
        for block in blocks:
            if block["type"] == "thinking":
                require("cache_control" not in block, "messages: a thinking block cannot have cache_control")
                genuine = block["signature"] == self.request.signature(block["thinking"])
                require(genuine, "messages: a thinking block was altered, or is bound to a different conversation")
            elif block["type"] == "tool_use":
                require(isinstance(block["input"], dict), "messages: the input of a call must be an object")
                self.called(block["id"], block["name"])
            elif block["type"] != "redacted_thinking":
                self.text(block)
            self.add("assistant", block)


class _Chat(_Reader):
    api = "openai"
    legal_id = r"\S+"

    def read(self):
        body, request = self.body, self.request
        for tool in body.get("tools", []):
            self.tool(tool, tool["function"]["name"], tool["function"]["parameters"])
        for message in body["messages"]:
            readers = {"system": self.system, "user": self.user, "assistant": self.assistant, "tool": self.result}
            self.add(message["role"], message, readers[message["role"]](message) or 0)
        self.all_answered()
        require(message["role"] in ("user", "tool"), "messages: the last must be from the user or a tool")
        request.may_call = bool(request.tools) and body.get("tool_choice") != "none"
        request.max_tokens = body.get("max_completion_tokens", body.get("max_tokens", 0))

    def system(self, message):
        require(message is self.body["messages"][0], "messages: the system message must be the first")
        self.request.system = "\n".join(map(self.text, _listed(message["content"])))

    def user(self, message):
        self.all_answered()
        parts = _listed(message["content"])
        require(parts, "messages: content may not be empty")
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        for url in urls:
            self.image(*url.removeprefix("data:").split(";base64,"))
        self.request.texts += [self.text(part) for part in parts if part["type"] != "image_url"]
        return len(urls)

    def assistant(self, message):
        self.reply_begins()
        require(message.get("tool_calls") != [], "messages: tool_calls may not be empty")
        require(message.get("content") or message.get("tool_calls"), "messages: a reply needs content or tool_calls")
        for call in message.get("tool_calls", []):
            require(call["type"] == "function", "messages: a call must be of type function")
            require(isinstance(json.loads(call["function"]["arguments"]), dict), "messages: arguments are an object")
            self.called(call["id"], call["function"]["name"])

    def result(self, message):
        text = "\n".join(map(self.text, _listed(message["content"])))
        self.answered(message["tool_call_id"], ToolResult(text.removeprefix(ERROR_MARK), text.startswith(ERROR_MARK)))


class _Responses(_Reader):
    """Without state, so an item that is only a reference to a stored one is refused."""

    api = "openai-responses"
    legal_id = r"\S{1,64}"
    history = "input"
    known = """include input instructions max_output_tokens metadata model parallel_tool_calls prompt_cache_key
        reasoning safety_identifier service_tier store stream temperature text tool_choice tools top_p user"""

    def read(self):
        body, request = self.body, self.request
        unknown = body.keys() - set(self.known.split())
        require(not unknown, f"Unknown parameter: {sorted(unknown)}")
        require(body.get("store") is False, "store: this API keeps nothing")
        for tool in body.get("tools", []):
            require(tool["type"] == "function" and tool["strict"] is False, "tools: the schema is not a strict one")
            self.tool(tool, tool["name"], tool["parameters"])
        request.system = body.get("instructions", "")
        self.add("system", {"text": request.system})
        self.items(body["input"])
        request.may_call = bool(request.tools) and body.get("tool_choice") != "none"
        request.max_tokens = body["max_output_tokens"]
        require(request.max_tokens >= 16, "max_output_tokens: expected a value of at least 16")

    def items(self, items):
        readers = {"user": self.user, "function_call_output": self.result}
        of_a_reply = {"assistant": self.assistant, "function_call": self.call, "reasoning": self.reasoning}
        last = {}
        for item in items:
            require(None not in item.values(), "input: a field may not be null")
            kind, before = _kind(item), _kind(last)
            if kind in of_a_reply and before not in of_a_reply:
                self.reply_begins()
            require(before != "reasoning" or kind in of_a_reply, "input: reasoning lacks its required following item")
            if item.get("id", "").endswith("_reasoned"):
                require(before in of_a_reply, f"input: {item['id']} was provided without its required reasoning item")
            self.add(kind, item, (readers | of_a_reply)[kind](item) or 0)
            last = item
        self.all_answered()
        require(_kind(last) in readers, "input: the last item must be from the user or a tool")

    def user(self, item):
        self.all_answered()
        texts, images = self.parts(item["content"])
        self.request.texts += texts
        return images

    def result(self, item):
        texts, images = self.parts(item["output"])
        text = "\n".join(texts)
        self.answered(item["call_id"], ToolResult(text.removeprefix(ERROR_MARK), text.startswith(ERROR_MARK), images))
        return images

    def parts(self, content):
        if isinstance(content, str):
            return [content], 0
        require({part["type"] for part in content} <= {"input_text", "input_image"}, "input: an unknown kind of part")
        urls = [part["image_url"] for part in content if part["type"] == "input_image"]
        for url in urls:
            self.image(*url.removeprefix("data:").split(";base64,"))
        return [part["text"] for part in content if part["type"] == "input_text"], len(urls)

    def assistant(self, item):
        if not isinstance(item["content"], str):
            kinds = {part["type"] for part in item["content"]}
            require(kinds <= {"output_text", "refusal"}, "input: an assistant's parts are output_text or refusal")

    def call(self, item):
        require(isinstance(json.loads(item["arguments"]), dict), "input: arguments are an object")
        self.called(item["call_id"], item["name"])

    def reasoning(self, item):
        require(isinstance(item["summary"], list), "input: reasoning needs a summary")
        require("encrypted_content" in item, f"Item {item['id']} not found. Items are not persisted.")
        sealed = item["encrypted_content"] == seal(item["id"])
        require(sealed, f"The encrypted content for item {item['id']} could not be verified.")


def _kind(item):
    return item.get("role") or item.get("type")


def seal(reasoning_id):
    """The encrypted content of that reasoning item."""
    return hashlib.blake2s(reasoning_id.encode()).hexdigest()


READERS = {
    "/v1/messages": _Messages,
    "/v1/messages/count_tokens": _Messages,
    "/v1/chat/completions": _Chat,
    "/v1/responses": _Responses,
}
