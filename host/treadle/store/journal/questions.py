"""The open questions among the approvals. A message closes one, so that its task wakes to read it."""

from __future__ import annotations

from treadle.core import events as ev
from treadle.core.lifecycle import control
from treadle.core.lifecycle.rows import ApprovalRow, TaskRow
from treadle.errors import Conflict
from treadle.store.engine.database import Tx
from treadle.store.journal.reading import children


def withdraw_open(tx: Tx, task: TaskRow) -> list[ev.Event]:
    """The events to append just before a message. An approval stays open: no message decides one."""
    return [control.withdraw(question) for question in _open_of(tx, task)]


def refuse_if_any_is_open(tx: Tx, task: TaskRow) -> None:
    """Of the task or its sub-agents. For a sender whose message must not be taken for a person's answer."""
    if asked := _open_of(tx, task):
        raise Conflict(
            f"The message was not sent: task {task.id} has asked a question, which only a person may answer, with "
            f"`treadle answer {asked[0].id} TEXT` or in the dashboard."
        )
    for child in children(tx, task):
        refuse_if_any_is_open(tx, child)


def _open_of(tx: Tx, task: TaskRow) -> list[ApprovalRow]:
    waiting = tx.rows(ApprovalRow, "SELECT * FROM approvals WHERE task_id = ? AND decision IS NULL", task.id)
    return [approval for approval in waiting if approval.is_question]


def keep_open(tx: Tx) -> None:
    """Let no open question expire, so that its task does not go on by itself."""
    for approval in tx.rows(ApprovalRow, "SELECT * FROM approvals WHERE decision IS NULL"):
        if approval.is_question:
            tx.run("UPDATE approvals SET expires_at = NULL WHERE id = ?", approval.id)
