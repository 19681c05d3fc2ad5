"""The end of a command that ran or followed a task: the result, how to go on, and the exit code."""

from __future__ import annotations

import math
import sys

from treadle.cli.display.progress import Progress
from treadle.cli.display.questions import card
from treadle.cli.display.terminal import emit, emit_json, is_terminal, line, prose, say, style
from treadle.cli.display.wording import command, count, spent, standing
from treadle.client.transport import Json
from treadle.core.budget.flags import FLAGS

EXIT_CODES = {"done": 0, "failed": 1, "cancelled": 1, "escalated": 3, "waiting": 4}


def conclude(task: Json, approvals: list[Json], progress: Progress, as_json: bool) -> int:
    """`approvals` are the open ones of the task and its children."""
    if as_json:
        emit_json(task)
    else:
        print_result(task, progress)
    for write in unknown_writes(task):
        say(f"{style('may have run:', 'yellow')} {write}")
    for approval in approvals:
        say("\n".join(card(approval)))
    state = standing(task | {"status": "waiting", "reason": None}) if approvals else standing(task)
    figures = style(f" · {spent(task['usage'], task['usage_estimated'])} · task {task['id']}", dim=True)
    if progress.terminal:
        say()
    say(state + figures)
    for hint in hints(task, approvals):
        say(hint)
    return EXIT_CODES["waiting"] if approvals else EXIT_CODES.get(task["status"], EXIT_CODES["escalated"])


def print_result(task: Json, progress: Progress) -> None:
    result = task["result"] or ""
    if is_terminal(sys.stdout):
        result = without_hint(task)
        if progress.terminal and progress.last_words and result.startswith(progress.last_words):
            result = result.removeprefix(progress.last_words).strip()  # It has just been streamed.
    if result:
        emit(prose(result), end="" if result.endswith("\n") else "\n")


def without_hint(task: Json) -> str:
    """A checkpoint from the journal ends by saying how to go on, which `hints` says better."""
    result: str = task["result"] or ""
    hint = task.get("resume_hint")
    return result.removesuffix(hint).rstrip("\n") if hint else result


def hints(task: Json, approvals: list[Json]) -> list[str]:
    if approvals:
        return [*events_held_up(task), *map(how_to_decide, approvals)]
    need = [line(task["need"]["text"])] if task.get("need") else []
    return (
        _how_to_save_files(task)
        + events_held_up(task)
        + need
        + (_how_to_resume(task) if task["status"] == "escalated" and not task["parent"] else [])
    )


def events_held_up(task: Json) -> list[str]:
    """A line if its thread has events that it will not read until a person acts."""
    waiting = task.get("events_waiting")
    if not waiting or task["status"] in ("queued", "running"):
        return []
    return [f"This task has {count(waiting, 'event')} to read, once a person has let it go on."]


def _how_to_save_files(task: Json) -> list[str]:
    if not (files := task.get("files")):
        return []
    return [f"Delivered {names(files)}. To save: {command('files', task['id'], '--save', '.')}"]


def names(files: list[Json]) -> str:
    """Of attachments or delivered files, on one safe line."""
    return line(", ".join(file["name"] for file in files), 200)


def _how_to_resume(task: Json) -> list[str]:
    reason, words = task["reason"], ["resume", task["id"]]
    if reason in FLAGS:
        words += [word for limit, total in new_totals(task).items() for word in (FLAGS[limit], total)]
    elif reason in ("stuck", "unverified"):
        words += ["--message", "what to try next"]
    elif reason == "gave_up":
        words += ["--message", "what it needs to know"]
    elif reason == "outcome_unknown":
        return _after_an_unknown_outcome(task)
    return [f"To go on: {command(*words)}"]


def _after_an_unknown_outcome(task: Json) -> list[str]:
    resume, writes = ("resume", task["id"]), task.get("unknown_writes")
    if not writes or (name := writes[-1]["tool"]) not in ("setup", "finish"):
        return [f"Check whether that call took effect. Then: {command(*resume)}"]
    return [
        f"Check whether {name} did its work. If it did: {command(*resume)}",
        f"If it did not: {command(*resume, '--run-again')}",
    ]


def unknown_writes(task: Json) -> list[str]:
    """A line for each write that may or may not have taken effect."""
    calls = (
        (f"{write['tool']} {write['arguments']}".strip(), write["why"]) for write in task.get("unknown_writes", ())
    )
    return [line(f"{call} ({why})") for call, why in calls]


def how_to_decide(approval: Json) -> str:
    if approval.get("question"):
        return f"To go on: {command('answer', approval['id'], 'TEXT')}"
    answer = ["--answer", "{…}"] if approval["form"] else []
    return f"To go on: {command('approve', approval['id'], *answer)}  or  {command('deny', approval['id'])}"


def new_totals(task: Json) -> dict[str, str]:
    """To suggest for a task that ran out: twice what it had, and at least what its next step needs."""
    needed = {task["reason"]: 0} | (task["need"]["totals"] if task.get("need") else {})
    return {
        limit: str(math.ceil(max(task["budget"][limit] * 2, total, 50_000 if limit == "tokens" else 1)))
        for limit, total in needed.items()
    }
