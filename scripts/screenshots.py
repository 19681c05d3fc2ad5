"""Run a night's worth of mixed tasks against a scripted model, and photograph the dashboard.

python scripts/screenshots.py            the pictures in docs/images
python scripts/screenshots.py FOLDER     every page: desktop and phone, light and dark, with what the CLI says
"""

import json
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import httpx2

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import TOKEN, Site, chromium  # noqa: E402
from support.hooks import from_github, hook  # noqa: E402
from support.model_api import fail, say, use  # noqa: E402
from support.repository import git  # noqa: E402
from support.world import free_port, until  # noqa: E402
from treadle.web.signed_tokens import SignedTokens  # noqa: E402

SCREENS = {"desktop": {"width": 1240, "height": 900}, "phone": {"width": 390, "height": 800}}
FIXER = """
isolate = "clone"
deliver = true
memory = true
questions = true
gates.allow = ["fs__*", "deliver", "remember"]
verify = { command = "grep -q round billing.py || { echo FAILED tests/__init__.py; exit 1; }", attempts = 1 }
"""
BUILDER = 'delegate = true\ngates.allow = ["shell__run", "delegate"]\nsandbox.hosts = ["packages.test"]'
BILLING = "def total(items):\n    cents = sum(item.cents for item in items)\n    return int(cents * 1.19)\n"
FIXED = (
    "The total was **truncated** where it should be rounded, so one invoice in two was a cent short.\n\n"
    "- `total` now uses `round`\n- The invoices to correct are in `affected.csv`"
)


def main(folder=None):
    listener = f'webhooks.listen = "127.0.0.1:{free_port()}"'
    with tempfile.TemporaryDirectory(prefix="night-") as root, closing(Site(Path(root), listener)) as site:
        configure(site)
        site.serve()
        routes = a_night(site)
        with chromium(shutil.which("chromium") or sys.exit("Install chromium first.")) as browser:
            page = browser.new_page(locale="en-GB")
            page.on("pageerror", lambda error: print(error.stack))
            page.goto(f"{site.url}/?login={SignedTokens(TOKEN).issue('login')}")
            if folder:
                every_page(page, site, routes | more_trouble(site), Path(folder))
            else:
                for_the_docs(page, site, routes)


def configure(site):
    (site.workspace / "billing.py").write_text(BILLING)
    for command in ("init -q -b main", "add .", "commit -qm Begin"):
        git(site.workspace, *command.split())
    site.write("agents.d/fixer.toml", FIXER)
    site.write("servers.d/postgres.json", json.dumps({"command": "sh", "args": ["-c", "echo refused >&2; exit 1"]}))
    site.write(
        "triggers.d/nightly.toml", 'kind = "cron"\nschedule = "0 3 * * *"\nprompt = "Summarise the day\'s errors"'
    )
    site.write(
        "triggers.d/weekly.toml", 'kind = "cron"\nschedule = "0 9 * * 1"\ntimezone = "Asia/Tokyo"\nprompt = "Plan"'
    )


def a_night(site):
    """Gives the address of each page, by name."""
    site.wait(site.api.post("/v1/triggers/nightly/run", json={}).json()["tasks"][0])
    site.finish("Draft release notes for 2.4", use("fs__list", {"path": "."}), say("Drafted.", no_usage=True))
    site.finish("Translate the help pages", fail(402, "Your credit balance is too low."))
    unverified = site.finish("Migrate the billing tests to pytest", say("They are migrated."), agent="fixer")
    fixed = site.finish(
        "Invoice totals are sometimes a cent short",
        use("fs__read", {"path": "billing.py"}, text="I will look at how the total is worked out."),
        use("fs__edit", {"path": "billing.py", "old": "int(", "new": "round("}, text="`int` truncates."),
        use("fs__write", {"path": "affected.csv", "content": "invoice,cents\n1041,1\n1047,1\n"}),
        use("deliver", {"path": "affected.csv"}),
        use("remember", {"name": "money", "text": "Amounts are whole cents. Round once, at the end."}),
        say(FIXED),
        agent="fixer",
        thread="shop#412",
    )
    site.model.will(use("wait", {"seconds": 5400}))
    sleeper = site.post("Watch the deploy, and report when it is healthy")
    until(lambda: site.show(sleeper)["hold"])
    site.finish(
        "Update dependencies", use("shell__run", {"command": "git push origin deps/weekly && gh pr create --fill"})
    )
    question = {"question": "Should refunds be rounded the same way?", "choices": ["Yes", "No, leave them"]}
    site.finish("Check the refund amounts", use("ask_user", question), agent="fixer")
    backdate(site)
    asked = site.api.get("/v1/approvals").json()["items"][0]
    pages = {name: f"/{name}" for name in ("tasks", "approvals", "servers", "triggers", "agents", "notes", "new")}
    tasks = {
        name: f"/tasks/{task['id']}"
        for name, task in (("task", fixed), ("unverified", unverified), ("sleeper", sleeper))
    }
    return {"overview": "/", "approval": f"/approvals/{asked['id']}", **pages, **tasks}


