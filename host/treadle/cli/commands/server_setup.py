"""`treadle servers add`, `import` and `login`. They write files; a running daemon notices by itself."""

from __future__ import annotations

import json
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from treadle.errors import Conflict, NotFound, TreadleError
from treadle.places import Places

if TYPE_CHECKING:
    from treadle.config.servers import ServerEntry

HOSTS_FOLDERS = (".vscode", ".cursor", ".codex", ".gemini", ".zed", ".opencode", ".roo", ".continue", ".claude")


@click.command()
@click.argument("name")
@click.argument("command", nargs=-1)
@click.option("--url", help="Connect to a server that runs elsewhere, in place of a command.")
@click.option("--transport", type=click.Choice(["http", "sse"]), help="For a URL. http falls back to sse.")
@click.option("--env", "-e", multiple=True, metavar="NAME=VALUE", help="A variable for the command.")
@click.option("--header", "-H", multiple=True, metavar="'NAME: VALUE'", help="A header for the URL.")
@click.option("--sandbox", is_flag=True, help="Run the command in the task's sandbox.")
@click.pass_obj
def add(
    places: Places,
    name: str,
    command: tuple[str, ...],
    url: str | None,
    transport: str | None,
    env: tuple[str, ...],
    header: tuple[str, ...],
    sandbox: bool,
) -> None:
    """Write a drop-in for one server: add NAME -- COMMAND…, or add NAME --url URL."""
    if not url and len(command) == 1 and command[0].startswith(("http://", "https://")):
        url, command = command[0], ()
    _check_kind(bool(command), bool(url), for_command=bool(env or sandbox), for_url=bool(header or transport))
    written = {
        "command": command[0] if command else None,
        "args": list(command[1:]),
        "env": _pairs(env, "=", "--env NAME=VALUE"),
        "sandbox": sandbox,
        "type": transport,
        "url": url,
        "headers": _pairs(header, ":", "--header 'NAME: VALUE'"),
    }
    written = _anchored({key: value for key, value in written.items() if value}, Path.cwd())
    if known := _configured(places).get(name):
        raise Conflict(f"Server {name} is already defined in {known.source}; edit that file, or choose another name.")
    _install(places, name, written, {}, strict=True)


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.pass_obj
def import_(places: Places, file: Path) -> None:
    """Write a drop-in for each server in another host's config FILE: JSON, TOML or YAML."""
    from treadle.config.files import read_text
    from treadle.config.servers import parse_server_file

    found, known = parse_server_file(read_text(file), file), _configured(places)
    folder = file.absolute().parent
    project = folder.parent if folder.name in HOSTS_FOLDERS else folder
    servers = {name: _anchored(written, project) for name, written in found.servers.items()}
    for place, its_servers in found.projects.items():
        if Path(place) == Path.cwd():
            servers |= {name: _anchored(written, Path.cwd()) for name, written in its_servers.items()}
        else:
            _say(f"Skipped {', '.join(its_servers)}: to import a project's own servers, run this in {place}.")
    if not servers:
        raise TreadleError(f"{file} has no servers to import; name the file that has them.")
    for name, written in servers.items():
        if name in known:
            _say(f"Skipped {name}: it is already defined in {known[name].source}.")
        else:
            _install(places, name, written, found.inputs, strict=False)


@click.command()
@click.argument("name")
@click.pass_obj
def login(places: Places, name: str) -> None:
    """Sign in to a server that uses OAuth. The browser may be on another machine."""
    entry = _configured(places).get(name)
    if entry is None or entry.disabled:
        raise NotFound(f"No server named {name} is enabled; see `treadle servers`.")
    if entry.error or not entry.url:
        raise TreadleError(f"Cannot log in to {name}: {entry.error or 'only a server with a url has a login'}.")

    import anyio

    from treadle.tools.login import at_terminal, log_in

    places.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    if anyio.run(log_in, entry.within(str(Path.cwd())), places.state, at_terminal):
        _say(f"Logged in to {name}. A running daemon connects within 30 seconds.")
    else:
        _say(f"Server {name} answers without a login.")


def _configured(places: Places) -> dict[str, ServerEntry]:
    from treadle.config.servers import DropIns

    return DropIns(places.config / "servers.d", os.environ).load().entries


