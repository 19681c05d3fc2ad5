"""The `treadle` command. Each subcommand is imported only when it is needed, so that the client stays quick."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import click
from click.exceptions import NoArgsIsHelpError

from treadle.cli.display.terminal import line, say
from treadle.errors import TreadleError
from treadle.places import Places

EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 130, 141  # as a shell reports those signals

# Each is MODULE.ATTRIBUTE. The command's name is the attribute's, less a trailing underscore.
SECTIONS = {
    "Tasks": "work.run work.submit chat.chat work.resume tasks.cancel tasks.list_ tasks.show tasks.log",
    "Results": "files.files files.diff",
    "Approvals": "approvals.approvals approvals.approve approvals.deny approvals.answer instructions.accept",
    "Tools": "tooling.servers tooling.tools tooling.explain",
    "Access": "tokens.tokens mcp.mcp",
    "The daemon": "main.serve overview.status overview.spend triggers.triggers dashboard.dashboard cluster.cluster",
    "Upkeep": "upkeep.init memory.memory upkeep.doctor upkeep.service upkeep.prune upkeep.backup",
    "Replay and evals": "replay.replay evals.eval_ evals.case",
}
COMMANDS = {entry.partition(".")[2].rstrip("_"): entry for entries in SECTIONS.values() for entry in entries.split()}
PLACES = {
    "config": ("DIR", "The config folder.  [env: TREADLE_CONFIG]"),
    "state": ("DIR", "The state folder.  [env: TREADLE_STATE]"),
    "socket": ("PATH", "The daemon's socket.  [env: TREADLE_SOCKET]"),
}


def main() -> None:
    # If stdin, stdout or stderr came closed, the next file or socket to be opened would take its place.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    treadle(prog_name="treadle")


class Treadle(click.Group):
    def main(self, args: Sequence[str] | None = None, *more: Any, **options: Any) -> Any:
        """Whatever a person can mend ends in one line and an exit code."""
        options["standalone_mode"] = False
        code: object
        try:
            _require_utf8(sys.argv[1:] if args is None else args)
            code = super().main(args, *more, **options)
        except (TreadleError, click.ClickException, click.Abort, OSError) as error:
            code = _report(error)
        sys.exit(code if isinstance(code, int) else 0)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            _drop_unwritten()
            return EXIT_BROKEN_PIPE

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, entries in SECTIONS.items():
            found = {name: _load(name) for name, entry in COMMANDS.items() if entry in entries.split()}
            limit = formatter.width - width - 5
            with formatter.section(title):
                rows = [(name.ljust(width), each.get_short_help_str(limit)) for name, each in found.items()]
                formatter.write_dl(rows)


def _load(name: str) -> click.Command:
    module, _, attribute = COMMANDS[name].partition(".")
    path = __name__ if module == "main" else f"treadle.cli.commands.{module}"
    return _with_places(getattr(importlib.import_module(path), attribute))


def _with_places(command: click.Command) -> click.Command:
    """Let --config, --state and --socket stand anywhere on the line. The last of each wins."""
    taken = {flag for parameter in command.params for flag in parameter.opts}
    command.params += [
        click.Option([f"--{name}"], metavar=metavar, help=text, expose_value=False, is_eager=True, callback=_place)
        for name, (metavar, text) in PLACES.items()
        if f"--{name}" not in taken
    ]
    for inner in getattr(command, "commands", {}).values():
        _with_places(inner)
    return command


def _place(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    chosen = context.meta.setdefault("treadle.places", {})
    if value:
        chosen[parameter.name] = value
    context.obj = Places.find(**chosen)


def _require_utf8(args: Sequence[str]) -> None:
    try:
        "".join(args).encode()
    except UnicodeEncodeError:
        raise TreadleError("An argument is not UTF-8 text. Convert it, with iconv for example.") from None


def _report(error: TreadleError | click.ClickException | click.Abort | OSError) -> int:
    """Say what went wrong, and give the exit code."""
    match error:
        case NoArgsIsHelpError():
            error.show()
            return error.exit_code
        case click.UsageError():
            return _fail(_usage_message(error), 2)
        case click.Abort():
            return EXIT_INTERRUPTED
        case OSError():
            return _fail(f"{error.filename or 'Input or output failed'}: {error.strerror or error}.", 1)
    return _fail(str(error), error.exit_code)


def _usage_message(error: click.UsageError) -> str:
    command = error.ctx.command_path if error.ctx else "treadle"
    message = error.format_message()
    if not message.endswith((".", "?", "?)")):
        message += "."
    return f"{message} See `{command} --help`."


def _fail(message: str, code: int) -> int:
    with suppress(OSError):
        say(f"treadle: {line(message)}")
    _drop_unwritten()
    return code


def _drop_unwritten() -> None:
    """Or Python would try again as it exits, complain, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@_with_places
@click.group(cls=Treadle, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="treadle", message="treadle %(version)s")
def treadle() -> None:
    """Run LLM agents unattended.

    Start with: treadle run "Summarise the files in this folder"
    """


@click.command()
@click.pass_obj
def serve(places: Places) -> None:
    """Run the daemon, until SIGTERM or Ctrl-C."""
    from treadle import daemon

    daemon.serve(places)
