"""The daemon's log: one line for each record, free of secrets and of anything that a terminal would obey."""

from __future__ import annotations

import logging
import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from treadle.errors import TreadleError

if TYPE_CHECKING:
    from treadle.core.events import Event, Stopped
    from treadle.core.state import State

log = logging.getLogger("treadle.tasks")

LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}
# Controls, line separators, direction overrides and lone surrogates.
UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
MAX_CHARACTERS = 10_000  # journald splits a line at 48 KB, and the rest could pose as a record of its own


def start_logging() -> LineFormatter:
    level = os.environ.get("TREADLE_LOG") or "info"
    if level.lower() not in LEVELS:
        raise TreadleError(f"TREADLE_LOG is {level!r}. Set it to one of {', '.join(LEVELS)}.")
    stderr = os.fstat(2)  # The variable is also inherited by processes whose output goes elsewhere.
    lines = LineFormatter(journal=os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(lines)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("treadle").setLevel(LEVELS[level.lower()])
    logging.captureWarnings(True)
    return lines


class LineFormatter(logging.Formatter):
    def __init__(self, journal: bool) -> None:
        super().__init__()
        self._journal = journal
        self.redact: Callable[[str], str] = str

    def format(self, record: logging.LogRecord) -> str:
        text = self.redact(super().format(record))  # With any traceback.
        text = UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)
        if len(text) > MAX_CHARACTERS:
            text = f"{text[: MAX_CHARACTERS // 2]} […] {text[-MAX_CHARACTERS // 2 :]}"
        if self._journal:
            return f"<{PRIORITIES.get(record.levelno, 6)}>{text}"
        return f"{self.formatTime(record, '%Y-%m-%dT%H:%M:%S%z')} {record.levelname} {text}"


def log_event(state: State, event: Event) -> None:
    """Log the turns in a task's life. Prompts, arguments and results stay in the journal."""
    task_id = state.task.id
    if event.type == "model_replied":
        usage = event.charge.usage
        log.debug("task %s: the model replied tokens_in=%d tokens_out=%d", task_id, usage.prompt, usage.output)
    elif event.type == "tool_finished":
        log.debug("task %s: %.100s finished error=%s", task_id, event.tool, event.result.is_error)
    elif event.type == "run_started":
        _log_start(state)
    elif event.type == "task_prepared":
        for warning in event.warnings:
            log.debug("task %s: %s", task_id, warning)
    elif event.type == "stopped":
        _log_stop(state, event)
    else:
        _log_obstacle(task_id, event)


def _log_start(state: State) -> None:
    task, verb = state.task, "resumed" if state.prepared else "started"
    log.info("task %s %s agent=%s trigger=%s", task.id, verb, task.agent, task.trigger or "-")


def _log_stop(state: State, stopped: Stopped) -> None:
    if stopped.status == "cancelled":  # Most cancellations happen outside a run, so the store's listener logs them.
        return
    level = {"failed": logging.ERROR, "done": logging.INFO}.get(stopped.status, logging.WARNING)
    spent, reason = state.spending.spent, f": {stopped.reason}" if stopped.reason else ""
    totals = (spent.steps, spent.tokens, spent.nano_usd / 1e9)
    log.log(level, "task %s %s steps=%d tokens=%d usd=%.4f%s", state.task.id, stopped.status, *totals, reason)


def _log_obstacle(task_id: str, event: Event) -> None:
    """Log the event if it is a failure, or makes the task wait."""
    if event.type == "model_failed":
        log.warning("task %s: a model call failed: %s", task_id, event.failure.message)
    elif event.type == "approval_requested":
        asks = "a question" if event.question else f"to call {event.tool}"
        log.info("task %s asks %s approval=%s", task_id, asks, event.id)
    elif event.type == "held":
        log.info("task %s is held: %s", task_id, event.reason or "for the next start")
    elif event.type == "checked" and not event.passed:
        log.info("task %s did not pass the %s check", task_id, event.check)
    elif event.type == "command_finished" and not event.ok:
        log.warning("task %s: its %s command failed", task_id, event.name)
