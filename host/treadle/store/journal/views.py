"""Reading tasks and approvals, in the shapes that the API gives out."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from treadle.core.budget.limits import Need
from treadle.core.budget.need_wording import explain
from treadle.core.budget.price import usd
from treadle.core.lifecycle import files, network
from treadle.core.lifecycle.rows import ApprovalRow, TaskRow
from treadle.core.lifecycle.stopping import resume_hint
from treadle.core.values import Json, TaskFile
from treadle.errors import NotFound, TreadleError
from treadle.store.engine.database import Tx
from treadle.store.journal.reading import bodies, tasks_where
from treadle.store.journal.troubled import ANSWERS_TO_A_PERSON, Agents, approvals_of_agents, of_agents
from treadle.store.search import matching

T = TypeVar("T")

SHOWN_OF_NETWORK = {"reached", "refused", "writes"}


def timestamp(at: float | None) -> str | None:
    """A reading of the wall clock in ISO 8601, in UTC."""
    return None if at is None else datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def task_view(task: TaskRow) -> Json:
    """A task as the API and `--json` show it."""
    return {
        "id": task.id,
        "status": task.status,
        "reason": task.reason,
        "result": task.result,
        "resume_hint": _resume_hint(task),
        "verified": task.verified,
        "agent": task.agent,
        "trigger": task.trigger_name,
        "key": task.key,
        "submitted_by": task.submitted_by,
        "thread": task.thread,
        "events_waiting": task.events_waiting,
        "workspace": task.workspace,
        "branch": f"treadle/{task.id}" if task.has_clone else None,
        "prompt": task.prompt,
        "model": task.model,
        "parent": task.parent,
        "created_at": timestamp(task.created_at),
        "updated_at": timestamp(task.updated_at),
        "hold": task.hold or None,
        "held_until": timestamp(task.not_before) if task.hold and task.reason else None,
        "need": need_view(task.need),
        "fell_back_from": task.first_model if task.first_model != task.model else None,
        "usage": {"steps": task.steps, "tokens": task.tokens, "usd": usd(task.nano_usd)},
        "usage_estimated": task.estimated,
        "unknown_writes": _unknown_writes(task),
        "network": network.use_of(task).model_dump(mode="json", include=SHOWN_OF_NETWORK) if task.network else None,
        "attachments": files_view(files.attached(task)),
        "files": files_view(files.delivered(task)),
        "metadata": json.loads(task.metadata or "{}"),
        "budget": json.loads(task.budget),
        "events": task.seq,
    }


def files_view(listed: list[TaskFile]) -> list[Json]:
    """Attachments or delivered files, as the API and `--json` show them."""
    return [file.model_dump() for file in listed]


def _resume_hint(task: TaskRow) -> str | None:
    """None for a checkpoint that the model wrote, which has no such ending."""
    if not (task.escalated_for and task.result):
        return None
    hint = resume_hint(task.id, task.escalated_for, Need.model_validate_json(task.need) if task.need else None)
    return hint if task.result.endswith(hint) else None


def _unknown_writes(task: TaskRow) -> list[Json]:
    """Those that commands sent through the proxy come first, so that the last is one that the loop stopped for."""
    through_proxy = network.unknown_writes(task) if task.network else []
    of_calls: list[Json] = json.loads(task.unknown_writes or "[]")
    return [write.model_dump(exclude={"fingerprint"}) for write in through_proxy] + of_calls


def need_view(stored: str | None) -> Json | None:
    """A row's `need`, with a sentence that explains it."""
    if stored is None:
        return None
    need: Json = json.loads(stored)
    return need | {"text": explain(need)}


def approval_view(approval: ApprovalRow) -> Json:
    """An approval as the API and `--json` show it."""
    request = json.loads(approval.request)
    return {
        "id": approval.id,
        "task_id": approval.task_id,
        **{key: request[key] for key in ("tool", "arguments", "reason", "preview")},
        "form": request["input"] and request["input"]["form"],
        "question": request.get("question"),
        "answer": approval.answer,
        "created_at": timestamp(approval.created_at),
        "expires_at": timestamp(approval.expires_at),
        "decision": approval.decision,
        "decided_by": approval.decided_by,
    }


