"""`treadle servers`, `tools` and `explain`."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import click

from treadle.cli import options
from treadle.cli.commands import server_setup
from treadle.cli.connecting import connect
from treadle.cli.display.narration import warning
from treadle.cli.display.terminal import emit, emit_json, line, say, style, table
from treadle.cli.display.wording import coloured
from treadle.client.route_client import RouteClient
from treadle.client.transport import Json
from treadle.places import Places

STDERR_LINES = 5


@click.group(invoke_without_command=True, commands=[server_setup.add, server_setup.import_, server_setup.login])
@options.agent
@click.option("--verbose", "-v", is_flag=True, help="Show every server's stderr, not only a failed one's.")
@options.as_json
@click.pass_context
def servers(context: click.Context, agent: str | None, verbose: bool, as_json: bool) -> None:
    """Show the MCP servers, or add, import or log in to one."""
    if context.invoked_subcommand:
        return
    with _inspecting(context.obj) as client:
        found, problems = client.get("servers", agent=agent)["items"], _mistakes(client.get("status"))
    if as_json:
        emit_json(found)
    else:
        headings = ("NAME", "STATUS", "TOOLS", "TOKENS", "RESTARTS", "TRANSPORT", "SOURCE")
        table(headings, map(_row, found), right=(2, 3, 4))
        for server in found:
            if details := list(_details(server, verbose)):
                emit("\n".join(["", style(line(server["name"]), bold=True), *details]))
    for problem in problems:
        say(warning(problem))


def _mistakes(status: Json) -> list[str]:
    """Those in the files that decide which servers there are. A server that is down has its own row."""
    items = status.get("needs_you", {}).get("items", [])
    return [
        item["detail"]
        for item in items
        if item["about"] in ("settings", "agent") or (item["about"] == "server" and not item["name"])
    ]


def _row(server: Json) -> list[str]:
    figures = (f"{number:,}" for number in (len(server["tools"]), server["tokens"], server["restarts"]))
    source = line(server["source"]).rpartition("/")[2]
    return [line(server["name"]), coloured(server["status"]), *figures, server["transport"], source]


def _details(server: Json, verbose: bool) -> Iterator[str]:
    if server["error"]:
        yield f"  {style('error:', 'red')} {line(server['error'])}"
    yield from (f"  {warning(text)}" for text in server["warnings"])
    if verbose or server["error"] or server["restarts"]:
        tail = [text for text in server["stderr"].split("\n") if text.strip()][0 if verbose else -STDERR_LINES :]
        yield from (style(f"  │ {line(text)}", dim=True) for text in tail)


@click.command()
@options.agent
@options.as_json
@click.pass_obj
def tools(places: Places, agent: str | None, as_json: bool) -> None:
    """List the tools that a new task gets, each with its gate."""
    with connect(places) as client:
        found = client.get("tools", agent=agent)["items"]
    if as_json:
        return emit_json(found)
    rows = (
        (line(tool["name"]), "reads" if tool["read_only"] else "writes", coloured(tool["verdict"]), line(about, 200))
        for tool in found
        for about in tool["description"].split(". ")[:1]
    )
    return table(("TOOL", "ACCESS", "GATE", "DESCRIPTION"), rows)


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}", callback=options.json_object)
@options.agent
@options.as_json
@click.pass_obj
def explain(places: Places, /, as_json: bool, **asked: Json | str | None) -> None:
    """Say whether a call would run, ask or be denied, and why.

    For example: treadle explain shell__run '{"command": "git status"}'
    """
    with connect(places) as client:
        verdict = client.post("explain", body=asked)
    emit_json(verdict) if as_json else emit(f"{coloured(verdict['verdict'])}: {line(verdict['reason'])}")


@contextmanager
def _inspecting(places: Places) -> Iterator[RouteClient]:
    """The report says all that a host in this process would log about its servers."""
    logging.disable(logging.WARNING)
    try:
        with connect(places) as client:
            yield client
    finally:
        logging.disable(logging.NOTSET)
