"""The options of `run` and `submit` that add to the prompt: --attach, --schema and --metadata."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from treadle.cli.options import filled, json_object
from treadle.client.attachments import attached, read_start
from treadle.client.transport import Json
from treadle.errors import TooLarge, TreadleError

F = TypeVar("F", bound=Callable[..., Any])
MAX_SCHEMA_FILE_BYTES = 1_000_000  # well over the API's limit, which does not count indentation


def _into_request(key: str, convert: Callable[[click.Context, click.Parameter, Any], object]) -> Json:
    """An option that was not given is left out of the request, since the daemon may be older than it."""

    def callback(context: click.Context, parameter: click.Parameter, given: Any) -> None:
        if filled(context, parameter, given) and not context.resilient_parsing:
            context.params[key] = convert(context, parameter, given)

    return {"expose_value": False, "callback": callback}


def _attachments(context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> list[Json]:
    return attached(paths)


def _schema(context: click.Context, parameter: click.Parameter, given: str) -> Json | None:
    if given.lstrip().startswith("{"):
        return json_object(context, parameter, given)
    if len(data := read_start(given, MAX_SCHEMA_FILE_BYTES + 1, "read the schema")) > MAX_SCHEMA_FILE_BYTES:
        raise TooLarge(f"{given} has over {MAX_SCHEMA_FILE_BYTES:,} bytes, which is too long for a schema. Shorten it.")
    try:
        return json_object(context, parameter, data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise TreadleError(f"The schema {given} is not UTF-8. Save it as UTF-8.") from None


def _metadata(context: click.Context, parameter: click.Parameter, entries: tuple[str, ...]) -> Json:
    metadata: Json = {}
    for entry in entries:
        key, equals, value = entry.partition("=")
        if entry.lstrip().startswith("{"):
            metadata |= json_object(context, parameter, entry) or {}
        elif key and equals:
            metadata[key] = value
        else:
            raise click.BadParameter("give KEY=VALUE, or a JSON object.")
    return metadata


def _absolute(context: click.Context, parameter: click.Parameter, folder: str) -> str:
    """The daemon has another current folder. Links and `..` are left for it to follow."""
    return str(Path(os.path.expanduser(folder)).absolute())  # noqa: PTH111 - leaves an unknown user as it is


def extras(command: F) -> F:
    """They reach the command as `attachments`, `schema` and `metadata`, if they were given."""
    for flag, metavar, text, key, convert in (
        ("--metadata", "KEY=VALUE", "Kept with the task, for your own use. Repeatable.", "metadata", _metadata),
        ("--schema", "FILE", "A JSON Schema that the answer must fit.", "schema", _schema),
        ("--attach", "FILE", "A file for the task to read. Repeatable.", "attachments", _attachments),
    ):
        settings = _into_request(key, convert)
        command = click.option(flag, metavar=metavar, help=text, multiple=key != "schema", **settings)(command)
    return command


workspace = click.option(
    "--workspace",
    metavar="DIR",
    help="The folder to work in, under one of the agent's `workspaces`.",
    **_into_request("workspace", _absolute),
)
