import gzip
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import unquote

import pytest

from support.documents import pdf, picture
from support.programs import need
from treadle_servers.http import addresses, fetching
from treadle_servers.results import ToolError
from treadle_servers.settings import HttpAccess

ARTICLE = b"<title>News</title><script>track()</script><h1>Hi</h1><form><p>See <a href='/more'>more</a></p></form>"
PAGES = {
    "/article": ("text/html", ARTICLE),
    "/header-charset": ("text/plain; charset=windows-1251", "Привет".encode("cp1251")),
    "/meta-charset": ("text/html", "<meta charset='windows-1251'><p>Привет".encode("cp1251")),
    "/odd-charset": ("text/plain; charset=nonsense", "Привет".encode()),
    "/pdf": ("application/pdf", pdf("One", "Two")),
    "/pdf-after-junk": ("text/html", b"<b>Warning</b>: late\n" * 200 + pdf("One")),
    "/damaged-pdf": ("application/pdf", b"%PDF-1.7 text"),
    "/picture": ("application/octet-stream", picture()),
    "/zip": ("application/zip", b"PK"),
    "/blob": ("application/octet-stream", b"a\0b"),
    "/bomb": ("text/plain", gzip.compress(b"x" * 20_000_000, 1)),
}


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        path, _, query = self.path.partition("?")
        if path in ("/endless", "/stalls"):
            self.head(200, {"Transfer-Encoding": "chunked"})
            with suppress(OSError):
                self.wfile.write(b"5\r\nstart\r\n")
                while path == "/endless":
                    self.wfile.write(b"10000\r\n" + b"x" * 0x10000 + b"\r\n")
                self.rfile.read(1)
        elif path in ("/to", "/loop"):
            self.head(307, {"Location": unquote(query) or "/loop", "Content-Length": 0})
        elif path != "/drop":
            kind, content = PAGES.get(path, ("application/json", json.dumps(dict(self.headers)).encode()))
            packed = {"Content-Encoding": "gzip"} if path == "/bomb" else {}
            self.head(404 if path == "/gone" else 200, {"Content-Type": kind, "Content-Length": len(content), **packed})
            self.wfile.write(content)
        self.close_connection = True

    do_POST = do_GET

    def head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def site():
    with serving() as server:
        yield server


def client(*hosts, **settings):
    return fetching.Fetcher(HttpAccess(hosts or ("127.0.0.1",), **settings))


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "127.9.9.9",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.169.254",
        "100.64.0.1",
        "192.0.0.192",
        "224.0.0.1",
        "168.63.129.16",
        "255.255.255.255",
        "::1",
        "::",
        "fe80::1",
        "fd00::1",
        "fec0::1",
        "ff02::1",
        "::ffff:127.0.0.1",
        "::127.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ],
)
def test_the_guard_refuses_what_is_not_public(address):
    assert "private_hosts" in addresses.refusal(HttpAccess(), "a.test", 80, ip_address(address))


@pytest.mark.parametrize(
    ("entry", "host", "address", "allowed"),
    [
        ("other", "a.test", "93.184.216.34", True),
        ("other", "a.test", "2606:2800::1", True),
        ("Wiki.Corp", "wiki.corp.", "10.0.0.1", True),
        ("*.corp", "wiki.corp", "10.0.0.1", True),
        ("http://wiki.corp:80/", "wiki.corp", "10.0.0.1", True),
        ("10.0.0.0/8", "wiki.corp", "10.0.0.1", True),
        ("[::1]:80", "::1", "::1", True),
        ("wiki.corp:81", "wiki.corp", "10.0.0.1", False),
        ("wiki.corp", "wiki.corp.evil.test", "10.0.0.1", False),
        ("10.0.0.1", "evil.test", "10.0.0.1", False),
        ("10.*", "10.evil.test", "127.0.0.1", False),
    ],
)
def test_the_guard_allows_public_and_named_hosts(entry, host, address, allowed):
    assert (addresses.refusal(HttpAccess((entry,)), host, 80, ip_address(address)) is None) == allowed


def test_a_blocked_port_is_blocked_on_this_machine_only():
    access, public = HttpAccess(("*",), blocked_ports=(8751,)), ip_address("93.184.216.34")
    assert addresses.refusal(access, "a.test", 8751, public, is_ours=True)
    assert addresses.refusal(access, "a.test", 8751, ip_address("::ffff:127.0.0.2"))
    assert addresses.refusal(access, "a.test", 8751, public) is None


def test_secrets_do_not_cross_the_public_network_in_the_clear():
    access, public = HttpAccess(headers={"a.test": {"Key": "k"}}), ip_address("93.184.216.34")
    assert addresses.secret_headers(access, "https", "a.test", 443, public) == {"Key": "k"}
    assert addresses.secret_headers(access, "http", "a.test", 80, public) == {}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
