"""One sandbox for each task, through the shell's tools."""

import re
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest

from support.programs import need
from treadle_servers import sandbox
from treadle_servers.results import CallMeta, OutcomeUnknown, ToolError, call_meta
from treadle_servers.sandbox import availability, namespaces, terminal
from treadle_servers.settings import Confinement
from treadle_servers.shell import job, job_output, protocol, session, sessions
from treadle_servers.shell.tools import Shell

PYTHON = {"read": (sys.prefix, sys.base_prefix)}
SERVE = f"{sys.executable} -S -m http.server 8000 --bind 127.0.0.1 --directory /tmp"
FETCH = "exec 3<> /dev/tcp/127.0.0.1/8000; printf 'GET /who HTTP/1.0\\r\\n\\r\\n' >&3; tail -n 1 <&3"


class Task:
    """Calls the tools as a host does for one task."""

    def __init__(self, shell, name):
        self.shell, self.name, self.facts = shell, name, {}

    async def call(self, tool, **arguments):
        call_meta.set(meta := CallMeta({protocol.SANDBOX_KEY: {"task": self.name, "continues": self.facts.get("id")}}))
        try:
            return await self.shell.handlers()[tool](**arguments)
        except ToolError as error:
            return f"{type(error).__name__}: {error}"
        finally:
            self.facts = meta.result.get(protocol.SANDBOX_KEY, self.facts)

    async def run(self, command, **arguments):
        return (await self.call("run", command=command, **arguments)).removeprefix("Exit code 0\n")

    async def start(self, command):
        return re.search(r'shell__output\(id="(.*?)"\)', await self.run(command, background=True))[1]

    async def read_until(self, job_id, text):
        printed = ""
        with anyio.fail_after(60):
            while text not in printed:
                printed += await self.call("output", id=job_id, wait_seconds=0.02)
        return printed


@pytest.fixture
def tasks(sh, work):
    @asynccontextmanager
    async def of_one_server(**settings):
        shell = Shell(Confinement(str(work), **settings))
        async with anyio.create_task_group() as group:
            await group.start(shell.sessions.run)
            yield Task(shell, "one"), Task(shell, "two")
            group.cancel_scope.cancel()

    return of_one_server


async def test_a_tasks_commands_share_files_processes_and_a_port_and_tasks_share_none(tasks, sleeper):
    async with tasks(**PYTHON) as (one, two):
        await one.run("true")
        assert not one.facts["has_files"]
        await one.run("echo mine > ~/note")
        assert one.facts["has_files"]
        servers = {}
        for task in (one, two):
            await task.run(f"echo {task.name} > /tmp/who")
            servers[task] = await task.start(SERVE)
        for task in (one, two):
            await task.read_until(servers[task], "Serving HTTP")
        assert [await task.run(FETCH) for task in (one, two)] == ["one\n", "two\n"]
        assert (await one.run("cat ~/note"), await two.run("ls -A ~")) == ("mine\n", "(no output)")
        assert "There is no job" in await two.call("output", id=servers[one])

        assert await two.run(f"{need('pkill')} -f http.server; echo unharmed") == "unharmed\n"
        assert "Exit code 143" in await two.call("output", id=servers[two], wait_seconds=60)
        assert await one.run(FETCH) == "one\n"
        await one.start(sleeper.command)
    assert not sleeper.alive()


async def test_a_command_sees_into_no_other_process_and_cannot_end_the_sandbox(tasks, work, sleeper):
    work.with_name("private").write_text("secret")
    async with tasks() as (one, _):
        await one.start(sleeper.command)
        assert "secret" not in await one.run(f"cat /proc/[0-9]*/root{work.with_name('private')}; echo kept > /tmp/f")
        await one.run(f"{need('pkill')} -9 -x cat; kill -9 1")
        assert await one.run("cat /tmp/f") == "kept\n"


