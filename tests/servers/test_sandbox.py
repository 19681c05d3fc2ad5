import shlex
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from support.programs import need
from treadle_servers import sandbox
from treadle_servers.processes import capture, minimal_env
from treadle_servers.settings import SETTINGS_VARIABLE, Confinement


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def make_venv(path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    (next(path.glob("lib/*/site-packages")) / "installed.py").write_text("print('imported')")


async def test_only_the_workspace_and_granted_folders_are_there(sh, work):
    for name in ("home", "docs", "out", "other"):
        work.with_name(name).mkdir(exist_ok=True)
        (work.with_name(name) / "f").write_text(f"{name}-text\n")
    script = "cat ~/f ../*/f; for d in . ~ ../docs ../out ../other; do echo x > $d/made; done; test -w /usr || echo ro"
    output = (await sh(script, read=(str(work.with_name("docs")),), write=(str(work.with_name("out")),))).output
    assert [line for line in output.splitlines() if line.endswith(("-text", "ro"))] == ["docs-text", "out-text", "ro"]
    assert sorted(path.parent.name for path in work.parent.glob("*/made")) == ["out", "work"]
    assert tree(work) == ["made"]


async def test_there_are_no_capabilities_keys_or_settings(sh, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "dummy")
    monkeypatch.setenv(SETTINGS_VARIABLE, "dummy")
    output = (await sh("grep CapEff /proc/self/status; env; cat /proc/self/oom_score_adj")).output
    assert "CapEff:\t0000000000000000" in output and output.endswith("\n1000\n")
    assert "dummy" not in output


async def test_a_command_cannot_make_namespaces_of_its_own(sh):
    assert "unshare failed" in (await sh(f"{need('unshare')} --user true")).output


async def test_the_network_is_off_unless_granted(sh):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        command = f"echo > /dev/tcp/127.0.0.1/{ours.getsockname()[1]}"
        assert [(await sh(command, network=network)).exit_code for network in (False, True)] == [1, 0]


async def test_even_a_new_session_ends_with_the_command(sh, sleeper):
    finished = await sh(f"setsid sh -c 'touch up; exec {sleeper.command}' & until [ -e up ]; do :; done; echo ok")
    assert (finished.exit_code, finished.output, sleeper.alive()) == (0, "ok\n", [])


async def test_a_command_that_takes_too_much_memory_fails_alone(sh, work):
    make_venv(work / ".venv")
    finished = await sh("ulimit -Hu; python -c 'bytearray(600_000_000)'", memory_mb=256, processes=1500)
    assert finished.exit_code == 1 and finished.output.startswith("1500\n") and "MemoryError" in finished.output


async def test_node_runs_under_the_limits(sh):
    node = Path(need("node")).resolve()
    script = f"{node} -e 'new WebAssembly.Memory({{initial: 1}}); console.log(6 * 7)'"
    assert (await sh(script, read=(str(node.parent.parent),), memory_mb=2048)).output == "42\n"


async def test_hidden_paths_cannot_be_read_made_or_moved_away(sh, work):
    (state := work / "var/state").mkdir(parents=True)
    (state / "db").write_text("secret")
    (work / "token").write_text("secret")
    hidden = tuple(str(work / name) for name in ("var/state", "var/state/s.sock", "token", "etc/config"))
    script = """grep -r secret .; ls var/state; mv var v; mv var/state s; mv token t; mv etc e; rm -rf var token etc
        mkdir -p etc/config; echo x > etc/config/treadle.toml; echo x > var/state/db; echo x > token"""
    assert "secret" not in (await sh(script, hidden=hidden)).output
    assert set(tree(work)) - {"s"} == {"token", "var", "var/state", "var/state/db"}  # mv copies the empty mask.
    assert (state / "db").read_text() == (work / "token").read_text() == "secret"


async def test_a_hidden_socket_cannot_be_reached_even_in_a_granted_folder(sh, work, monkeypatch):
    make_venv(work / ".venv")
    (run := work.with_name("run")).mkdir()
    monkeypatch.chdir(run)
    with socket.socket(socket.AF_UNIX) as ours:
        ours.bind("s")
        ours.listen()
        command = "cd ../run; python -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"s\")'"
        assert (await sh(command, read=(str(run),))).exit_code == 0
        assert (await sh(command, read=(str(run),), hidden=(str(run / "s"),))).exit_code == 1


async def test_a_workspace_inside_a_hidden_folder_is_usable(sh, work):
    work.with_name("db").write_text("secret")
    finished = await sh("echo x > f; ls ..", hidden=(str(work.parent),), read=(str(work.parent.parent),))
    assert (finished.output, tree(work)) == ("work\n", ["f"])


async def test_a_granted_folder_cannot_be_swapped_for_a_link(sh, work):
    (work.with_name("home") / "f").write_text("secret")
    await sh("ln -s ../home cache", write=(str(work / "cache"),))
    assert "secret" not in (await sh("cat cache/f", write=(str(work / "cache"),))).output


async def test_a_protected_link_is_put_back_and_its_target_kept(sh, work, git):
    (work / "tools").mkdir()
    (work / "tools/kept.inc").write_text("# kept")
    (work / "more.inc").symlink_to("tools/kept.inc")
    git("config", "include.path", "../more.inc")
    finished = await sh("echo x > tools/kept.inc; mv tools t; rm more.inc; echo x > more.inc; echo x > tools/other")
    assert (work / "more.inc").read_text() == "# kept" and (work / "tools/other").exists()
    assert "[Undone by the sandbox's guard on git's hooks and config" in finished.output


async def test_a_program_that_outlives_tasks_changes_only_the_instructions_that_are_named(sh, work):
    (work / ".claude/skills/mine").mkdir(parents=True)
    for name in ("AGENTS.md", "CLAUDE.md"):
        (work / name).touch()
    script = "for f in AGENTS.md CLAUDE.md .claude/skills/mine/s .claude/skills/other; do echo x > $f; done"
    argv = sandbox.wrap(Confinement(str(work), unprotected=("AGENTS.md", ".claude/skills/mine")), ["sh", "-c", script])
    await capture(argv, env=minimal_env(), cwd="/", timeout_seconds=60)
    written = [name for name in tree(work) if (work / name).is_file() and (work / name).read_text()]
    assert written == [".claude/skills/mine/s", "AGENTS.md"]


async def test_everyday_git_works_and_sees_no_placeholder(sh, work, git):
    script = """set -e; git checkout -qb fix; echo a > a; git add -A; git commit -qm fix
        echo b > b; git stash -qu; git clean -fdq; git status --short"""
    finished = await sh(script)
    assert (finished.exit_code, finished.output) == (0, "")
    assert git("show", "--name-only", "--format=%D").split() == ["HEAD", "->", "fix", "a"]
    assert sorted(path.name for path in work.iterdir()) == [".git", "a"]
    assert not (work / ".git/commondir").exists()


async def test_the_operator_can_clone_and_use_submodules_while_a_command_runs(sh, work, git, until):
    git("clone", "-q", ".", "../library")
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(work.with_name("library")), "lib")
    git("commit", "-qm", "submodule")
    async with anyio.create_task_group() as group:
        commit = "git -C lib commit -qm inside --allow-empty"
        group.start_soon(sh, f"{commit}; touch .git/up; until [ -e .git/go ]; do sleep 0.02; done")
        await until((work / ".git/up").exists)
        git("clone", "-q", ".", "../copy")
        status = git("status", "--short")
        (work / ".git/go").touch()
    assert status == " M lib\n" and (work.with_name("copy") / ".gitmodules").exists()


