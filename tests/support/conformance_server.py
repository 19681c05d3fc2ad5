"""Runs a command against a daemon's /mcp, with the address as its last argument.

The conformance suite can send no token, so it is given a proxy that adds one and changes nothing else.
"""

import contextlib
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2

from support.browser import TOKEN, Site


class AddToken(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {**self.headers, "Authorization": f"Bearer {TOKEN}"}
        answer = self.server.daemon.request(self.command, self.path, content=body, headers=headers)
        self.send_response(answer.status_code)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


def main(command):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Site(Path(folder))) as site,
        ThreadingHTTPServer(("127.0.0.1", 0), AddToken) as proxy,
        httpx2.Client(base_url=site.url, trust_env=False, timeout=60) as proxy.daemon,
    ):
        site.serve()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        return subprocess.call([*command, f"http://127.0.0.1:{proxy.server_port}/mcp"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
