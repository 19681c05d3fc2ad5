"""`treadle diff`: all that a clone has changed, within limits, and with nothing of the clone's run."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.programs import need
from support.replaying import in_process
from support.repository import git
from support.world import KEY
from treadle.errors import Conflict
from treadle.runtime import clones

FILES = {"kept": "k\n", "edited": "old\n", "committed": "old\n", "gone": "g\n", "lib/a": "a\n", ".gitignore": "*.o\n"}


@pytest.fixture
async def task(world):
    """It has ended. Each test then does to its clone what its commands could have done."""
    write(world.workspace, FILES)
    for command in ("init -q -b main", "add .", "commit -qm Begin"):
        git(world.workspace, *command.split())
    world.configure('isolate = "clone"')
    return await world.run()


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True)
        Path(folder, name).write_text(text)


async def diff(world, task):
    async with world.running("visitor") as host:
        return await host.tasks.files.diff(task["id"])


def summary(changes):
    return {file["path"]: file["note"] or (file["change"], file["added"], file["removed"]) for file in changes["files"]}


def all_files(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


async def test_it_has_committed_uncommitted_and_new_files_applies_and_changes_nothing(world, task):
    clone = Path(task["workspace"])
    assert "changed nothing" in (await in_process(world, "diff", task["id"])).stderr
    write(clone, {"committed": "new\n"})
    git(clone, "commit", "-qam", "Work")
    write(clone, {"edited": "new\nmore\n", "né w/file": "n\n", "built.o": "ignored"})
    (clone / "gone").unlink()
    (clone / "kept").chmod(0o755)
    before = all_files(clone, clones.private_folder(clone))

    changes, printed = await diff(world, task), await in_process(world, "diff", task["id"])

    assert summary(changes) == {
        "committed": ("modified", 1, 1),
        "edited": ("modified", 2, 1),
        "gone": ("deleted", 0, 1),
        "kept": ("modified", 0, 0),
        "né w/file": ("added", 1, 0),
    }
    assert (changes["base"], changes["truncated"]) == (git(world.workspace, "rev-parse", "HEAD"), False)
    assert changes["branch"] == task["branch"] == git(clone, "branch", "--show-current")
    assert all_files(clone, clones.private_folder(clone)) == before
    subprocess.run([need("git"), "apply"], cwd=world.workspace, input=printed.stdout, text=True, check=True)
    assert (world.workspace / "né w/file").read_text() == "n\n" and not (world.workspace / "gone").exists()


async def test_nothing_that_the_clone_configures_runs_or_hides_a_change(world, task):
    clone, trace = Path(task["workspace"]), world.root / "ran"
    trap = world.write("trap", f"#!/bin/sh\ntouch {trace}\ncat", executable=True)
    git(clone, "init", "-q", "inner")
    for folder in (clone, clone / "inner"):
        for key in ("core.fsmonitor", "core.pager", "diff.external", "diff.x.textconv", "filter.x.clean"):
            git(folder, "config", key, str(trap))
    write(clone, {".gitattributes": "* filter=x diff=x\nedited -diff\n", "edited": "new\n", "kept": "changed\n"})

    changes = await diff(world, task)

    assert not trace.exists()
    assert "+new\n" in changes["patch"] and summary(changes)["inner/"] == "it is a repository of its own"
    git(clone, "diff")
    assert trace.exists()  # So the traps were live.


async def test_links_are_not_followed_and_odd_files_and_secrets_do_no_harm(world, task):
    clone = Path(task["workspace"])
    write(world.root, {"outside/a": "PRIVATE\n"})
    shutil.rmtree(clone / "lib")
    shutil.rmtree(clone / ".git")
    (clone / "lib").symlink_to(world.root / "outside")
    (clone / "gone").unlink()
    os.mkfifo(clone / "gone")
    write(clone, {"edited": f"{KEY}\x1b[2J\n", "bin": "\0", "a\x1b[2J\n\udcff": "x\n"})

    changes = await diff(world, task)
    printed = [(await in_process(world, "diff", task["id"], *more)).output for more in ((), ("--stat",))]

    assert summary(changes) == {
        "a\x1b[2J\n\ufffd": ("added", 1, 0),
        "bin": "it is binary",
        "edited": ("modified", 1, 1),
        "gone": ("deleted", 0, 1),
        "lib": ("added", 1, 0),
        "lib/a": ("deleted", 0, 1),
    }
    assert "PRIVATE" not in changes["patch"] and KEY not in changes["patch"]
    assert all("\\x1b[2J" in text and "\x1b" not in text for text in printed)


async def test_what_is_too_large_is_named_and_does_not_crowd_out_the_rest(world, task):
    clone = Path(task["workspace"])
    write(clone, {"a.lock": "line\n" * 150_000, "edited": "new\n"})
    with (clone / "core").open("wb") as core:
        core.truncate(10**11)

    changes = await diff(world, task)

    assert changes["truncated"] and "+new\n" in changes["patch"] and len(changes["patch"]) < 1000
    assert summary(changes)["a.lock"] == ("added", 150_000, 0) and "100,000,000,000 bytes" in summary(changes)["core"]


async def test_a_task_with_no_clone_says_why(world, task):
    clones.remove(task["workspace"])
    with pytest.raises(Conflict, match="ask the node that ran it"):
        await diff(world, task)
    world.configure()
    with pytest.raises(Conflict, match='isolate = "clone"'):
        await diff(world, in_place := await world.run())
    assert in_place["branch"] is None


async def test_line_ends_that_git_converts_are_no_change_and_a_flood_of_files_is_cut(world, task):
    write(world.workspace, {".gitattributes": "* text eol=crlf\n"})
    git(world.workspace, "add", ".")
    git(world.workspace, "commit", "-qm", "Windows")
    task = await world.run()
    assert Path(task["workspace"], "kept").read_bytes() == b"k\r\n"
    assert (await diff(world, task))["files"] == []

    write(task["workspace"], {f"many/{number}": "" for number in range(2001)})
    changes = await diff(world, task)
    assert (len(changes["files"]), changes["truncated"]) == (2000, True)
