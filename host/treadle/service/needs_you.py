"""What needs a person. It is worked out here alone, so the dashboard, `treadle status` and the metrics agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from treadle.core import clock
from treadle.core.clip import one_line
from treadle.core.lifecycle.rows import ApprovalRow, TaskRow
from treadle.core.values import Json
from treadle.service.problems import About, Problem
from treadle.store.engine.database import Tx
from treadle.store.journal import troubled
from treadle.store.journal.views import approval_view, timestamp

LISTED = 10  # of each kind but problems, which are all listed
FAILURE_SECONDS = 24 * 3600  # for how long a failed task counts
LINE_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class Item:
    kind: Literal["approval", "question", "escalated", "failed", "problem"]
    title: str
    detail: str
    at: str | None = None
    agent: str | None = None
    task_id: str | None = None
    approval_id: str | None = None
    about: About | None = None  # this and `name` are a problem's
    name: str | None = None


def needs_you(tx: Tx, problems: Sequence[Problem], agents: troubled.Agents) -> Json:
    """Exact counts, and the first few of each kind. `total` is 0 only when all is well."""
    asking = troubled.asking(tx, LISTED, agents)
    escalated = troubled.stopped_short(tx, "escalated", 0, LISTED, agents)
    failed = troubled.stopped_short(tx, "failed", clock.now() - FAILURE_SECONDS, LISTED, agents)
    counts = {"problem": len(problems), "approval": asking.total, "escalated": escalated.total, "failed": failed.total}
    items = [
        *(Item("problem", each.title, each.detail, about=each.about, name=each.name) for each in problems),
        *(_asked(approval, task) for approval, task in asking.first),
        *(_stopped("escalated", task) for task in escalated.first),
        *(_stopped("failed", task) for task in failed.first),
    ]
    return {"total": sum(counts.values()), "counts": counts, "items": [*map(asdict, items)]}


def _asked(approval: ApprovalRow, task: TaskRow) -> Item:
    view = approval_view(approval)
    question = view.get("question")
    detail = question["text"] if question else f"{view['tool']}: {view['preview']}"
    return Item(
        "question" if question else "approval", _headline(task), one_line(detail, LINE_CHARACTERS),
        at=view["created_at"], agent=task.agent, task_id=task.id, approval_id=approval.id,
    )  # fmt: skip


def _stopped(kind: Literal["escalated", "failed"], task: TaskRow) -> Item:
    reason = one_line(task.reason or "", LINE_CHARACTERS)
    return Item(kind, _headline(task), reason, at=timestamp(task.updated_at), agent=task.agent, task_id=task.id)


def _headline(task: TaskRow) -> str:
    return one_line(task.prompt.strip().partition("\n")[0], LINE_CHARACTERS)