def find(tx: Tx, prefix: str, agents: Agents = None) -> TaskRow:
    """The one task whose id begins so. Raises if there is none, or more than one."""
    return _by_prefix(partial(tasks_where, tx), prefix, of_agents(agents), noun="task", command="list")


def find_approval(tx: Tx, prefix: str, agents: Agents = None) -> ApprovalRow:
    """The one approval whose id begins so. Raises if there is none, or more than one."""
    scope = approvals_of_agents(agents)
    return _by_prefix(partial(_approvals_where, tx), prefix, scope, noun="approval", command="approvals")


def _approvals_where(tx: Tx, condition: str, *parameters: object) -> list[ApprovalRow]:
    return tx.rows(ApprovalRow, f"SELECT * FROM approvals WHERE {condition}", *parameters)


def _by_prefix(where: Callable[..., list[T]], prefix: str, scope: tuple[str, list[str]], noun: str, command: str) -> T:
    """What is out of scope is not found, and makes no prefix ambiguous."""
    start, (in_scope, names) = prefix.strip().lower(), scope
    is_id = re.fullmatch("[0-9a-f]{1,16}", start)
    found = where(f"id >= ? AND id < ? {in_scope} LIMIT 2", start, start + "g", *names) if is_id else []
    if not found:
        raise NotFound(f"There is no {noun} {prefix[:64]!r}. `treadle {command}` shows those that there are.")
    if len(found) > 1:
        raise TreadleError(f"More than one {noun} begins with {start}. Give more of the id.")
    return found[0]


def tasks(
    tx: Tx,
    /,
    limit: int,
    before: int | None = None,
    search: str | None = None,
    agents: Agents = None,
    **equal: str | None,
) -> Json:
    """A page, newest first. `equal` holds columns: status, agent, trigger_name, parent, key, thread."""
    tests: dict[str, object] = {f"{column} = ?": value for column, value in equal.items() if value}
    if key := tests.pop("key = ?", None):
        tests["parent IS NULL AND task_key = trigger_name || '/' || ?"] = key
    if before:
        tests["n < ?"] = before
    conditions, values = list(tests), list(tests.values())
    if search:
        condition, patterns = matching(search)
        conditions, values = [*conditions, condition], [*values, *patterns]
    where = " AND ".join(conditions) or "1 = 1"
    scope, names = of_agents(agents)
    rows = tasks_where(tx, f"{where} {scope} ORDER BY n DESC LIMIT ?", *values, *names, limit + 1)
    return {"items": [*map(task_view, rows[:limit])], "next": str(rows[limit - 1].n) if rows[limit:] else None}


def approvals(tx: Tx, limit: int, skip: int = 0, task_id: str | None = None, agents: Agents = None) -> Json:
    """A page of the open ones, oldest first."""
    scope, values = ("AND task_id = ?", [find(tx, task_id, agents).id]) if task_id else approvals_of_agents(agents)
    rows = _approvals_where(
        tx, f"decision IS NULL {scope} ORDER BY created_at LIMIT ? OFFSET ?", *values, limit + 1, skip
    )
    return {"items": [*map(approval_view, rows[:limit])], "next": str(skip + limit) if rows[limit:] else None}


def journal_page(tx: Tx, prefix: str, after: int, limit: int) -> tuple[TaskRow, list[str]]:
    """A task's row, and up to `limit` of its events, as JSON, after the first `after`."""
    task = find(tx, prefix)
    return task, bodies(tx, task, after, limit)


def unfinished_counts(tx: Tx, agents: Agents = None) -> dict[str, int]:
    """How many tasks have each status that is not final. An escalation that nobody can resume is final."""
    scope, names = of_agents(agents)
    sql = f"SELECT COUNT(*) AS n FROM tasks WHERE status = ? {scope}"
    counts = {status: tx.all(sql, status, *names)[0]["n"] for status in ("queued", "running", "waiting")}
    sql = f"SELECT COUNT(*) AS n FROM tasks WHERE status = 'escalated' AND {ANSWERS_TO_A_PERSON} {scope}"
    return counts | {"escalated": tx.all(sql, *names)[0]["n"]}