async def test_what_a_command_leaves_behind_or_runs_past_its_time_is_dead_and_a_job_is_not(tasks, sleeper, until):
    escape = f"(setsid sh -c 'trap \"\" TERM; touch up; exec {sleeper.command}' &); until [ -e up ]; do :; done; rm up"
    async with tasks() as (one, _):
        bystander = await one.start("sleep 300")
        left = await one.run(f"{sleeper.command} & until grep -q sleep /proc/$!/comm; do :; done")
        assert "Stopped, because the command had ended: sleep" in left and "background=true" in left
        assert not sleeper.alive()
        assert "ToolError: Timed out" in await one.run(f"{escape}; sleep 300", timeout_seconds=0.5)
        assert not sleeper.alive()
        async with anyio.create_task_group() as group:
            group.start_soon(one.run, sleeper.command)
            await until(sleeper.alive)
            group.cancel_scope.cancel()
        assert not sleeper.alive()
        assert "still running" in await one.call("output", id=bystander)


@pytest.mark.parametrize("kind", ["shared", "separate", "switched off"])
async def test_a_job_is_typed_into_interrupted_and_stopped(tasks, sleeper, until, monkeypatch, kind):
    if kind == "separate":
        monkeypatch.setattr(sandbox, "sharing_problem", lambda: "nsenter is not on PATH")
    async with tasks(sandbox=kind != "switched off") as (one, _):
        assert ("each command and job has its own" in await one.run("true")) == (kind == "separate")
        asker = await one.start("""sh -c 'trap "echo caught" INT; printf "Name? "; read a; echo "Hi $a"
            cat; cat; exit 3'""")
        await one.read_until(asker, "Name? ")
        assert "no Enter" in await one.call("input", id=asker, text="Wor")
        await one.call("input", id=asker, text="ld\nagain\n")
        await one.read_until(asker, "Hi World\nagain")
        assert "Not typed" in await one.call("input", id=asker, text="x" * 5000 + "\n")
        await one.call("input", id=asker, text="\x03")
        await one.read_until(asker, "caught")
        await one.call("input", id=asker, text="\x04")
        assert "has ended. Exit code 3" in await one.call("output", id=asker, wait_seconds=60)
        assert "Not typed" in await one.call("input", id=asker, text="late\n")

        sleeping = await one.start(f"{sleeper.command} &")
        await until(sleeper.alive)
        assert one.facts["jobs"] == [sleeping] == [one.facts["started"]]
        assert "stopped as you asked" in await one.call("output", id=sleeping, stop=True)
        await until(lambda: kind != "separate" or not sleeper.alive())
        assert (sleeper.alive(), one.facts["jobs"]) == ([], [])


async def test_a_job_that_starts_a_daemon_lasts_as_long_as_that(tasks, sleeper):
    async with tasks() as (one, _):
        started = await one.start(f"(setsid sh -c 'touch up; exec {sleeper.command}' &); until [ -e up ]; do :; done")
        assert "Exit code 0, but" in await one.call("output", id=started, wait_seconds=60)
        await one.shell.sessions.stop_jobs(["one"], "for a check")
        assert not sleeper.alive()
        assert "stopped for a check" in await one.call("output", id=started)


async def test_all_of_a_jobs_output_is_given_once_and_a_gap_is_counted(tasks, monkeypatch):
    async with tasks() as (one, _):
        counter = await one.start("seq 100000")
        printed = await one.call("output", id=counter, wait_seconds=60)
        assert printed.splitlines()[1:] == [str(number) for number in range(1, 100_001)]
        assert (await one.call("output", id=counter)).endswith("(no new output)")

        monkeypatch.setattr(job_output, "MAX_UNREAD_BYTES", 300)
        monkeypatch.setattr(job_output, "TAIL_BYTES", 100)
        flood = await one.start("printf first; printf %01000d 0; printf last")
        printed = await one.call("output", id=flood, wait_seconds=60)
        assert re.search(r"first0{195}\n\[… 709 bytes dropped …\]\n0{96}last$", printed)


