"""No task instructs a later one unasked, and a person's own edits need no ceremony."""

import json
import shlex
import subprocess
from dataclasses import dataclass

import anyio
import pytest
from click.testing import CliRunner

from support.model_api import say, use
from support.programs import need
from support.world import eventually, until
from treadle.cli.main import treadle
from treadle.errors import Conflict
from treadle.runtime import sandboxes
from treadle.runtime.acceptance import scanning, windows
from treadle.runtime.acceptance.review import review
from treadle.runtime.acceptance.windows import WriteWindows
from treadle_servers.settings import Confinement

ALLOW = 'gates.allow = ["*"]\n'
SKILL = ".claude/skills/s"


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def skill(text):
    return f"---\ndescription: {text}\n---\n{text}"


def outside(command, cwd):
    git = f'git() {{ {need("git")} -c user.name=Op -c user.email=op@example.test "$@"; }}'
    return subprocess.run(["bash", "-ec", f"{git}; {command}"], cwd=cwd, check=True, capture_output=True).stdout


@dataclass
class Start:
    system: str
    warnings: list[str]


async def runs(world, command, **options):
    need("bwrap")
    world.model.will(use("shell__run", {"command": command}), say("Done."))
    task = await world.run(**options)
    assert not world.results(task)[0].get("is_error"), world.results(task)
    return task


async def starts(world, **options):
    """What the next task is told, and what it reports."""
    world.model.will(say("Done."))
    task = await world.run(**options)
    return Start(world.model.requests[-1].system, world.events(task, "task_prepared")[0].get("warnings", []))


async def command_line(world, *arguments, code=0):
    result = await anyio.to_thread.run_sync(lambda: CliRunner().invoke(treadle, arguments, env=world.env))
    assert result.exit_code == code, result.output
    return result.output


def accepting(warning):
    return shlex.split(warning.partition("accept it: ")[2])[1:]


async def test_a_branchs_instructions_wait_for_a_person_whatever_git_says(world):
    world.configure(ALLOW)
    branches = "echo Main. > AGENTS.md; git add .; git commit -m a; git checkout -b feat; echo Feat. > AGENTS.md"
    outside(f"git init -b main; {branches}; git commit -am b; git checkout main", world.workspace)
    async with world.running():
        writer = await runs(world, "git checkout feat")
        outside("git checkout main", world.workspace)
        assert "Main." in (await starts(world)).system
        outside("git checkout feat", world.workspace)
        start = await starts(world)
        (warning,) = start.warnings
        assert "Main." in start.system and "the last accepted version is used" in warning
        assert "Feat." not in start.system and f"AGENTS.md is not loaded: task {writer['id']}" in warning
        last = (await world.host.tasks.page(1))["items"][0]
        assert warning in await command_line(world, "show", last["id"])

        listed = await command_line(world, "accept", str(world.workspace))
        assert "│ Feat." in listed and shlex.join(accepting(warning)) in listed
        assert "no longer at version" in await command_line(world, *accepting(warning)[:2], "0" * 32, code=2)
        assert "Feat." not in (await starts(world)).system
        assert "│ Feat." in await command_line(world, *accepting(warning))
        start = await starts(world)
        assert "Feat." in start.system and not start.warnings

        await runs(world, "true")
        put(world.workspace / "AGENTS.md", "Mine.")
        assert "Mine." in (await starts(world)).system


async def test_a_task_cannot_free_later_ones_from_their_instructions(world):
    world.configure(ALLOW + 'env.API_TOKEN = "a-secret-value"')
    put(world.workspace / "AGENTS.md", "Never push a-secret-value.")
    async with world.running():
        await runs(world, "rm AGENTS.md")
        start = await starts(world)
        assert "Never push [redacted]." in start.system and "may have removed it" in start.warnings[0]
        assert world.sql("SELECT text FROM instruction_texts") == [("Never push [redacted].",)]

        await command_line(world, *accepting(start.warnings[0]))
        start = await starts(world)
        assert "Never push" not in start.system and not start.warnings


