"""A scripted model API on loopback that refuses what the real ones refuse, and keeps its own bill.

    with ModelAPI() as api:
        api.will(use("fs__read", {"path": "notes.txt"}), say("Read it."))
        ...  # base_url is api.url for api = "anthropic" and "bedrock", and api.url + "/v1" for the others
        assert not api.rejections

With no queued answer and no script, it says "done".
"""

import collections
import contextlib
import dataclasses
import http.server
import itertools
import json
import math
import re
import select
import socket
import threading

from support.model_api_clouds import as_messages, bedrock_frames, is_bedrock
from support.model_api_rules import READERS, BadRequest, Request, ToolResult, parse
from support.model_api_streams import KEEP_ALIVES, STREAMS, error_body

__all__ = ["PRICE", "Answer", "ModelAPI", "Request", "ToolResult", "fail", "say", "use", "use_all"]

PRICE = {"input": 3.0, "output": 15.0, "cache_read": 0.3, "cache_write": 3.75}  # USD a million tokens
SMALLEST_CACHED_TOKENS = 1024
LOOKBACK_BLOCKS = 20
PING_SECONDS = 0.05


@dataclasses.dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: tuple = ()  # (tool, arguments); arguments that are a str go out as they are
    thinking: str | None = None  # "" is a signed block with no text
    stop: str | None = None  # an Anthropic stop reason, translated for the other formats where they have one
    greedy: bool = False  # bills all of max_tokens
    cut: str | bool = False  # billed, then "error" (or True): an error event; "drop": a hang-up; "end": a clean end
    stall: bool = False  # billed, starts, then sends only pings
    ponder: float = 0.0  # seconds of nothing but pings, after the stream's first event
    delay: float = 0.0  # seconds before the first byte
    hold: threading.Event | None = None  # recorded and billed, but not answered until this is set
    drip: threading.Semaphore | None = None  # after each piece of Anthropic text, the stream waits for a release
    no_usage: bool = False
    ids: tuple | list | None = None  # for the calls, in place of fresh ones
    events: list | None = None  # sent in place of the whole stream: dicts as events, bytes as they are
    status: int = 200
    message: str = ""
    code: str | None = None
    retry_after: float | str | None = None


def say(text, **how):
    return Answer(text=text, **how)


def use(tool, arguments=None, **how):
    return use_all([(tool, {} if arguments is None else arguments)], **how)


def use_all(calls, **how):
    return Answer(calls=tuple(calls), **how)


def fail(status, message="The script says no.", retry_after=None, **how):
    """An HTTP error, which is not billed."""
    return Answer(status=status, message=message, retry_after=retry_after, **how)


class ModelAPI:
    def __init__(self, script=None, *, window=200_000, bytes_per_token=3.5, keep_bodies=True, api_key=None):
        self.script = script
        self.window = window
        self.bytes_per_token = bytes_per_token
        self.keep_bodies = keep_bodies
        self.api_key = api_key
        self.requests = []  # those that were accepted, scripted failures included
        self.rejections = []  # why each of the others was not
        self.routes = set(READERS)  # any other is a 404
        self.not_found = []  # the paths that were
        self.counts = 0  # calls of count_tokens
        self.connections = 0
        self.bill = dict.fromkeys(PRICE, 0)
        self.closed = threading.Event()
        self._queue = collections.deque()
        self._cache = set()
        self._serial = itertools.count(1)
        self._lock = threading.Lock()
        self._listener = _Listener(self)
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closed.set()
        self._listener.stop()

    def will(self, *answers):
        self._queue.extend(answers)

    @property
    def open_connections(self):
        return len(self._listener.clients)

    @property
    def tokens(self):
        return sum(self.bill.values())

    @property
    def usd(self):
        return sum(tokens * PRICE[kind] for kind, tokens in self.bill.items()) / 1_000_000

    def tokens_in(self, text):
        return math.ceil(len(text.encode(errors="replace")) / self.bytes_per_token)

    def answer_to(self, request):
        if request.input_tokens > self.window:
            raise BadRequest.too_long(request, self.window)
        try:
            answer = self._queue.popleft()
        except IndexError:
            answer = self.script(request) if self.script else say("done")
        ids = answer.ids or [f"call_{next(self._serial):06}" for _ in answer.calls]
        calls = tuple((tool, given if isinstance(given, str) else json.dumps(given)) for tool, given in answer.calls)
        answer = dataclasses.replace(answer, calls=calls, ids=ids)
        return self._cut_off(answer, request) if self._output_tokens(answer) > request.max_tokens else answer

    def charge(self, request, answer):
        output = request.max_tokens if answer.greedy else self._output_tokens(answer)
        blocks = request.blocks
        with self._lock:
            if request.api == "anthropic":
                marks = [n for n, block in enumerate(blocks) if block.marked and block.tokens >= SMALLEST_CACHED_TOKENS]
                looked_at = [block for n in marks for block in blocks[max(n + 1 - LOOKBACK_BLOCKS, 0) : n + 1]]
                kept = [blocks[n] for n in marks]
            else:  # needs no marks, and in the chat format writing is free
                looked_at = blocks
                kept = [block for block in blocks[-1:] if block.tokens >= SMALLEST_CACHED_TOKENS]
            read = max((block.tokens for block in looked_at if block.digest in self._cache), default=0)
            written = kept[-1].tokens - read if kept and request.api != "openai" else 0
            self._cache.update(block.digest for block in kept)
            usage = dict(zip(PRICE, (request.input_tokens - read - written, output, read, written), strict=True))
            for kind, tokens in usage.items():
                self.bill[kind] += tokens
        return usage

    def _output_tokens(self, answer):
        return 1 + self.tokens_in("".join([answer.thinking or "", answer.text, *itertools.chain(*answer.calls)]))

    def _cut_off(self, answer, request):
        room = int(request.max_tokens * self.bytes_per_token)
        calls = tuple((tool, raw[: min(room, len(raw) - 1)]) for tool, raw in answer.calls[:1])
        return dataclasses.replace(answer, text=answer.text[:room], calls=calls, stop="max_tokens", greedy=True)