async def test_a_line_that_was_read_unfinished_comes_again_whole(tasks):
    async with tasks() as (one, _):
        halves = await one.start(r"printf 'caf\303'; until [ -e go ]; do sleep 0.01; done; printf '\251 noir\n'")
        await one.read_until(halves, "caf")
        await one.run("touch go")
        assert (await one.call("output", id=halves, wait_seconds=60)).endswith("\ncafé noir\n")


async def test_what_is_undone_after_a_command_is_undone_during_and_after_a_job(tasks, work, monkeypatch):
    need("git")
    plant = "git init -q {0}; echo x > {0}/.git/hooks/pre-commit"
    async with tasks() as (one, _):
        ended = await one.start(plant.format("after"))
        assert "after/.git/hooks" in await one.call("output", id=ended, wait_seconds=60)
        monkeypatch.setattr(job, "CHECK_SECONDS", 0.05)
        running = await one.start(plant.format("during") + "; sleep 300")
        await one.read_until(running, "during/.git/hooks")
        assert not list(work.glob("*/.git/hooks/pre-commit"))


async def test_each_command_is_kept_from_a_protected_file_that_the_operator_has_since_replaced(tasks, work, git):
    async with tasks() as (one, _):
        await one.run("true")
        git("config", "user.name", "Renamed")
        await one.run("echo '[alias] x = !x' >> .git/config")
    assert "alias" not in (work / ".git/config").read_text()


@pytest.mark.parametrize("kind", ["shared", "separate"])
async def test_a_job_is_stopped_when_the_operator_replaces_gits_config(tasks, work, git, monkeypatch, kind):
    if kind == "separate":
        monkeypatch.setattr(sandbox, "sharing_problem", lambda: "not here")
    git("config", "alias.mine", "status")
    async with tasks() as (one, _):
        idle = await one.start("echo up; sleep 300")
        await one.read_until(idle, "up")
        git("config", "user.name", "Renamed")
        assert "someone replaced .git/config" in await one.call("output", id=idle, wait_seconds=60)
        assert not list(work.glob(".git/*.refused-*"))

        eager = await one.start("echo up; until echo '[alias] x = !x' >> .git/config; do sleep 0.01; done 2> /dev/null")
        await one.read_until(eager, "up")
        git("config", "user.email", "new@example.test")
        await one.call("output", id=eager, wait_seconds=60)
    settings = git("config", "--local", "-l").split()
    assert {"alias.mine=status", "user.name=Renamed", "user.email=new@example.test"} < set(settings)
    assert "alias.x=!x" not in settings


async def test_the_model_and_the_operator_are_told_which_job_a_new_config_stopped_and_why(tasks, git, sleeper, until):
    async with tasks() as (one, _):
        job = await one.start(sleeper.command)
        await until(sleeper.alive)
        git("config", "user.name", "Renamed")
        with anyio.fail_after(60):
            while "Stopped by" not in (told := await one.run("sleep 0.1")):
                pass
        [reported] = one.facts["guard_stops"]
        status = await one.call("output", id=job)
        assert not one.facts.get("guard_stops"), "the operator is told once"

    assert reported in told and f"`{sleeper.command}`, because someone replaced .git/config" in told
    assert status.startswith("The job was stopped by the sandbox's guard") and "memory" not in status


async def test_a_command_that_a_new_config_stops_is_not_said_to_lack_memory(tasks, git, sleeper, until):
    async def configure():
        await until(sleeper.alive)
        git("config", "user.name", "Renamed")

    async with tasks() as (one, _), anyio.create_task_group() as group:
        group.start_soon(configure)
        told = await one.run(sleeper.command)
    assert "someone replaced .git/config" in told and "memory" not in told and one.facts["guard_stops"]


