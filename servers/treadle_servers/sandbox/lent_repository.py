"""The git folder of a workspace that is a subfolder or a linked worktree. It is lent so that git works, and no more.

A task can commit there. It cannot read the credentials in it, nor change its packs or what belongs to other submodules.
`git.history` looks after the rest.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from treadle_servers.git.disarming import CONFIGS
from treadle_servers.git.enclosing import Checkout
from treadle_servers.git.repositories import work_tree_named_by
from treadle_servers.git.shown_config import shown_config
from treadle_servers.paths import entries, under
from treadle_servers.reach import Reach
from treadle_servers.sandbox.layout import Kind, Mount
from treadle_servers.sandbox.stored_files import stored_file

MAX_PACK_FILES = 200  # Past it their folder is read-only, so a large fetch fails until the operator runs `git gc`.
_PASSING = re.compile(r"^\.?tmp|\.(keep|lock)$")  # Git makes and removes these as it fetches.
# What git itself keeps in a git folder. Anything else there is another program's, and may be a secret.
_GITS_OWN = re.compile(
    r"""[A-Z_]+ | .*\.lock | \.(config|commondir)\.\w+ | config(\.worktree)? | (shared|next-)?index.* | packed-refs.*
        | objects | refs | reftable | logs | info | hooks | branches | description | shallow.* | commondir | gitdir
        | worktrees | modules | locked | lfs | rr-cache | sequencer | rebase-(merge|apply) | gc\.\w+""",
    re.VERBOSE,
)


def narrowed(mounts: list[Mount], checkout: Checkout, reach: Reach, repositories: Iterable[Path]) -> list[Mount]:
    """`mounts` show the whole git folder, and `repositories` are all that the task can reach."""
    folders = {checkout.common, *(path for path in repositories if under(path, [checkout.common]) and path.is_dir())}
    others = [folder for folder in folders if _is_of_another_submodule(folder, checkout, reach)]
    secrets = chain.from_iterable(map(_without_secrets, folders))
    return _on_top([*_read_only(mounts, others), *_packs(checkout.common), *secrets], checkout.common)


def _read_only(mounts: list[Mount], folders: list[Path]) -> Iterator[Mount]:
    yield from (mount for mount in mounts if mount.kind != Kind.WRITE or not under(mount.path, folders))
    yield from (Mount(folder, Kind.READ) for folder in folders)


def _on_top(mounts: list[Mount], common: Path) -> list[Mount]:
    """The last for each path, and none inside one that is masked in the git folder."""
    by_path = {mount.path: mount for mount in mounts}
    masked = [path for path, mount in by_path.items() if mount.kind == Kind.MASK and under(path, [common])]
    return [mount for path, mount in by_path.items() if not under(path.parent, masked)]


def _is_of_another_submodule(folder: Path, checkout: Checkout, reach: Reach) -> bool:
    if not under(folder, [checkout.common / "modules"]):
        return False
    tree = work_tree_named_by(folder)
    return tree is None or not under(tree, reach.writable)


def _packs(common: Path) -> Iterator[Mount]:
    """With their indexes. The folders above them are mount points too, so that they cannot be moved away."""
    folder = common / "objects/pack"
    with suppress(OSError):
        names = [name for name, kind in entries(folder) if kind == "file" and not _PASSING.search(name)]
        yield Mount(folder.parent, Kind.WRITE)
        if ("info", "folder") in entries(folder.parent):
            yield Mount(folder.parent / "info", Kind.READ)
        yield Mount(folder, Kind.WRITE if len(names) <= MAX_PACK_FILES else Kind.READ)
        yield from (Mount(folder / name, Kind.READ) for name in names if len(names) <= MAX_PACK_FILES)


def _without_secrets(folder: Path) -> Iterator[Mount]:
    for name, kind in entries(folder):
        if kind != "link" and not _GITS_OWN.fullmatch(name):
            yield Mount(folder / name, Kind.MASK)
        elif kind == "file" and name in CONFIGS:
            shown = shown_config(folder / name, folder).encode(errors="surrogateescape")
            yield Mount(folder / name, Kind.READ, str(stored_file(shown)))
