"""A request's own workspace, schema and metadata."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydantic import ValidationError

from support.files import run, submit
from support.model_api import say, use
from support.repository import git
from support.world import KEY
from treadle.cli.main import treadle
from treadle.errors import Conflict, TooLarge, TreadleError
from treadle.runtime import schema_checks
from treadle.service.requests import Decision, NewTask
from treadle_servers import worker

NEEDS_A = '[verify]\nschema = { "$ref" = "#/$defs/it", "$defs" = { it = { required = ["a"] } } }'
NEEDS_B = {"$ref": "#/$defs/it", "$defs": {"it": {"required": ["b"], "description": "long " * 1000 + "END"}}}


@pytest.fixture
def project(world):
    """The one folder so far under the agent's `workspaces`."""
    (folder := world.root / "src/one").mkdir(parents=True)
    world.configure('workspaces = ["../src"]')
    return folder


async def test_only_a_folder_that_really_lies_under_the_list_is_accepted(world, project):
    src = project.parent
    (world.root / "src-other").mkdir()
    (src / "out").symlink_to(world.workspace)
    (world.root / "in").symlink_to(project)
    (project / "later").symlink_to(world.workspace)
    git(project, "init", "-q")
    git(src, "init", "-q", "--bare", "bare.git")
    world.write("agents.d/none.toml", "workspaces = []")
    world.write("agents.d/all.toml", 'workspaces = ["/"]')
    world.write("agents.d/nested.toml", 'workspaces = ["../src", "../src/one/later"]')
    refusals = [
        (None, f"{src}/out", "under the `workspaces`"),
        (None, f"{src}/../work", "under the `workspaces`"),
        (None, f"{src}-other", "under the `workspaces`"),
        (None, f"{src}/missing", "not a folder"),
        (None, f"{src}/{'x' * 300}", "not a folder"),
        (None, f"{project}/.git/hooks", "git's own files"),
        (None, f"{src}/bare.git/hooks", "git's own files"),
        ("none", str(project), "lets no request choose"),
        ("all", str(world.config), "Treadle's own folders"),
        ("all", str(world.state), "Treadle's own folders"),
        ("nested", str(world.workspace), "under the `workspaces`"),
    ]
    async with world.running("visitor"):
        for agent, workspace, complaint in refusals:
            with pytest.raises(TreadleError, match=complaint):
                await submit(world, agent=agent, workspace=workspace)
        assert (await submit(world, workspace=f"{world.root}/in"))["workspace"] == str(project)


async def test_a_clone_is_not_made_of_a_repository_outside_the_list(world, project):
    world.configure('workspaces = ["../src"]\nisolate = "clone"')
    pointing, linked, worktree = (project.with_name(name) for name in ("pointing", "linked", "worktree"))
    git(world.workspace, "init", "-q")
    git(world.workspace, "commit", "-qm", "Private", "--allow-empty")
    git(world.workspace, "worktree", "add", "-q", str(worktree))
    pointing.mkdir(), linked.mkdir()
    (pointing / ".git").write_text(f"gitdir: {world.workspace}/.git\n")
    (linked / ".git").symlink_to(world.workspace / ".git")
    async with world.running("visitor"):
        for folder in (pointing, linked):
            with pytest.raises(TreadleError, match="leads to another folder's repository"):
                await submit(world, workspace=str(folder))
        swapped, own = [await submit(world, workspace=str(folder)) for folder in (project, worktree)]
    (pointing / ".git").rename(project / ".git")

    async with world.running():
        held = await world.once(swapped, lambda now: now["hold"] == "config" or now["status"] == "done")
        assert "another folder's repository" in held["reason"] and not Path(held["workspace"]).exists()
        assert (await world.outcome(own))["status"] == "done"


@pytest.mark.parametrize("change", ["link", "list"])
async def test_a_task_waits_while_its_workspace_is_no_longer_under_the_list(world, project, change):
    world.model.will(use("fs__write", {"path": "made", "content": "x"}))
    async with world.running() as host:
        task = await run(world, workspace=str(project))
        if change == "link":
            project.rmdir()
            project.symlink_to(world.workspace)
        else:
            world.configure()
        [approval] = (await host.tasks.approvals())["items"]
        await host.tasks.decide(approval["id"], Decision(decision="approve"), "tester")
        held = await world.once(task, lambda now: now["hold"] == "config")
        assert str(project) in held["reason"] and not (project / "made").exists()

        if change == "link":
            project.unlink()
            project.mkdir()
        world.configure('workspaces = ["../src"]')
        assert (await world.outcome(task))["status"] == "done"

    assert (project / "made").exists() and not (world.workspace / "made").exists()


async def test_a_chosen_repository_is_cloned_and_a_sub_agent_gets_no_schema_or_metadata(world, project):
    git(project, "init", "-q")
    git(project, "commit", "-q", "--allow-empty", "-m", "Chosen")
    world.configure('workspaces = ["../src"]\nisolate = "clone"\ndelegate = true')
    world.write("agents.d/helper.toml", "workspaces = []")
    world.model.will(use("delegate", {"prompt": "Help.", "agent": "helper"}), say("Plain words."), say("{}"))

    task = await run(world, workspace=str(project), schema={"type": "object"}, metadata={"a": 1})

    assert (task["verified"], git(task["workspace"], "log", "--format=%s")) == (True, "Chosen")
    assert world.results(task)[0]["text"] == "Plain words."
    assert world.sql("SELECT metadata FROM tasks WHERE parent IS NOT NULL") == [(None,)]


