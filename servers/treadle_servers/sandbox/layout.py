"""What one command finds in its sandbox, as plain values."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

FILES = Path("/dev/sandbox")  # where a layout's small files appear


class Kind(Enum):
    SCRATCH = auto()  # a folder of the sandbox's own, such as /tmp
    MASK = auto()  # there, but empty
    READ = auto()
    WRITE = auto()
    LINK = auto()


@dataclass(frozen=True)
class Mount:
    path: Path
    kind: Kind
    source: str | None = None  # A link's text; or for READ and WRITE the path outside, if it is another.


@dataclass(frozen=True)
class Layout:
    workspace: Path
    mounts: list[Mount]  # In any order. The one nearest above a path decides what a command may do with it.
    env: dict[str, str]
    files: dict[str, str]  # The text of each, by its name in FILES.