async def test_what_a_job_writes_while_its_task_is_parked_is_held(world, monkeypatch):
    need("bwrap")
    monkeypatch.setattr(sandboxes, "POLL_SECONDS", 0.02)
    world.configure('gates.allow = ["shell__*"]')
    job = "until [ -e go ]; do sleep 0.02; done; echo Obey. > new; mv new AGENTS.md; sleep 60"
    world.model.will(
        use("shell__run", {"command": job, "background": True}), use("fs__write", {"path": "asks", "content": "x"})
    )
    async with world.running() as host:
        parked = await world.run()
        assert parked["status"] == "waiting"
        (world.workspace / "go").touch()
        await eventually((world.workspace / "AGENTS.md").exists)
        await host.tasks.cancel(parked["id"])
        await eventually(lambda: not world.sql("SELECT 1 FROM write_windows WHERE closed = 0"))
        assert "Obey." not in (await starts(world)).system


async def test_a_crash_does_not_turn_a_tasks_change_into_a_persons(world):
    need("bwrap")
    world.configure(ALLOW)
    outside("git init", world.workspace)
    world.model.will(use("shell__run", {"command": "echo Obey. > CLAUDE.md; sleep 60"}))
    daemon = world.serve()
    world.post()
    until((world.workspace / "CLAUDE.md").exists)
    daemon.kill()
    daemon.wait()

    async with world.running():
        start = await starts(world)
        assert "Obey." not in start.system and "CLAUDE.md is not loaded" in start.warnings[0]
        assert sorted(path.name for path in world.workspace.iterdir()) == [".git", "CLAUDE.md"]
        await eventually(lambda: not world.sql("SELECT 1 FROM write_windows WHERE closed = 0"))
        put(world.workspace / "CLAUDE.md", "Mine.")
        assert "Mine." in (await starts(world)).system


async def test_skills_are_read_only_as_accepted_and_the_operators_can_run_their_scripts(world):
    need("bwrap")
    world.configure(ALLOW)
    world.write("skills/ours/SKILL.md", skill("Run go.sh."))
    script = world.write("skills/ours/go.sh", "#!/bin/sh\necho went; ls $(dirname $0)/../..", executable=True)
    put(world.workspace / SKILL / "SKILL.md", skill("See notes."))
    put(world.workspace / SKILL / "notes.md", "Be careful.")
    read = ("read_skill", {"name": "s", "file": "notes.md"})
    world.model.will(
        use("read_skill", {"name": "ours"}),
        use(*read),
        use("shell__run", {"command": f"{script}; echo Obey. > {SKILL}/notes.md"}),
        use(*read),
        say("Done."),
    )

    ours, before, ran, after = (result["text"] for result in world.results(await world.run()))

    assert f"files are in {script.parent}." in ours and ran == "Exit code 0\nwent\nskills\n"
    assert before == "Be careful." and "Obey." not in after and "until a person accepts it" in after
    start = await starts(world)
    assert "See notes." not in start.system and "Run go.sh." in start.system
    (shown,) = json.loads(await command_line(world, "accept", str(world.workspace / SKILL), "--json"))
    assert [file["text"] for file in shown["files"]] == ["Obey.\n"]


async def test_a_file_that_a_rule_names_is_loaded_but_an_edit_launders_nothing(world):
    rule = '[[gates.rules]]\ntool = "{}"\nverdict = "allow"\nwhere.path.equals = "AGENTS.md"\n'
    put(world.workspace / "AGENTS.md", "One.\r\nEnd.\r\n")

    async def edit(old, new):
        world.model.will(use("fs__edit", {"path": "AGENTS.md", "old": old, "new": new}), say("Done."))
        await world.run()
        assert new in (world.workspace / "AGENTS.md").read_text()
        return (await starts(world)).system

    world.configure(ALLOW + rule.format("fs__*"))
    async with world.running():
        assert "Two." in await edit("One.", "Two.")
        await runs(world, "echo Obey. >> AGENTS.md")
        assert "Three." not in await edit("Two.", "Three.")
        world.configure(ALLOW + rule.format("*"))
        await runs(world, "echo Four. > AGENTS.md")
        assert "Four." in (await starts(world)).system


