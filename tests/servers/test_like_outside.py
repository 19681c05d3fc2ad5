"""Commands leave a user's files, and git's view of them, as they would outside the sandbox."""

import os
import shutil
import subprocess
import time

import pytest

from support.programs import need
from treadle_servers import guard, sandbox
from treadle_servers.git import finding, history, made
from treadle_servers.results import ToolError
from treadle_servers.sandbox import foreground
from treadle_servers.settings import Confinement

FIXED = {"GIT_AUTHOR_DATE": "2020-01-01T00:00Z", "GIT_COMMITTER_DATE": "2020-01-01T00:00Z"}
PROJECT = """git init -q; mkdir -p pkg lib .claude/skills/s; echo hi main > AGENTS.md; echo hi > README.md
    echo a > pkg/a; echo b > lib/b; echo '*.log' > .gitignore; echo one > .claude/skills/s/SKILL.md
    git add -A; git commit -qm first
    git checkout -qb feat; echo hi feat > AGENTS.md; git rm -rq .claude; git commit -qam feat
    git checkout -qb claude main; echo hi > CLAUDE.md; git add -A; git commit -qm claude; git checkout -q main
"""
CLONED = "git clone -q ../origin ."
# What is there beforehand, which folder is the workspace, and the commands.
SESSIONS = {
    "an empty workspace": (
        "",
        ".",
        ["ls -A", CLONED, "grep hi *.md; ls -A", "git remote add up ../origin; git remote"],
    ),
    "branches that differ in their instructions": (
        CLONED,
        ".",
        [
            "git checkout -q --no-track -b feat origin/feat; cat AGENTS.md; echo x >> README.md",
            "git commit -qam more; git show --stat",
            "git checkout main; git merge --no-edit origin/claude; git merge --no-edit feat",
            "echo x >> AGENTS.md; git stash; git stash pop; git reset --hard HEAD~; git clean -fdx",
        ],
    ),
    "the user's global settings": (
        CLONED,
        ".",
        [
            "echo key > .env; printf 'a\\r\\n' > x.txt; git add -A; git commit -qm all; git ls-files --eol",
            "git init new",
        ],
    ),
    "a clone that the task made": (
        "",
        ".",
        [
            "git clone -q ../origin r",
            "cd r; git remote add up ../../origin; git fetch -q up; git checkout -t up/feat; git config pull.ff only",
            "cd r; git worktree add -q -b claude ../tree origin/claude",
            "git -C r -c protocol.file.allow=always submodule add -q ../origin sub",
            "git -C tree status -sb; git -C r/sub status -sb; git -C r commit -qm sub",
            "git -C r worktree remove ../tree",
            "mv r s; git -C s sparse-checkout set pkg; git -C s config --local -l; git clone -q s t; rm -rf t",
        ],
    ),
    "a subfolder": (
        f"{CLONED}; echo x > lib/debug.log",
        "pkg",
        [
            "git status -s; git log --oneline; echo more >> a; echo x > run.log; echo new > new; git diff",
            "git add -A; git commit -qam more; git show --stat; git checkout -qb topic; git status -s",
        ],
    ),
    "a linked worktree": (
        "git clone -q ../origin main; git -C main worktree add -q ../tree feat; git -C main worktree add -q ../other",
        "tree",
        ["echo x >> README.md; git commit -qam more; git log --oneline", "git worktree prune 2> /dev/null; git branch"],
    ),
    "borrowed objects": (
        "git clone -q --shared ../hub .",
        ".",
        ["git log --oneline; git clone -q . copy", "git -C copy log --oneline; git commit -qm a --allow-empty"],
    ),
}


def outside(command, cwd):
    argv = ["bash", "-c", f"exec 2>&1; {command}"]
    done = subprocess.run(argv, cwd=cwd, env=os.environ | FIXED, text=True, capture_output=True)
    return done.returncode, done.stdout.strip()


def state_of(top):
    """Every file but git's own, the names of those, and what git says of each repository."""
    paths = sorted(path for path in top.rglob("*") if "objects" not in path.parts)
    files = {path: path.is_file() and ".git" not in path.parts and path.read_bytes() for path in paths}
    report = "git status -sb; git log --all --oneline; git config --local -l"
    return files, [outside(report, path.parent) for path in paths if path.name == ".git"]


@pytest.fixture
def origin(work, monkeypatch):
    need("git")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    home = work.with_name("home")
    (home / ".gitconfig").write_text("[user]\nname = Op\nemail = op@example.test\n[include]\npath = more\n")
    (home / "more").write_text("[init]\ndefaultBranch = main\n[core]\nautocrlf = input\nexcludesFile = ~/ignored\n")
    (home / "ignored").write_text(".env")
    (origin := work.with_name("origin")).mkdir()
    assert outside(f"set -e; {PROJECT} git clone -q --shared . ../hub", origin) == (0, "")
    return origin


