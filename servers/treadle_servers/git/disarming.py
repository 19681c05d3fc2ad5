"""What in a repository that commands made could make git run a program outside the sandbox, and its removal."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from treadle_servers.git import repositories
from treadle_servers.git.config import Settings, parse, render
from treadle_servers.paths import entries, follow, read_small, under
from treadle_servers.reach import Reach
from treadle_servers.safe_writes import create, set_aside, unlock

MAX_CONFIG_BYTES = 100_000
CONFIGS = ("config", "config.worktree")
_OWN_CONTROLS = (*CONFIGS, "hooks", "commondir")

# What init, clone, remote, push -u, submodule and their like write, and editors and gh. None of it names a program.
HARMLESS_KEY = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|precomposeunicode
            |autocrlf|safecrlf|eol|quotepath|sparsecheckout|sparsecheckoutcone|longpaths|whitespace|untrackedcache)
        | extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees) | index\.sparse
        | user\.(name|email) | advice\.\w+ | color\.ui | gc\.auto
        | init\.defaultbranch | fetch\.(prune|prunetags) | pull\.(rebase|ff)
        | push\.(default|autosetupremote|followtags) | remote\.pushdefault
        | merge\.(ff|conflictstyle|renames|autostash) | rebase\.(autostash|autosquash|updaterefs)
        | rerere\.(enabled|autoupdate) | diff\.(algorithm|renames) | apply\.whitespace
        | branch\.[^\n"\\=]+\.(merge|remote|pushremote|rebase
            |(vscode|gh)-merge-base|github-pr-(owner-number|base-branch))
        | remote\.[\w.+/-]+\.(url|pushurl|fetch|push|tagopt|mirror|prune|promisor|partialclonefilter|gh-resolved)
        | submodule\.active | submodule\.[\w./-]+\.(url|active|branch)
        | lfs\.repositoryformatversion""",
    re.VERBOSE,
)
_HARMLESS_VALUE = re.compile(r"(?!.*::)[^\n]*")  # In a URL, NAME:: runs a helper.


@dataclass(frozen=True)
class Inspection:
    """Judges the repositories that no mount protects."""

    reach: Reach
    present: Collection[Path]  # Every repository. Each is either protected or inspected.
    protected: Collection[Path]

    def is_harmless(self, repository: Path) -> bool:
        with suppress(OSError):
            return not any(self._hazards(repository))
        return False

    def disarm(self, repository: Path) -> Iterator[Path]:
        """Set aside each hazard, and yield its path. A config file keeps its harmless settings."""
        for path in self._hazards(repository):
            kept = self._harmless_settings(path) if path.name in CONFIGS else None
            yield set_aside(path)
            if kept is not None:
                create(path, render(kept))

    def _hazards(self, repository: Path) -> Iterator[Path]:
        if repository.is_symlink():
            yield repository
        elif repository.is_dir():
            yield from self._hazards_in_folder(repository)
        elif repository.stat().st_size and not self._leads_somewhere_safe(repository):  # Caches leave empty markers.
            yield repository

    def _hazards_in_folder(self, folder: Path) -> Iterator[Path]:
        unlock(folder)
        names = dict(entries(folder))
        if "hooks" in names and not _only_samples(folder / "hooks"):
            yield folder / "hooks"
        for config in (folder / name for name in CONFIGS if name in names):
            if self._harmless_settings(config) != _settings(config):
                yield config
        if "commondir" in names and not self._is_safe_commondir(folder / "commondir"):
            yield folder / "commondir"

    def _is_safe_commondir(self, path: Path) -> bool:
        is_plain_file = bool(read_small(path, 1))
        return is_plain_file and (repositories.is_blank(path) or self._leads_somewhere_safe(path.parent))

    def _leads_somewhere_safe(self, repository: Path) -> bool:
        """Whether a .git file or a commondir, as a submodule or worktree has, leads only to what is also guarded."""
        if (named := repositories.git_folder(repository)) is None:
            return False
        folder, links = follow(named)
        common, more_links = follow(repositories.common_folder(folder))
        if links or more_links or folder not in self.present or common not in self.present:
            return False
        controls = (follow(path)[0] for path, _ in repositories.controls(repository) if path != repository)
        return all(map(self._is_guarded, controls))

    def _is_guarded(self, control: Path) -> bool:
        """A hooks folder that the config names relative to the work tree is another one in each tree."""
        if control.parent in self.present and control.name in _OWN_CONTROLS:
            return True
        return not self.reach.may_change(control) or under(control, self.protected) or not os.path.lexists(control)

    def _harmless_settings(self, config: Path) -> Settings:
        return tuple(setting for setting in _settings(config) or () if self._is_harmless_setting(config, *setting))

    def _is_harmless_setting(self, config: Path, key: str, value: str) -> bool:
        if key == "core.worktree":
            return self._is_own_work_tree(config.parent, value)
        return is_harmless_setting(key, value)

    def _is_own_work_tree(self, folder: Path, named: str) -> bool:
        """As a submodule's is. Any other would have a later checkout write wherever the command chose."""
        tree, links = follow(folder / named)
        if links or tree / ".git" not in self.present:
            return False
        back = repositories.git_folder(tree / ".git")
        return back is not None and follow(back)[0] == folder


def is_harmless_setting(key: str, value: str) -> bool:
    if key in ("commit.gpgsign", "tag.gpgsign"):
        return value == "false"
    return bool(HARMLESS_KEY.fullmatch(key) and _HARMLESS_VALUE.fullmatch(value))


def _settings(config: Path) -> Settings | None:
    """None unless it is a plain file of a modest size that git can read."""
    text = read_small(config, MAX_CONFIG_BYTES)
    return parse(text) if 0 < len(text) < MAX_CONFIG_BYTES else None


def _only_samples(hooks: Path) -> bool:
    with suppress(OSError):
        return all(name.endswith(".sample") for name, _ in entries(hooks))
    return False
