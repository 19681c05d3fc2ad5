"""`treadle tokens`, `tokens add` and `tokens revoke`."""

from __future__ import annotations

from typing import get_args

import click

from treadle.cli import options
from treadle.cli.connecting import connect
from treadle.cli.display.terminal import emit, emit_json, line, say, table
from treadle.cli.display.wording import command
from treadle.core.roles import Role
from treadle.places import Places


@click.group(invoke_without_command=True)
@options.as_json
@click.pass_context
def tokens(context: click.Context, as_json: bool) -> None:
    """Show the named tokens, add one, or revoke one."""
    if context.invoked_subcommand:
        return None
    with connect(context.obj) as client:
        found = client.get("tokens")["items"]
    if as_json:
        return emit_json(found)
    if not found:
        return say(f"There are no named tokens. To add one: {command('tokens', 'add', 'NAME', '--role', 'viewer')}")
    rows = [
        [line(each["name"]), each["role"], _agents(each["agents"]), each["created_at"], line(each["created_by"])]
        for each in found
    ]
    return table(["NAME", "ROLE", "AGENTS", "ADDED", "BY"], rows)


@tokens.command()
@click.argument("name")
@click.option("--role", type=click.Choice(get_args(Role)), required=True, help="What it may do.")
@click.option("--agent", "agents", metavar="NAME", multiple=True, help="Limit it to this agent. May be repeated.")
@options.as_json
@click.pass_obj
def add(places: Places, name: str, role: str, agents: tuple[str, ...], as_json: bool) -> None:
    """Make a token for a person or a program, and print it once.

    A viewer reads. A submitter also submits, and steers or cancels its own tasks. An approver reads, decides and
    answers. An admin does all.
    """
    with connect(places) as client:
        made = client.post("tokens", body={"name": name, "role": role, "agents": list(agents) or None})
    if as_json:
        return emit_json(made)
    emit(made["token"])
    return say(f"Added {line(name)}: {role}, for {_agents(made['agents'])}. Copy the token now: it is not shown again.")


@tokens.command()
@click.argument("name")
@options.as_json
@click.pass_obj
def revoke(places: Places, name: str, as_json: bool) -> None:
    """End a token at once, with its sign-ins and open streams. Its tasks go on."""
    with connect(places) as client:
        revoked = client.post("tokens", name, "revoke")
    return emit_json(revoked) if as_json else emit(f"Revoked {line(revoked['name'])}.")


def _agents(names: list[str] | None) -> str:
    return "all agents" if names is None else line(", ".join(names))
