import contextlib
import json

import pytest
from playwright.sync_api import expect

from support.browser import TOKEN, Site, chromium
from support.forking import forking
from support.programs import need
from support.world import PATIENCE, free_port
from treadle.web.signed_tokens import SignedTokens

MARKUP = '<img src="/planted" onerror="window.planted = 1"><script>window.planted = 1</script>'
DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 700}
SETTINGS = """
delegate = true
gates.ask = ["stub__eff*"]
webhooks.listen = "127.0.0.1:%d"
[providers.away]
api = "anthropic"
api_key = "for-a-port-that-nothing-listens-on"
base_url = "http://127.0.0.1:%d"
[models."mock:spare"]
context_window = 200000
price = { input = 1, output = 1 }
[models."away:m"]
context_window = 200000
price = { input = 1, output = 1 }
"""


@pytest.fixture
def site(shared_site):
    """Whatever a test leaves unfinished or unsaid is cleared away, so that one failure stays one."""
    files = {path: path.read_text() for path in shared_site.config.glob("*.d/*")}
    yield shared_site
    for task in shared_site.api.get("/v1/tasks").json()["items"]:
        if task["status"] in ("queued", "running", "waiting"):
            shared_site.api.post(f"/v1/tasks/{task['id']}/cancel")
            shared_site.wait(task)
    shared_site.model._queue.clear()
    for path in {*files, *shared_site.config.glob("*.d/*")}:
        if path not in files:
            path.unlink()
        elif path.read_text() != files[path]:
            shared_site.write(path.relative_to(shared_site.config), files[path])
    shared_site.api.get("/v1/servers")  # This makes it read its config again.


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory, warm_socket):
    with contextlib.closing(Site(tmp_path_factory.mktemp("site"), SETTINGS % (free_port(), free_port()))) as made:
        tools = made.root / "tools.json"
        tools.write_text(json.dumps([{"name": "odd", "description": MARKUP, "inputSchema": {"type": "object"}}]))
        made.stub("ask", "modern", f"tools={tools}")
        made.write("servers.d/broken.json", json.dumps({"mcpServers": {"broken": {"command": "no-such-program"}}}))
        made.write("agents.d/editor.toml", 'gates.allow = ["fs__edit", "delegate"]\nbudget.steps = 77')
        made.write("triggers.d/yearly.toml", 'kind = "cron"\nschedule = "0 3 1 1 *"\nprompt = "Tidy up"')
        forking(made).warm_socket = warm_socket
        made.serve()
        yield made


@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=PATIENCE * 1000 / 2)
    with chromium(need("chromium")) as launched:
        yield launched


@contextlib.contextmanager
def new_tab(browser):
    """It may ask nothing of other sites. What it logs, or throws, goes in `complaints`."""
    with browser.new_context(viewport=DESKTOP, locale="en-GB", timezone_id="UTC") as context:
        context.set_default_timeout(PATIENCE * 1000 / 2)
        page = context.new_page()
        page.complaints = complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.on("request", lambda sent: "http://127.0.0.1:" in sent.url[:22] or complaints.append(sent.url))
        yield page


@pytest.fixture
def stranger(browser):
    """A tab in a browser that has not signed in."""
    with new_tab(browser) as page:
        yield page


@pytest.fixture
def fresh_page(stranger, site):
    """A browser of the test's own, which signs in with `visit`."""
    stranger.visit = lambda route, url=site.url: stranger.goto(f"{login_link(url)}#{route}")
    yield stranger
    assert stranger.complaints == []


@pytest.fixture(scope="package")
def shared_page(browser, shared_site):
    with new_tab(browser) as page:
        page.goto(f"{login_link(shared_site.url)}#/nowhere")
        yield page


@pytest.fixture
def page(shared_page, site):
    """A tab that is signed in already, since loading one is most of what a short test costs."""
    page = shared_page
    page.visit = lambda route: go_to(page, route)
    yield page
    page.unroute_all(behavior="ignoreErrors")
    page.visit("/nowhere")
    page.set_viewport_size(DESKTOP)
    page.evaluate("sessionStorage.clear(), document.querySelector('dialog').close()")
    complaints, page.complaints[:] = list(page.complaints), []
    assert complaints == []


@pytest.fixture
def phone(page):
    page.set_viewport_size(PHONE)
    return page


def login_link(url):
    return f"{url}/?login={SignedTokens(TOKEN).issue('login')}"


def go_to(page, route):
    """Returns once the page has been opened, though not filled in."""
    page.evaluate(
        """(hash) => new Promise((resolve) => {
            if (location.hash === hash) return resolve();
            addEventListener("hashchange", resolve, { once: true });
            location.hash = hash;
        })""",
        f"#{route}",
    )
    look_again(page)


def look_again(page):
    """Makes every poll run now, as coming back to the tab does."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def excuse(page, *words):
    """The browser logs each request that fails, even where the test meant it to."""
    page.complaints[:] = [said for said in page.complaints if not any(word in said for word in words)]


def add_agent(site, name, toml):
    site.write(f"agents.d/{name}.toml", toml)
    site.api.get("/v1/servers")
