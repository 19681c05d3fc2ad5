"""Who gets in, over plain HTTP."""

import json
import re
import time

import httpx2
import pytest
from click.testing import CliRunner
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from support.browser import TOKEN
from treadle.cli.commands.dashboard import dashboard
from treadle.config.settings import Dashboard
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.service.tokens import Tokens
from treadle.web import markdown
from treadle.web.app import HERE, make_dashboard
from treadle.web.signed_tokens import SignedTokens, token_of

BEARER = {"Authorization": f"Bearer {TOKEN}"}
LOCAL = Dashboard(listen="127.0.0.1:8751")


@pytest.fixture
def client(site):
    with httpx2.Client(base_url=site.url, trust_env=False, verify=False, timeout=60) as made:
        yield made


@pytest.fixture
def places(tmp_path):
    (tmp_path / "config").mkdir()
    return Places.find(str(tmp_path / "config"), str(tmp_path / "state"), environ={"HOME": str(tmp_path)})


@pytest.mark.parametrize("path", ["/", "/static/main.js", "/v1/tasks", "/metrics", "/openapi.json"])
def test_everything_needs_the_token(client, path):
    wrong = [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é".encode()}, {"Authorization": TOKEN}]
    assert [client.get(path, headers=headers).status_code for headers in wrong] == [401] * 4
    assert client.get(path, params={"token": TOKEN, "login": TOKEN}).status_code == 401

    answer = client.get(path, headers=BEARER)

    assert answer.status_code == 200
    assert "default-src 'none'" in answer.headers["content-security-policy"]
    assert "unsafe" not in answer.headers["content-security-policy"]
    assert answer.headers["x-content-type-options"] == "nosniff"


def test_health_needs_nothing(client):
    assert client.get("/healthz", headers={"Host": "balancer.example"}).json() == {"status": "ok"}


def test_the_cookie_opens_the_pages_and_nothing_else(client, site):
    cookie = client.post("/", data={"token": TOKEN}).headers["set-cookie"]
    value = cookie.partition("=")[2].partition(";")[0]
    assert "HttpOnly" in cookie

    assert 'name="api-pass" content=""' in client.get("/").text
    assert client.get("/static/main.js").status_code == 200
    assert client.get("/v1/tasks").status_code == 401
    assert client.post("/v1/tasks", json={"prompt": "x"}, headers={"Origin": site.url}).status_code == 401
    assert client.get("/v1/tasks", headers={"Authorization": f"Bearer {value}"}).status_code == 401
    assert 'name="api-pass" content=""' in client.get("/", params={"login": value}).text


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Host", "rebound.example:8751", 403),
        ("Host", "127.0.0.1.example", 403),
        ("Host", "[", 403),
        ("Host", "localhost:9000", 200),
        ("Host", "[::1]:9000", 200),
        ("Origin", "https://other.example", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "null", 403),
    ],
)
def test_host_and_origin_are_checked_even_with_the_token(client, header, value, status):
    assert client.get("/v1/tasks", headers=BEARER | {header: value}).status_code == status
    assert client.post("/", data={"token": TOKEN}, headers={header: value}).status_code == status


@pytest.mark.parametrize("host", ["ops.example", "127.0.0.1:8751"])
def test_behind_a_proxy_its_origin_is_ours_and_the_cookie_is_secure(places, host):
    settings = Dashboard(listen="127.0.0.1:8751", token=TOKEN, url="https://Ops.example:443/treadle/")
    no_named_tokens = Tokens(config=None, store=None)
    client = TestClient(make_dashboard(PlainTextResponse("api"), settings, places, no_named_tokens), f"http://{host}")
    origin = {"Origin": "https://ops.example"}

    assert "Secure" in client.post("/", data={"token": TOKEN}, headers=origin).headers["set-cookie"]
    assert client.post("/v1/tasks", headers=origin | BEARER).text == "api"


def test_a_signed_token_is_for_one_use_one_token_and_a_while(monkeypatch):
    tokens, now = SignedTokens(TOKEN), time.time()
    link = tokens.issue("login")
    assert tokens.admits("login", link)
    assert not tokens.admits("api", link)
    assert not SignedTokens("another-token").admits("login", link)
    assert not any(tokens.admits("login", forged) for forged in (f"9{link}", "", ".", "é.é", "9" * 5000))
    monkeypatch.setattr(time, "time", lambda: now + 660)
    assert not tokens.admits("login", link)


