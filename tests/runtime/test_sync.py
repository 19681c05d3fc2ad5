"""`sync`, `repeatable`, `commit_new` and `allow_new`, with plain git for the operator's commands.

The model's work is done for it, as it replies, so that no server need start. The fix recipe's story has the sandbox.
"""

from pathlib import Path

import pytest

from support.github import push
from support.model_api import say
from support.programs import need
from support.repository import git, make_project
from treadle.runtime import merging
from treadle.runtime.protected_files import without_allowed

FETCH = 'git -C "$TREADLE_REPOSITORY" fetch -q origin +main:refs/treadle/upstream'
PUSH = (
    'cd "$TREADLE_REPOSITORY" && git push -q origin "$TREADLE_COMMIT:main"'
    ' && git update-ref refs/treadle/upstream "$TREADLE_COMMIT"'
)
VERIFY = 'verify = { command = "true", protect = ["tests/**"], allow_new = ["tests/**"], attempts = 2 }'
ADD, MUL = "src/calc/add.py", "src/calc/mul.py"


@pytest.fixture
def remote(world):
    need("bwrap")
    configure(world)
    return make_project(world.workspace)


def configure(world, more=f"{VERIFY}\nsandbox.enabled = false", sync=FETCH, finish=PUSH):
    world.configure(f"servers = []\nisolate = 'clone'\nsync = '''{sync}'''\nfinish = '''{finish}'''\n{more}")


def clone(world):
    [(path,)] = world.sql("SELECT workspace FROM tasks")
    return Path(path)


def works(world, *rounds):
    """Each round is what happens before one answer: a table of files for the model to write, or a function."""
    left = list(rounds)

    def script(request):
        for deed in left.pop(0):
            for name, text in deed.items() if isinstance(deed, dict) else ():
                (clone(world) / name).parent.mkdir(parents=True, exist_ok=True)
                (clone(world) / name).write_text(text)
            if callable(deed):
                deed()
        return say(f"Answer {len(rounds) - len(left)}")

    world.model.script = script


def files(remote, *names):
    return [git(remote, "show", f"main:{name}") for name in names]


async def test_a_conflict_is_the_models_to_settle_and_its_markers_are_never_pushed(world, remote):
    def they_push():
        push(
            remote, "main", {ADD: "theirs\n", "tests/test_mul.py": None, ".venv-notes": "", "tests/test_div.py": "#\n"}
        )

    works(world, [{ADD: "mine\n", MUL: "mine\n"}, they_push], [], [{ADD: "theirs and mine\n"}])
    task = await world.run()

    assert task["status"] == "done", task["reason"]
    _, merged, reminded = (request.texts[-1] for request in world.model.requests)
    assert f"conflict in: {ADD}." in merged and f"conflict in: {ADD}." in reminded
    assert files(remote, ADD, MUL, "tests/test_div.py") == ["theirs and mine", "mine", "#"]
    assert git(remote, "log", "--format=%s", "main").split("\n") == ["Answer 3", "A person's change", "Begin"]
    assert [event["passed"] for event in world.events(task, "checked")] == [True]


async def test_conflicts_that_stay_end_the_task_unverified(world, remote):
    works(world, [{ADD: "mine\n"}, lambda: push(remote, "main", {ADD: "theirs\n"})], [], [])
    task = await world.run()
    assert (task["status"], task["reason"], files(remote, ADD)) == ("escalated", "unverified", ["theirs"])


async def test_what_others_did_to_protected_files_is_protected_in_turn(world, remote):
    original = (world.workspace / "tests/test_add.py").read_text()
    theirs = {"tests/test_add.py": "# theirs\n", "tests/test_theirs.py": "# theirs\n"}
    works(world, [lambda: push(remote, "main", theirs)], [dict.fromkeys(theirs, original)], [theirs, {ADD: "mine\n"}])
    task = await world.run()

    refused, passed = world.events(task, "checked")
    assert all(f"{name} was changed" in refused["detail"] for name in theirs) and passed["passed"]


async def test_a_rewritten_branch_is_followed_and_a_crash_in_the_merge_loses_nothing(world, remote, monkeypatch):
    works(world, [{ADD: "first\n", MUL: "first\n"}], [{"new.py": "second\n"}])
    task = await world.run()
    # They take half of our commit back, and add a file that git ignores.
    theirs = push(remote, "main", {MUL: "theirs\n", ".gitignore": ".venv/\n*.dat\n", "kept.dat": "1\n"}, amend=True)

    async def dies_halfway(task, plan):
        (clone(world) / MUL).write_text("")
        (merging.clones.repository(task) / f"{merging.SHARED}.lock").touch()
        raise merging.TreadleError("The power went.")

    with monkeypatch.context() as patch:
        patch.setattr(merging, "_carry_out", dies_halfway)
        assert (await world.resume(task, "Go on."))["status"] == "failed"
    task = await world.resume(task)

    assert task["status"] == "done", task["reason"]
    assert git(remote, "rev-parse", "main^") == theirs
    assert git(remote, "diff", "--name-only", theirs, "main") == "new.py"
    assert "Others have pushed" in world.model.requests[-1].texts[-1]


