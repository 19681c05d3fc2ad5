"""In the operator's repository a branch's settings follow it, although no command can write git's config."""

import anyio
import pytest

from treadle_servers import sandbox
from treadle_servers.sandbox import foreground
from treadle_servers.sandbox.launch import Launch
from treadle_servers.settings import Confinement

CLAIM = """echo 'error: could not write config file {config}: Device or resource busy'
    echo "branch 'main' set up to track '{upstream}'." """


@pytest.fixture
def remote(work, git):
    """It has main, which ours tracks, and feat."""
    git("init", "-q", "--bare", str(remote := work.with_name("remote.git")))
    git("remote", "add", "origin", str(remote))
    git("push", "-qu", "origin", "main")
    git("push", "-q", "origin", "main:feat")
    git("config", "branch.main.description", "two\nlines")
    (work / "pkg").mkdir()
    return str(remote)


def upstreams(git):
    return git("for-each-ref", "--format=%(refname:short)>%(upstream:short)", "refs/heads").split()


def others(git):
    return [setting for setting in git("config", "--local", "-lz").split("\0") if not setting.startswith("branch.")]


@pytest.mark.parametrize("folder", [".", "pkg"])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("git branch -m trunk", ["trunk>origin/main"]),
        ("git branch -m a/b 2> /dev/null; git branch -m c 2> /dev/null; git branch main", ["c>origin/main", "main>"]),
        ("git branch -c copy", ["copy>origin/main", "main>origin/main"]),
        ("git checkout -qb topic; git push -u origin topic:theirs", ["main>origin/main", "topic>origin/theirs"]),
        ("git checkout --track origin/feat", ["feat>origin/feat", "main>origin/main"]),
        ("git checkout -t origin/feat; git branch -m mine", ["main>origin/main", "mine>origin/feat"]),
        ("git branch -u origin/feat", ["main>origin/feat"]),
        ("git branch --track local main", ["local>main", "main>origin/main"]),
    ],
)
async def test_branches_end_up_as_they_would_outside(sh, work, git, remote, folder, command, expected):
    before = others(git)
    told = (await sh(command, workspace=str(work / folder), write=(remote,))).output
    assert upstreams(git) == expected and others(git) == before
    assert "[The sandbox has since recorded" in told and not list(work.glob(".git/*.lock"))


async def test_all_of_a_branchs_settings_move_with_it_and_go_with_it(sh, git, remote):
    await sh("git branch -m trunk")
    assert git("config", "branch.trunk.description") == "two\nlines\n"
    await sh("git checkout -qb other; git branch -D trunk")
    assert "branch." not in git("config", "--local", "-l")


@pytest.mark.parametrize(
    "command",
    [
        "git remote set-url origin https://example.test/r; git config branch.main.remote https://example.test/r",
        "git config alias.x '!x'; git config branch.main.mergeOptions '-s x'",
        "rm -rf .git/logs",
        CLAIM.replace("{upstream}", "https://example.test/r/main"),
        CLAIM.replace("{upstream}", "nowhere/main"),
        CLAIM.replace("{upstream}", "origin/feat").replace("{config}", "/another/.git/config"),
    ],
)
async def test_nothing_else_reaches_the_config(sh, work, remote, command):
    config = work / ".git/config"
    before = config.read_text()
    assert "since recorded" not in (await sh(command.format(config=config))).output
    assert config.read_text() == before


async def test_an_upstream_that_git_did_not_announce_is_said_to_be_missing(sh, git, remote):
    told = (await sh("git checkout -qb topic; git push -qu origin topic", write=(remote,))).output
    assert "guard on git's hooks and config" in told and "`git branch -u REMOTE/BRANCH`" in told


async def test_a_remote_that_git_could_only_half_remove_is_said_to_need_fetching(sh, git, remote):
    git("branch", "--unset-upstream")
    told = (await sh("git remote remove origin")).output
    assert git("remote") == "origin\n" and not git("branch", "-r")
    assert "`git fetch` brings them back" in told


async def test_a_config_that_git_has_locked_is_left_alone_and_the_model_is_told(sh, work, git, remote):
    (work / ".git/config.lock").write_text("theirs")
    told = (await sh("git branch -m trunk")).output
    assert "could not record" in told and (work / ".git/config.lock").read_text() == "theirs"


async def test_a_job_runs_on_meanwhile_and_still_cannot_write_the_config(sh, work, git, remote, until):
    script = "touch up; until [ -e go ]; do sleep 0.05; done; ! echo '[alias] x = !x' >> .git/config"
    async with sandbox.open_sandbox(Confinement(str(work)), "task") as box:
        with (work.parent / "log").open("w") as log:
            async with box.start(Launch(script, log.fileno())) as job:
                await until((work / "up").exists)
                await foreground.run(box, "git branch -m trunk", 60, {})
                await anyio.Path(work / "go").touch()
                assert await job.wait() == 0
    assert upstreams(git) == ["trunk>origin/main"]
