"""The sandbox's proxy by itself, in this process. No name is ever really looked up."""

import base64
import contextlib
import gzip
import http.client
import os
import socket
import ssl
import threading
import zlib
from types import SimpleNamespace

import anyio
import pytest
from anyio.from_thread import start_blocking_portal

from support.remote_host import ADDRESS, BEARER, TOKEN, RemoteHost, UpstreamProxy, trusted_authority
from treadle_servers.sandbox.network import masking, proxy, routing
from treadle_servers.sandbox.network.certificates import Authority
from treadle_servers.sandbox.network.credentials import problem_with_write_url
from treadle_servers.sandbox.network.forwarding import Policy
from treadle_servers.sandbox.network.reporting import Reporter
from treadle_servers.sandbox.network.reports import Reached, Refused, WriteEnded, WriteStarted
from treadle_servers.settings import Confinement, ProxySettings

NAME = "git.example.test"
SECRET = TOKEN.encode()
MASKED = b"[redacted]".ljust(len(SECRET), b"*")


class Running:
    """A proxy, and a client of it. `reports` stands for the journal."""

    def __init__(self, hosts, settings, trusts):
        self.reports, self.objection, self.listener = [], None, socket.create_server(("127.0.0.1", 0))
        self.address, authority = self.listener.getsockname(), Authority()
        self.proxy = proxy.Proxy(Policy(tuple(hosts), settings, Reporter(self._journal)), authority)
        self.trust = ssl.create_default_context(cadata=(trusts or authority).certificate)
        self.trust.verify_flags |= ssl.VERIFY_X509_STRICT

    async def _journal(self, report):
        self.reports.append(report)
        return self.objection if isinstance(report, WriteStarted) else None

    def of(self, kind):
        return [report for report in self.reports if isinstance(report, kind)]

    def plain(self):
        return contextlib.closing(http.client.HTTPConnection(*self.address, timeout=30))

    @contextlib.contextmanager
    def tunnel(self, host, sni=None, tls=True):
        with self.plain() as connection:
            connection.set_tunnel(host)
            connection.connect()
            if tls:
                connection.sock = self.trust.wrap_socket(connection.sock, server_hostname=sni or host.split(":")[0])
            yield connection

    def ask(self, site, target="/", method="GET", body=None, headers=()):
        with self.tunnel(site.host) as connection:
            return ask(connection, target, method, body, {"Host": site.host, **dict(headers)})

    def refusal_of(self, authority):
        with self.plain() as connection:
            answer = ask(connection, authority, "CONNECT", headers={"Host": authority})
        assert answer.status == 403, answer.body
        return answer.body.decode()


def ask(connection, target, method="GET", body=None, headers=()):
    connection.request(method, target, body, dict(headers))
    response = connection.getresponse()
    return SimpleNamespace(status=response.status, headers=response.headers, body=response.read())


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    looked_up = []

    async def getaddrinfo(host, port, **_):
        looked_up.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (ADDRESS, port))]

    monkeypatch.setattr(anyio, "getaddrinfo", getaddrinfo)
    return looked_up


@pytest.fixture
def authority(tmp_path, monkeypatch):
    routing._trust.cache_clear()
    return trusted_authority(tmp_path, monkeypatch)


@pytest.fixture
def site(authority):
    with RemoteHost(authority, NAME) as made:
        yield made


@pytest.fixture
def start(caplog):
    with start_blocking_portal() as portal:

        def begin(*hosts, trusts=None, **settings):
            running = Running(hosts, ProxySettings(**settings), trusts)
            portal.start_task_soon(running.proxy.serve, running.listener)
            return running

        yield begin
        portal.call(portal.stop, True)
    assert not caplog.get_records("call")


@pytest.fixture
def way(start, site):
    """To `site`, with its token, and with writes named for one repository."""
    writes = (f"{site.url}/team/app.git",)
    return start(NAME, ADDRESS, headers={NAME: {"Authorization": BEARER}}, write_urls=writes)