async def test_a_task_starts_from_upstream_and_not_from_the_checkouts_own_commits(world, remote):
    (world.workspace / "private.txt").write_text("Not pushed.\n")
    git(world.workspace, "add", ".")
    git(world.workspace, "commit", "-qm", "Unfinished")
    push(remote, "main", {"AGENTS.md": "Use tabs.\n"})
    works(world, [{ADD: "mine\n"}])
    task = await world.run()

    assert git(remote, "log", "--format=%s", "main").split("\n") == ["Answer 1", "A person's change", "Begin"]
    assert "private.txt" not in git(remote, "ls-tree", "--name-only", "main")
    assert "Use tabs." in world.model.requests[0].system, world.events(task, "task_prepared")[0]["warnings"]


async def test_scratch_files_are_set_aside_before_the_check_and_never_committed(world, remote):
    verify = 'verify.command = "touch report.xml && test -e helper.py"'
    configure(world, f'commit_new = ["/src/**/*.py"]\n{verify}')

    def takes_it_back():
        [found] = clone(world).glob(".git/scratch-*/helper.py")
        found.rename(clone(world) / "helper.py")
        git(clone(world), "add", "helper.py")

    works(world, [dict.fromkeys(("helper.py", "notes/todo list.txt", "src/calc/new.py"), "1\n")], [takes_it_back])
    task = await world.run()

    assert task["status"] == "done", task["reason"]
    assert "helper.py, notes/todo list.txt\nMove back any" in world.model.requests[1].texts[-1]
    assert git(remote, "diff", "--name-only", "main^", "main").split() == ["helper.py", "src/calc/new.py"]


async def test_allow_new_lets_tests_be_added_but_no_conftest_link_or_change(world, remote):
    new = dict.fromkeys(("tests/test_new.py", "tests/data/case.json"), "1\n")
    bad = dict.fromkeys(("tests/conftest.py", "tests/deep/conftest.py", "tests/pytest.ini", "tests/test_add.py"), "1\n")
    # Each of these would have the existing tests import other code, or not run at all.
    bad |= dict.fromkeys(("tests/calc.py", "tests/json/__init__.py", "tests/__init__.py", "tests/unit/pyvenv.cfg"), "")
    works(world, [new, bad, lambda: (clone(world) / "tests/link").symlink_to("../src")], [])
    task = await world.run()

    detail = world.events(task, "checked")[0]["detail"]
    assert [line.split()[0] for line in detail.split("\n")[1:-1] if "link/" not in line] == sorted([*bad, "tests/link"])
    assert (task["status"], task["reason"]) == ("escalated", "unverified")


def test_a_module_that_is_no_test_may_be_added_where_a_pattern_asks_for_python_files(tmp_path):
    added = dict.fromkeys(("migrations/0002_email.py", "migrations/conftest.py", "tests/helper.py"), "digest")
    refused = without_allowed(str(tmp_path), {}, added, ["migrations/*.py", "tests/**"])
    assert [*refused] == ["migrations/conftest.py", "tests/helper.py"]


@pytest.mark.parametrize(
    ("finish", "repeatable", "runs", "ending"),
    [
        ("exit 75", "[]", 1, "failed"),
        ("exit 1", '["finish"]', 1, "failed"),
        ("exit 75", '["finish"]', 8, "failed"),
        ("kill -9 $$", "[]", 1, "escalated"),
        ("kill -9 $$", '["finish"]', 8, "escalated"),
    ],
)
async def test_only_a_repeatable_command_is_tried_again_and_not_for_ever(
    world, monkeypatch, finish, repeatable, runs, ending
):
    monkeypatch.setattr("treadle.core.state.commands.Commands.retry_seconds", 0)
    world.configure(f"servers = []\nfinish = '{finish}'\nrepeatable = {repeatable}")
    task = await world.run()
    assert (task["status"], len(world.events(task, "command_started"))) == (ending, runs)
    assert len(world.model.requests) == 1


async def test_a_sync_that_fails_costs_no_model_call_and_says_why(world, monkeypatch):
    monkeypatch.setattr("treadle.core.state.commands.Commands.retry_seconds", 0)
    world.configure("servers = []\nsync = 'echo No route. >&2; exit 75'")
    task = await world.run()
    assert (task["status"], task["reason"]) == ("failed", "the sync command failed: No route. (exit 75)")
    assert len(world.events(task, "synced")) == 8 and not world.model.requests
