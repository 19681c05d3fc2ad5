"""What a sandbox must show, besides the workspace, for git to work there as it does outside."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from treadle_servers.git import alternates, config
from treadle_servers.git.enclosing import Checkout, checkout_of
from treadle_servers.git.user_settings import user_settings
from treadle_servers.paths import under
from treadle_servers.placeholders import is_placeholder
from treadle_servers.reach import Reach
from treadle_servers.sandbox import lent_repository, tracked_copy
from treadle_servers.sandbox.layout import FILES, Kind, Layout, Mount
from treadle_servers.sandbox.mounts import PROGRAMS
from treadle_servers.sandbox.stored_files import stored_file
from treadle_servers.sandbox.tracked_copy import Listing, NoCopy

GIT_CONFIG, GIT_IGNORE, GIT_ATTRIBUTES = FILES / "gitconfig", FILES / "gitignore", FILES / "gitattributes"
NO_TRACKING = FILES / "gitconfig-no-tracking"


@dataclass(frozen=True)
class GitAccess:
    reach: Reach  # with the workspace's git folder, if that lies elsewhere
    checkout: Checkout | None = None
    outside: Listing | None = None  # For a subfolder: the tracked files around it.
    copy: Path | None = None  # of those, unless the real ones are in sight
    refusal: str = ""  # Why git cannot work here, for the model.
    is_lent: bool = False  # The git folder is shown only so that git works, and not because the operator granted it.

    @classmethod
    def of(cls, reach: Reach) -> "GitAccess":
        if (checkout := checkout_of(reach)) is None:
            return cls(reach)
        is_lent = not under(checkout.common, reach.readable)
        widened = reach.with_writable(checkout.common) if is_lent else reach
        if checkout.top == reach.workspace or under(checkout.top, reach.writable):
            return cls(widened, checkout, is_lent=is_lent)
        try:
            return replace(cls._of_subfolder(widened, checkout), is_lent=is_lent)
        except NoCopy as reason:
            refusal = (
                f"The workspace is inside the repository {checkout.top}, which the sandbox does not show: {reason}. "
                "The operator can add that folder to [sandbox] read, and its .git to [sandbox] write."
            )
            return cls(reach, refusal=refusal)

    @classmethod
    def _of_subfolder(cls, reach: Reach, checkout: Checkout) -> "GitAccess":
        outside = tracked_copy.listing(checkout, reach.workspace, reach.hidden)
        if under(checkout.top, reach.readable):
            return cls(reach, checkout, outside)
        if outside.holds_hidden:
            raise NoCopy("its history holds files that are private to the operator")
        if under(checkout.top, map(Path, PROGRAMS)):
            return cls(reach, checkout, outside)
        copy = tracked_copy.copy_of(checkout, outside, alternates.borrowed(checkout.common, reach))
        return cls(reach, checkout, outside, copy)

    def changed_outside(self) -> bool:
        """Whether git's index has changed for files that a command cannot write."""
        with suppress(NoCopy):
            if self.checkout and self.outside:
                return tracked_copy.listing(self.checkout, self.reach.workspace, self.reach.hidden) != self.outside
        return False

    def added_to(self, layout: Layout, repositories: Iterable[Path]) -> Layout:
        if self.checkout and self.is_lent:
            mounts = lent_repository.narrowed(layout.mounts, self.checkout, self.reach, repositories)
            layout = replace(layout, mounts=mounts)
        if not (self.checkout and self.outside):
            return layout
        env = layout.env | {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}  # The workspace is a mount of its own.
        mounts = _with_copy(layout.mounts, self.checkout.top, self.copy) if self.copy else layout.mounts
        return replace(layout, env=env, mounts=mounts)


def _with_copy(mounts: list[Mount], top: Path, copy: Path) -> list[Mount]:
    if (top / ".git").is_file():
        mounts = [*mounts, Mount(top / ".git", Kind.READ)]
    places = [mount.path for mount in mounts if mount.kind != Kind.LINK and under(mount.path.parent, [top])]
    for place in places:
        if not under(place.parent, places):
            tracked_copy.make_mount_point(copy, place.relative_to(top), place.is_dir())
    # No link can be made in the copy, which has those that are tracked.
    kept = [mount for mount in mounts if mount.kind != Kind.LINK or not under(mount.path, [top])]
    return [*kept, Mount(top, Kind.READ, str(copy))]


def with_user_settings(layout: Layout, reach: Reach, protected: Sequence[Path]) -> Layout:
    """Home is hidden, so git is given the user's settings as the system's. A repository's own still come first."""
    user = user_settings(reach)
    placeholders = filter(is_placeholder, (*protected, *reach.hidden))
    ignore = user.ignore + b"\n" + _patterns(placeholders).encode(errors="surrogateescape")
    settings = user.settings | {"core.excludesFile": str(GIT_IGNORE), "core.attributesFile": str(GIT_ATTRIBUTES)}
    files = {
        GIT_CONFIG.name: config.render([*settings.items(), *_without_tracking(protected)]),
        NO_TRACKING.name: config.render([("branch.autoSetupMerge", "false")]),
    }
    contents = {GIT_IGNORE: ignore, GIT_ATTRIBUTES: user.attributes}
    mounts = [Mount(path, Kind.READ, str(stored_file(data))) for path, data in contents.items() if data.strip()]
    return replace(
        layout,
        mounts=[*layout.mounts, *mounts],
        env=layout.env | {"GIT_CONFIG_SYSTEM": str(GIT_CONFIG)},
        files=layout.files | files,
    )


def _without_tracking(protected: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """Where the config is read-only, git must not try to record a new branch's upstream.

    `git checkout` would stop there, with the files of the new branch and HEAD still on the old one.
    """
    for path in protected:
        if path.name == "config":
            for pattern in (_literal(path.parent), f"{_literal(path.parent)}/worktrees/"):
                yield f"includeIf.gitdir:{pattern}.path", str(NO_TRACKING)


def _literal(path: Path) -> str:
    """As a pattern of git's."""
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", str(path))


def _patterns(placeholders: Iterable[Path]) -> str:
    """Git must ignore placeholders, or `add` would take them, and `clean` and `stash -u` would fail on them."""
    lines = []
    for path in placeholders:
        top = next((folder for folder in path.parents if (folder / ".git").exists()), None)
        if top and ".git" not in path.relative_to(top).parts:
            lines.append(f"/{_literal(path.relative_to(top))}\n")
    return "".join(lines)
