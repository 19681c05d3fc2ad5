"""`treadle approvals`, `approve`, `deny` and `answer`."""

from __future__ import annotations

import click

from treadle.cli import options
from treadle.cli.connecting import connect
from treadle.cli.display.questions import card
from treadle.cli.display.terminal import emit, emit_json, line, say
from treadle.cli.display.wording import command
from treadle.client.route_client import RouteClient
from treadle.client.transport import Json
from treadle.errors import TreadleError
from treadle.places import Places


@click.command()
@click.option("--task", metavar="ID", shell_complete=options.complete_task, help="Only this task's.")
@options.as_json
@click.pass_obj
def approvals(places: Places, task: str | None, as_json: bool) -> None:
    """Show the calls and questions that wait for a person, oldest first."""
    with connect(places) as client:
        found = client.items("approvals", task=task)
    if as_json:
        return emit_json(found)
    for approval in found:
        emit("\n".join([*card(approval), ""]))
    if not found:
        return say("Nothing waits for approval.")
    which = found[0]["id"] if len(found) == 1 else "ID"
    if not all(approval.get("question") for approval in found):
        say(f"To decide: {command('approve', which)}  or  {command('deny', which)}")
    if any(approval.get("question") for approval in found):
        say(f"To answer: {command('answer', which, 'TEXT')}")
    return None


@click.command()
@options.approval_id
@click.option("--always", is_flag=True, help="Also approve this tool for the rest of this task.")
@click.option("--answer", metavar="JSON", callback=options.json_object, help="The answer to a server's form.")
@options.as_json
@click.pass_obj
def approve(places: Places, approval_id: str, always: bool, answer: Json | None, as_json: bool) -> None:
    """Let a waiting call run. ID is the approval's."""
    _decide(places, approval_id, {"decision": "approve", "always": always, "answer": answer}, as_json)


@click.command()
@options.approval_id
@click.option("--reason", metavar="TEXT", help="What the model is told.")
@options.as_json
@click.pass_obj
def deny(places: Places, approval_id: str, reason: str | None, as_json: bool) -> None:
    """Refuse a waiting call. The task goes on without it."""
    _decide(places, approval_id, {"decision": "deny", "reason": reason}, as_json)


@click.command()
@options.approval_id
@click.argument("text", callback=options.prompt_text)
@options.as_json
@click.pass_obj
def answer(places: Places, approval_id: str, text: str, as_json: bool) -> None:
    """Answer an agent's question. ID is the question's.

    A TEXT of - is read from stdin.
    """
    with connect(places) as client:
        _report(client, client.post("approvals", approval_id, "answer", body={"text": text}), as_json)


def _decide(places: Places, approval_id: str, decision: Json, as_json: bool) -> None:
    with connect(places) as client:
        if decision.get("answer") is not None:
            _require_form(client.get("approvals", approval_id))
        _report(client, client.post("approvals", approval_id, body=decision), as_json)


def _require_form(approval: Json) -> None:
    if approval.get("question"):
        raise TreadleError(f"That is the agent's question, and has no form. Use: treadle answer {approval['id']} TEXT")
    if not approval["form"]:
        raise TreadleError("That approval has no form, so it takes no --answer. Its call runs exactly as shown.")


def _report(client: RouteClient, approval: Json, as_json: bool) -> None:
    task = client.get("tasks", approval["task_id"])
    while task["parent"]:
        task = client.get("tasks", task["parent"])
    if as_json:
        emit_json(approval)
    else:
        emit(f"{_what_was_done(approval)} for task {approval['task_id']}.")
    if not client.daemon:
        say(f"The decision is recorded, and no daemon is running. To go on: {command('resume', task['id'])}")


def _what_was_done(approval: Json) -> str:
    if approval.get("question"):
        return "Answered the question" if approval["answer"] else "Closed the question, with no answer,"
    return f"{'Approved' if approval['decision'] == 'approve' else 'Denied'} {line(approval['tool'])}"