def test_a_host_without_credentials_is_reached_with_its_own_certificate(start, site, authority):
    way = start("*.example.test", site.host.replace(NAME, ADDRESS), trusts=authority)
    assert [way.ask(site, method=method).status for method in ("GET", "POST")] == [200, 200]
    assert way.reports == [Reached(site.host)]


def test_another_host_is_refused_by_its_name_with_the_line_to_add(start, lookups):
    way = start(NAME, "10.0.0.0/8", "api.example.test:8443")
    line = 'hosts = ["git.example.test", "10.0.0.0/8", "api.example.test:8443", "other.test"]'
    assert line in way.refusal_of("Other.Test.:443")
    assert '"api.example.test:22"]' in way.refusal_of("api.example.test:22")
    assert way.refusal_of(f"{NAME}.other.test:443")
    with way.plain() as connection:
        assert ask(connection, "http://other.test/").status == 403
    assert way.reports[0] == Refused("other.test:443", "it is not one of the hosts that commands may reach", line)
    assert lookups == []


def test_a_private_address_must_be_named_outright(start, site, authority):
    port = site.server_port
    way = start("*", "127.*", NAME)
    for host in (NAME, ADDRESS, "2130706434", "0x7f.2", f"[::ffff:{ADDRESS}]"):
        assert f'"{ADDRESS}:{port}"]' in way.refusal_of(f"{host}:{port}")
    assert not site.seen
    assert start(NAME, private_hosts=(NAME,), trusts=authority).ask(site).status == 200
    assert start(NAME, "127.0.0.0/24", trusts=authority).ask(site).status == 200


def test_localhost_and_treadles_own_ports_are_refused_whatever_is_named(start, site, lookups):
    port = site.server_port
    way = start("*", "localhost", "127.0.0.0/8", "::1", blocked_ports=(port,))
    for host in ("localhost", "app.localhost", "127.0.0.1", "127.1", "[::1]", "0.0.0.0"):
        assert "the task's own" in way.refusal_of(f"{host}:{port}")
    assert lookups == []
    assert all("Treadle's own" in way.refusal_of(f"{host}:{port}") for host in (ADDRESS, NAME))


def test_plain_http_is_forwarded_and_each_request_of_a_connection_is_judged(start):
    with RemoteHost() as site, RemoteHost() as other:
        way = start(site.host, headers={site.host: {"Authorization": BEARER}})
        with way.plain() as connection:
            assert MASKED[:10] in ask(connection, f"{site.url}/a?b", headers={"Proxy-Authorization": "x"}).body
            ask(connection, f"{site.url}/up", "POST", iter([b"one ", b"two"]), {"Expect": "100-continue"})
            assert ask(connection, other.url).status == 403
        with way.plain() as connection:
            assert ask(connection, site.url, headers={"Host": other.host}).status == 403
        with way.tunnel(site.host, tls=False) as connection:
            assert ask(connection, "/tunnelled", headers={"Host": site.host}).status == 200
    got = [(seen.target, seen.has_token, seen.body) for seen in site.seen]
    assert got == [("/a?b", True, b""), ("/up", False, b"one two"), ("/tunnelled", True, b"")]
    assert "Proxy-Authorization" not in site.seen[0].headers and not other.seen


@pytest.mark.parametrize("headers", [{}, {NAME: {"Authorization": BEARER}}])
def test_tls_must_ask_for_the_tunnels_host(start, site, headers):
    way = start("*.example.test", ADDRESS, headers=headers)
    with pytest.raises(OSError), way.tunnel(site.host, sni="other.example.test"):
        pass
    assert "TLS asked for 'other.example.test'" in way.of(Refused)[0].reason


@pytest.mark.parametrize("stray", [("/", "other.example.test"), ("/", NAME), ("https://other.example.test/", None)])
def test_every_request_in_a_tunnel_must_be_for_its_host(way, site, stray):
    with way.tunnel(site.host) as connection:
        assert [ask(connection, "/private", headers={"Host": site.host}).status for _ in "12"] == [404, 404]
        assert ask(connection, stray[0], headers={"Host": stray[1] or site.host}).status == 403
    assert len(site.seen) == 2


