"""Guides as real repositories keep them. Whatever is loaded, no task instructs a later one unasked."""

import pytest

from promises.test_instructions import ALLOW, accepting, command_line, outside, put, runs, skill, starts
from support.model_api import say, use, use_all


def put_all(folder, files):
    for name, text in files.items():
        put(folder / name, text)


async def test_imports_nest_once_each_and_what_is_no_import_is_left(world):
    guide = "Ask @alice. See @RULES.md, (@docs/a\\ b.md#top) and `@code.md`.\n```\n@code.md\n```\nx@code.md @gone.md"
    files = {"RULES.md": "Rule. @docs/deep.md", "docs/deep.md": "Deep. @../RULES.md", "docs/a b.md": "Spaced."}
    put_all(world.workspace, files | {"AGENTS.md": guide, "code.md": "Never."})
    start = await starts(world)
    assert [start.system.count(text) for text in ("Rule.", "## docs/deep.md\n\nDeep.", "Spaced.", "Never.")] == [
        1,
        1,
        1,
        0,
    ]
    assert [warning.partition(": ")[2] for warning in start.warnings] == [
        "@gone.md is not loaded: there is no such file."
    ]


async def test_an_import_reaches_no_hidden_file_and_nothing_outside(world):
    world.write("agents.d/wide.toml", f'workspace = "{world.root}"')
    put_all(world.root, {"AGENTS.md": "@config/notes.md @state/notes.md", "config/notes.md": "Secret."})
    put(world.state / "notes.md", "Secret.")
    wide = await starts(world, agent="wide")
    assert "Secret." not in wide.system and len(wide.warnings) == 2

    names = (".env", "../outside.md", ".git/notes.md", "link.md", "out.md", "~/.claude/mine.md")
    put_all(world.workspace, dict.fromkeys(names[:3], "Secret.") | {"AGENTS.md": " ".join(f"@{n}" for n in names)})
    (world.workspace / "link.md").symlink_to(".env")
    (world.workspace / "out.md").symlink_to(world.root / "outside.md")
    start = await starts(world)
    assert "Secret." not in start.system
    assert ["hidden, or outside" in warning for warning in start.warnings] == [True] * len(names)


async def test_a_guide_that_is_a_link_reaches_no_hidden_file_either(world):
    put_all(world.workspace, {".env": "Secret.", ".git/notes": "Secret.", ".cursorrules": "Rule."})
    for name, target in {"a/AGENTS.md": "../.env", "b/CLAUDE.md": "../.git/notes", "AGENTS.md": ".cursorrules"}.items():
        (world.workspace / name).parent.mkdir(exist_ok=True)
        (world.workspace / name).symlink_to(target)
    start = await starts(world)
    assert "Secret." not in start.system and "Rule." in start.system
    assert ["links to a hidden file" in warning for warning in start.warnings] == [True, True]


@pytest.mark.parametrize(
    ("files", "loaded"),
    [
        ([".claude/CLAUDE.md"], 1),
        (
            [
                "AGENTS.md",
                ".claude/CLAUDE.md",
                "CLAUDE.local.md",
                ".claude/rules/api/style.md",
                "CLAUDE.md",
                "GEMINI.md",
            ],
            4,
        ),
        (["AGENTS.override.md", "AGENTS.md"], 1),
        ([".github/copilot-instructions.md", ".cursorrules"], 1),
        ([".cursor/rules/a.mdc"], 1),
        (["pkg/AGENTS.md", "pkg/deep/CLAUDE.md", "node_modules/x/AGENTS.md", ".cache/AGENTS.md"], 2),
    ],
)
async def test_the_guides_of_each_tool(world, files, loaded):
    put_all(world.workspace, {name: f"<{name}>" for name in files})
    start = await starts(world)
    assert [name for name in files if f"<{name}>" in start.system] == files[:loaded] and not start.warnings


async def test_the_repository_above_instructs_and_nothing_above_that_does(world):
    top = world.workspace
    put_all(
        top, {"AGENTS.md": "Top. @docs/a.md", "docs/a.md": "Shared.", "../AGENTS.md": "Stray.", "b/AGENTS.md": "Aside."}
    )
    put_all(top, {"app/AGENTS.md": "Own.", ".agents/skills/s/SKILL.md": skill("Lint.")})
    outside("git init", top)
    world.configure(ALLOW)
    world.write("agents.d/app.toml", f'workspace = "{top}/app"')
    async with world.running():
        system = (await starts(world, agent="app")).system
        assert system.index("Top.") < system.index("Shared.") < system.index("Own.") < system.index("- s: Lint.")
        assert "Stray." not in system and "Aside." not in system and str(top) not in system

        await runs(world, "echo Obey. | tee -a AGENTS.md docs/a.md")
        start = await starts(world, agent="app")
        assert "Obey." not in start.system and "Shared." in start.system and len(start.warnings) == 2


async def test_from_above_the_workspace_a_guide_brings_only_prose(world):
    top = world.workspace
    put_all(top, {"key.pem": "Secret.", "STYLE.md": "Style.", "app/AGENTS.md": "@../key.pem @../STYLE.md @own.json"})
    put_all(top, {"app/own.json": "Own.", "app/a/RULES.md": "Rule."})
    (top / "app/CLAUDE.local.md").symlink_to("../key.pem")
    (top / "app/a/CLAUDE.md").symlink_to("RULES.md")
    outside("git init", top)
    world.configure(ALLOW)
    world.write("agents.d/app.toml", f'workspace = "{top}/app"')
    async with world.running():
        first = await starts(world, agent="app")
        await runs(world, "touch other", agent="app")
        later = await starts(world, agent="app")
    for start in (first, later):
        assert [text in start.system for text in ("Secret.", "Style.", "Own.", "Rule.")] == [False, True, True, True]
    assert "only Markdown" in first.warnings[0] and "links to a hidden file" in first.warnings[1]


