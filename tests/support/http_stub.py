"""The stub server over Streamable HTTP, in a thread, with sessions, faults and an OAuth server of its own."""

import json
import queue
import secrets
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import ThreadingUnixStreamServer
from urllib.parse import parse_qsl, urlencode

import httpx2

from support.stub_server import Stub


class Site:
    """What a test may change while the server runs, and what the server has seen."""

    def __init__(self, faults, effects):
        self.stub = Stub(faults, effects, lambda message: None)
        self.url = self.origin = ""
        self.sessions, self.headers, self.grants = set(), [], []
        self.status = None  # answers every request with this
        self.after_call = None  # runs the call, then "drop"s the connection or answers with this status
        self.error_words = None  # sent with that status
        self.unknown_session = 404  # the status for one
        self.events = False  # answers as an event stream
        self.legacy_answers = queue.SimpleQueue()  # for the one client of legacy SSE, at /sse
        self.tokens = None  # a set: demands one of them
        self.scope_for_calls = None  # refuses calls for the lack of this scope


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body=None, **headers):
        data = b"" if body is None else json.dumps(body).encode()
        if self.server.site.events and self.path.startswith("/mcp") and status == 200:
            data, headers["Content_Type"] = b"event: message\r\ndata: " + data + b"\r\n\r\n", "text/event-stream"
        self.send_response(status)
        for name, value in {"Content_Type": "application/json", "Content_Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(data)

    def do_DELETE(self):
        self.reply(200, {})

    def do_GET(self):
        site, (path, _, query) = self.server.site, self.path.partition("?")
        if path == "/sse":
            self.stream_legacy_events(site)
        elif path == "/authorize":
            asked = dict(parse_qsl(query))
            self.reply(302, Location=f"{asked['redirect_uri']}?{urlencode({'code': 'code', 'state': asked['state']})}")
        elif site.tokens is not None and "oauth-protected-resource" in path:
            self.reply(200, {"resource": site.url, "authorization_servers": [site.origin]})
        elif site.tokens is not None and "oauth-authorization-server" in path:
            places = {"authorization": "authorize", "token": "token", "registration": "register"}
            endpoints = {f"{name}_endpoint": f"{site.origin}/{place}" for name, place in places.items()}
            self.reply(200, {"issuer": site.origin, "code_challenge_methods_supported": ["S256"], **endpoints})
        else:
            self.reply(405 if path == "/mcp" else 404)

    def stream_legacy_events(self, site):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
            for answer in iter(site.legacy_answers.get, None):
                self.wfile.write(f"event: message\ndata: {json.dumps(answer)}\n\n".encode())

    def do_POST(self):
        site, body = self.server.site, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/register":
            self.reply(201, json.loads(body) | {"client_id": "client", "token_endpoint_auth_method": "none"})
        elif self.path == "/messages":
            if answer := site.stub.handle(json.loads(body)):
                site.legacy_answers.put(answer)
            self.reply(202)
        elif self.path == "/token":
            site.grants.append(dict(parse_qsl(body.decode()))["grant_type"])
            site.tokens.add(token := secrets.token_hex(8))
            self.reply(200, {"access_token": token, "token_type": "Bearer", "refresh_token": "r", "expires_in": 3600})
        elif site.tokens is not None and self.headers.get("Authorization", "")[7:] not in site.tokens:
            self.reply(401, WWW_Authenticate="Bearer")
        elif site.scope_for_calls and b'"tools/call"' in body:
            self.reply(403, WWW_Authenticate=f'Bearer error="insufficient_scope", scope="{site.scope_for_calls}"')
        elif site.status or not self.path.startswith("/mcp"):
            self.reply(site.status or 404)
        else:
            self.serve(site, json.loads(body))

    def serve(self, site, message):
        site.headers.append(self.headers)
        session, extra = self.headers.get("Mcp-Session-Id"), {}
        if session and session not in site.sessions:
            return self.reply(site.unknown_session, self.error("No valid session ID", site.unknown_session == 400))
        if message.get("method") == "initialize":
            site.sessions.add(extra.setdefault("Mcp_Session_Id", secrets.token_hex(8)))
        answer = site.stub.handle(message)
        if message.get("method") != "tools/call" or not site.after_call:
            return self.reply(200 if answer else 202, answer, **extra)
        return None if site.after_call == "drop" else self.reply(site.after_call, self.error(site.error_words))

    def error(self, words, wanted=True):
        return {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": words}} if words and wanted else None


async def browse(request):
    """A person who approves a login at once."""
    async with httpx2.AsyncClient(trust_env=False) as browser:
        return (await browser.get(request.url)).headers["Location"]


@contextmanager
def http_stub(*faults, effects=None, socket=None, port=0):
    server = ThreadingUnixStreamServer(socket, Handler) if socket else ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.daemon_threads = True
    site = server.site = Site(faults, effects)
    site.origin = "http://localhost" if socket else f"http://127.0.0.1:{server.server_port}"
    site.url = f"{site.origin}/mcp"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield site
        finally:
            site.legacy_answers.put(None)
            server.shutdown()