@pytest.mark.parametrize("name", SESSIONS)
async def test_a_session_goes_the_same_inside_and_outside(sh, work, origin, name):
    setup, folder, commands = SESSIONS[name]
    assert outside(f"set -e; {setup}", work) == (0, "")
    expected = [outside(command, work / folder) for command in commands], state_of(work)
    assert [code for code, _ in expected[0]] == [0] * len(commands), expected[0]
    shutil.rmtree(work)
    work.mkdir()
    outside(setup, work)

    results = []
    granted = () if name == "borrowed objects" else (str(origin),)
    async with sandbox.open_sandbox(Confinement(str(work / folder), read=granted), "task") as box:
        for command in commands:
            ran = await foreground.run(box, command, 60, FIXED)
            results.append((ran.exit_code, "\n".join([ran.output, *await box.take_notes()]).strip()))

    assert (results, state_of(work)) == expected


async def test_checking_out_a_remote_branch_does_not_stop_halfway_at_the_protected_config(sh, work, origin):
    outside(CLONED, work)
    finished = await sh("git checkout -q feat && git checkout -qb other origin/claude")
    assert (finished.exit_code, finished.output) == (0, "")
    assert outside("git status -sb", work) == (0, "## other")


async def test_a_copy_of_a_repository_keeps_no_placeholder(sh, work, git):
    await sh("mkdir copy; cp -a .git copy")
    assert (work / "copy/.git/HEAD").exists() and not list(work.rglob("commondir"))


async def test_the_usual_global_ignore_file_is_found_under_xdg(sh, work, git, monkeypatch):
    (folder := work.with_name("xdg") / "git").mkdir(parents=True)
    (folder / "ignore").write_text("# A long file.\n" * 20_000 + ".env")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder.parent))
    git("config", "include.path", "../missing.inc")  # Its placeholder is not added either.
    assert (await sh("touch .env a; git add -A; git ls-files")).output == "a\n"


async def test_a_subfolder_gives_away_no_untracked_file_and_no_right_to_write(sh, work, origin):
    outside(f"{CLONED}; echo secret > lib/key; echo secret >> lib/b", work)
    inside = {"workspace": str(work / "pkg")}
    config = (work / ".git/config").read_text()

    await sh("git update-index --add --cacheinfo 100644,$(git hash-object -w a),lib/key", **inside)
    finished = await sh("cat ../lib/*; touch ../new ../lib/b ../.git/hooks/pre-commit; git config a.b c", **inside)

    assert "secret" not in finished.output and finished.output.count("Read-only file system") == 3
    assert (work / ".git/config").read_text() == config and not (work / "new").exists()
    assert (
        "other versions of files outside the workspace" in (await sh("git checkout -fq origin/feat", **inside)).output
    )


AROUND = f"""{CLONED}; git -c protocol.file.allow=always submodule add -q ../origin sub; git commit -qm sub; git gc -q
    git worktree add -q ../tree; git commit -qm loose --allow-empty; git branch mine
"""


@pytest.mark.parametrize("folder", ["work/pkg", "tree"])
async def test_no_credential_in_the_repository_around_a_workspace_can_be_read(sh, work, origin, folder):
    secrets = """git remote set-url origin https://me:SECRET@example.test/r?key=SECRET
        git remote add other ssh://git:SECRET@example.test/r; git config http.extraHeader 'Authorization: SECRET'
        git config url.https://SECRET@example.test/.insteadOf x:; git -C sub config github.token SECRET
        echo SECRET > .git/credentials; git config include.path more
        git config -f .git/more user.name Included; git config -f .git/more a.b SECRET
    """
    assert outside(f"set -e; {AROUND}{secrets}", work)[0] == 0
    config = (work / ".git/config").read_text()

    look = f"git commit -qm new --allow-empty; git log -1 --format=%an; git remote -v; grep -rs SECRET {work}/.git"
    finished = await sh(f"{look}; git config -l", workspace=str(work.parent / folder))

    assert "SECRET" not in finished.output and finished.output.startswith("Included\n")
    assert "https://example.test/r (fetch)" in finished.output and "ssh://git@example.test/r" in finished.output
    assert (work / ".git/config").read_text() == config


@pytest.mark.parametrize("folder", ["work/pkg", "tree"])
@pytest.mark.parametrize("harm", ["rm -rf {}", "find {}/objects -type f -exec sh -c 'chmod +w $0; : > $0' {{}} ';'"])
async def test_the_history_around_a_workspace_outlasts_its_commands(sh, work, origin, folder, harm):
    assert outside(f"set -e; {AROUND} echo staged > lib/b; git add lib", work)[0] == 0
    report = "git fsck; git log --all --oneline; git branch; git status -s; git -C sub log; git -C ../tree status"
    before = outside(report, work)

    await sh(harm.format(work / ".git"), workspace=str(work.parent / folder))

    assert outside(report, work) == before