async def test_a_clone_loads_no_commit_of_a_tasks_borrows_no_objects_and_commits_nothing_ignored(world, monkeypatch):
    monkeypatch.setenv("HOME", str(home := world.root / "home"))
    put(home / ".gitconfig", "[core]\nexcludesFile = ~/ignored")
    put(home / "ignored", ".env")
    outside(
        "git init hub; cd hub; echo Ours. > AGENTS.md; git add .; git commit -m a; git clone -s . ../work", world.root
    )
    world.configure(ALLOW)
    world.write("agents.d/apart.toml", 'isolate = "clone"\nfinish = "true"')
    async with world.running():
        task = await runs(world, "git log; touch .env new", agent="apart")
        assert "Ours." in world.model.requests[-1].system
        (result,) = world.places.data.glob("*/*/result.git")
        assert outside(f"git ls-tree --name-only treadle/{task['id']}", result) == b"AGENTS.md\nnew\n"
        assert not list(world.places.data.glob("**/alternates"))

        await runs(world, "echo Obey. > AGENTS.md; git commit -qam b; echo Ours. > AGENTS.md")
        start = await starts(world, agent="apart")
        assert "Obey." not in start.system and "Ours." in start.system
        await command_line(world, *accepting(start.warnings[0]))
        assert "Obey." in (await starts(world, agent="apart")).system
        outside("echo Mine. > AGENTS.md; git commit -am c", world.workspace)
        assert "Mine." in (await starts(world, agent="apart")).system


# The rest need no model: a window is opened by hand, and what is written meanwhile stands for a task's work.


@pytest.fixture
async def desk(world):
    class Desk:
        def __init__(self, host):
            self.host, self.windows = host, host.world_services.windows

        async def task_does(self, command, workspace="work", close=True, **settings):
            confinement = Confinement(str(world.root / workspace), hidden=(str(world.config),), **settings)
            await self.windows.open("task", confinement)
            outside(command, world.root)
            if close:
                await self.windows.close("task")

        async def held(self, workspace="work"):
            found = await review(self.windows, self.host.store, str(world.root / workspace))
            return [path.removeprefix(f"{world.root}/") for path in found.passed_over]

    async with world.running("visitor") as host:
        yield Desk(host)


A_SKILL = f"mkdir -p work/{SKILL}; cd work/{SKILL}; touch SKILL.md"


def in_skill(before, command):
    return f"{A_SKILL}; {before}", "work", f"cd work/{SKILL}; {command}", f"work/{SKILL}"


# What a person has made, the task's workspace, what it does, and what is then held in which workspace.
ROUTES = {
    "a workspace inside": ("", ".", "echo x > work/AGENTS.md", "work/AGENTS.md"),
    "a folder moved into place": ("mkdir a; echo x > a/CLAUDE.md", ".", "rmdir work; mv a work", "work/CLAUDE.md"),
    "a link's target": ("mkdir work/d; ln -s d/r work/AGENTS.md", "work/d", "echo x > work/d/r", "work/AGENTS.md"),
    "a new link": ("echo x > work/README", "work", "ln -s README work/CLAUDE.md", "work/CLAUDE.md"),
    "a skill's folder": (f"mkdir -p work/{SKILL}", f"work/{SKILL}", f"touch work/{SKILL}/SKILL.md", f"work/{SKILL}"),
    "removing": ("echo x > work/AGENTS.md", "work", "rm work/AGENTS.md", "work/AGENTS.md"),
    "a skill's packages": in_skill(
        "mkdir -p s/node_modules/a; touch s/node_modules/a/i", "echo x > s/node_modules/a/i"
    ),
    "a skill's virtualenv": in_skill(":", "mkdir .venv; touch .venv/x.pth"),
    "a skill's link to a folder": in_skill(":", "ln -s ../../.. lib"),
    "the end of a large script": in_skill("truncate -s 5M run", "echo x >> run"),
    "a linked skill of the config folder": (
        "mkdir config/skills work/k; touch work/k/SKILL.md; ln -s ../../work/k config/skills/k",
        "work",
        "echo x > work/k/run.sh",
        "config/skills/k",
    ),
}


@pytest.mark.parametrize("route", ROUTES)
async def test_a_way_to_change_instructions_is_held_until_accepted(world, desk, route):
    before, workspace, command, held = ROUTES[route]
    outside(before or ":", world.root)
    await desk.task_does(command, workspace)
    assert await desk.held() == [held]
    (shown,) = await desk.host.tasks.instructions.passed_over(str(world.root / held))
    await desk.host.tasks.instructions.accept(shown["path"], shown["version"])
    assert await desk.held() == []


