"""Reading the files that people write: the same result as a clean file, or a message that says why not."""

from __future__ import annotations

import re
import stat
import tomllib
from pathlib import Path
from typing import Any

from treadle.errors import TreadleError

MAX_FILE_BYTES = 4 * 2**20
PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
PASTED = {
    "(?m)^```": "a Markdown fence; delete those lines",
    "[“”‘’]": "curly quotes; type plain ones",
    "\u00a0": "no-break spaces; type plain ones",
    "\r(?!\n)": "lines that end in a bare CR; save it with LF or CRLF",
}


def read_text(path: Path) -> str:
    """The file's UTF-8 text, without any byte order mark."""
    return decode_text(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would wait for ever.
            raise TreadleError(f"{path} is not a regular file; name a text file.")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TreadleError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > MAX_FILE_BYTES:
        raise TreadleError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MB; make it smaller.")
    return data


def decode_text(data: bytes, path: Path) -> str:
    if b"\0" in data:
        raise TreadleError(f"{path} is UTF-16 or binary; save it as UTF-8.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TreadleError(f"{path}, line {line}: the text is not UTF-8; save it as UTF-8.") from None


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), path)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        where = str(error).replace("at end of document", f"at line {len(text.splitlines())}, the end of the file")
        raise TreadleError(f"{path} is not valid TOML: {where}.{typography_hint(text)}") from None
    except RecursionError:
        raise TreadleError(f"{path} is nested too deeply; flatten it.") from None


def typography_hint(text: str) -> str:
    """What a word processor or a web page may have done to a file that does not parse."""
    return next((f" The file has {hint}." for pattern, hint in PASTED.items() if re.search(pattern, text)), "")


def require_plain_name(path: Path) -> None:
    """The name of an agent's or a trigger's file becomes its name in commands and URLs."""
    if not PLAIN_NAME.fullmatch(path.stem):
        raise TreadleError(f"{path}: name the file with letters, digits, '_', '.' and '-' only.")


def config_files(folder: Path, *suffixes: str) -> list[Path]:
    """The folder's files that end in one of `suffixes` (such as ".toml"), without what editors leave behind."""
    try:
        paths = sorted(folder.iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise TreadleError(f"{folder} cannot be listed: {error.strerror}. It must be a readable folder.") from None
    return [path for path in paths if path.suffix.lower() in suffixes and not path.name.startswith((".", "#", "~"))]
