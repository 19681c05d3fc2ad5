"""Versions of instruction files that a task has committed or stashed. A person may check one out much later."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from treadle.runtime.acceptance.scanning import MAX_PATH_BYTES, Version, digest_of, name_of
from treadle_servers.git.enclosing import Checkout, ask_git
from treadle_servers.instruction_files import GUIDES, RULE_FOLDERS, SKILL_FOLDERS, is_guide
from treadle_servers.paths import under

MAX_TIPS = 1000
MAX_COMMITS = 1000
MAX_FILES = 200
MAX_FILE_BYTES = 200_000
_FOLDERS = (*SKILL_FOLDERS, *RULE_FOLDERS)
_PATHSPECS = [f":(glob)**/{name}" for name in (*GUIDES, *(f"{folder}/**" for folder in _FOLDERS))]
_INSTRUCTION = re.compile(
    "(?s)(?P<root>|.*?/)({}|({})/.+)".format(*("|".join(map(re.escape, names)) for names in (GUIDES, _FOLDERS)))
)


def tips(checkout: Checkout) -> tuple[str, ...]:
    """The commits that the repository's branches are at, and its stashes."""
    newest = (f"--count={MAX_TIPS}", "--sort=-committerdate", "--format=%(objectname)")
    listed = ask_git(checkout, "for-each-ref", *newest, "refs/heads", "refs/remotes").stdout
    return tuple(dict.fromkeys((listed + _stashes(checkout)).decode(errors="replace").split()))


def _stashes(checkout: Checkout) -> bytes:
    """One commit on each line. Only the newest has a ref, and the rest are in its log."""
    return ask_git(checkout, "rev-list", "--walk-reflogs", f"--max-count={MAX_TIPS}", "refs/stash", "--").stdout


def committed_since(checkout: Checkout, earlier_tips: Sequence[str], imports: Sequence[Path]) -> list[Version]:
    """What the commits that have joined local branches or the stash since then put in instructions or `imports`."""
    known = "".join(f"^{tip}\n" for tip in earlier_tips).encode()
    new = ("--ignore-missing", f"--max-count={MAX_COMMITS}", "--branches", "--stdin")
    if not (commits := ask_git(checkout, "rev-list", *new, given=_stashes(checkout) + known).stdout):
        return []
    options = ("--stdin", "-r", "-c", "--root", "--raw", "-z", "--no-commit-id", "--no-renames", "--no-abbrev")
    changes = ask_git(checkout, "diff-tree", *options, "--", *_pathspecs(checkout.top, imports), given=commits).stdout
    files = list(islice(_files_in(changes, checkout.top), MAX_FILES))
    digests = _digests(checkout, {blob for _, _, blob in files})
    return [Version(root, path, digests[blob], (path,)) for root, path, blob in files if blob in digests]


def _pathspecs(top: Path, imports: Sequence[Path]) -> list[str]:
    others = [path.relative_to(top) for path in imports if under(path, [top]) and not is_guide(path)]
    return [*_PATHSPECS, *(f":(literal){path}" for path in others[:MAX_FILES])]


def _files_in(changes: bytes, top: Path) -> Iterator[tuple[Path, Path, bytes]]:
    """Each file's workspace, path and new blob. A change is its modes, its blobs and a letter, and then its name."""
    fields = changes.split(b"\0")
    for change, name in zip(fields[::2], fields[1::2], strict=False):
        path, match = top / os.fsdecode(name), _INSTRUCTION.fullmatch(os.fsdecode(name))
        if len(name_of(path).encode()) <= MAX_PATH_BYTES:
            yield top / match["root"] if match else top, path, change.split()[-2]


def _digests(checkout: Checkout, blobs: set[bytes]) -> dict[bytes, str]:
    if not blobs:
        return {}
    sizes = ask_git(checkout, "cat-file", "--batch-check", given=b"\n".join(blobs)).stdout.splitlines()
    small = [blob for blob, *rest in map(bytes.split, sizes) if rest[0] == b"blob" and int(rest[1]) <= MAX_FILE_BYTES]
    stream = io.BytesIO(ask_git(checkout, "cat-file", "--batch", given=b"\n".join(small)).stdout)
    digests = {}
    while len(header := stream.readline().split()) == 3:
        digests[header[0]] = digest_of(stream.read(int(header[2])))
        stream.readline()
    return digests
