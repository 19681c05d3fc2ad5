"""The command line that the three servers share."""

import argparse
import ipaddress
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from treadle_servers.settings import SETTINGS_VARIABLE, Confinement, HttpAccess

TOKEN_VARIABLE = "TREADLE_SERVER_TOKEN"
LEAST_TOKEN_CHARACTERS = 16

Settings = TypeVar("Settings", Confinement, HttpAccess)


@dataclass(frozen=True)
class Endpoint:
    """Where a server listens. With neither an address nor a socket, it speaks on stdio."""

    address: tuple[str, int] | None = None
    unix: Path | None = None
    unix_mode: int = 0o600
    token: str | None = None


def parser_for(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"treadle-{name}", description=description, allow_abbrev=False)
    group = parser.add_argument_group("Streamable HTTP at /mcp, in place of stdio")
    where = group.add_mutually_exclusive_group()
    where.add_argument("--listen", metavar="127.0.0.1:PORT", type=_loopback, help="needs a token")
    where.add_argument("--unix", metavar="PATH", type=Path, help="a socket that only this user can open")
    group.add_argument("--unix-group", action="store_true", help="let the socket's group open it too")
    group.add_argument("--token-file", metavar="PATH", type=Path, help=f"the bearer token (default: ${TOKEN_VARIABLE})")
    return parser


def add_folders(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workspace", metavar="DIR", help="default: the current folder")
    for flag, purpose in (
        ("--read", "another folder to read"),
        ("--write", "another folder to read and write"),
        ("--hide", "a file or folder to keep out of reach"),
        ("--unprotect", "an instruction file that may be changed, such as AGENTS.md"),
    ):
        parser.add_argument(flag, metavar="PATH", action="append", default=[], help=f"{purpose}; repeatable")


def endpoint(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> Endpoint:
    token = os.environ.pop(TOKEN_VARIABLE, None) or None
    if flags.token_file:
        try:
            token = flags.token_file.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            parser.error(f"cannot read --token-file: {error}")
    if (flags.listen or token is not None) and len(token := (token or "").strip()) < LEAST_TOKEN_CHARACTERS:
        parser.error(
            f"a token of at least {LEAST_TOKEN_CHARACTERS} characters is needed, in --token-file or {TOKEN_VARIABLE}. "
            "Make one with: openssl rand -hex 32"
        )
    return Endpoint(flags.listen, flags.unix, 0o660 if flags.unix_group else 0o600, token)


def inherited(parser: argparse.ArgumentParser, default: Settings) -> Settings:
    """The settings that a host passed in the environment. Flags add to them."""
    text = os.environ.pop(SETTINGS_VARIABLE, None)
    try:
        return default.from_json(text) if text else default
    except ValueError as error:
        parser.error(f"{SETTINGS_VARIABLE} is not valid ({error}). Correct it, or unset it and use flags.")


def confinement(parser: argparse.ArgumentParser, flags: argparse.Namespace) -> Confinement:
    def absolute(*paths: str | Path | None) -> tuple[str, ...]:
        return tuple(str(Path(path).expanduser().absolute()) for path in paths if path)

    base = inherited(parser, Confinement("."))
    (workspace,) = absolute(flags.workspace or base.workspace or ".")
    if not Path(workspace).is_dir():
        parser.error(f"the workspace {workspace} is not a folder. Create it, or name another with --workspace.")
    return replace(
        base,
        workspace=workspace,
        read=base.read + absolute(*flags.read),
        write=base.write + absolute(*flags.write),
        hidden=base.hidden + absolute(*flags.hide, flags.token_file, flags.unix),
        unprotected=(*base.unprotected, *flags.unprotect),
    )


def _loopback(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    host = "127.0.0.1" if host in ("", "localhost") else host.strip("[]")
    try:
        if ipaddress.ip_address(host).is_loopback and 0 <= int(port) <= 65535:
            return host, int(port)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a loopback address and port, such as 127.0.0.1:8760")
