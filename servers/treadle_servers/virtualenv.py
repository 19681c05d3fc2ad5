"""What a sandbox must show for the workspace's virtualenv to work.

The agent can rewrite every link and pyvenv.cfg in the workspace, so they are only hints. What they lead to is shown
only if it lies where the agent cannot write and is a Python installation or a virtualenv, and then only its code.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from treadle_servers.paths import follow, read_small, under
from treadle_servers.reach import Reach

NAMES = (".venv", "venv", "env", ".env")


@dataclass
class Needs:
    active: Path | None = None
    paths: list[Path] = field(default_factory=list)
    links: dict[Path, str] = field(default_factory=dict)


def needs(reach: Reach) -> Needs:
    found = Needs()
    for name in NAMES:
        venv, links = follow(reach.workspace / name)
        if reach.hides(venv) or not (config := os.fsdecode(read_small(venv / "pyvenv.cfg", 10_000))):
            continue
        found.active = found.active or reach.workspace / name
        if not under(venv, reach.writable):
            found.links |= links
            _show(found, reach, [venv / part for part in ("pyvenv.cfg", "bin", "lib", "lib64", "include")])
        homes = re.findall(r"(?m)^home\s*=\s*(/[^\0\r\n]*?)\s*$", config)[:1]
        for hint in (venv / "bin/python", *(Path(home, name) for home in homes for name in ("python3", "python"))):
            _show_interpreter(found, reach, hint)
    return found


def _show_interpreter(found: Needs, reach: Reach, hint: Path) -> None:
    program, links = follow(hint)
    prefix = program.parent.parent
    if not re.fullmatch(r"(python|pypy)[\d.]*t?", program.name) or under(program, reach.writable):
        return
    if os.access(program, os.X_OK) and any(prefix.glob("lib*/py*/os.py")):
        found.links |= links
        _show(found, reach, [program, prefix / "lib", prefix / "lib64", prefix / "include"])


def _show(found: Needs, reach: Reach, paths: list[Path]) -> None:
    for path in paths:
        real, links = follow(path)
        if real.exists() and under(real, [path.parent]) and not reach.hides(real):
            found.paths.append(real)
            found.links |= links
