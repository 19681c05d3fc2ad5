"""What a command costs in a large tree, against an empty one: python benchmarks/sandbox_cost.py [ROUNDS]

Each is in a git repository, with one task's sandbox. The calls alternate, so that a busy machine slows both alike.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anyio

from treadle.runtime.acceptance.scanning import Search, scan
from treadle_servers.sandbox import Sandbox, foreground, open_sandbox
from treadle_servers.settings import Confinement

FOLDERS, FILES_IN_EACH = 5000, 10
LOOSE_OBJECTS = 6000


def make_repository(top: Path, folders: int) -> Confinement:
    subprocess.run(["git", "init", "-q", str(top)], check=True)
    for number in range(folders):
        (folder := top / f"p{number // 100}" / f"m{number}").mkdir(parents=True)
        for index in range(FILES_IN_EACH):
            (folder / f"f{index}.py").touch()
    return Confinement(str(top))


def make_subfolder(top: Path) -> Confinement:
    """Of a repository whose objects are all loose. Half of its files are outside the workspace."""
    for number in range(LOOSE_OBJECTS):
        folder = top / ("workspace" if number % 2 else "other") / f"m{number // 100}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}.py").write_text(f"{number}\n")
    git = ["git", "-C", str(top), "-c", "user.name=A", "-c", "user.email=a@example.test", "-c", "gc.auto=0"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], check=True)
    return Confinement(str(top / "workspace"))


async def milliseconds(sandbox: Sandbox, command: str) -> float:
    began = time.perf_counter()
    ran = await foreground.run(sandbox, command, 60, {})
    assert ran.exit_code == 0, ran.output
    return (time.perf_counter() - began) * 1000


async def compare(baseline: Confinement, other: Confinement, name: str, rounds: int) -> None:
    async with open_sandbox(baseline, "empty") as empty, open_sandbox(other, "large") as large:
        await milliseconds(empty, "true")
        print(f"The first command in {name}: {await milliseconds(large, 'true'):.0f} ms")
        for command in ("true", "mkdir new && rmdir new"):
            pairs = [(await milliseconds(empty, command), await milliseconds(large, command)) for _ in range(rounds)]
            small, big = map(statistics.median, zip(*pairs, strict=True))
            print(f"{command}: {small:.1f} ms empty, {big:.1f} ms large, ratio {big / small:.2f}")


async def main(root: Path, rounds: int) -> None:
    empty = make_repository(root / "empty", 0)
    await compare(empty, make_repository(root / "large", FOLDERS), f"{FOLDERS * FILES_IN_EACH:,} files", rounds)
    await compare(empty, make_subfolder(root / "around"), f"a subfolder, with {LOOSE_OBJECTS:,} loose objects", rounds)
    began = time.process_time()
    scan(Search(root / "config", trees=(root / "large",)))
    print(
        f"A search for instruction files, twice in a run that writes: {(time.process_time() - began) * 1000:.0f} ms CPU"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, Path(folder).resolve(), int(sys.argv[1]) if sys.argv[1:] else 51)