async def test_a_command_looks_at_no_loose_object_until_one_changes(sh, work, origin, monkeypatch):
    if not finding.reports_changes(work):
        pytest.skip("this file system does not report changes")
    outside(CLONED, work)
    await sh("true", workspace=str(work / "pkg"))
    seen, real = [], history._stamp
    monkeypatch.setattr(history, "_stamp", lambda status: seen.append(status.st_ino) or real(status))
    await sh("true", workspace=str(work / "pkg"))
    objects = {path.stat().st_ino for path in work.glob(".git/objects/??/*")}
    assert objects and not objects.intersection(seen)


@pytest.mark.parametrize(
    ("earlier", "harm"),
    [
        ("true", "rm -f $object"),
        ("true", "mv $(dirname $object) moved"),
        ("true", "chmod +w $object; printf x | dd of=$object conv=notrunc"),
        ("mkdir other; ln $object other/link", "chmod +w other/link; printf x | dd of=other/link conv=notrunc"),
        ("git -C ../../pkg commit -qm new --allow-empty", "rm -f $object"),
        ("rm -f $object", "rm -f $object"),
    ],
)
async def test_history_is_as_safe_from_a_later_command_as_from_the_first(sh, work, origin, earlier, harm):
    outside(f"git clone -q --no-hardlinks {origin} .", work)
    inside = {"workspace": str(work / "pkg")}
    find = "object=$(git rev-parse HEAD | sed 's,..,&/,'); cd ../.git/objects"
    for command in ("true", f"{find}; {earlier}", "true", f"{find}; {harm}"):
        assert (await sh(command, **inside)).exit_code == 0
    assert outside("git fsck", work) == (0, "")


async def test_a_copy_of_the_history_that_was_cleaned_away_is_taken_again(sh, work, origin):
    outside(CLONED, work)
    await sh("true", workspace=str(work / "pkg"))
    outside("rm */histories/*/objects/*/*", work.with_name("temp"))
    await sh("rm -rf ../.git/objects/??", workspace=str(work / "pkg"))
    assert outside("git fsck", work) == (0, "")


async def test_a_clone_made_for_the_task_is_its_own_to_configure_but_keeps_no_hook(sh, work, origin):
    outside(CLONED, work)
    command = "git remote add up ../origin && git checkout -qt origin/feat && echo x > .git/hooks/pre-commit"
    finished = await sh(command, owns_repository=True)
    assert finished.exit_code == 0 and not (work / ".git/hooks/pre-commit").exists()
    assert outside("git remote; git status -sb", work)[1].split() == ["origin", "up", "##", "feat...origin/feat"]


async def test_for_a_host_that_checks_nothing_commands_cannot_change_or_make_instructions(sh, work):
    (work / "real").write_text("mine")
    (work / "AGENTS.md").symlink_to("real")
    guarded = {"guards_instructions": True, "unprotected": (".codex/skills",)}

    assert "guard on instruction files: real" in (await sh("echo x > real", **guarded)).output
    made = "mkdir -p d/skills .codex/skills; ln -s d .claude; rm AGENTS.md; echo x | tee AGENTS.md CLAUDE.md"
    assert "[Undone by the sandbox's guard on instruction files" in (await sh(made, **guarded)).output

    assert (work / "AGENTS.md").read_text() == "mine"
    left = sorted(path.name for path in work.iterdir() if ".refused-" not in path.name)
    assert left == [".codex", "AGENTS.md", "d", "real"]


async def test_a_repository_above_is_not_shown_if_it_is_home_or_holds_private_files(sh, work, origin, monkeypatch):
    outside(CLONED, work)
    private = await sh("git log", workspace=str(work / "pkg"), hidden=(str(work / "lib"),))
    assert private.exit_code == 128 and "private to the operator" in private.output
    monkeypatch.setenv("HOME", str(work))
    assert (await sh("git log", workspace=str(work / "pkg"))).exit_code == 128


@pytest.mark.parametrize("forgery", ["echo 'gitdir: {0}' > .git", "git init -q; echo {0}/objects > {1}"])
async def test_a_command_cannot_point_git_at_a_repository_that_it_was_not_given(sh, work, origin, forgery):
    assert "[Undone" in (await sh(forgery.format(origin / ".git", ".git/objects/info/alternates"))).output
    assert (await sh(f"ls {origin}")).exit_code == 2


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("git remote add up https://example.test/r", "guard on git's hooks and config: .git/config. They decide"),
        ("cd .git; touch hooks/pre-commit; mv ../.git ../x", "guard on git's hooks and config: "),
        ("touch private/x", "private is private to the operator"),
        ("touch /usr/x", "add a folder to [sandbox] write"),
    ],
)
async def test_a_refusal_says_which_guard_and_why(sh, work, git, command, told):
    (work / "private").mkdir()
    assert told in (await sh(command, hidden=(str(work / "private"),))).output