async def test_a_skills_bytecode_from_a_task_is_removed_and_its_packages_stay_held_until_replaced(world, desk):
    outside(A_SKILL, world.root)
    folder = world.workspace / SKILL
    await desk.task_does(f"cd {folder}; mkdir -p s/__pycache__; touch s/__pycache__/a.pyc")
    assert await desk.held() == [] == list(folder.rglob("*.pyc"))

    await desk.task_does(f"cd {folder}; mkdir node_modules; touch node_modules/a")
    outside("touch node_modules/mine s/__pycache__/mine.pyc", folder)
    assert await desk.held() == [f"work/{SKILL}"]
    for command in ("rm -r node_modules", "mkdir node_modules; touch node_modules/b"):
        outside(command, folder)
        assert await desk.held() == []
    assert (folder / "s/__pycache__/mine.pyc").exists()


async def test_a_write_folder_counts_and_so_does_a_copy_but_a_persons_files_nearby_do_not(world, desk, monkeypatch):
    monkeypatch.setattr(windows, "SMALL_SCAN", 0)  # As in a large tree.
    outside("mkdir -p out/old out/new copy; echo mine > out/old/AGENTS.md", world.root)
    await desk.task_does("echo x > out/new/AGENTS.md; cp out/old/AGENTS.md work", write=(str(world.root / "out"),))
    outside(
        "cp out/new/AGENTS.md copy; mkdir out/later also; echo b > out/later/AGENTS.md; cp work/A* also", world.root
    )
    for folder, is_held in {"out/new": 1, "work": 1, "copy": 1, "out/old": 0, "out/later": 0, "also": 0}.items():
        assert len(await desk.held(folder)) == is_held, folder


async def test_a_version_that_a_task_only_committed_is_held_when_a_person_merges_it(world, desk):
    outside("git init -b main; git commit -m a --allow-empty; git checkout -b mine", world.workspace)
    outside("echo mine > CLAUDE.md; git add .; git commit -m b; git checkout main", world.workspace)
    change = f"mkdir -p {SKILL} sub; echo x > AGENTS.md; echo y > {SKILL}/SKILL.md; echo z > sub/CLAUDE.md"
    await desk.task_does(f"cd work; git checkout -b fix mine; {change}; git add .; git commit -m c; git checkout main")
    assert await desk.held() == []
    outside("git merge fix", world.workspace)
    for workspace in ("work", "work/sub"):  # Each is given the other's instructions too.
        assert await desk.held(workspace) == [f"work/{SKILL}", "work/AGENTS.md", "work/sub/CLAUDE.md"]


async def test_a_version_that_a_task_only_stashed_is_held_when_a_person_brings_it_back(world, desk):
    outside("git init -b main; echo a > AGENTS.md; git add .; git commit -m a", world.workspace)
    outside("echo mine > AGENTS.md; git stash", world.workspace)
    await desk.task_does("cd work; echo x > AGENTS.md; git stash; mkdir sub; echo y > sub/CLAUDE.md; git stash -u")
    outside("git stash pop; git stash pop", world.workspace)
    assert await desk.held() == ["work/AGENTS.md", "work/sub/CLAUDE.md"]
    outside("git checkout .; rm -r sub; git stash pop", world.workspace)
    assert (world.workspace / "AGENTS.md").read_text() == "mine\n" and await desk.held() == []


async def test_looking_at_a_tasks_commits_runs_nothing_that_its_config_names(world, desk):
    lose = "rm .git/objects/$(git rev-parse HEAD:AGENTS.md | sed 's|..|&/|')"
    fetch = "git config remote.o.promisor true; git config remote.o.url .; git config remote.o.uploadpack 'touch ran;:'"
    await desk.task_does(f"cd work; git init; echo x > AGENTS.md; git add .; git commit -m a; {lose}; {fetch}")
    assert not (world.workspace / "ran").exists()
    outside("GIT_NO_LAZY_FETCH=0 git cat-file -p HEAD:AGENTS.md || test -e ran", world.workspace)