async def test_all_that_the_operator_configures_beside_a_sleeping_job_is_kept(tasks, work, git):
    config = work / ".git/config"
    async with tasks() as (one, _):
        job = await one.start("echo up; sleep 300")
        await one.read_until(job, "up")
        await one.call("output", id=job, wait_seconds=1.5)  # for the sandbox to see it asleep
        config.write_text(f"{config.read_text()}# mine\n")
        for setting in ("alias.st status", "core.editor vim", "credential.helper store"):
            git("config", *setting.split())
        left = config.read_text()
        told = await one.call("output", id=job, wait_seconds=60)

    assert "someone replaced .git/config" in told and "Undone" not in told
    assert config.read_text() == left and not list(work.glob(".git/*.refused-*"))


async def test_a_setting_that_a_waking_job_wrote_is_turned_off_and_left_as_a_comment(tasks, work, git):
    git("config", "branch.main.description", "two\nlines")
    async with tasks() as (one, _):
        wait = "until [ -w .git/config ]; do sleep 0.01; done"
        job = await one.start(f"echo up; {wait}; echo '[alias] x = !x' >> .git/config; echo wrote; sleep 300")
        await one.read_until(job, "up")
        git("config", "branch.main.vscode-merge-base", "origin/main")
        told = await one.call("output", id=job, wait_seconds=60)

    assert git("config", "branch.main.vscode-merge-base") == "origin/main\n"
    assert git("config", "branch.main.description") == "two\nlines\n"
    assert "alias" not in git("config", "--local", "-l")
    if "wrote" in told:  # It may have been stopped first.
        assert "now comments" in told and '# \tx = "!x"' in (work / ".git/config").read_text()


async def test_a_repository_that_the_operator_moves_away_from_a_job_is_not_put_back(tasks, work, git):
    (work / "pkg").mkdir()
    shell = Shell(Confinement(str(work / "pkg")))
    async with anyio.create_task_group() as group:
        await group.start(shell.sessions.run)
        job = await (task := Task(shell, "one")).start("echo up; sleep 300")
        await task.read_until(job, "up")
        moved = work.rename(work.with_name("moved"))
        await task.call("output", id=job, stop=True)
        group.cancel_scope.cancel()

    assert not work.exists() and "first" in git("log", cwd=moved)


async def test_ctrl_c_works_even_if_the_server_was_started_with_it_ignored(tasks):
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        async with tasks() as (one, _):
            assert "survived" not in await one.run("sh -c 'kill -INT $$; echo survived'")
    finally:
        signal.signal(signal.SIGINT, before)


async def test_a_server_with_no_sandbox_open_does_not_wake(tasks, monkeypatch):
    monkeypatch.setattr(sessions, "LEASE_SECONDS", 0.01)
    looks = []
    monkeypatch.setattr(sessions.Sessions, "_abandoned", lambda _: looks.append(1) or [])
    async with tasks() as (one, _):
        await anyio.sleep(0.05)
        assert not looks
        await one.run("sleep 0.05")
        assert looks


async def test_a_link_left_in_home_cannot_lead_a_later_mount_astray(tasks, work):
    shown, outside = work.with_name("home") / "tools/kit", work.with_name("outside")
    outside.mkdir()
    async with tasks(read=(str(shown),)) as (one, _):
        await one.run(f"ln -s /oldroot{outside} ~/tools")
        running = await one.start("sleep 300")
        shown.mkdir(parents=True)
        (shown / "f").write_text("shown")
        assert "once no job is running" in await one.run("true")
        await one.call("output", id=running, stop=True)
        assert await one.run("mv ~/tools ~/away 2> /dev/null; cat ~/tools/kit/f") == "shown"
    assert list(outside.iterdir()) == []


async def test_jobs_and_scratch_space_have_limits(tasks, monkeypatch):
    monkeypatch.setattr(session, "MAX_RUNNING_JOBS", 1)
    async with tasks(scratch_mb=1) as (one, _):
        first = await one.start("sleep 300")
        assert f"the limit. Stop one: {first}" in await one.run("true", background=True)
        assert "No space left" in await one.run("head -c 700K /dev/zero > /tmp/a && head -c 700K /dev/zero > ~/b")


