"""Changing the `[branch]` sections of the operator's git config, and nothing else in it, from outside the sandbox."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from treadle_servers.git.config import GIT_SECONDS, Settings, git_env, parse, render
from treadle_servers.paths import opened_folder
from treadle_servers.records import private_records_folder

MAX_CONFIG_BYTES = 1_000_000
Sections = dict[str, Settings]  # By branch. Each key is only the last part, such as "merge".


def sections_of(settings: Settings) -> Sections:
    sections: Sections = {}
    for key, value in settings:
        if branch := _branch_of(key):
            sections[branch] = (*sections.get(branch, ()), (key.rpartition(".")[2], value))
    return sections


def replace_sections(config: Path, expected: Sections, wanted: Sections) -> None:
    """Give these branches the `wanted` settings, provided that they still have the `expected` ones. Raises OSError.

    The file is written in place. Replacing it, as git does, would take its mount from every running command.
    """
    with _locked(config) as descriptor:
        old = os.pread(descriptor, MAX_CONFIG_BYTES, 0)
        if os.fstat(descriptor).st_nlink > 1 or len(old) == MAX_CONFIG_BYTES:
            raise OSError("the file is too large, or has another name too")
        current = sections_of(parse(old) or ())
        if any(current.get(branch) != expected.get(branch) for branch in wanted):
            raise OSError("someone else has just changed it")
        new = _with_sections(old, wanted)
        # One write, padded over all of the old text, so that a crash leaves a file that git can read.
        os.pwrite(descriptor, new.ljust(len(old), b"\n"), 0)
        os.ftruncate(descriptor, len(new))


def _with_sections(old: bytes, wanted: Mapping[str, Settings]) -> bytes:
    """The rest of the text stays as it is, with its comments."""
    settings = parse(old) or ()
    added = [(f"branch.{branch}.{key}", value) for branch, section in wanted.items() for key, value in section]
    rest = _without_sections(old, sections_of(settings).keys() & wanted)
    new = rest.removesuffix(b"\n") + b"\n" + os.fsencode(render(added))
    if len(new) >= MAX_CONFIG_BYTES:
        raise OSError("the file would be too large")
    if parse(new) != (*(setting for setting in settings if _branch_of(setting[0]) not in wanted), *added):
        raise OSError("other settings would have changed too")
    return new


def _without_sections(text: bytes, branches: set[str]) -> bytes:
    with tempfile.TemporaryDirectory(dir=private_records_folder()) as folder:
        (draft := Path(folder, "config")).write_bytes(text)
        for branch in branches:
            argv = ["git", "config", "--file", str(draft), "--remove-section", f"branch.{branch}"]
            try:
                subprocess.run(argv, env=git_env(), cwd="/", capture_output=True, timeout=GIT_SECONDS, check=True)
            except subprocess.SubprocessError:
                raise OSError("git could not edit it") from None
        return draft.read_bytes()


def _branch_of(key: str) -> str:
    return key.removeprefix("branch.").rpartition(".")[0] if key.startswith("branch.") else ""


@contextmanager
def _locked(config: Path) -> Iterator[int]:
    """Open for writing, through no link, under git's own lock."""
    lock = f"{config.name}.lock"
    with opened_folder(config.parent) as folder:
        os.close(os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
        try:
            descriptor = os.open(config.name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            with os.fdopen(descriptor, "r+b"):
                yield descriptor
        finally:
            os.unlink(lock, dir_fd=folder)
