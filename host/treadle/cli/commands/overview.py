"""`treadle status` and `spend`."""

from __future__ import annotations

from collections.abc import Iterator

import click

from treadle.cli import options
from treadle.cli.connecting import connect
from treadle.cli.display.terminal import emit, emit_json, fields, line, style, table
from treadle.cli.display.wording import coloured, count, dollars, relative
from treadle.client.transport import Json
from treadle.places import Places


@click.command()
@options.as_json
@click.pass_obj
def status(places: Places, as_json: bool) -> None:
    """Show the daemon, its tasks, spend and problems on one screen."""
    with connect(places) as client:
        report = client.get("status")
    emit_json(report) if as_json else fields(_status(report))


def _status(report: Json) -> Iterator[tuple[str, str | None]]:
    yield "daemon", _daemon(report)
    for key in ("version", "config", "state", "model", "webhooks", "dashboard"):
        yield key, report[key] and line(report[key])
    counts = [f"{number:,} {coloured(name)}" for name, number in report["tasks"].items() if number]
    yield "tasks", " · ".join(counts) or "none unfinished"
    yield "spend", _standing(report["spend"])
    servers = report["servers"]
    yield "servers", " · ".join(f"{line(server['name'])} {coloured(server['status'])}" for server in servers)
    yield "sandbox", _sandbox(report["sandbox"])
    yield from _what_needs_you(report)


def _what_needs_you(report: Json) -> Iterator[tuple[str, str]]:
    if needs := report.get("needs_you"):  # A daemon of the first release does not say.
        yield "needs you", _needs(needs["counts"])
        yield from (_need(item) for item in needs["items"] if item["kind"] != "problem")
    yield from (("problem", style(line(problem), "red")) for problem in report["problems"])


def _needs(counts: dict[str, int]) -> str:
    words = {
        "approval": f"{counts['approval']:,} to approve or answer",
        "escalated": f"{counts['escalated']:,} escalated",
        "failed": f"{counts['failed']:,} failed in the last 24 hours",
        "problem": count(counts["problem"], "problem"),
    }
    return " · ".join(style(text, "yellow") for kind, text in words.items() if counts[kind]) or "nothing"


def _need(item: Json) -> tuple[str, str]:
    about = f"{line(item['title'], 40)} · {line(item['detail'], 60)}"
    return item["kind"], f"{item['approval_id'] or item['task_id']} {about}"


def _daemon(report: Json) -> str:
    if not (daemon := report["daemon"]):
        return f"{style('not running', 'yellow')} · start it with `treadle serve`"
    state = style("draining", "yellow") if report["draining"] else style("running", "green")
    return f"{state} · pid {daemon['pid']} · started {relative(daemon['started_at'])}"


def _sandbox(sandbox: Json) -> str:
    if not sandbox["enabled"]:
        return style("off", "yellow")
    if sandbox["problem"]:
        return f"{style('unavailable', 'red')}, so every command asks: {line(sandbox['problem'])}"
    return "on"


@click.command()
@click.option("--days", type=options.Amount("N", int, 1, 3660), default="7", help="How far back to go. Default: 7.")
@options.as_json
@click.pass_obj
def spend(places: Places, days: int, as_json: bool) -> None:
    """Show spend by day, agent, model and trigger, and what is left."""
    with connect(places) as client:
        report = client.get("spend", days=days)
    if as_json:
        emit_json(report)
    else:
        _show_caps(report)
        _show_totals(report, days)


def _show_caps(report: Json) -> None:
    # An agent's cap that equals the overall one says nothing more.
    caps = [cap for cap in report["caps"] if cap["daily_usd"] < report["daily_usd"]]
    named = [(f"agent {cap['agent']}" if cap["agent"] else f"trigger {cap['trigger']}", cap) for cap in caps]
    fields((line(name), _standing(cap)) for name, cap in [("in all", report), *named])


def _show_totals(report: Json, days: int) -> None:
    if not report["by_day"]:
        return emit(f"\nNo model calls in {count(days, 'day')}.")
    for key in ("day", "agent", "model", "trigger"):
        if any(row[key] for row in report[f"by_{key}"]):
            emit()
            heading = "DAY (UTC)" if key == "day" else key.upper()
            table((heading, "CALLS", "TOKENS", "COST", ""), (_row(row, key) for row in report[f"by_{key}"]), (1, 2, 3))
    return None


def _row(row: Json, key: str) -> list[str]:
    estimated = f"{dollars(row['estimated_usd'])} of it estimated" if row["estimated_usd"] else ""
    return [
        line(row[key] or "(none)").ljust(28),
        f"{row['calls']:,}",
        f"{row['tokens']:,}",
        dollars(row["usd"]),
        estimated,
    ]


def _standing(cap: Json) -> str:
    reserved = f" · {dollars(cap['reserved_usd'])} reserved" if cap["reserved_usd"] else ""
    used = f"{dollars(cap['usd'])} of {dollars(cap['daily_usd'])} in the last 24 hours"
    estimated = f" ({dollars(cap['estimated_usd'])} of it estimated)" if cap.get("estimated_usd") else ""
    return f"{used}{estimated}{reserved} · {dollars(cap['left_usd'])} left"
