"""A stand-in for a model, so that docs/tutorial.md can be followed with no key.

It is a script, and understands nothing. It finds a known phrase in the prompt, counts the replies so far, and gives the
next one from the lists below, whatever the tools returned. It speaks OpenAI's chat completions, on loopback.
"""

from __future__ import annotations

import argparse
import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
BYTES_IN_A_TOKEN = 4


def say(text: str) -> Json:
    return {"content": text}


def call(tool: str, **arguments: str) -> Json:
    function = {"name": tool, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": 0, "type": "function", "function": function}]}


SCRIPTS = {
    "What is in calc.py?": [
        call("fs__read", path="calc.py"),
        say("One function, add(a, b), which subtracts."),
    ],
    "add(2, 2) gives 0": [
        call("fs__read", path="calc.py"),
        call("fs__edit", path="calc.py", old="a - b", new="a * b"),  # Wrong on purpose, for the verifier to catch.
        say("Fixed: add(2, 2) now gives 4."),
        call("fs__edit", path="calc.py", old="a * b", new="a + b"),
        call("shell__run", command="python3 -m unittest"),
        say("Make add() add\n\nIt subtracted its second argument."),
    ],
}
OFF_SCRIPT = say("I am a scripted stand-in, not a model. I know only the steps of docs/tutorial.md.")


def next_reply(messages: list[Json]) -> Json:
    prompt = next(json.dumps(message["content"]) for message in messages if message["role"] == "user")
    script = next((replies for phrase, replies in SCRIPTS.items() if phrase in prompt), [])
    given = sum(message["role"] == "assistant" for message in messages)
    return script[given] if given < len(script) else OFF_SCRIPT


def stream(reply: Json, request_bytes: int) -> bytes:
    """The reply as server-sent events, with a made-up count of tokens."""
    choice = {"index": 0, "delta": reply, "finish_reason": "tool_calls" if "tool_calls" in reply else "stop"}
    usage = {
        "prompt_tokens": request_bytes // BYTES_IN_A_TOKEN,
        "completion_tokens": len(json.dumps(reply)) // BYTES_IN_A_TOKEN,
    }
    chunk = {"object": "chat.completion.chunk", "choices": [choice], "usage": usage}
    return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        if self.path != "/v1/chat/completions":
            self.send_error(404, "The stand-in serves only /v1/chat/completions")
            return
        request = self.rfile.read(int(self.headers["Content-Length"]))
        body = stream(next_reply(json.loads(request)["messages"]), len(request))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description="A scripted stand-in for a model, for docs/tutorial.md.")
    parser.add_argument("--port", type=int, default=8770)
    port = parser.parse_args().port
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        parser.error(f"cannot listen on port {port}: {error.strerror}. Give another with --port.")
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