def more_trouble(site):
    """More than the pictures in the docs have room for."""
    site.write("agents.d/triage.toml", '# Sorts new issues.\nmodle = "mock:m"')
    site.write("agents.d/builder.toml", BUILDER)
    hook(site, "issues", pause_after=1)
    site.api.get("/v1/servers")  # This makes it read its config again.
    address = f"http://{site.api.get('/v1/status').json()['webhooks']}/hooks/issues"
    site.model.will(fail(401, "The key has been revoked."))
    failed = site.wait(httpx2.post(address, **from_github({"title": "a crash"}), trust_env=False).json())
    httpx2.post(address, **from_github({"title": "a typo"}), trust_env=False)
    helper = use("delegate", {"prompt": "List the files"}), say("There is one.", no_usage=True)
    commands = "echo Use tabs. > AGENTS.md", "curl -s https://cdn.test"
    spent = site.finish(
        "Set up the build",
        *helper,
        *(use("shell__run", {"command": command}) for command in commands),
        say("The build needs a host that is refused."),
        agent="builder",
        budget={"steps": 5},
    )
    jobs = (use("shell__run", {"command": command, "background": True}) for command in ("sleep 900", "make docs"))
    write = use("fs__write", {"path": "billing.py", "content": "def total(items):\n    return 0\n"})
    serving = site.finish("Try the preview server", *jobs, write, agent="builder")
    tasks = {"failed": failed, "spent": spent, "jobs": serving}
    routes = {name: f"/tasks/{task['id']}" for name, task in tasks.items()}
    return routes | {"instructions": f"/instructions?path={site.workspace}"}


def backdate(site):
    """Spread the tasks over the night, and make up a day's spend before them."""
    site.sql("UPDATE tasks SET created_at = created_at - (9 - n) * 2900, updated_at = updated_at - (9 - n) * 2900")
    site.sql("UPDATE approvals SET created_at = (SELECT updated_at FROM tasks WHERE tasks.id = task_id)")
    for hour in range(1, 24):
        cents = (hour * 37) % 61 if hour % 7 else 0
        values = (int(time.time() // 60) - hour * 60, cents * 10**7, 15 * 10**7 if hour == 6 else 0)
        site.sql("INSERT INTO ledger VALUES (?, 'default', '', 'mock:m', 9, 90000, ?, ?)", *values)


def for_the_docs(page, site, routes):
    images = ROOT / "docs/images"
    for name, route, screen, theme in (
        ("dashboard", "overview", "desktop", "light"),
        ("dashboard-task", "task", "desktop", "dark"),
        ("dashboard-approval", "approval", "phone", "light"),
    ):
        open_page(page, f"{site.url}/#{routes[route]}", screen)
        page.emulate_media(color_scheme=theme)
        page.screenshot(path=images / f"{name}.png", animations="disabled")


def every_page(page, site, routes, folder):
    for screen in SCREENS:
        for name, route in routes.items():
            open_page(page, f"{site.url}/#{route}", screen, unfold=".changes, .call:has(.gist:text('.py')), .gates")
            photograph(page, folder / f"{name}-{screen}")
    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Token").wait_for()
    for screen in SCREENS:
        open_page(page, f"{site.url}/?login=expired", screen)
        photograph(page, folder / f"sign-in-{screen}")
    for command in (["status"], ["list"], ["spend"], ["show", routes["task"].rpartition("/")[2]]):
        print(site.cli(*command).stdout)


def photograph(page, stem):
    if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
        print(f"{stem.name} is wider than its screen")
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        page.screenshot(path=f"{stem}-{theme}.png", full_page=True, animations="disabled")


def open_page(page, url, screen, unfold=None):
    page.set_viewport_size(SCREENS[screen])
    page.goto(url)
    page.wait_for_timeout(2000)
    if unfold and page.locator(unfold).evaluate_all("all => all.map(details => details.open = true).length"):
        page.wait_for_timeout(1500)


if __name__ == "__main__":
    main(*sys.argv[1:])