def _check_kind(command: bool, url: bool, *, for_command: bool, for_url: bool) -> None:
    """A server is a command or a URL, and takes only that kind's options."""
    if command == url:
        raise TreadleError("Give either a command, after --, or --url.")
    if (url and for_command) or (command and for_url):
        raise TreadleError("--env and --sandbox go with a command; --header and --transport go with --url.")


def _pairs(items: tuple[str, ...], separator: str, form: str) -> dict[str, str]:
    parts = [item.partition(separator) for item in items]
    if not all(name.strip() and found for name, found, _ in parts):
        raise TreadleError(f"Write {form}.")
    return {name.strip(): value.lstrip() for name, _, value in parts}


def _anchored(written: Any, folder: Path) -> Any:
    """Relative paths must go on meaning what they meant where they were written."""
    if not isinstance(written, dict) or not isinstance(written.get("command"), str):
        return written
    moved = {key: str(folder / written[key]) for key in ("cwd", "envFile") if _is_relative(written.get(key))}
    if isinstance(env_file := written.get("envFile"), str) and "${workspaceFolder}" in env_file:
        moved["envFile"] = env_file.replace("${workspaceFolder}", str(folder))
    if not written.get("cwd") and _runs_from(folder, written):
        moved["cwd"] = str(folder)
    return written | moved


def _runs_from(folder: Path, written: dict[str, Any]) -> bool:
    """Whether the command is a relative path, or an argument names a file in `folder`."""
    if "/" in written["command"] and _is_relative(written["command"]):
        return True
    arguments = written["args"] if isinstance(written.get("args"), list) else []
    return any(_is_relative(word) and os.path.lexists(folder / word) for word in arguments)


def _is_relative(path: Any) -> bool:
    return isinstance(path, str) and bool(path) and not path.startswith(("/", "~", "$"))


def _install(places: Places, name: str, written: Any, inputs: dict[str, str], *, strict: bool) -> None:
    from treadle.config.server_spellings import EntryReader
    from treadle.tools.health import launch_problem

    path = places.config / "servers.d" / f"{re.sub(r'[^A-Za-z0-9_-]', '-', name)[:80] or 'server'}.json"
    entry = EntryReader(name, path, os.environ, inputs).read(written)
    # A variable that is unset here may well be set for the daemon.
    if strict and entry.error and "${" not in str(written):
        raise TreadleError(f"Server {name} was not added: {entry.error}.")
    document: dict[str, Any] = {"mcpServers": {name: written}}
    if used := [{"id": key, "default": value} for key, value in inputs.items() if f":{key}}}" in str(written)]:
        document["inputs"] = used
    _say(f"Added {name} as {_create(path, json.dumps(document, indent=2, default=str))}.")
    for note in filter(None, [launch_problem(entry.within(str(Path.cwd()))), *entry.warnings]):
        _say(f"Warning: {name}: {note}", err=True)


def _create(path: Path, text: str) -> Path:
    """The file appears whole and replaces nothing. It may hold keys, so it is private."""
    stem, number = path.stem, 1
    try:
        if not path.parent.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _share(path.parent, 0o700, 0o050)
        while os.path.lexists(path):
            number += 1
            path = path.with_stem(f"{stem}-{number}")
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".") as draft:
            print(text, file=draft, flush=True)
            os.fsync(draft.fileno())
            _share(Path(draft.name), 0o600, 0o040)
            os.link(draft.name, path)
    except OSError as error:
        raise TreadleError(f"{path} cannot be written: {error.strerror}. Check the config folder.") from None
    return path


def _share(path: Path, mode: int, group_bits: int) -> None:
    """Where its folder belongs to another user or group, such as a service's, they must be able to read it."""
    folder = path.parent.stat()
    with suppress(PermissionError):  # We are not in that group.
        os.chown(path, folder.st_uid if os.geteuid() == 0 else -1, folder.st_gid)
        path.chmod(mode | (folder.st_mode & group_bits if folder.st_gid != os.getegid() else 0))


def _say(text: str, *, err: bool = False) -> None:
    from treadle.tools.text import brief

    click.echo(brief(text, 2000), err=err)