def test_credentials_go_only_to_a_server_that_proves_its_name(way, authority):
    for impostor in (RemoteHost(Authority(), NAME), RemoteHost(authority, "other.example.test")):
        with impostor:
            answer = way.ask(SimpleNamespace(host=f"{NAME}:{impostor.server_port}"))
        assert answer.status == 502 and b"certificate verify failed" in answer.body and not impostor.seen


def test_only_reads_get_credentials_unless_the_write_is_named(way, site):
    fetch = {"Content-Type": "application/x-git-upload-pack-request"}
    advertisement = {"Content-Type": "application/x-git-upload-pack-advertisement"}
    site.pages["/lib/info/refs"] = lambda handler: handler.reply(b"0000", advertisement)
    reads = [
        ("GET", "/@scope%2fpackage?payment_method=card", None, {"Authorization": "mine"}),
        ("HEAD", "/", None, {"Connection": "Authorization"}),
        ("GET", "/lib/info/refs?service=git-upload-pack", None, {}),
        ("POST", "/lib/git-upload-pack", b"0000", fetch),
    ]
    others = [
        *((method, "/issues", None, {}) for method in ("POST", "PUT", "DELETE", "TRACE")),
        ("GET", "/issues", b"_method=DELETE", {}),
        ("GET", "/issues?a=1&%5Fmethod=DELETE", None, {}),
        *(("GET", "/", None, {name: "DELETE"}) for name in ("X-HTTP-Method-Override", "x_http_method")),
        ("GET", "/", None, {"X-Forwarded-Host": "other.test"}),
        ("GET", "/lib/info/refs?service=git-receive%2Dpack", None, {}),
        ("POST", "/lib/git-receive-pack", b"0000", fetch),
        ("POST", "/lib/git-upload-pack", b"{}", {}),
        ("POST", "/files/git-upload-pack", b"{}", fetch),
        ("POST", "/issues?/lib/git-upload-pack", b"{}", fetch),
        ("POST", "/team/app.git-two/x", None, {}),
        ("POST", "/team/app.git/x", None, {"X-Original-URL": "/admin"}),
        ("TRACE", "/team/app.git/x", None, {}),
        *(("POST", f"/team/app.git/{up}/x", None, {}) for up in ("..", "%2e%2E", "..;", "%252e%252e", "a\\..\\..")),
        ("POST", "/team/app.git/a%2f..%2f..%2fx", None, {}),
    ]
    for method, target, body, headers in reads + others:
        way.ask(site, target, method, body, headers)
    assert len(site.seen) == len(reads + others)
    assert [(seen.method, seen.target) for seen in site.seen if seen.has_token] == [read[:2] for read in reads]
    assert not way.of(WriteStarted)


def test_a_write_that_is_turned_down_for_want_of_credentials_names_the_line(way, site):
    assert way.ask(site, "/team/lib.git/info/refs?service=git-receive-pack").status == 401
    assert way.of(Refused)[0].line == f'write_urls = ["{site.url}/team/app.git", "{site.url}/team/lib.git"]'


def test_a_named_write_is_journalled_before_it_is_sent_or_else_is_not_sent(way, site):
    journal_on_arrival = []
    site.pages["/team/app.git/a"] = lambda handler: (journal_on_arrival.extend(way.reports), handler.reply(b"ok"))
    site.pages["/team/app.git/lost"] = lambda handler: handler.hang_up()
    assert way.ask(site, "/team/app.git/a?b", "POST", b"data").body == b"ok"
    started = journal_on_arrival[-1]
    assert started == WriteStarted(started.id, started.sender, "POST", f"{site.url}/team/app.git/a?b", repeatable=False)
    assert way.reports[-1] == WriteEnded(started.id, 200)

    assert way.ask(site, "/team/app.git/lost", "POST").status == 502
    assert way.of(WriteEnded)[-1].status is None
    way.objection = "the journal is away"
    answer = way.ask(site, "/team/app.git/a", "POST")
    assert answer.status == 403 and b"was not sent, because the journal is away" in answer.body
    assert len(site.seen) == 2


