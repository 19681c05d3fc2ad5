"""Turning a recorded task into a case."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

import tomli_w

from treadle.config.files import parse_toml, read_text
from treadle.config.parsing import parse
from treadle.core import events as ev
from treadle.core.clip import one_line
from treadle.core.state import State
from treadle.core.values import Json, ToolSpec
from treadle.errors import TreadleError
from treadle.evals.suite import Suite
from treadle.replay.transcript import Recording

CONFINED = ("fs", "shell")  # servers whose writes stay in the run's copy of the workspace


def case_of(
    recording: Recording, name: str | None, workspace: str | None, beside: Path | None
) -> tuple[str, list[str]]:
    """The case as TOML, and what its author should look at. `beside` is the folder of the suite that it is for."""
    task, end = recording.task, recording.end
    if not end.prepared:
        raise TreadleError(f"Task {task.id} never reached its model, so there is nothing to make a case of.")
    source = Path(workspace or task.clone_of or task.workspace).resolve()
    if workspace and not source.is_dir():
        raise TreadleError(f"The workspace {workspace} is not a folder. Name one that holds the files to start from.")
    ran = _tools_that_ran(recording)
    allowed, left_out = _split_grants(recording, ran)
    case = {
        "name": name or _name_from_prompt(task),
        "prompt": task.prompt,
        "agent": None if task.agent == "default" else task.agent,
        "workspace": _near(source, beside),
        "allow": allowed,
        "untrusted": task.untrusted or None,
    }
    text = _as_toml(recording, case, _checks(end, ran))
    worked_in_source = not (workspace or task.clone_of)
    return text, [
        *_workspace_cautions(source, worked_in_source, ran),
        *_cautions(end, left_out),
        *_not_carried_over(end),
    ]


def _tools_that_ran(recording: Recording) -> list[ToolSpec]:
    events = (entry.event for entry in recording.entries)
    names = {event.tool for event in events if isinstance(event, ev.ToolFinished) and event.source == "tool"}
    return [tool for name, tool in sorted(recording.end.tools.items()) if name in names]


def _split_grants(recording: Recording, ran: list[ToolSpec]) -> tuple[list[str], list[str]]:
    """Of the tools that ran by an approval or `--allow`: those that stay in the workspace, and the others."""
    asked = _asked_about(recording)
    confined: list[str] = []
    others: list[str] = []
    for tool in ran:
        if tool.name in asked or any(fnmatch.fnmatchcase(tool.name, glob) for glob in recording.task.allow):
            (confined if tool.server in CONFINED else others).append(tool.name)
    return confined, others


def _asked_about(recording: Recording) -> set[str]:
    """The tools whose calls waited for a person. The model's own question needs no grant."""
    events = (entry.event for entry in recording.entries)
    return {event.tool for event in events if isinstance(event, ev.ApprovalRequested) and not event.question}


def _name_from_prompt(task: ev.TaskCreated) -> str:
    first_words = re.findall(r"\w+", task.prompt[:200].lower())[:6]
    return "-".join(first_words)[:60] or task.id


def _checks(end: State, ran: list[ToolSpec]) -> Json:
    """The case's `verify` and `expect` tables."""
    checks: Json = {}
    if end.prepared and end.prepared.verify:
        checks["verify"] = _given(end.prepared.verify.model_dump(exclude_defaults=True))
    if end.status == "done":
        called = [tool.name for tool in ran if tool.server]
        checks["expect"] = _given({"called": called, "max_steps": 2 * end.spending.spent.steps})
    return checks


def _as_toml(recording: Recording, case: Json, checks: Json) -> str:
    """The header is ours, since tomli-w would write a short case as `case = [...]`, which no other can follow."""
    task = recording.task
    comment = f"# From task {task.id!r}, which gave {one_line(recording.end.progress.last_words, 200)!r}"
    try:
        tables = tomli_w.dumps({"case": checks}) if checks else ""
    except TypeError:
        raise TreadleError(
            f"The schema of task {task.id} holds a null, which TOML lacks. Write the case by hand."
        ) from None
    return _escape_unprintable(f"{comment}\n[[case]]\n{tomli_w.dumps(_given(case))}{tables}")


def _escape_unprintable(toml: str) -> str:
    """TOML allows characters in a string that a terminal would obey or hide."""
    return "".join(char if char.isprintable() or char in "\n\t" else f"\\U{ord(char):08x}" for char in toml)


def _given(table: Json) -> Json:
    return {key: value for key, value in table.items() if value not in (None, [])}


def _workspace_cautions(source: Path, worked_in_source: bool, ran: list[ToolSpec]) -> Iterator[str]:
    if not source.is_dir():
        yield f"The workspace {source} is gone, so the case starts empty. Name one with --workspace."
    elif worked_in_source and not all(tool.read_only for tool in ran):
        yield f"The task may have changed {source}. Point `workspace` at the files as they were."


def _cautions(end: State, left_out: list[str]) -> Iterator[str]:
    if left_out:
        yield f"Left out of `allow`, since every run would reach beyond its workspace: {', '.join(left_out)}."
    if len(end.messages.statement) > 1:
        yield "The task had later messages. The case holds only its first prompt."
    if end.status != "done":
        yield f"The task is {end.status}, not done, so the case expects none of its calls."
    if not (end.prepared and end.prepared.verify):
        yield "Nothing checks the answer yet. Add `contains` under [case.expect], or a [case.verify]."


def _not_carried_over(end: State) -> Iterator[str]:
    if end.task.attachments:
        yield "A case has no attachments. Save the task's in its workspace: treadle files ID --attached --save DIR"
    verify = end.prepared and end.prepared.verify
    if verify and end.task.result_schema not in (None, verify.result_schema):
        yield "The task had its request's schema as well as its agent's. The case holds only the agent's."


def append(path: Path, case: str) -> None:
    """Only if the suite is sound with it."""
    before = read_text(path) if path.exists() else ""
    addition = ("" if not before else "\n" if before.endswith("\n") else "\n\n") + case
    parse(Suite, parse_toml(before + addition, path), f"{path}, with the new case (see --name)")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8", newline="\r\n" if "\r\n" in before else "\n") as file:
        file.write(addition)


def _near(source: Path, beside: Path | None) -> str | None:
    """The workspace's path, unless it is gone: relative where one holds the other, so that they can move together."""
    if not source.is_dir():
        return None
    near = beside and (source.is_relative_to(beside) or beside.is_relative_to(source))
    return os.path.relpath(source, beside) if near else str(source)
