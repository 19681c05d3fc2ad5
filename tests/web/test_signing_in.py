"""Signing in and out, in Chromium."""

import contextlib
import http.server
import threading

import httpx2
from playwright.sync_api import expect

from support.browser import TOKEN
from support.model_api import use


def test_the_printed_link_signs_in_and_leaves_no_secret_in_the_address_or_the_log(stranger, site):
    link = site.cli("dashboard").stdout.strip()
    referers = []
    stranger.on("request", lambda sent: referers.append(sent.headers.get("referer", "")))

    stranger.goto(link)

    expect(stranger.get_by_role("meter", name="Spent")).to_be_visible()
    assert stranger.url == f"{site.url}/"
    assert TOKEN not in str([link, referers, stranger.context.storage_state(), site.log])
    assert link.partition("=")[2] not in site.log
    assert stranger.evaluate("document.cookie") == ""


def test_the_form_keeps_the_page_that_was_asked_for_and_signing_out_forgets(stranger, site):
    stranger.goto(f"{site.url}/#/agents")
    expect(stranger.locator("main")).to_have_css("border-radius", "12px")  # The policy lets its style through.
    stranger.get_by_label("Token").fill("not-the-token")
    stranger.keyboard.press("Enter")
    expect(stranger.get_by_role("alert")).to_contain_text("That is not the token")
    stranger.get_by_label("Token").fill(f" {TOKEN} ")
    stranger.keyboard.press("Enter")
    expect(stranger.get_by_role("heading", name="editor")).to_be_visible()

    stranger.get_by_role("button", name="Sign out").click()

    expect(stranger.get_by_label("Token")).to_be_visible()
    assert stranger.context.cookies() == []
    assert "treadle-pass" not in str(stranger.context.storage_state())


def test_a_browser_that_lost_its_pass_is_asked_to_sign_in(fresh_page):
    fresh_page.visit("/agents")
    expect(fresh_page.get_by_role("heading", name="editor")).to_be_visible()
    fresh_page.evaluate("localStorage.clear()")
    fresh_page.get_by_role("link", name="Servers").click()

    expect(fresh_page.get_by_label("Token")).to_be_visible()
    fresh_page.complaints[:] = [complaint for complaint in fresh_page.complaints if "401" not in complaint]


def test_a_link_from_another_site_works_and_a_form_there_does_nothing(fresh_page, site):
    task = site.finish("Notify me", use("stub__effect", {"key": "forged"}))
    html = f"""<link rel="icon" href="data:,"><a href="{site.url}/#/approvals">approvals</a>
        <a href="{site.url}/#/tasks/{task["id"]}">task</a>
        <form method="post" action="{site.url}/v1/tasks/{task["id"]}/cancel"><button>cancel</button></form>"""
    fresh_page.visit("/")
    with server(lambda request: (200, {"content-type": "text/html"}, html.encode())) as port:
        for link in ("approvals", "task"):
            tab = fresh_page.context.new_page()
            tab.goto(f"http://localhost:{port}/")
            tab.get_by_role("link", name=link).click()
            expect(tab.locator(".approval")).to_contain_text("forged")
        tab.goto(f"http://localhost:{port}/")
        tab.get_by_role("button").click()
        expect(tab.locator("body")).to_contain_text("came from another site")

    assert site.show(task)["status"] == "waiting"
    site.api.post(f"/v1/tasks/{task['id']}/cancel").raise_for_status()


def test_it_works_under_a_proxys_prefix(fresh_page, site):
    task = site.finish("Through the proxy")

    def forward(request):
        if not request.path.startswith("/ops/"):
            return 404, {}, b""
        body = request.rfile.read(int(request.headers.get("content-length", 0)))
        path, headers = request.path.removeprefix("/ops"), dict(request.headers)
        answer = client.request(request.command, site.url + path, headers=headers, content=body)
        return answer.status_code, answer.headers, answer.content

    with httpx2.Client(trust_env=False) as client, server(forward) as port:
        fresh_page.visit(f"/tasks/{task['id']}", f"http://127.0.0.1:{port}/ops")
        expect(fresh_page.locator(".timeline .markdown p")).to_have_text("done")
        assert [cookie["path"] for cookie in fresh_page.context.cookies()] == ["/ops"]
        fresh_page.close()


@contextlib.contextmanager
def server(answer):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name in headers.keys() - {"transfer-encoding"}:
                self.send_header(name, headers[name])
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.socket.listen(64)
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        yield listener.server_address[1]
        listener.shutdown()