def test_a_read_is_tried_again_if_the_server_closed_the_kept_connection(way, site):
    site.pages["/last"] = lambda handler: (handler.reply(b"bye"), handler.hang_up())
    with way.tunnel(site.host) as connection:
        assert [ask(connection, "/last", headers={"Host": site.host}).body for _ in "12"] == [b"bye", b"bye"]


def test_credentials_never_follow_a_body_on_the_same_connection(way, site):
    ports = []
    site.pages["/"] = lambda handler: (ports.append(handler.client_address[1]), handler.reply(b"ok"))
    with way.tunnel(site.host) as connection:
        for method, body in (("POST", b"DELETE /issues HTTP/1.1\r\nRest: "), ("GET", None), ("GET", None)):
            assert ask(connection, "/", method, body, {"Host": site.host}).status == 200
    assert ports[0] != ports[1] == ports[2]


def test_secrets_are_masked_wherever_a_response_has_them(way, site):
    text, gzipped = b"<" + SECRET + b">", {"Content-Encoding": "gzip"}
    pages = {
        "/whole": (text, {"X-Echo": BEARER, "Location": f"/?t={TOKEN}", TOKEN: "1", "Set-Cookie": "session=1"}),
        "/bytewise": ([bytes([byte]) for byte in text], {}),
        "/gzip": (gzip.compress(text), gzipped),
        "/members": ([gzip.compress(text[:9]), gzip.compress(text[9:])], gzipped),
        "/deflate": (zlib.compress(text), {"Content-Encoding": "deflate"}),
    }
    for path, page in pages.items():
        site.pages[path] = lambda handler, page=page: handler.reply(*page)
        answer = way.ask(site, path, headers={"Accept-Encoding": "br, gzip"})
        assert answer.body == b"<" + MASKED + b">", path
        assert TOKEN not in str(answer.headers) and not {"Set-Cookie", "Content-Encoding"} & set(answer.headers)
    assert site.seen[0].headers["Accept-Encoding"] == "gzip"


def test_the_password_of_basic_credentials_is_masked_too(start, site):
    login = base64.b64encode(b"x-access-token:" + SECRET).decode()
    site.pages["/"] = b"x-access-token:" + SECRET
    way = start(NAME, ADDRESS, headers={NAME: {"Authorization": f"Basic {login}"}})
    assert way.ask(site).body == b"x-access-token:" + MASKED


def test_downloads_pass_byte_for_byte(way, site):
    blob = os.urandom(1_000_000) + SECRET[:-1]
    archive = gzip.compress(blob + bytes(1_000_000))
    site.pages["/blob"] = blob
    site.pages["/a.tar.gz"] = lambda handler: handler.reply(archive, {"Content-Encoding": "gzip"})
    for path, content in (("/blob", blob), ("/a.tar.gz", archive)):
        answer = way.ask(site, path)
        assert answer.body == content and answer.headers["Content-Length"] == str(len(content))
    assert way.ask(site, "/blob", "HEAD").headers["Content-Length"] == str(len(blob))


def test_a_stream_is_passed_on_as_it_comes(way, site):
    was_read = threading.Event()

    def events():
        yield b"first\n"
        yield b"second\n" if was_read.wait(30) else b"late\n"

    site.pages["/"] = lambda handler: handler.reply(events())
    with way.tunnel(site.host) as connection:
        connection.request("GET", "/", headers={"Host": site.host})
        response = connection.getresponse()
        assert response.readline() == b"first\n"
        was_read.set()
        assert response.read() == b"second\n"


def test_a_response_that_cannot_be_masked_is_not_passed_on(way, site, monkeypatch):
    monkeypatch.setattr(masking, "MAX_UNPACKED_BYTES", 1000)
    site.pages["/br"] = lambda handler: handler.reply(SECRET, {"Content-Encoding": "br"})
    assert way.ask(site, "/br").status == 403
    for path, body in {"/a.tgz": gzip.compress(SECRET), "/false": SECRET, "/huge": gzip.compress(bytes(2000))}.items():
        site.pages[path] = lambda handler, body=body: handler.reply(body, {"Content-Encoding": "gzip"})
        with pytest.raises(http.client.IncompleteRead) as cut:
            way.ask(site, path)
        assert cut.value.partial == b""
    assert len(way.of(Refused)) == 4