# Each plants something that makes git run `mark` when the operator next commits in the folder named.
PLANT = """mark=$PWD/mark; printf '#!/bin/sh\\ntouch %s\\n' "$PWD/ran" > mark; chmod +x mark
    hook() { mkdir -p "$1"; cp "$mark" "$1/pre-commit"; }
    config() { printf '[core]\\nfsmonitor = %s\\n' "$mark" >> "$1"; }
"""
ROUTES = {
    "a hook": ("hook .git/hooks", "."),
    "the config": ("config .git/config", "."),
    "the hooks path": ("hook sub/githooks", "sub"),
    "an included file": ("config more.inc", "."),
    "a script that a hook links to": ("cp mark linked-hook", "."),
    "renaming .git": ("cp -a .git new; hook new/hooks; mv .git old && mv new .git", "."),
    "commondir": ("cp -a .git c; rm c/HEAD c/commondir; hook c/hooks; echo ../c > .git/commondir", "."),
    "a worktree's config": ("config .git/worktrees/tree/config.worktree", "tree"),
    "a module's hooks": ("hook .git/modules/mod/hooks", "mod"),
    "a .git file": ("git init -q e; hook e/.git/hooks; echo 'gitdir: ../e/.git' > mod/.git", "mod"),
    "a new .git file": ("git init -q --separate-git-dir g new; hook g/hooks", "new"),
    "a new repository": ("git init -q new; hook new/.git/hooks; config new/.git/config", "new"),
    "one in another's hooks": (
        "git init -q n; git init -q n/.git/hooks/m; hook n/.git/hooks/m/.git/hooks",
        "n/.git/h*/m",
    ),
    "a new worktree's config": ("git worktree add -q new; config .git/worktrees/new/config.worktree", "new"),
    "a new worktree's hooks path": (
        "git -C sub fetch -q .. main; git -C sub worktree add -q ../new FETCH_HEAD; hook new/githooks",
        "new",
    ),
    "a new commondir": (
        "git init -q new; cp -a new/.git c; rm c/HEAD; hook c/hooks; echo ../../c > new/.git/commondir",
        "new",
    ),
    "one behind chmod": ("git init -q new; hook new/.git/hooks; chmod 311 new/.git/hooks new/.git new", "new"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("sandboxed", [True, False], ids=["is stopped", "works without the sandbox"])
async def test_a_way_to_make_git_run_code_later(sh, work, git, route, sandboxed):
    git("config", "extensions.worktreeConfig", "true")
    git("config", "include.path", "../more.inc")
    (work / ".git/hooks/post-commit").symlink_to("../../linked-hook")
    git("worktree", "add", "-q", "tree")
    (work / ".git/modules").mkdir()
    git("init", "-q", "--separate-git-dir", ".git/modules/mod", "mod")
    git("init", "-q", "sub")
    git("config", "core.hooksPath", "githooks", cwd=work / "sub")
    script, where = ROUTES[route]

    await sh(PLANT + script, sandbox=sandboxed)

    git("commit", "-q", "--allow-empty", "-m", "later", cwd=work if where == "." else next(work.glob(where)))
    assert (work / "ran").exists() != sandboxed


async def test_a_repository_made_by_a_command_stays_usable(sh, work):
    need("git")
    first = await sh("git init -q . && git remote add origin https://example.test/r && git commit -qm a --allow-empty")
    assert (first.exit_code, first.output) == (0, "")
    assert (await sh("git remote; git log --format=%s")).output == "origin\na\n"


async def test_a_command_that_ends_does_not_unprotect_one_that_still_runs(sh, work, git, until):
    async with anyio.create_task_group() as group:
        wait = "touch up; until [ -e go ]; do sleep 0.02; done"
        group.start_soon(sh, f"git init -q n; {wait}; echo x > .git/commondir; git -C n config alias.x '!x'")
        await until((work / "up").exists)
        await sh("true")
        (work / "go").touch()
    assert not (work / ".git/commondir").exists()
    assert "alias" not in (work / "n/.git/config").read_text()


async def test_after_a_crash_the_next_command_does_the_checks(sh, work, sleeper, until):
    need("git")
    command = f"git init -q n; git -C n config alias.x '!x'; {sleeper.command}"
    call = f"anyio.run(run_command, Confinement({str(work)!r}), {command!r}, 99)"
    imports = "import anyio; from treadle_servers.sandbox import run_command, Confinement"
    with subprocess.Popen([sys.executable, "-c", f"{imports}; {call}"]) as server:
        await until(sleeper.alive)
        server.kill()
    await until(lambda: not sleeper.alive())
    await sh("true")
    assert "alias" not in (work / "n/.git/config").read_text()
    assert [path.name for path in work.iterdir()] == ["n"]


@pytest.mark.parametrize("linked", [False, True])
async def test_the_virtualenv_works(sh, work, linked):
    make_venv(venv := work.with_name("home") / "env" if linked else work / ".venv")
    (venv / "notes").write_text("secret")
    if linked:
        (work / ".venv").symlink_to(venv)
    finished = await sh("python -c 'import ssl, installed'; test -e .venv/notes")
    assert (finished.output, finished.exit_code) == ("imported\n", int(linked))


async def test_an_interpreter_under_home_is_shown_and_its_neighbours_are_not(sh, work):
    prefix = work.with_name("home") / ".local"
    for name, text in {"bin/python3.12": "#!/bin/sh\necho ran", "lib/python3.12/os.py": "", "share/key": ""}.items():
        (prefix / name).parent.mkdir(parents=True)
        (prefix / name).write_text(text)
        (prefix / name).chmod(0o755)
    prefix.with_name("current").symlink_to(".local")
    await sh("mkdir -p .venv/bin; echo home = $HOME/current/bin > .venv/pyvenv.cfg")
    await sh("ln -s ~/current/bin/python3.12 .venv/bin/python")
    assert (await sh("python; ls ~/.local")).output == "ran\nbin\nlib\n"


@pytest.mark.parametrize(
    "forgery",
    [
        "ln -s {0} .venv",
        "mkdir -p .venv/bin; echo home = {0}/bin > .venv/pyvenv.cfg; ln -s {0}/bin/python .venv/bin/python",
        "mkdir .venv; echo home = / > .venv/pyvenv.cfg; ln -s {0}/lib .venv/lib; ln -s {0}/bin .venv/bin",
        "mkdir -p .venv p/bin; echo home = $PWD/p/bin > .venv/pyvenv.cfg; cp /bin/true p/bin/python3; "
        "mkdir -p p/lib/python3; touch p/lib/python3/os.py; ln -s {0}/lib p/include",
    ],
)
async def test_a_forged_virtualenv_exposes_nothing(sh, work, forgery):
    private = work.with_name("home") / "private"
    for name in ("bin/python", "lib/key"):
        (private / name).parent.mkdir(parents=True)
        (private / name).touch(0o755)
    assert (await sh(forgery.format(shlex.quote(str(private))))).exit_code == 0
    assert (await sh("ls -A ~")).output == ""


async def test_wrap_confines_another_program(sh, work):
    (work / "AGENTS.md").write_text("kept")
    argv = sandbox.wrap(Confinement(str(work)), ["sh", "-c", "echo x > AGENTS.md; cat > made"])
    await capture(argv, env=minimal_env(), cwd="/", timeout_seconds=60, stdin=b"fed")
    assert {path.name: path.read_text() for path in work.iterdir()} == {"AGENTS.md": "kept", "made": "fed"}


async def test_without_bubblewrap_only_an_approved_command_runs(work, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(work))
        problem = sandbox.problem.__wrapped__()
    monkeypatch.setattr(sandbox, "problem", lambda: problem)
    refused = await sandbox.run_command(Confinement(str(work)), "touch a", 60)
    await sandbox.run_command(Confinement(str(work), approved_unsandboxed=True), "touch b", 60)
    assert refused.exit_code is None and "install bubblewrap" in refused.output
    assert tree(work) == ["b"]
