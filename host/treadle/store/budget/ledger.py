"""What has been spent, by the minute, and what is reserved."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.budget import daily_caps
from treadle.core.budget.daily_caps import Cap, Standing
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.ports import Shortfall
from treadle.store.budget import clock_steps
from treadle.store.engine.database import Tx

WINDOW_MINUTES = 24 * 60


@dataclass(frozen=True, slots=True)
class HourlySpend:
    """What one agent, trigger and model spent in an hour."""

    hour: int  # since 1970
    agent: str
    trigger_name: str  # empty if no trigger started the tasks
    model: str
    calls: int
    tokens: int
    nano_usd: int
    estimated_nano_usd: int  # the part that was charged as reserved, since no usage was reported


def minute_now() -> int:
    """Whole minutes since 1970, by which the ledger dates spend."""
    return int(clock.now() // 60)


def window_start(tx: Tx) -> int:
    """The first minute whose spend still counts. A step of the clock does not move spend out of the window."""
    return int(clock_steps.ago(tx, WINDOW_MINUTES * 60) // 60)


def standing(tx: Tx, cap: Cap) -> tuple[int, int]:
    """Spent in the window, and reserved now."""
    spend, spend_values = _spend(tx, cap)
    reserved, reserved_values = _reserved(cap)
    sql = f"SELECT (SELECT SUM(nano_usd) FROM ({spend}) AS spend) AS spent, ({reserved}) AS reserved"
    [row] = tx.all(sql, *spend_values, *reserved_values)
    return int(row["spent"] or 0), int(row["reserved"] or 0)


def estimated(tx: Tx, cap: Cap) -> int:
    """How much of the window's spend was charged as reserved. A sub-agent's shows under the outermost agent alone."""
    sql = "SELECT SUM(estimated_nano_usd) AS n FROM ledger WHERE minute >= ? AND ? IN ('', agent)"
    [row] = tx.all(f"{sql} AND ? IN ('', trigger_name)", window_start(tx), cap.agent or "", cap.trigger or "")
    return int(row["n"] or 0)


def _spend(tx: Tx, cap: Cap) -> tuple[str, tuple[object, ...]]:
    """The query for the spend that counts against the cap, by the minute."""
    since = window_start(tx) if cap.since_minute is None else cap.since_minute
    sql = "SELECT minute, nano_usd FROM ledger WHERE minute >= ?"
    if cap.agent:
        delegated = "SELECT minute, nano_usd FROM delegated_spend WHERE minute >= ? AND agent = ?"
        return f"{sql} AND agent = ? UNION ALL {delegated}", (since, cap.agent, since, cap.agent)
    if cap.trigger:
        return f"{sql} AND trigger_name = ?", (since, cap.trigger)
    return sql, (since,)


def _reserved(cap: Cap) -> tuple[str, tuple[object, ...]]:
    """The query for the sum of the open reservations under the cap."""
    sql = "SELECT SUM(nano_usd) FROM reservations r"
    if cap.agent:
        delegated = "EXISTS (SELECT 1 FROM sub_agents s WHERE s.task_id = r.task_id AND s.agent = ?)"
        return f"{sql} WHERE r.agent = ? OR {delegated}", (cap.agent, cap.agent)
    if cap.trigger:
        return f"{sql} WHERE trigger_name = ?", (cap.trigger,)
    return sql, ()


def shortfall(tx: Tx, caps: list[Cap], wanted: int, least: int) -> Shortfall | None:
    """Read how each cap stands, and ask the core whether a reservation of `wanted` fits. A free call always does."""
    standings = [Standing(cap, *standing(tx, cap)) for cap in caps if wanted]
    return daily_caps.shortfall(standings, wanted, least, partial(_frees_at, tx))


def _frees_at(tx: Tx, cap: Cap, excess: int) -> float:
    if excess <= 0:
        return clock.now()
    if cap.since_minute is None:
        spend, values = _spend(tx, cap)
        for row in tx.all(f"{spend} ORDER BY minute", *values):
            excess -= row["nano_usd"]
            if excess <= 0:
                return _leaves_window_at(tx, row["minute"])
    return clock.now() + WINDOW_MINUTES * 60  # No wait will make room. Raising the cap wakes the task.


def _leaves_window_at(tx: Tx, minute: int) -> float:
    """It may be early, but a task that is woken too soon is only held again."""
    now = minute_now()
    wait = minute + WINDOW_MINUTES + 1 - now
    if wait <= 0:  # It still counts because the clock has stepped forward since.
        wait = max(minute + 1 - window_start(tx), 1)
    return float((now + min(wait, WINDOW_MINUTES + 1)) * 60)


def note_sub_agents(tx: Tx, task: ev.TaskCreated) -> None:
    """A task's spend is booked to the outermost agent. It must count against the cap of each other one too."""
    for agent in sorted(set(task.lineage) - {task.lineage[0]}):
        tx.run("INSERT INTO sub_agents VALUES (?, ?)", task.id, agent)