@pytest.mark.parametrize(
    ("use", "shown", "seconds"),
    [  # Made by the code of 6d54172, from TOKEN, with the clock at 1,790,000,000.
        ("login", "1790000600.13dc74f98086d96c2e6a409b42a77b54bb2b597c", 600),
        ("pages", "1792592000.8e086832c4221f3d49b8503e970b4e8c1dd50977", 30 * 86_400),
        ("api", "1792592000.76b36d6488d3922ed85ad7d7dcb8ef23120670d4", 30 * 86_400),
    ],
)
def test_a_sign_in_from_the_first_release_lasts_as_long_as_it_would_have(monkeypatch, use, shown, seconds):
    tokens = SignedTokens(TOKEN)
    monkeypatch.setattr(time, "time", lambda: 1_790_000_000 + seconds - 1)
    assert [each for each in ("login", "pages", "api") if tokens.admits(each, shown)] == [use]
    assert not SignedTokens("another-token").admits(use, shown)
    assert not tokens.admits(use, f"9{shown}")

    monkeypatch.setattr(time, "time", lambda: 1_790_000_000 + seconds)
    assert not tokens.admits(use, shown)


def test_a_generated_token_is_private_and_kept(places):
    token, path = token_of(LOCAL, places), places.state / "dashboard-token"

    assert len(token) >= 43
    assert token_of(LOCAL, places) == token
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_bytes(b"\xef\xbb\xbftyped-by-hand\r\n")
    assert token_of(LOCAL, places) == "typed-by-hand"
    path.write_text("\n")
    with pytest.raises(TreadleError, match="Delete the file"):
        token_of(LOCAL, places)


def test_the_command_prints_a_link_or_the_token_or_how_to_turn_it_on(places):
    def run(*arguments):
        return CliRunner().invoke(dashboard, arguments, obj=places)

    assert "Add a [dashboard] table" in str(run().exception)
    (places.config / "treadle.toml").write_text('[dashboard]\nlisten = "0.0.0.0:8751"')

    address, _, link = json.loads(run("--json").stdout)["url"].partition("/?login=")

    assert address == "http://127.0.0.1:8751"
    assert SignedTokens(run("--token").stdout.strip()).admits("login", link)
    assert "treadle serve" in run().stderr


def test_the_command_reads_the_services_credentials(places):
    (places.config / "treadle.toml").write_text('[dashboard]\nlisten = "127.0.0.1:8751"\ntoken = "${STORED_TOKEN}"')
    (places.config / "credentials").mkdir()
    (places.config / "credentials/STORED_TOKEN").write_text(TOKEN)

    assert CliRunner().invoke(dashboard, ["--token"], obj=places).stdout == f"{TOKEN}\n"


@pytest.mark.parametrize("path", ["/v1/tasks/a/outputs/%0Ax", "/static/absent.js"])
def test_what_is_not_there_is_said_in_json(client, path):
    answer = client.get(path, headers=BEARER)

    assert (answer.status_code, answer.json()) == (404, {"error": "Not Found. See /openapi.json."})


def test_bad_and_large_bodies_are_refused_with_the_cause(client):
    assert "array of strings" in client.post("/markdown", content=b"{", headers=BEARER).json()["error"]
    assert client.post("/markdown", json=["x" * 2**20], headers=BEARER).status_code == 413
    assert client.post("/", content=b"x" * 20_000).status_code == 413
    assert client.post("/", content=b"token=\xff%ff").status_code == 401


@pytest.mark.parametrize("text", ["x" * 50_001, ">" * 200 + " deep", "*" * 200 + "deep" + "*" * 200], ids=len)
def test_markdown_that_is_too_long_or_deep_is_left_as_text(text):
    assert markdown.tree(text) is None


def test_no_script_parses_text_as_html():
    scripts = [path.read_text() for path in (HERE / "static").glob("*.js")]
    assert scripts
    assert not re.findall(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser", "".join(scripts))