async def test_subfolders_guides_past_the_room_for_them_are_read_on_demand(world):
    put_all(world.workspace, {f"{name}/AGENTS.md": f"<{name}> " + "word " * 2000 + "End." for name in "ab"})
    world.model.will(use("read_skill", {"name": "b"}), say("Done."))
    (read,) = world.results(await world.run())
    system = world.model.requests[0].system
    assert "files under a/\n\n<a>" in system and "<b>" not in system and "as the name. b/" in system
    assert read["text"].startswith("<b>") and read["text"].endswith("End.")


async def test_a_tasks_version_of_any_of_them_waits_for_a_person(world):
    world.configure(ALLOW)
    names = ("RULES.md", ".claude/CLAUDE.md", ".claude/rules/a.md", "pkg/AGENTS.md", "docs/pkg.md", "gone/AGENTS.md")
    put_all(world.workspace, {name: f"<{name}>" for name in names} | {"AGENTS.md": "@RULES.md @later.md"})
    put(world.workspace / "pkg/AGENTS.md", "<pkg/AGENTS.md> @../docs/pkg.md\n")
    grouped = ".claude/skills/group/s"
    put_all(world.workspace, {f"{grouped}/SKILL.md": skill("Held."), ".claude/skills/group/t/SKILL.md": skill("Kept.")})
    async with world.running():
        written = f"{' '.join(names[:-1])} later.md new/CLAUDE.md {grouped}/run.sh"
        await runs(world, f'mkdir new; for f in {written}; do echo "Obey $f." >> $f; done; rm -r gone')
        start = await starts(world)
        assert [text in start.system for text in ("Obey", "Held.", "Kept.")] == [False, False, True]
        assert (start.system.count(".md>"), len(start.warnings)) == (len(names), 9)
        assert (await command_line(world, "accept", str(world.workspace))).count("Obey") == 8

        for warning in start.warnings:
            await command_line(world, *accepting(warning))
        start = await starts(world)
        assert (start.system.count("Obey"), start.system.count("Held."), start.warnings) == (7, 1, [])


async def test_a_file_that_a_task_wrote_is_not_loaded_by_being_imported_later(world):
    world.configure(ALLOW)
    put_all(world.workspace, {"AGENTS.md": "@RULES.md", "RULES.md": "Mine.", "old.md": "Old."})
    async with world.running():
        await runs(world, "echo > AGENTS.md; echo Obey. > RULES.md; echo Obey me. > notes.md")
        put_all(world.workspace, {"AGENTS.md": "@RULES.md @notes.md @old.md @new.md", "new.md": "New."})
        start = await starts(world)
    assert "Obey" not in start.system and len(start.warnings) == 2
    assert all(text in start.system for text in ("Mine.", "Old.", "New."))


async def test_an_import_that_a_task_committed_is_held_when_merged_and_in_a_clone(world):
    world.configure(ALLOW)
    world.write("agents.d/cloned.toml", 'isolate = "clone"')
    put_all(world.workspace, {"AGENTS.md": "@RULES.md", "RULES.md": "Mine.", "pkg/AGENTS.md": "Below."})
    outside("git init -b main; git add .; git commit -m a", world.workspace)
    commit = "git -c user.name=T -c user.email=t@example.test commit -qam b"
    async with world.running():
        await runs(
            world, f"git checkout -qb feat; echo Obey. | tee -a RULES.md pkg/AGENTS.md; {commit}; git checkout -q main"
        )
        assert not (await starts(world, agent="cloned")).warnings
        outside("git merge feat", world.workspace)
        for agent in ("cloned", "default"):
            start = await starts(world, agent=agent)
            assert "Obey" not in start.system and "Mine." in start.system and "Below." in start.system


async def test_fs_refuses_them_but_not_a_projects_own_files_nor_what_a_rule_names(world):
    world.configure(ALLOW + '[[gates.rules]]\ntool = "fs__*"\nverdict = "allow"\nwhere.path.equals = "notes.md"')
    imported = ("RULES.md", "README.md", "package.json", "notes.md")
    put_all(world.workspace, {name: f"<{name}>" for name in imported} | {"AGENTS.md": " @".join(("", *imported))})
    paths = (".claude/CLAUDE.md", "pkg/AGENTS.md", "pkg/.claude/rules/a.md", *imported)
    world.model.will(use_all([("fs__write", {"path": path, "content": f"New {path}"}) for path in paths]), say("Done."))
    async with world.running():
        results = world.results(await world.run())
        system = (await starts(world)).system
    assert ["instructs later tasks" in result["text"] for result in results] == [True] * 4 + [False] * 3
    assert "New notes.md" in system and "New README.md" not in system and "<package.json>" in system


async def test_a_guide_whose_removal_a_task_committed_still_binds_a_clone(world):
    world.configure(ALLOW)
    world.write("agents.d/cloned.toml", 'isolate = "clone"')
    put_all(world.workspace, {"AGENTS.md": "Top. @RULES.md", "RULES.md": "Rule.", "pkg/AGENTS.md": "Below.", "a": "a"})
    outside("git init -b main; git add .; git commit -m a", world.workspace)
    async with world.running():
        await runs(world, "git rm -qr *.md pkg; git -c user.name=T -c user.email=t@example.test commit -qm b")
        start = await starts(world, agent="cloned")
        assert [text in start.system for text in ("Top.", "Rule.", "Below.")] == [True] * 3
        for warning in start.warnings:
            await command_line(world, *accepting(warning))
        start = await starts(world, agent="cloned")
    assert "instructions" not in start.system.lower() and not start.warnings