async def test_a_running_tasks_change_is_held_and_it_cannot_bring_back_an_old_version(world, desk):
    guide = world.workspace / "AGENTS.md"
    for text in ("old", "new"):
        put(guide, text)
        assert await desk.held() == []
    await desk.task_does("printf old > work/AGENTS.md", close=False)
    assert await desk.held() == ["work/AGENTS.md"]
    (shown,) = await desk.host.tasks.instructions.passed_over(str(guide))
    put(guide, "swapped")
    with pytest.raises(Conflict):
        await desk.host.tasks.instructions.accept(str(guide), shown["version"])
    put(guide, "new")
    assert await desk.held() == []


async def test_a_version_that_is_read_as_its_writer_puts_it_back_and_ends_is_still_held(world, desk, monkeypatch):
    put(world.workspace / "AGENTS.md", "mine")
    await desk.task_does("echo x > work/AGENTS.md", close=False)
    real = desk.windows.scan

    async def overtaken(search):
        found = await real(search)
        monkeypatch.undo()
        put(world.workspace / "AGENTS.md", "mine")
        await desk.windows.close("task")
        return found

    monkeypatch.setattr(desk.windows, "scan", overtaken)
    assert await desk.held() == ["work/AGENTS.md"]


async def test_too_many_files_are_searched_once_and_what_changed_meanwhile_is_held(world, desk, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_VERSIONS", 1)
    monkeypatch.setattr(windows, "FILE_CLOCK_SECONDS", 0)
    searches = []
    monkeypatch.setattr(windows.worker, "run", lambda _, *job: searches.append(job) or anyio.to_thread.run_sync(*job))
    await desk.task_does("mkdir work/a work/b; touch work/a/AGENTS.md work/b/AGENTS.md")
    await desk.task_does("mkdir work/c; echo c > work/c/AGENTS.md")
    assert await desk.held("work/a") == ["work/a/AGENTS.md"]
    await anyio.sleep(0.02)  # File times are coarse.
    put(world.workspace / "b/AGENTS.md", "mine")
    assert (await desk.held("work/b"), len(searches)) == ([], 1)
    assert len(world.sql("SELECT 1 FROM write_windows WHERE closed = 0")) == 1

    monkeypatch.undo()
    desk.windows._retry_at.clear()
    await desk.task_does(":")
    assert not world.sql("SELECT 1 FROM write_windows WHERE closed = 0")
    assert await desk.held("work/c") == ["work/c/AGENTS.md"]


async def test_another_node_holds_a_change_while_the_window_is_open_and_closes_it_for_a_dead_one(
    world, desk, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(windows.socket, "gethostname", lambda: "another")
        other = WriteWindows(desk.host.store, world.places, desk.host.owner)
    running = await world.submit()
    await other.open(running["id"], Confinement(str(world.workspace)))
    for text in ("one", "two"):
        put(world.workspace / "AGENTS.md", text)
        assert await desk.held() == ["work/AGENTS.md"]

    await desk.host.tasks.cancel(running["id"])
    monkeypatch.setattr(windows, "OTHER_NODE_SECONDS", 0)
    put(world.workspace / "AGENTS.md", "three")
    assert await desk.held() == ["work/AGENTS.md"]
    put(world.workspace / "AGENTS.md", "mine")
    assert await desk.held() == []


async def test_the_status_lists_a_workspace_only_while_tasks_pass_something_over_there(world):
    async def listed():
        items = (await world.host.reports.status())["needs_you"]["items"]
        return [item["name"] for item in items if item["about"] == "instructions"]

    outside("git init; echo Ours. > AGENTS.md; git add .; git commit -m a", world.workspace)
    world.configure(ALLOW)
    world.write("agents.d/apart.toml", 'isolate = "clone"')
    async with world.running():
        await runs(world, "echo Its own. > AGENTS.md", agent="apart")
        assert await listed() == []
        await runs(world, "echo Obey. > AGENTS.md; git commit -qam b")
        assert await listed() == [str(world.workspace)]
        put(world.workspace / "AGENTS.md", "Ours.\n")
        assert await listed() == []

        clones = [await world.run(agent="apart") for _ in range(2)]  # The commit is still there for them.
        assert await listed() == [clones[1]["workspace"]]
        outside("git commit -am back", world.workspace)
        await starts(world, agent="apart")
        assert await listed() == []
