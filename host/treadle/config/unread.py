"""Files in the config folder that were surely meant to be read, and are not. Each is reported, with its remedy."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

OTHER_FORMAT = "it is not TOML. Write it as {stem}.toml"
ADDED_SUFFIX = "an editor has added .txt to its name. Take that off"
HIDDEN = "its name begins with a dot. Rename it"
# For each folder, how such a file's name ends.
ENDINGS = {
    "servers.d": {
        **dict.fromkeys((".json.txt", ".jsonc.txt", ".toml.txt", ".yaml.txt", ".yml.txt"), ADDED_SUFFIX),
        **dict.fromkeys(("/.mcp.json", "/.claude.json"), HIDDEN),
    },
    "agents.d": {".toml.txt": ADDED_SUFFIX, ".yaml": OTHER_FORMAT, ".yml": OTHER_FORMAT, ".json": OTHER_FORMAT},
    "triggers.d": {".toml.txt": ADDED_SUFFIX, ".yaml": OTHER_FORMAT, ".yml": OTHER_FORMAT},
    "": {"/treadle.toml.txt": ADDED_SUFFIX, "/treadle.yaml": OTHER_FORMAT, "/treadle.yml": OTHER_FORMAT},
}


def unread_files(config: Path) -> Iterator[str]:
    for folder, endings in ENDINGS.items():
        for path in sorted((config / folder).glob("*")) if os.access(config / folder, os.R_OK) else ():
            why = next((why for ending, why in endings.items() if str(path).lower().endswith(ending)), None)
            if why and not _is_accounted_for(path):
                yield f"{path} is not read: {why.format(stem=path.stem)}.".encode(errors="replace").decode()


def _is_accounted_for(path: Path) -> bool:
    """It is an editor's leftover, or the source or a companion of a file that is read."""
    return path.name.startswith(("._", ".#", "#", "~")) or path.with_suffix(".toml").exists()