def reserve(tx: Tx, task: TaskRow, called: ev.ModelCalled) -> None:
    """Hold a model call's worst case under the caps, until `settle`. The caller has asked `shortfall` first."""
    values = (task.id, task.payer, task.turn_trigger or "", called.model, called.nano_usd)
    tx.run("INSERT INTO reservations VALUES (?, ?, ?, ?, ?)", *values)


def settle(tx: Tx, task: TaskRow, charge: ev.Charge) -> None:
    """Replace the task's reservation with what the call cost. After a crash, `recovery.py` makes the charge."""
    clock_steps.note(tx)
    if charge.steps:
        tx.run(
            "INSERT INTO ledger SELECT ?, agent, trigger_name, model, 1, ?, ?, ? FROM reservations WHERE task_id = ?"
            " ON CONFLICT (minute, agent, trigger_name, model) DO UPDATE SET calls = ledger.calls + 1,"
            " tokens = ledger.tokens + excluded.tokens, nano_usd = ledger.nano_usd + excluded.nano_usd,"
            " estimated_nano_usd = ledger.estimated_nano_usd + excluded.estimated_nano_usd",
            *(minute_now(), charge.usage.total, charge.nano_usd, charge.nano_usd * charge.estimated, task.id),
        )
    if charge.steps and task.parent:
        tx.run(
            "INSERT INTO delegated_spend SELECT agent, ?, ? FROM sub_agents WHERE task_id = ?"
            " ON CONFLICT (agent, minute) DO UPDATE SET nano_usd = delegated_spend.nano_usd + excluded.nano_usd",
            *(minute_now(), charge.nano_usd, task.id),
        )
    tx.run("DELETE FROM reservations WHERE task_id = ?", task.id)


def move_spend(tx: Tx, minutes: range, to_minute: int) -> None:
    """Book the spend of these minutes to another one."""
    within, values = "minute >= ? AND minute < ?", (minutes.start, minutes.stop)
    tx.run(
        "INSERT INTO ledger SELECT ?, agent, trigger_name, model, SUM(calls), SUM(tokens), SUM(nano_usd),"
        f" SUM(estimated_nano_usd) FROM ledger WHERE {within} GROUP BY agent, trigger_name, model"
        " ON CONFLICT (minute, agent, trigger_name, model) DO UPDATE SET calls = ledger.calls + excluded.calls,"
        " tokens = ledger.tokens + excluded.tokens, nano_usd = ledger.nano_usd + excluded.nano_usd,"
        " estimated_nano_usd = ledger.estimated_nano_usd + excluded.estimated_nano_usd",
        *(to_minute, *values),
    )
    tx.run(
        f"INSERT INTO delegated_spend SELECT agent, ?, SUM(nano_usd) FROM delegated_spend WHERE {within} GROUP BY agent"
        " ON CONFLICT (agent, minute) DO UPDATE SET nano_usd = delegated_spend.nano_usd + excluded.nano_usd",
        *(to_minute, *values),
    )
    for table in ("ledger", "delegated_spend"):
        tx.run(f"DELETE FROM {table} WHERE {within}", *values)


def history(tx: Tx, since_minute: int, payers: Collection[str] | None = None) -> list[HourlySpend]:
    """Spend by the hour, agent, trigger and model."""
    rows = tx.rows(
        HourlySpend,
        "SELECT minute / 60 AS hour, agent, trigger_name, model, SUM(calls) AS calls, SUM(tokens) AS tokens,"
        " SUM(nano_usd) AS nano_usd, SUM(estimated_nano_usd) AS estimated_nano_usd"
        " FROM ledger WHERE minute >= ? GROUP BY 1, 2, 3, 4 ORDER BY 1",
        since_minute,
    )
    return [row for row in rows if payers is None or row.agent in payers]


def standing_of_payers(tx: Tx, payers: Collection[str]) -> tuple[int, int, int]:
    """Of these agents and all that they delegate: spent in the window, the estimated part of it, and reserved now."""
    spend, reserved = history(tx, window_start(tx), payers), tx.all("SELECT agent, nano_usd FROM reservations")
    return (
        int(sum(row.nano_usd for row in spend)),
        int(sum(row.estimated_nano_usd for row in spend)),
        sum(row["nano_usd"] for row in reserved if row["agent"] in payers),
    )