class _Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self, api):
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.api = api
        self.clients = set()

    def process_request(self, request, client_address):
        self.api.connections += 1
        self.clients.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request):
        self.clients.discard(request)
        super().shutdown_request(request)

    def stop(self):
        self.shutdown()
        self.server_close()
        for client in self.clients.copy():
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


class _Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # tests kill their clients
            super().handle()

    def do_GET(self):
        if self._has_key():
            self._json(200, {"object": "list", "data": [{"id": "scripted", "type": "model"}], "has_more": False})

    def do_POST(self):
        api = self.server.api
        length = int(self.headers["Content-Length"])
        raw = self.rfile.read(length)
        if len(raw) < length or not self._has_key():
            return
        try:
            route, raw = as_messages(self.path.partition("?")[0], raw)
            if route not in api.routes:
                api.not_found.append(route)
                self._json(404, error_body(404, f"There is nothing at {route}."))
                return
            request = parse(route, raw, api.tokens_in)
            request.path = self.path
            request.headers = {name.lower(): value for name, value in self.headers.items()}
            if route.endswith("count_tokens"):
                api.counts += 1
                self._json(200, {"inputTokens" if is_bedrock(self.path) else "input_tokens": request.input_tokens})
            else:
                self._answer(request, api.answer_to(request))
        except BadRequest as refusal:
            api.rejections.append(str(refusal))
            self._json(400, error_body(400, str(refusal), refusal.code))

    def _has_key(self):
        key = self.server.api.api_key
        if key is None or self.headers["Authorization"] == f"Bearer {key}" or self.headers["X-Api-Key"] == key:
            return True
        self._json(401, error_body(401, "The API key is not valid."))
        return False

    def _answer(self, request, answer):
        api = self.server.api
        if answer.status == 200:
            stream = STREAMS[request.api](request, answer, api.charge(request, answer))
        request.blocks = []
        if not api.keep_bodies:
            request.body = {}
        api.requests.append(request)
        while answer.hold and not answer.hold.wait(0.1) and not api.closed.is_set():
            pass
        api.closed.wait(answer.delay)
        if answer.status != 200:
            self._json(answer.status, error_body(answer.status, answer.message, answer.code), answer.retry_after)
            return
        self._send_stream(request, answer, stream)

    def _send_stream(self, request, answer, stream):
        kind = b"application/vnd.amazon.eventstream" if is_bedrock(self.path) else b"text/event-stream"
        head = b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nTransfer-Encoding: chunked\r\n\r\n" % kind
        if answer.ponder:
            first, gap, stream = stream.partition(b"\n\n")
            self.wfile.write(head + self._framed(first + gap))
            self._ping(request, range(round(answer.ponder / PING_SECONDS)))
            head = b""
        while answer.drip and (piece := re.match(rb"(?s).*?text_delta.*?\n\n", stream)):
            self.wfile.write(head + self._framed(piece[0]))
            head, stream = b"", stream[piece.end() :]
            while not answer.drip.acquire(timeout=0.1) and not self.server.api.closed.is_set():
                pass
        unfinished = answer.stall or answer.cut == "drop"
        self.close_connection |= unfinished
        self.wfile.write(head + (self._framed(stream) if stream else b"") + (b"" if unfinished else _chunk(b"")))
        if answer.stall:
            self._ping(request, itertools.count())

    def _framed(self, stream):
        return _chunk(bedrock_frames(stream) if is_bedrock(self.path) else stream)

    def _ping(self, request, times):
        """Ends early if the client hangs up."""
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        for _ in times:
            if poller.poll(PING_SECONDS * 1000):
                return
            self.wfile.write(self._framed(KEEP_ALIVES[request.api]))

    def _json(self, status, body, retry_after=None):
        data = json.dumps(body).encode()
        lines = [f"HTTP/1.1 {status} Scripted", "Content-Type: application/json", f"Content-Length: {len(data)}"]
        if retry_after is not None:
            lines.append(f"Retry-After: {retry_after}")
        self.wfile.write("\r\n".join([*lines, "", ""]).encode() + data)


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)
