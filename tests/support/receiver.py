"""An HTTP server on loopback that keeps what it is sent, and answers as it is told to."""

import collections
import http.server
import json
import threading


class Receiver(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests = []  # (path, headers, body)
        self.statuses = collections.deque()  # for the next requests; then 200
        self.released = threading.Event()  # A request for /hang is answered only once this is set.
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def events(self, path=None):
        return [json.loads(body) for at, _, body in self.requests if path in (None, at)]

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # A sender that was stopped has hung up.


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status = self.server.statuses.popleft() if self.server.statuses else 200
        self.server.requests.append((self.path, {name.lower(): value for name, value in self.headers.items()}, body))
        if self.path == "/hang":
            self.server.released.wait()
        self.send_response(status)
        if status == 429:
            self.send_header("retry-after", "600")
        self.send_header("content-length", "0")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *arguments):
        pass