async def test_a_sandbox_ends_when_its_task_expects_another_or_its_host_goes_quiet(tasks, sleeper, until, monkeypatch):
    async with tasks() as (one, _):
        await one.start(sleeper.command)
        await until(sleeper.alive)
        one.facts = {}
        await one.run("true")
        assert not sleeper.alive()
    monkeypatch.setattr(sessions, "LEASE_SECONDS", 0.5)
    async with tasks() as (one, _):
        started = await one.start(sleeper.command)
        await until(lambda: not one.shell.sessions._sessions)
        assert "it is gone" in await one.call("output", id=started)
        assert (one.facts, sleeper.alive()) == ({"id": "", "replaced": True}, [])


async def test_a_timeout_is_of_unknown_outcome_only_with_a_network(tasks):
    async with tasks(network=True) as (one, _):
        assert (await one.run("sleep 300", timeout_seconds=0.05)).startswith(OutcomeUnknown.__name__)


async def test_no_editor_opens_and_the_operators_variables_are_set(sh, work, git):
    script = """set -e; echo 1 > f; git add f; git commit -qm one; git checkout -qb side HEAD~
        echo 2 > f; git add f; git commit -qm two; git rebase main > /dev/null 2>&1 || git add f
        git rebase --continue > /dev/null 2>&1; git log --format=%s; echo "$CI $PAGER"
    """
    git("config", "core.editor", "sleep 300;")
    assert (await sh(script, env={"CI": "1", "PAGER": "tac"})).output == "two\none\nfirst\n1 tac\n"


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m\x1b(B\a a\0b\tc\r\n", "red ab\tc\n"),
        ("\x1b]8;;http://example.test\x1b\\link\x1b]8;;\x1b\\\x1b]0;title\a\x1b[?25l", "link"),
        ("  0%\r 50%\r100%\ndone\r\r\n", "100%\ndone\n"),
        ("a long line\r\x1b[Kshort\nspin |\b/\b-\bok\n", "short\nspin ok\n"),
        ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\nend", "a 2\nb 2\nend"),
        ("kept\nold\nold\x1b[1F\x1b[Jnew", "kept\nnew"),
        ("error\n\x1b[2J\x1b[H\x1bcwatching", "error\nwatching"),
        ("a\x1b[999999Bb\x1b[999999Cc\x1b", "ab" + " " * 158 + "c"),
        ("".join(f"\r{done}/20000" for done in range(20_001)), "20000/20000"),
    ],
    ids=["colours", "links", "bar", "erasing", "two bars", "erasing below", "clearing", "far moves", "long"],
)
async def test_output_is_given_as_a_terminal_would_leave_it(printed, shown):
    assert await terminal.shown(printed) == shown


@pytest.mark.parametrize("restricted", ["1\n", "0\n"])
def test_where_apparmor_stops_bubblewrap_the_advice_is_a_profile(tmp_path, monkeypatch, restricted):
    need("bwrap")
    (tmp_path / "switch").write_text(restricted)
    monkeypatch.setattr(availability, "APPARMOR_SWITCH", tmp_path / "switch")
    monkeypatch.setattr(availability, "_failure_with", lambda: "setting up uid map: Permission denied")
    advice = availability.problem.__wrapped__()
    assert ("{ userns, }" in advice and "apparmor_parser -r" in advice) == (restricted == "1\n")
    assert "--no-sandbox" not in advice


def test_where_namespaces_cannot_be_shared_the_reason_is_bubblewraps_own(monkeypatch):
    need("bwrap"), need("nsenter")
    monkeypatch.setattr(namespaces, "SCRATCH_ROOT", Path("/proc/absent"))

    assert "(bwrap: " in namespaces.sharing_problem.__wrapped__()