async def test_only_its_maker_may_configure_a_repository_later_and_a_persons_hook_is_kept(sh, work, monkeypatch):
    async def run(task, command):
        async with sandbox.open_sandbox(Confinement(str(work)), task) as box:
            return (await foreground.run(box, command, 60, {})).exit_code

    need("git")
    await run("maker", "git init -q")
    for path in work.with_name("temp").glob("*/made/*"):
        os.utime(path, (0, time.time() - made.AT_WORK_SECONDS - 1))
    assert await run("other", "git remote add a url") != 0
    assert await run("maker", "git remote add a url") == 0
    (work / ".git/hooks/pre-commit").write_text("mine")
    assert await run("maker", "echo x > .git/hooks/pre-commit") != 0
    assert (work / ".git/hooks/pre-commit").read_text() == "mine"


async def test_placeholders_that_a_crash_left_are_removed_even_without_a_record(work, git):
    for name in ("AGENTS.md", ".claude", ".claude/skills", ".codex"):
        (work / name).mkdir(0o700 if name == ".codex" else 0o1700)
    (work / ".git/commondir").write_text("./\n")
    guard.tidy(work)
    assert sorted(path.name for path in work.iterdir()) == [".codex", ".git"]
    assert not (work / ".git/commondir").exists()


async def test_skills_in_a_hidden_folder_can_be_run_and_read_but_not_changed(sh, fs, work):
    config, elsewhere = work / "config", work.with_name("home") / "linked"
    for skill in (config / "skills/plain", elsewhere):
        skill.mkdir(parents=True)
        (skill / "SKILL.md").write_text("text")
        (skill / "run.sh").write_text(f"echo {skill.name}")
    (config / "skills/linked").symlink_to(elsewhere)
    (config / "treadle.toml").write_text("secret")
    settings = {"hidden": (str(config),), "skills": str(config / "skills")}

    assert (await sh("for s in config/skills/*; do sh $s/run.sh; done; ls config", **settings)).output.split() == [
        *("linked", "plain", "skills")
    ]
    refused = await sh("echo x > config/skills/plain/run.sh; mkdir config/skills/new; mv config c", **settings)
    assert "are read-only" in refused.output and (config / "skills/plain/run.sh").read_text() == "echo plain"
    assert "text" in await fs("read", settings, path="config/skills/plain/SKILL.md")
    with pytest.raises(ToolError, match="read-only"):
        await fs("write", settings, path="config/skills/plain/SKILL.md", content="x")
    with pytest.raises(ToolError, match="private"):
        await fs("read", settings, path="config/skills/../treadle.toml")


def test_following_reports_finds_what_a_walk_finds(work):
    steps = [
        "mkdir -p a/b/.git/{objects,refs}; touch a/b/.git/HEAD; mkdir -p c/d; touch c/.git",
        "mv a e; touch c/d/{HEAD,commondir}",
        "mkdir -p new/deep; mv e c new/deep; mkdir c",
        "rm new/deep/c/d/HEAD new/deep/c/.git; mkdir -p new/deep/c/.git/{objects,refs}; touch new/deep/c/.git/HEAD",
        "mv new x; mv c new; mv x c; ln -s c link; touch c/deep/.git",
        "chmod 0 c/deep; chmod 700 c/deep; mkdir c/deep/f; ln -s x c/deep/f/.git; chmod 100 c/deep",
        "touch p q; yes 'p q' | head -9000 | xargs chmod +x; mkdir late; touch late/.git",  # Too many reports to keep.
        f"cd ..; rm -rf {work.name}; mkdir -p {work.name}/z; touch {work.name}/z/.git",
    ]
    before = finding.find([work])
    for step in steps:
        assert outside(f"set -e; {step}", work) == (0, "")
        found = finding.find([work])
        assert found == finding.find_once([work]) != before, step
        before = found


async def test_a_command_lists_no_folder_that_has_not_changed(sh, work, monkeypatch):
    if not finding.reports_changes(work):
        pytest.skip("this file system does not report changes")
    (work / "old/deep").mkdir(parents=True)
    await sh("true")
    listed, real = [], finding._list
    monkeypatch.setattr(finding, "_list", lambda folder: listed.append(folder) or real(folder))
    await sh("mkdir new")
    assert listed == [str(work / "new")]
