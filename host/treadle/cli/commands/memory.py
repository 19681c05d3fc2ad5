"""`treadle memory`: list, edit and delete the notes that agents keep with `remember`."""

from __future__ import annotations

import click

from treadle.cli import options
from treadle.cli.connecting import connect
from treadle.cli.display.questions import can_ask
from treadle.cli.display.terminal import emit, emit_json, line, safe, say, style
from treadle.cli.display.wording import relative
from treadle.client.transport import Json
from treadle.errors import TreadleError
from treadle.places import Places


@click.group(invoke_without_command=True)
@options.agent
@options.as_json
@click.pass_obj
def memory(places: Places, agent: str | None, as_json: bool) -> None:
    """Show the notes that agents have kept, newest first."""
    if click.get_current_context().invoked_subcommand:
        return None
    with connect(places) as client:
        notes = client.items("memory", agent=agent)
    if as_json:
        return emit_json(notes)
    for note in notes:
        emit("\n".join([*_card(note), ""]))
    return None if notes else say("There are no notes. An agent with `memory = true` can keep some.")


@memory.command()
@click.argument("name", callback=options.filled)
@click.argument("text", required=False, callback=options.prompt_text)
@options.agent
@options.as_json
@click.pass_obj
def edit(places: Places, name: str, text: str | None, agent: str | None, as_json: bool) -> None:
    """Replace a note, or add one.

    A TEXT of - is read from stdin. With none, your editor opens.
    """
    agent = _chosen(agent)
    _save(places, {"agent": agent, "name": name, "text": text or _from_editor(places, agent, name)}, as_json)


@memory.command()
@click.argument("name", callback=options.filled)
@options.agent
@options.as_json
@click.pass_obj
def delete(places: Places, name: str, agent: str | None, as_json: bool) -> None:
    """Delete a note."""
    _save(places, {"agent": _chosen(agent), "name": name, "text": ""}, as_json)


def _chosen(agent: str | None) -> str:
    """--agent may also stand before the subcommand."""
    group = click.get_current_context().parent
    return agent or (group and group.params["agent"]) or "default"


def _from_editor(places: Places, agent: str, name: str) -> str:
    if not can_ask():
        raise TreadleError("There is no terminal for an editor. Give the note's text, or - to read it from stdin.")
    with connect(places) as client:
        texts = [note["text"] for note in client.items("memory", agent=agent) if note["name"] == " ".join(name.split())]
    edited = click.edit("\n\n".join(texts))
    if not (edited and edited.strip()):
        raise TreadleError("Nothing was saved, so the note is as it was. To remove it, use `treadle memory delete`.")
    return edited


def _save(places: Places, change: Json, as_json: bool) -> None:
    with connect(places) as client:
        note = client.post("memory", body=change)
    if as_json:
        return emit_json(note)
    return emit(f"{'Saved' if note['text'] else 'Deleted'} the note {line(note['name'])} of agent {note['agent']}.")


def _card(note: Json) -> list[str]:
    """Each row of the text has a bar, so none can pass for another note."""
    writer = f"task {note['task_id']}" if note["task_id"] else f"edited by {note['by']}"
    about = line(f"agent {note['agent']} · {writer} · {relative(note['updated_at'])}")
    rows = (style("│ ", dim=True) + row for row in safe(note["text"]).split("\n"))
    return [f"{style(line(note['name']), bold=True)}  {style(about, dim=True)}", *rows]