async def test_loopback_is_refused_however_it_is_spelled(site, host):
    with pytest.raises(ToolError, match="Refused"):
        await client("other.test").get(f"http://{host}:{site.server_port}/")
    assert site.seen == []


async def test_each_redirect_is_judged(site):
    with serving() as other:
        for fetcher in (client(f"127.0.0.1:{site.server_port}"), client(blocked_ports=(other.server_port,))):
            with pytest.raises(ToolError, match="Refused"):
                await fetcher.get(f"{site.url}/to?{other.url}/")
        assert (len(site.seen), other.seen) == (2, [])


async def test_secrets_go_to_their_own_host_and_never_come_back(site):
    fetcher = client("127.0.0.1", "localhost", headers={"127.0.0.1": {"Authorization": "Bearer sesame-sesame"}})
    echoed = await fetcher.send("GET", f"{site.url}/echo", {"authorization": "mine"})
    await fetcher.send("GET", f"{site.url}/to?http://localhost:{site.server_port}/echo", {"X-Mine": "1"})
    sent = [(headers.get_all("Authorization"), headers["X-Mine"]) for _, _, headers, _ in site.seen]
    assert sent == [(["Bearer sesame-sesame"], None), (["Bearer sesame-sesame"], "1"), (None, None)]
    assert "[redacted]" in echoed and "sesame" not in echoed


async def test_a_certificate_is_checked_against_the_name_in_the_url(tmp_path, monkeypatch):
    key, cert = tmp_path / "key", tmp_path / "cert"
    make = (
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=x -addext subjectAltName=DNS:localhost"
    )
    subprocess.run([need("openssl"), *make.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    with serving(tls) as site:
        assert f'"localhost:{site.server_port}"' in await client("localhost").get(
            f"https://localhost:{site.server_port}"
        )
        with pytest.raises(ToolError, match="CERTIFICATE_VERIFY_FAILED"):
            await client().get(f"https://127.0.0.1:{site.server_port}")


async def test_html_becomes_markdown(site):
    text = await client().get(f"{site.url}/to?/article")
    assert (
        text == f"HTTP 200 OK\nRedirected to {site.url}/article\n\nTitle: News\n\n# Hi\n\nSee [more]({site.url}/more)"
    )


@pytest.mark.parametrize(
    ("path", "body"),
    [
        *((f"/{where}-charset", "Привет") for where in ("header", "meta", "odd")),
        ("/pdf-after-junk", "[Page 1 of 1]\nOne\n"),
        ("/pdf", "[Page 1 of 2]\nOne\n[Page 2 of 2]\nTwo\n"),
        ("/zip", "[Binary content, not shown: application/zip, 2 bytes.]"),
        ("/blob", "[Binary content, not shown: application/octet-stream, 3 bytes.]"),
    ],
)
async def test_charsets_are_honoured_and_binaries_described(site, path, body):
    assert await client().get(site.url + path) == f"HTTP 200 OK\n\n{body}"


async def test_a_picture_comes_as_one_and_a_damaged_pdf_says_so(site):
    shown = await client().get(f"{site.url}/picture")
    assert (shown.media_type, shown.picture) == ("image/png", picture())
    assert "application/pdf, 13 bytes. The PDF is damaged" in await client().get(f"{site.url}/damaged-pdf")


@pytest.mark.parametrize("path", ["/endless", "/bomb"])
async def test_a_body_is_cut_at_the_limit(site, path):
    text = await client().get(site.url + path)
    assert "stopped after 5,000,000 bytes" in text and len(text) < 5_000_200


async def test_a_stalled_body_ends_with_what_came(site, monkeypatch):
    monkeypatch.setattr(fetching, "DEADLINE_SECONDS", 2)
    assert (await client().get(f"{site.url}/stalls")).endswith("timed out after 2 s.]\n\nstart")


async def test_a_write_is_sent_once_and_not_redirected(site):
    assert "location: /echo" in await client().send("POST", f"{site.url}/to?/echo", body='{"é": 1}')
    with pytest.raises(ToolError, match="may have taken effect"):
        await client().send("POST", f"{site.url}/drop", body="x")
    sent = [(headers["Content-Type"], body.decode()) for _, _, headers, body in site.seen]
    assert sent == [("application/json", '{"é": 1}'), ("text/plain; charset=utf-8", "x")]


@pytest.mark.parametrize(
    ("url", "headers", "message"),
    [
        ("{0}/gone", {}, "HTTP 404 Not Found"),
        ("{0}/loop", {}, "10 redirects"),
        ("{0}/to?file:///nothing", {}, "redirect's target is not a full http"),
        ("/relative", {}, "not a full http"),
        ("{0}/a\nb", {}, "not a valid URL"),
        ("{0}", {"Host": "other.test"}, "set for you"),
        ("{0}", {"A": "b\r\nC: d"}, "line break"),
    ],
)
async def test_a_failure_says_why(site, url, headers, message):
    with pytest.raises(ToolError, match=message):
        await client().send("GET", url.format(site.url), headers)
