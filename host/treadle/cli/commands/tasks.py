"""`treadle list`, `show`, `log` and `cancel`."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator

import click

from treadle.cli import following, options
from treadle.cli.connecting import connect
from treadle.cli.display.narration import warning
from treadle.cli.display.outcome import hints, names, unknown_writes, without_hint
from treadle.cli.display.progress import Progress
from treadle.cli.display.terminal import emit, emit_json, fields, line, prose, safe_json, say, style, table
from treadle.cli.display.wording import coloured, count, dollars, duration, moment, relative, standing
from treadle.client import waiting
from treadle.client.transport import Json
from treadle.places import Places

STATUSES = ("queued", "running", "waiting", "done", "failed", "cancelled", "escalated")
CANCEL_SECONDS = 10  # to wait for a running task to stop


@click.command("list")
@click.option("--status", type=click.Choice(STATUSES), metavar="STATUS", help=f"One of: {', '.join(STATUSES)}.")
@click.option("--agent", metavar="NAME", help="Only this agent's.")
@click.option("--trigger", metavar="NAME", help="Only those that this trigger started.")
@click.option("--key", metavar="KEY", help="Only those to which their trigger gave this key.")
@click.option("--thread", metavar="NAME", help="Only this thread's.")
@click.option("--search", metavar="TEXT", help="Only those with this in the id or the start of the prompt.")
@click.option("--limit", "-n", type=options.Amount("N", int, 0, 10**9), default="50", help="Default: 50. For all: 0.")
@options.as_json
@click.pass_obj
def list_(places: Places, /, limit: int, as_json: bool, **filters: str | None) -> None:
    """List tasks, newest first."""
    with connect(places) as client:
        found = client.items("tasks", at_most=limit and limit + 1, **filters)
    tasks = found[: limit or None]
    if as_json:
        emit_json(tasks)
    elif tasks:
        _table(tasks)
    else:
        say("No tasks match." if any(filters.values()) else "No tasks yet.")
    if len(found) > len(tasks):
        say(f"These are the newest {limit}. For more, raise --limit.")


def _table(tasks: list[Json]) -> None:
    table(("ID", "STATUS", "AGENT", "CREATED", "STEPS", "COST", "PROMPT"), map(_row, tasks), right=(3, 4, 5))
    for task in tasks:
        if task.get("need"):
            say(f"{task['id'][:8]}: {line(task['need']['text'])}")


def _brief_reason(task: Json) -> str | None:
    """A word for the table: what holds the task, or why it escalated."""
    if task["status"] not in ("queued", "escalated") or not task["reason"]:
        return None
    return str(task.get("hold") or task["reason"])  # An older daemon gives no `hold`.


def _row(task: Json) -> list[str]:
    usage = task["usage"]
    return [
        task["id"][:8],
        standing(task | {"reason": _brief_reason(task)}, 20),
        line(task["agent"], 20),
        relative(task["created_at"]),
        str(usage["steps"]),
        ("~" if task["usage_estimated"] else "") + dollars(usage["usd"]),
        line(task["prompt"], 100),
    ]


@click.command()
@options.task_id
@options.as_json
@click.pass_obj
def show(places: Places, task_id: str, as_json: bool) -> None:
    """Show a task: its state, its result, and where its tokens went."""
    with connect(places) as client:
        task = client.get("tasks", task_id)
        accounting = client.get("tasks", task["id"], "accounting")
        if as_json:
            return emit_json(task | {"accounting": accounting})
        children = client.items("tasks", parent=task["id"])
        approvals = waiting.open_approvals(client, task)
    fields([*_identity(task, children), *_network(task.get("network")), *_costs(task, accounting)])
    for text in accounting.get("warnings", ()):
        emit(warning(text))
    if task["result"]:
        emit(f"\n{prose(without_hint(task))}")
    if advice := hints(task, approvals):
        say("\n".join(["", *advice]))
    return None


def _identity(task: Json, children: list[Json]) -> Iterator[tuple[str, str | None]]:
    yield "task", task["id"]
    yield "status", standing(task)
    yield from (("may have run", write) for write in unknown_writes(task))
    yield "held until", task["held_until"] and moment(task["held_until"])
    for key in ("prompt", "agent", "trigger", "key", "thread", "model", "workspace", "branch", "parent"):
        yield key, task.get(key) and line(task[key])
    yield from ((key, names(task.get(key, []))) for key in ("attachments", "files"))
    yield "metadata", line(json.dumps(task["metadata"], ensure_ascii=False), 200) if task.get("metadata") else None
    yield "submitted by", task.get("submitted_by") and line(task["submitted_by"])
    yield "events waiting", str(task.get("events_waiting") or "")
    yield "fell back from", task.get("fell_back_from") and line(task["fell_back_from"])
    yield "children", ", ".join(f"{child['id'][:8]} {coloured(child['status'])}" for child in reversed(children))
    yield "created", moment(task["created_at"])
    yield "updated", moment(task["updated_at"])


def _network(network: Json | None) -> Iterator[tuple[str, str | None]]:
    if not network:
        return
    yield "reached", line(", ".join(network["reached"]))
    yield "writes", f"{network['writes']:,} with credentials; `treadle log` lists them" if network["writes"] else None
    for refusal in network["refused"]:
        yield "refused", line(f"{refusal['host']}: {refusal['reason']}")
        yield "  to allow it", refusal["line"] and line(f"[sandbox] {refusal['line']}")


def _costs(task: Json, accounting: Json) -> Iterator[tuple[str, str | None]]:
    usage, budget, rate = task["usage"], task["budget"], accounting["cache_hit_rate"]
    caveat = "  estimated: a call with no reported usage is charged at its worst case"
    estimated = style(caveat, "yellow") if task["usage_estimated"] else ""
    yield "steps", f"{usage['steps']:,} of {budget['steps']:,}"
    yield "time", f"{duration(accounting['seconds'])} of {duration(budget['seconds'])}"
    yield "cost", f"{dollars(usage['usd'])} of {dollars(budget['usd'])}" + estimated
    yield "tokens", f"{usage['tokens']:,} of {budget['tokens']:,}"
    for label, key in (("  by kind", "tokens_by_kind"), ("  by part", "tokens_by_part")):
        yield label, " · ".join(f"{name.replace('_', ' ')} {n:,}" for name, n in accounting[key].items() if n)
    yield "cache hit rate", None if rate is None else f"{rate:.0%} of input tokens"


@click.command()
@options.task_id
@click.option("--follow", "-f", is_flag=True, help="Go on until the task ends or waits for a person.")
@click.option("--jsonl", is_flag=True, help="Print the complete transcript, which `treadle replay` reads.")
@click.option("--json", "as_json", is_flag=True, help="Print the same events as one JSON array.")
@click.pass_obj
def log(places: Places, task_id: str, follow: bool, jsonl: bool, as_json: bool) -> None:
    """Show what a task did, event by event."""
    with connect(places) as client:
        task = client.get("tasks", task_id)
        if jsonl:
            for text in client.events(task["id"], follow=follow, whole=True):
                emit(safe_json(text))
        elif as_json:
            emit_json([*map(json.loads, client.events(task["id"], follow=follow, whole=True))])
        elif follow:
            if task["status"] == "queued" and not client.daemon:
                say("No daemon is running, so this task may not move. Start one with `treadle serve`.")
            task = following.follow(client, task["id"], 0, Progress(log=True))
            for hint in hints(task, waiting.open_approvals(client, task)):
                say(hint)
        else:
            progress = Progress(log=True)
            children = following.Children(client, progress)
            for event in map(json.loads, client.events(task["id"])):
                children.notice(event)
                progress.show(event)
            children.catch_up()


@click.command()
@options.task_id
@options.as_json
@click.pass_obj
def cancel(places: Places, task_id: str, as_json: bool) -> None:
    """Stop a task, and any that it delegated to."""
    with connect(places) as client:
        task, deadline = client.post("tasks", task_id, "cancel"), time.monotonic() + CANCEL_SECONDS
        while task["status"] in waiting.ACTIVE and time.monotonic() < deadline:
            time.sleep(0.05)
            task = client.get("tasks", task["id"])
    if as_json:
        emit_json(task)
    elif task["status"] in waiting.ACTIVE:
        emit(f"Task {task['id']} has been told to stop, and has not yet.")
    else:
        emit(f"Task {task['id']} is {coloured(task['status'])}, after {count(task['usage']['steps'], 'step')}.")
        if task["status"] == "cancelled" and task["result"]:
            emit(prose(task["result"]))
