"""`treadle accept`."""

from __future__ import annotations

import os
from collections.abc import Iterator

import click

from treadle.cli import options
from treadle.cli.connecting import connect
from treadle.cli.display.questions import can_ask
from treadle.cli.display.terminal import emit, emit_json, line, safe, say, style
from treadle.cli.display.wording import command
from treadle.client.transport import Json
from treadle.errors import TreadleError
from treadle.places import Places


@click.command()
@click.argument("path", default=".", callback=options.filled)
@click.argument("version", required=False, callback=options.filled)
@options.as_json
@click.pass_obj
def accept(places: Places, path: str, version: str | None, as_json: bool) -> None:
    """Show instructions that a task may have written, and let later tasks load them.

    PATH is a workspace, or an AGENTS.md, CLAUDE.md or skill in one. On a terminal it asks about each. Otherwise it
    accepts only the VERSION that is named, as in a task's warning.
    """
    path = os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 - a link stays as it was given
    asks = can_ask() and not as_json
    with connect(places) as client:
        if version and not asks:
            return _report(client.post("instructions", "accept", body={"path": path, "version": version}), as_json)
        found = client.get("instructions", path=path)["items"]
        if as_json:
            return emit_json(found)
        for item in _chosen(found, path, version):
            emit("\n".join(_card(item)))
            if not asks:
                say(f"To accept it: {command('accept', item['path'], item['version'])}")
            elif click.confirm("Let later tasks load this?", err=True):
                client.post("instructions", "accept", body={"path": item["path"], "version": item["version"]})
                emit(f"Accepted {line(item['path'])}.")
    return None


def _chosen(found: list[Json], path: str, version: str | None) -> list[Json]:
    chosen = [item for item in found if version in (None, item["version"])]
    if found and not chosen:
        raise TreadleError(f"{path} is no longer at version {version}. Look at it again, without the version.")
    if not found:
        say(f"Nothing at {line(path)} waits to be accepted.")
    return chosen


def _report(item: Json, as_json: bool) -> None:
    if as_json:
        emit_json(item)
    else:
        emit("\n".join([*_card(item), f"Accepted {line(item['path'])}."]))


def _card(item: Json) -> Iterator[str]:
    """Each line of a file is marked, so that none can pass for one of ours."""
    writer = f"task {item['task_id']}" if item["task_id"] else "a task"
    yield style(f"{line(item['path'])}, which {writer} may have changed", bold=True)
    for file in item["files"]:
        if file["note"] or file["path"] != item["path"]:
            yield line(file["path"]) + (f" ({file['note']})" if file["note"] else "")
        lines = file["text"].replace("\r\n", "\n").removesuffix("\n").split("\n") if file["text"] else []
        yield from (f"│ {safe(text)}" for text in lines)
    yield ""
