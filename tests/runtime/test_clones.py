"""`isolate = "clone"`, and the operator's commands around a task."""

import json
from pathlib import Path

import pytest

from support.model_api import say, use
from support.programs import need
from support.repository import git, make_project
from treadle.runtime import clones

PUSH = """finish = 'git -C "$TREADLE_REPOSITORY" push -q origin "$TREADLE_BRANCH"'\n"""


@pytest.fixture
def remote(world):
    need("bwrap")
    return make_project(world.workspace)


def isolated(world, toml=""):
    world.configure(f'isolate = "clone"\ngates.allow = ["fs__*", "shell__run"]\n{toml}')


async def test_the_virtualenv_imports_the_clones_code_and_cannot_be_changed(world, remote):
    isolated(world)
    command = "python -c 'import calc; print(calc.__file__)'; git status --short; echo >> .venv/pyvenv.cfg"
    command += "; git remote add up https://example.test/r"
    world.model.will(use("shell__run", {"command": command}), say("Seen."))

    task = await world.run()

    said = world.results(task)[0]["text"]
    assert f"{task['workspace']}/src/calc/__init__.py" in said
    assert "Read-only file system" in said and "??" not in said
    assert git(task["workspace"], "branch", "--show-current") == f"treadle/{task['id']}"
    assert "up" in git(task["workspace"], "remote").split()
    assert (world.workspace / ".venv/bin/pytest").read_text().startswith(f"#!{world.workspace}/.venv/bin/python")
    clones.remove(task["workspace"])
    assert not [*world.places.data.glob("*/*")]
    assert (world.workspace / ".venv/pyvenv.cfg").exists()


async def test_the_files_as_they_stand_are_pushed_and_no_hook_or_filter_runs(world, remote):
    ran = world.root / "ran"
    (world.root / "home/.gitconfig").write_text('[core]\nhooksPath = hooks\n[filter "nb"]\nclean = ./clean\n')
    isolated(world, PUSH)
    program = (
        f"printf '#!/bin/sh\\ntouch {ran}; cat\\n' > clean; chmod +x clean; echo '*.py filter=nb' > .gitattributes"
    )
    hidden = "git update-index --assume-unchanged src/calc/add.py; echo '# mended' >> src/calc/add.py"
    world.model.will(
        use("shell__run", {"command": f"{hidden}; rm src/calc/mul.py; {program}"}), say("Mend add\n\nWhy.")
    )

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(world.root / "home"))
        task = await world.run()
        branch = f"treadle/{task['id']}"
        changes = git(remote, "diff", "--name-status", "main", branch).split()
        world.model.will(use("fs__write", {"path": "more", "content": "x"}), say("Add more"))
        await world.resume(task, "And more.")

    assert task["status"] == "done", task["reason"]
    assert changes == ["A", ".gitattributes", "A", "clean", "M", "src/calc/add.py", "D", "src/calc/mul.py"]
    assert git(remote, "log", "--format=%s", branch).splitlines() == ["Add more", "Mend add", "Begin"]
    assert not ran.exists()
    assert git(world.workspace, "status", "--short") == ""


async def test_git_in_the_workspace_runs_no_hook_during_finish(world, remote):
    hook = world.workspace / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    world.configure('finish = "git -c user.name=a -c user.email=a@localhost commit -q --allow-empty -m Finished"')
    assert (await world.run())["status"] == "done"
    assert git(world.workspace, "log", "-1", "--format=%s") == "Finished"


async def test_commands_come_from_the_config_folder_and_alone_hold_the_token(world, remote):
    world.write("finish.sh", f'#!/bin/sh\ncat > {world.root}/given; echo "$TOKEN" | tee {world.root}/token\n', True)
    isolated(world, 'setup = "echo ready > prepared"\nfinish = "./finish.sh"\nenv.TOKEN = "the-operators-token"')
    plant = "printf '#!/bin/sh\\nexit 9' > finish.sh; chmod +x finish.sh; cat prepared; env"
    world.model.will(use("shell__run", {"command": plant}), say("Done."))

    task = await world.run()

    given = json.loads((world.root / "given").read_text())
    assert (task["status"], given["status"], given["result"]) == ("done", "done", "Done.")
    assert (world.root / "token").read_text() == "the-operators-token\n"
    assert "ready" in world.results(task)[0]["text"] and "TOKEN=" not in world.results(task)[0]["text"]
    assert "the-operators-token" not in json.dumps(world.events(task))
    assert git(given["repository"], "show", f"{given['commit']}:prepared") == "ready"


async def test_a_workspace_that_is_no_repository_fails_with_the_remedy(world):
    need("git")
    isolated(world)
    task = await world.run()
    assert task["status"] == "failed" and "must be the top of a repository" in task["reason"]
    assert not Path(task["workspace"]).exists()


async def test_a_failed_finish_is_tried_again_on_resume_with_the_same_commit(world, remote):
    isolated(world, f"""finish = 'echo "$TREADLE_COMMIT" >> {world.root}/tries; test -e {world.root}/mended'""")
    world.model.will(use("fs__write", {"path": "new", "content": "x"}), say("Add new"))

    task = await world.run()
    (world.root / "mended").touch()
    resumed = await world.resume(task)

    assert (task["status"], resumed["status"], len(world.model.requests)) == ("failed", "done", 2)
    first, second = (world.root / "tries").read_text().split()
    assert first == second