def test_a_redirect_is_left_to_the_client(way, site):
    site.pages["/"] = lambda handler: handler.reply(b"", {"Location": "https://other.test/"}, 302)
    assert way.ask(site).headers["Location"] == "https://other.test/"
    assert way.reports == [Reached(site.host)]


def test_behind_an_upstream_proxy_the_name_is_judged_and_not_looked_up(start, site, lookups):
    with UpstreamProxy() as upstream, RemoteHost(name=NAME) as plain:
        variables = {"all_proxy": f"http://me:p%40ss@{upstream.host}", "no_proxy": "intranet.test"}
        way = start(NAME, "10.*", headers={NAME: {"Authorization": BEARER}}, upstream=variables)
        assert way.ask(site).status == 200
        with way.plain() as connection:
            assert ask(connection, f"{plain.url}/a").status == 200
        assert way.refusal_of("other.test:443") and way.refusal_of("10.0.0.1:443")
        assert lookups == []
        direct = start(NAME, ADDRESS, upstream=variables | {"no_proxy": "a.test, .example.test"})
        with direct.plain() as connection:
            assert ask(connection, f"{plain.url}/b").status == 200
    assert [head.split()[:2] for head in upstream.heads] == [["CONNECT", site.host], ["GET", f"{plain.url}/a"]]
    assert all(base64.b64encode(b"me:p@ss").decode() in head for head in upstream.heads)
    assert site.seen[0].has_token and not plain.seen[0].has_token  # That name might be a public host's.


def test_an_upstream_proxy_that_cannot_be_used_is_not_passed_by(start, site):
    with start(NAME, ADDRESS, upstream={"https_proxy": "socks5://me:secret@127.0.0.1:1"}).plain() as connection:
        answer = ask(connection, site.host, "CONNECT")
    assert answer.status == 502 and b"HTTPS_PROXY" in answer.body and b"secret" not in answer.body


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"GET http://git.example.test@a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"GET ftp://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"CONNECT a.test HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"CONNECT a..test:99999 HTTP/1.1\r\nHost: a.test\r\n\r\n",
        b"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n",
        b"\x00\x01\r\n\r\n",
        b"GET http://a.test/ HTTP/1.1\r\nLong: ".ljust(64 * 1024 + 1, b"x"),
    ],
    ids=lambda request_bytes: repr(request_bytes[:40]),
)
def test_a_request_that_cannot_be_read_is_answered_with_the_cause(start, request_bytes):
    with socket.create_connection(start(NAME).address, 30) as connection:
        connection.sendall(request_bytes)
        answer = connection.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 400") and b"cannot read this request" in answer


def test_connections_past_the_limit_are_refused_at_once(way, site, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 2)
    with way.tunnel(site.host), way.tunnel(site.host), socket.create_connection(way.address, 30) as third:
        assert third.recv(100).startswith(b"HTTP/1.1 503")


def test_write_urls_must_be_plain_urls():
    assert not any(map(problem_with_write_url, ["https://a.test", " HTTPS://A.test:8443/team/app.git/ "]))
    unclear = ["a.test/app", "git@a.test:app.git", "https://t@a.test/", "https://*.test/", "https://a.test/*"]
    assert all(map(problem_with_write_url, [*unclear, "https://a.test/a/../b", "https://a.test/?q", ""]))


def test_a_sandbox_with_hosts_is_not_offline_and_never_shares_the_network():
    confinement = Confinement("/", network=True, hosts=(NAME,), proxy=ProxySettings(write_urls=("https://a.test",)))
    assert not confinement.is_offline_sandbox and not confinement.network
    assert Confinement.from_json(confinement.to_json()) == confinement
