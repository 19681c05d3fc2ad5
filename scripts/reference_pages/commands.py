"""docs/commands.md, from the same definitions as `treadle --help`."""

import inspect
import re
from collections.abc import Iterator

import click
from page import Undescribed, page_of, table

from treadle.cli.main import COMMANDS, PLACES, SECTIONS, treadle

INTRODUCTION = """\
# Commands

Every command and option, as `treadle COMMAND --help` gives them. [The command line](cli.md) shows how to use them, and
has the exit codes. Each command also takes `--config DIR`, `--state DIR` and `--socket PATH`, which choose
[the places](config.md#where-things-are) that Treadle uses."""


def page() -> str:
    root = click.Context(treadle, info_name="treadle")
    contents, blocks = [], []
    for title, entries in SECTIONS.items():
        names = [name for name, entry in COMMANDS.items() if entry in entries.split()]
        contents.append((title, ", ".join(f"[`{name}`](#treadle-{name})" for name in names)))
        blocks += [f"## {title}", *(block for name in names for block in _command(root, name))]
    return page_of(INTRODUCTION, table(("For", "Commands"), contents), *blocks)


def _command(parent: click.Context, name: str) -> Iterator[str]:
    """Its section, and then those of its subcommands."""
    assert isinstance(parent.command, click.Group)
    command = parent.command.get_command(parent, name)
    if not (command and command.help):
        raise Undescribed(f"`{parent.command_path} {name}` has no description. Give its function a docstring.")
    context = click.Context(command, parent, info_name=name)
    yield f"### `{context.command_path}`"
    yield f"```text\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```"
    yield _prose(inspect.cleandoc(command.help))
    yield table(("Option", "Meaning"), _options(context))
    if isinstance(command, click.Group):
        for inner in command.list_commands(context):
            yield from _command(context, inner)


def _options(context: click.Context) -> Iterator[tuple[str, str]]:
    for option in context.command.params:
        is_a_place = option.name in PLACES and not option.expose_value
        if not isinstance(option, click.Option) or is_a_place or not (record := option.get_help_record(context)):
            continue
        if not option.help:
            raise Undescribed(f"`{context.command_path} {option.opts[0]}` has no description. Give it a `help`.")
        yield f"`{record[0]}`", _prose(record[1])


def _prose(text: str) -> str:
    """Help is plain text but for `code`, so the rest of Markdown's signs are escaped."""
    return re.sub(r"(`[^`]*`)|([*<]|__)", lambda found: found[1] or "\\" + "\\".join(found[2]), text)
