"""The names of attached and delivered files. Others choose them, and they end up in paths, headers and terminals."""

from __future__ import annotations

import itertools
import unicodedata
from collections.abc import Iterable, Iterator

MAX_STEM_BYTES = 180  # With the suffix and a number, a name stays within the 255 bytes that file systems allow.
MAX_SUFFIX_CHARACTERS = 12


def plain_name(name: str) -> str:
    """One short, printable part of a path, which leads to no other folder."""
    name = "".join(each if _is_plain(each) else "_" for each in name).strip()
    if not name.strip("."):
        return "file"
    stem, suffix = _split(name)
    return stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore") + suffix


def unused_name(name: str, taken: Iterable[str]) -> str:
    """Case is ignored, since some file systems ignore it."""
    folded = {each.casefold() for each in taken}
    return next(each for each in numbered(name) if each.casefold() not in folded)


def numbered(name: str) -> Iterator[str]:
    """report.pdf, report-2.pdf, report-3.pdf, and so on."""
    stem, suffix = _split(name)
    yield name
    yield from (f"{stem}-{number}{suffix}" for number in itertools.count(2))


def _is_plain(character: str) -> bool:
    """Any kind of space will do: macOS puts a narrow one in the name of each screenshot."""
    return character not in "/\\" and (character.isprintable() or unicodedata.category(character) == "Zs")


def _split(name: str) -> tuple[str, str]:
    stem, _, suffix = name.rpartition(".")
    if not stem or len(suffix) > MAX_SUFFIX_CHARACTERS:
        return name, ""
    return (stem.removesuffix(".tar"), f".tar.{suffix}") if stem.endswith(".tar") else (stem, f".{suffix}")
