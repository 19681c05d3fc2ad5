"""What must not change within an agent's reach: git's hooks and config, and for some writers, instructions."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from treadle_servers.git import repositories
from treadle_servers.git.config import global_configs
from treadle_servers.instruction_files import INSTRUCTIONS, PROSE, guides_in, imported_by, is_guide, may_be_imported
from treadle_servers.paths import follow, under
from treadle_servers.reach import Reach


@dataclass(frozen=True)
class Protected:
    """What must not change, among the paths that otherwise could, because it decides what git runs."""

    git: list[Path]
    links: dict[Path, str]  # The links that lead to any of these, or to something hidden.
    blanks: dict[Path, str]  # The contents that stand for a missing file.


@dataclass(frozen=True)
class InstructionPaths:
    """Where the workspace's instructions are. Under Treadle commands may change them, as it loads no such change."""

    paths: list[Path] = field(default_factory=list)
    exceptions: list[Path] = field(default_factory=list)  # Unprotected, inside one of the paths.


def survey(reach: Reach, found: Iterable[Path]) -> Protected:
    """What to protect, given the repositories that were `found`."""
    links = dict(reach.hidden_links)
    git = _git_controls(reach, found)
    unprotected = reach.unprotected if reach.guards_instructions else ()
    if reach.guards_instructions:
        _targets(reach, _instruction_names(reach), links)
    return Protected(
        git=_targets(reach, [path for path, _ in git], links),
        blanks={follow(path)[0]: blank for path, blank in git if blank},
        links={link: text for link, text in links.items() if reach.may_change(link) and link not in unprotected},
    )


def instruction_paths(reach: Reach) -> InstructionPaths:
    paths = [path for path in _targets(reach, _instruction_names(reach), {}) if path not in reach.unprotected]
    return InstructionPaths(paths, [path for path in reach.unprotected if under(path, paths)])


def _instruction_names(reach: Reach) -> list[Path]:
    own = [*(reach.workspace / name for name in INSTRUCTIONS), *_imported_rules(reach, reach.workspace)]
    return [path for path in own if path not in reach.unprotected]


def instructs(reach: Reach, real: Path) -> bool:
    """Whether a file is among the workspace's instructions or a subfolder's, and has not been left open to change."""
    own = instruction_paths(reach)
    if under(real, own.paths):
        return not under(real, own.exceptions)
    if under(real, reach.unprotected) or not under(real, [reach.workspace]):
        return False
    subfolders = [folder for folder in real.parents if reach.workspace in folder.parents]
    is_imported = any(real in _imported_rules(reach, folder) for folder in subfolders)
    return is_imported or is_guide(Path("/", real.relative_to(reach.workspace)))


def _imported_rules(reach: Reach, folder: Path) -> list[Path]:
    """Guides also import a README or a package.json, which ordinary work must be able to change."""
    imported = imported_by(guides_in(folder), lambda path: may_be_imported(path, reach.workspace))
    return [path for path in imported if path.suffix in PROSE and path.stem.upper() != "README"]


def _git_controls(reach: Reach, found: Iterable[Path]) -> list[repositories.Control]:
    """What decides which programs git runs: for this user, in the repositories found, and in any around them."""
    enclosing = [folder / ".git" for folder in reach.workspace.parents if os.path.lexists(folder / ".git")]
    controls = list(repositories.named_by(global_configs(), None))
    for repository in (*found, *enclosing):
        controls += repositories.controls(repository)
        if _is_of_a_worktree_elsewhere(repository, reach):
            controls.append((repository, None))
    return controls


def _is_of_a_worktree_elsewhere(folder: Path, reach: Reach) -> bool:
    """Git in the sandbox cannot see that worktree, and would prune its index and HEAD as left over."""
    tree = repositories.work_tree_named_by(folder) if folder.parent.name == "worktrees" else None
    if tree is None or under(tree, reach.writable) or tree in reach.workspace.parents:
        return False
    return os.path.lexists(tree / ".git")


def _targets(reach: Reach, paths: list[Path], links: dict[Path, str]) -> list[Path]:
    """Where `paths` lead, and the links inside them. Adds the links passed to `links`."""
    targets: set[Path] = set()
    while paths:
        real, passed = follow(paths.pop())
        links.update(passed)
        if real not in targets and reach.may_change(real):
            targets.add(real)
            for folder, folders, files in os.walk(real):
                paths += [path for name in folders + files if (path := Path(folder, name)).is_symlink()]
    return sorted(targets)
