"""A host for sandboxed commands to reach: pages, package registries and a git remote, on a loopback address.

Inside a sandbox 127.0.0.1 is the task's own, so this listens on 127.0.0.2.
"""

import base64
import contextlib
import hashlib
import io
import json
import os
import socket
import socketserver
import subprocess
import tarfile
import threading
import zipfile
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from treadle_servers.sandbox.network.certificates import Authority
from treadle_servers.sandbox.network.destinations import Destination

ADDRESS = "127.0.0.2"
TOKEN = "tok-5f1c9e07b2d84a63"
BEARER = f"Bearer {TOKEN}"


@dataclass
class Seen:
    method: str
    target: str
    headers: object
    body: bytes

    @property
    def has_token(self):
        return self.headers["Authorization"] == BEARER


class RemoteHost(ThreadingHTTPServer):
    """`pages` maps a path to a body, or to a function of the handler. Other paths echo the request's headers.

    Paths under /private, and the git repositories in `repositories`, need the token.
    """

    request_queue_size = 64

    def __init__(self, authority=None, name=ADDRESS, repositories=None):
        super().__init__((ADDRESS, 0), _Handler)
        self.host = f"{name}:{self.server_port}"
        self.url = f"{'https' if authority else 'http'}://{self.host}"
        self.seen, self.pages, self.repositories = [], {}, repositories
        if authority:
            context = authority.context_for(Destination(name, 0))
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Tests hang up on it on purpose."""

    def publish_wheel(self, name, source):
        """At the index /private/simple."""
        wheel, info = io.BytesIO(), f"{name}-1.0.dist-info"
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr(f"{name}.py", source)
            archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{info}/RECORD", "".join(f"{file},,\n" for file in archive.namelist()))
        file, digest = f"{name}-1.0-py3-none-any.whl", hashlib.sha256(wheel.getvalue()).hexdigest()
        link = f'<!DOCTYPE html><a href="/private/{file}#sha256={digest}">{file}</a>'.encode()
        self.pages[f"/private/{file}"] = wheel.getvalue()
        self.pages[f"/private/simple/{name}/"] = lambda handler: handler.reply(link, {"Content-Type": "text/html"})

    def publish_npm(self, name, source):
        """At the registry /private/npm."""
        manifest, tarball = {"name": name, "version": "1.0.0"}, io.BytesIO()
        with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
            for file, text in (("package.json", json.dumps(manifest)), ("index.js", source)):
                member = tarfile.TarInfo(f"package/{file}")
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text.encode()))
        digest = base64.b64encode(hashlib.sha512(tarball.getvalue()).digest()).decode()
        manifest["dist"] = {"tarball": f"{self.url}/private/npm/{name}.tgz", "integrity": f"sha512-{digest}"}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
        self.pages[f"/private/npm/{name}.tgz"] = tarball.getvalue()
        self.pages[f"/private/npm/{name}"] = json.dumps(listing).encode()


def trusted_authority(folder, monkeypatch):
    """An authority that this process, and the children that it starts, trust in place of the machine's."""
    authority = Authority()
    (folder / "authority.crt").write_text(authority.certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(folder / "authority.crt"))
    for name in ("SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    return authority


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.request_seen = seen = Seen(self.command, self.path, self.headers, self._body())
        self.server.seen.append(seen)
        path = urlsplit(self.path).path
        page = self.server.pages.get(path)
        if (path.startswith("/private") or ".git/" in path) and not seen.has_token:
            self.reply(b"Who are you?", {"WWW-Authenticate": "Basic"}, 401)
        elif ".git/" in path and self.server.repositories:
            self._git(seen)
        elif callable(page):
            page(self)
        elif page is None and path.startswith("/private"):
            self.reply(b"{}", status=404)
        else:
            self.reply(page or json.dumps(dict(self.headers)).encode())

    do_HEAD = do_POST = do_PUT = do_DELETE = do_TRACE = do_GET

    def reply(self, body, headers=(), status=200):
        """A list is sent as those chunks."""
        framing = {"Content-Length": len(body)} if isinstance(body, bytes) else {"Transfer-Encoding": "chunked"}
        self.send_response(status)
        for name, value in {**dict(headers), **framing}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        for chunk in body:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def hang_up(self):
        self.close_connection = True

    def _body(self):
        if not self.headers["Transfer-Encoding"]:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _git(self, seen):
        url = urlsplit(seen.target)
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": seen.headers["Git-Protocol"] or "",
            "REMOTE_USER": "operator",
            "REQUEST_METHOD": seen.method,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": seen.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": seen.headers["Content-Encoding"] or "",
        }
        output = subprocess.run(["git", "http-backend"], env=env, input=seen.body, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(body, headers, int(headers.pop("Status", "200")[:3]))

    def log_message(self, *_):
        pass


class UpstreamProxy(socketserver.ThreadingTCPServer):
    """A company's proxy, for which every name is ADDRESS. `heads` has the head of each connection's first request."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.heads, self.host = [], f"127.0.0.1:{self.server_address[1]}"

    __enter__, __exit__, handle_error = RemoteHost.__enter__, RemoteHost.__exit__, RemoteHost.handle_error


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        head = self.request.recv(65536)
        self.server.heads.append(head.decode())
        method, target, _ = head.decode().split(maxsplit=2)
        port = urlsplit(f"//{target}" if method == "CONNECT" else target).port
        with socket.create_connection((ADDRESS, port)) as onward:
            if method == "CONNECT":
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                onward.sendall(head)
            threading.Thread(target=_copy, args=(onward, self.request), daemon=True).start()
            _copy(self.request, onward)


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
