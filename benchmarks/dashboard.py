"""How long the dashboard takes to load, with little stored and with much.

    python benchmarks/dashboard.py [LOADS]

Two real daemons, one with 100 tasks and a 100-step task, one with 100,000 tasks and a 1,000-step task. Headless
Chromium loads each page from each in turn. A time runs from the start of navigation to the frame after the content.
"""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.browser import TOKEN, Site, chromium
from support.model_api import say, use
from treadle.web.signed_tokens import SignedTokens

SIZES = ((100, 100), (100_000, 1000))  # tasks, and steps of the long one
MONTH_SECONDS = 30 * 86_400
PAGES = {  # route -> what is timed -> the selectors that must all be there
    "/": {"overview": [".tasks .row", ".standing", ".plot i"]},
    "/tasks/{id}": {"task: timeline": [".meter", ".step .markdown p"], "task: charts too": [".plot i"]},
    "/tasks?search=absent": {"search with no match": [".empty"]},
}
STOPWATCH = """
window.times = {};
const wanted = new Map(Object.entries(%s[location.hash.slice(1)] ?? {}));
const total = wanted.size;
window.done = new Promise((resolve) => new MutationObserver(() => {
  for (const [name, selectors] of wanted) {
    if (!selectors.every((selector) => document.querySelector(selector))) continue;
    wanted.delete(name);
    requestAnimationFrame(() => setTimeout(() => {
      times[name] = performance.now();
      if (Object.keys(times).length === total) resolve(times);
    }));
  }
}).observe(document, { childList: true, subtree: true }));
"""


def main(loads: int = 15) -> None:
    times: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        browser = stack.enter_context(chromium(shutil.which("chromium") or sys.exit("Install chromium first.")))
        tabs = []
        for tasks, steps in SIZES:
            site = stack.enter_context(closing(Site(root / str(tasks))))
            long_task = fill(site, tasks, steps)
            routes = {route.format(id=long_task): timed for route, timed in PAGES.items()}
            page = browser.new_page()
            page.add_init_script(STOPWATCH % json.dumps(routes))
            page.goto(f"{site.url}/?login={SignedTokens(TOKEN).issue('login')}")
            tabs.append((tasks, page, [f"{site.url}/#{route}" for route in routes]))
        for _ in range(loads):
            for tasks, page, urls in tabs:
                for url in urls:
                    page.goto("about:blank")
                    page.goto(url)
                    for name, milliseconds in page.evaluate("window.done").items():
                        times[name][tasks].append(milliseconds)
                page.goto("about:blank")
    print(f"Median of {loads} loads, in ms. {os.cpu_count()} CPUs, load average {os.getloadavg()[0]:.1f}.")
    print(f"{'':22}" + "".join(f"{f'{tasks:,} tasks, {steps:,} steps':>30}" for tasks, steps in SIZES) + "   ratio")
    for name, by_size in times.items():
        small, large = (statistics.median(by_size[tasks]) for tasks, _ in SIZES)
        print(f"{name:22}{small:30.0f}{large:30.0f}{large / small:8.2f}")


def fill(site: Site, tasks: int, steps: int) -> str:
    """Run one real task, then copy its step, and its row and spend over a month. Gives its id."""
    (site.workspace / "notes.txt").write_text("A line of an ordinary file, of about the usual length.\n" * 30)
    site.serve()
    step = use("fs__read", {"path": "notes.txt"}, text="I will read **the notes** again.", ids=["first"])
    task = site.finish("Read the notes, and say what they hold. " * 4, step, say("Done."), budget={"steps": steps})
    events = site.events(task)
    begin, end = (n for n, event in enumerate(events) if event["type"] == "model_called")
    bodies = [json.dumps(event) for event in events]
    copies = [body.replace('"first"', f'"call{n}"') for n in range(steps - 1) for body in bodies[begin:end]]
    journal = [*bodies[:begin], *copies, *bodies[end:]]
    with closing(sqlite3.connect(site.state / "treadle.db", timeout=30)) as database, database:
        database.execute("DELETE FROM events")
        database.executemany("INSERT INTO events VALUES (1, ?, ?)", enumerate(journal, 1))
        database.execute("UPDATE tasks SET seq = ?, steps = ?", (len(journal), steps))
        _copy_row(database, tasks - 1)
    return str(task["id"])


def _copy_row(database: sqlite3.Connection, copies: int) -> None:
    cursor = database.execute("SELECT * FROM tasks")
    row = dict(zip((column[0] for column in cursor.description), cursor.fetchone(), strict=True))
    insert = f"INSERT INTO tasks VALUES ({', '.join(f':{name}' for name in row)})"
    spend = "INSERT OR IGNORE INTO ledger VALUES (?, 'default', '', 'mock:m', 2, 5000, 1000000, 0)"
    for n in range(copies):
        at = time.time() - MONTH_SECONDS * (1 - n / copies)
        status, reason = {0: ("failed", "no credit"), 1: ("escalated", "steps")}.get(n % 50, ("done", None))
        own = {"n": n + 2, "id": f"{n:016x}", "status": status, "reason": reason, "created_at": at, "updated_at": at}
        database.execute(insert, row | own)
        database.execute("INSERT INTO task_words VALUES (?, ?)", (own["n"], f"{own['id']} {row['prompt'].lower()}"))
        database.execute(spend, (int(at // 60),))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