async def test_the_answer_must_fit_both_schemas_and_the_model_is_shown_both(world):
    world.configure(NEEDS_A)
    world.model.will(say('{"a": 1}'), say('{"b": 1}'), say('{"a": 1, "b": 1}'))

    task = await run(world, schema=NEEDS_B)

    details = [check["detail"] for check in world.events(task, "checked")]
    assert details == ["$: 'b' is a required property", "$: 'a' is a required property", ""]
    [briefing] = world.model.requests[0].briefings
    assert task["verified"] and json.dumps(NEEDS_B) in briefing and '["a"]' in briefing


async def test_a_schema_leaves_the_agents_other_checks_in_force(world):
    world.configure('[verify]\nrubric = "Be right."\nattempts = 2')
    world.model.will(say("Words."), say("{}"), say("FAIL"))

    task = await run(world, schema={"type": "object"})

    assert (task["reason"], [check["check"] for check in world.events(task, "checked")]) == (
        "unverified",
        ["schema", "schema", "rubric"],
    )


async def test_a_pattern_that_never_ends_fails_the_check_and_not_the_daemon(world, monkeypatch):
    world.configure("[verify]\nschema = {}\nattempts = 1")
    world.model.will(say(json.dumps("a" * 60 + "!")))
    async with world.running("visitor"):
        task = await submit(world, schema={"pattern": "^(a+)+$"})
    monkeypatch.setattr(schema_checks, "LIMITS", worker.Limits(cpu_seconds=0.5, megabytes=256))

    assert "took over" in (await world.outcome(task))["result"]


async def test_a_schema_that_cannot_be_applied_is_refused_before_any_step(world):
    unusable = [
        {"type": "strng"},
        {"pattern": "("},
        {"$schema": 5},
        {"properties": {"a": {"$ref": "http://127.0.0.1:9/schema"}}},
        {"items": {"$ref": "#/$defs/missing"}},
        {"$ref": "http://["},
    ]
    async with world.running("visitor"):
        for schema in unusable:
            with pytest.raises(TreadleError, match="not a usable JSON Schema"):
                await submit(world, schema=schema)
        draft_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"a": {}}}
        await submit(
            world, schema=draft_7 | {"properties": {"$ref": {"$ref": "#/definitions/a"}}, "const": {"$ref": "x"}}
        )


@pytest.mark.parametrize("field", ["schema", "metadata"])
@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ({"a": "x" * 50_000}, "over the limit"),
        ({"a": json.loads("[" * 32 + "]" * 32)}, "nested more than 32"),
        ({"a": float("nan")}, "NaN"),
        ({"a": "\ud800"}, "surrogate"),
        (["a"], "dictionary"),
    ],
)
def test_a_schema_and_metadata_are_bounded(field, value, complaint):
    with pytest.raises((ValidationError, TooLarge), match=complaint):
        NewTask(prompt="x", **{field: value})


async def test_a_threads_event_adds_metadata_and_may_not_change_the_workspace_or_schema(world, project):
    options = {"thread": "t", "workspace": str(project), "schema": {"type": "object"}}
    async with world.running("visitor"):
        await submit(world, metadata={"a": 1, "b": 1, "big": "x" * 9000}, **options)
        task = await submit(world, metadata={"b": 2}, **options)
        for other in ({"workspace": str(project.parent)}, {"schema": {}}):
            with pytest.raises(Conflict, match="that it began with"):
                await submit(world, **options | other)
        with pytest.raises(TooLarge, match="metadata"):
            await submit(world, thread="t", metadata={"more": "x" * 9000})

    assert (task["metadata"]["a"], task["metadata"]["b"], len(world.events(task))) == (1, 2, 2)


def test_the_flags_of_run_reach_the_task_and_no_model_sees_metadata(world):
    def cli(*arguments):
        return CliRunner().invoke(treadle, arguments, env=world.env, catch_exceptions=False)

    (schema := world.root / "schema.json").write_bytes(b'\xef\xbb\xbf{\r\n"type": "array"}\r\n')
    world.model.will(say("{}"), say("[]"))
    flags = [
        "--schema",
        str(schema),
        "--attach",
        str(schema),
        "--metadata",
        "ticket=T=1\0",
        "--metadata",
        f'{{"k": ["{KEY}"]}}',
    ]

    task = json.loads((cli("run", "List.", *flags, "--json")).stdout)
    shown = cli("show", task["id"])

    assert (task["result"], task["metadata"]) == ("[]", {"ticket": "T=1\0", "k": ["[redacted]"]})
    assert "ticket" in shown.stdout and "schema.json" in shown.stdout
    assert "ticket" not in json.dumps(world.model.requests[-1].body)
    for flag, value, complaint in [
        ("--attach", str(world.root), "it is a folder"),
        ("--attach", "/dev/zero", "over the limit"),
        ("--attach", str(world.root / "none"), "No such file"),
        ("--schema", "{type: array}", "not JSON"),
        ("--metadata", "ticket", "KEY=VALUE"),
    ]:
        refused = cli("run", "List.", flag, value)
        assert (refused.exit_code, complaint in refused.stderr) == (2, True)


def test_submit_names_a_workspace_from_where_it_is_typed(world, project):
    world.serve()
    chosen, refused = (world.cli("submit", "Go.", "--workspace", folder, "--json") for folder in ("../src/one", "."))
    assert (json.loads(chosen.stdout)["workspace"], refused.returncode) == (str(project), 2)
