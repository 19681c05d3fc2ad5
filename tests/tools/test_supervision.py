import json
import os
import signal
import sys
from dataclasses import replace

import anyio
import psutil
import pytest

from support.mcp_host import SECRET, STUB, Host, alive, eventually, hosting, lines, scope_for, stub
from support.programs import need
from support.stub_server import Stub
from treadle.config.servers import ServerEntry
from treadle.core.tools import Answer, InputNeeded, Lost
from treadle.core.values import Result
from treadle.tools import server, supervisor
from treadle_servers import sandbox
from treadle_servers.settings import Confinement

KNOWN = Stub(["crash"], None, None).tools
ERAS = pytest.mark.parametrize("era", ["handshake", "modern"])


@ERAS
async def test_a_server_is_listed_and_called(tmp_path, era):
    async with hosting(tmp_path, stub("stub", era, "instructions=1000")) as host:
        catalog = await host.catalog()
        assert await host.call("stub__echo", text="héllo") == Result(text="héllo")
        assert await host.catalog() is catalog
        status = host.status()
    assert host.tools["stub__echo"].read_only and not host.tools["stub__effect"].read_only
    [(name, instructions)] = catalog.instructions
    assert name == "stub" and instructions.startswith("Echo before") and len(instructions) == 4000
    assert (status["status"], status["error"], status["transport"]) == ("ready", None, "stdio")
    assert status["tokens"] > 1000 and status["tools"] == sorted(host.tools)
    assert not alive(status["pid"])


@pytest.mark.parametrize(
    "fault",
    ["noise", "stderr", "fatal-probe", "deaf-probe", "pages=proper", "pages=same", "pages=blank", "pages=blanks"],
)
async def test_an_unruly_server_still_works(tmp_path, fault, monkeypatch, caplog):
    monkeypatch.setattr("treadle.tools.connection.PROBE_SECONDS", 0.5 if fault == "deaf-probe" else 30)
    async with hosting(tmp_path, stub("stub", fault)) as host:
        assert len(await host.names()) == 7
        for _ in range(3):
            assert (await host.call("stub__echo", text="fine")).text == "fine"
        assert len(host.status()["stderr"]) <= 2000
    assert caplog.text.count("Server stub wrote to stdout") == (fault == "noise")


async def test_a_flood_of_notifications_slows_only_its_sender(tmp_path, monkeypatch):
    notices = []

    async def count(self, message):
        notices.append(anyio.current_time())

    monkeypatch.setattr("treadle.tools.connection.Connection._notice", count)
    notice = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
    async with hosting(tmp_path, stub(), ServerEntry("flood", "yes", (json.dumps(notice),))) as host:
        await host.reaches("ready")
        began, host.scope = anyio.current_time(), scope_for(tmp_path, names=("stub",))
        notices.clear()
        assert (await host.call("stub__wait", seconds=0.5)).text == "waited"
        await eventually(lambda: notices)
        assert len(notices) <= 1100 + 1000 * (anyio.current_time() - began)


async def test_endless_pages_are_cut_off(tmp_path):
    async with hosting(tmp_path, stub("stub", "pages=endless")) as host:
        status = await host.reaches("ready")
    assert len(status["tools"]) == 7 and "cut off" in status["warnings"][0]


async def test_servers_that_hang_at_start_are_named_and_tasks_go_on(tmp_path):
    hung = [stub(fault, fault, start_timeout_seconds=1) for fault in ("silent", "silent-list")]
    async with hosting(tmp_path, stub(), *hung) as host:
        catalog = await host.catalog()
        assert {tool.server for tool in catalog.tools} == {"stub"}
        assert [warning.split()[1] for warning in catalog.warnings] == ["silent", "silent-list"]
        for entry in hung:
            assert "within 1 s" in (await host.reaches("failed", entry.name))["error"]


async def test_a_task_waits_a_bounded_time_for_a_start(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "START_PATIENCE_SECONDS", 0.1)
    async with hosting(tmp_path, stub("stub", "silent")) as host:
        assert (await host.catalog()).warnings == ("Server stub is not available: it is still starting",)
        assert host.status()["status"] == "starting"


async def test_a_crash_fails_pending_calls_at_once_and_nothing_is_sent_again(tmp_path):
    effects, outcomes = tmp_path / "effects", []

    async def pending():
        outcomes.append(await host.call("stub__effect", key="first", seconds=600))

    async with hosting(tmp_path, stub("stub", "crash", "--effects", effects)) as host:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(pending)
            await eventually(lambda: lines(effects))
            outcomes.append(await host.call("stub__crash", key="second"))
        assert (await host.call("stub__echo", text="back")).text == "back"
        assert host.status()["restarts"] == 1 and "status 7" in host.status()["warnings"][0]
    assert (
        outcomes == [Lost("Server stub did not answer: it exited with status 7; its stderr ends: stub: giving up")] * 2
    )
    assert lines(effects) == ["first", "second"]


async def test_an_error_answer_is_a_result_unless_it_says_that_no_answer_came(tmp_path):
    async with hosting(tmp_path, stub()) as host:
        refused = await host.call("stub__raw", error=f"No such {SECRET}")
        assert refused == Result(text="Server stub reported an error: No such [secret]", is_error=True)
        assert isinstance(await host.call("stub__raw", error="MCP error -32001: Request timed out"), Lost)


async def test_answers_written_just_before_an_exit_count(tmp_path):
    async with hosting(tmp_path, stub("stub", "one-call")) as host:
        assert await host.call("stub__echo", text="last words") == Result(text="last words")


async def test_many_tools_show_their_cost_and_an_allow_list_cuts_it(tmp_path):
    async with hosting(tmp_path, stub("all", "many"), stub("few", "many", allow_tools=("extra_7",))) as host:
        assert len(await host.names()) == 258
        assert host.status("all")["tokens"] > 200 * host.status("few")["tokens"] > 0


async def test_a_crash_is_seen_though_a_child_holds_the_pipes(tmp_path):
    async with hosting(tmp_path, stub("stub", "crash", "stubborn")) as host:
        [child] = psutil.Process((await host.reaches("ready"))["pid"]).children()
        assert "status 7" in (await host.call("stub__crash")).why
        await eventually(lambda: not alive(child.pid))
        host.configure()


async def test_a_server_that_cannot_start_backs_off_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "FIRST_BACKOFF_SECONDS", 0.05)
    monkeypatch.setattr(server, "MAX_BACKOFF_SECONDS", 0.2)
    script = f"[ -e fixed ] && exec {sys.executable} {STUB}; printf 'bad key {SECRET} \\377\\033[2J' >&2; exit 3"
    async with hosting(tmp_path, ServerEntry("stub", "sh", ("-c", script), cwd=str(tmp_path))) as host:
        began = anyio.current_time()
        await eventually(lambda: host.status()["restarts"] >= 5)
        assert anyio.current_time() - began >= 0.05 + 0.1 + 0.2 * 3
        assert host.status()["error"] == "it exited with status 3; its stderr ends: bad key [secret] \ufffd[2J"
        (tmp_path / "fixed").touch()
        assert (await host.reaches("ready"))["error"] is None


async def test_a_missing_program_is_named_with_the_path_searched(tmp_path):
    launcher = tmp_path / "launcher"
    launcher.write_text("#!/usr/bin/env no-such-interpreter\n")
    launcher.chmod(0o755)
    env = {"PATH": "/usr/bin:/bin"}
    entries = [ServerEntry("gone", "no-such-launcher", env=env), ServerEntry("shebang", str(launcher), env=env)]
    lazy = ServerEntry("lazy", "no-such-builtin", env=env, known_tools=KNOWN)
    async with hosting(tmp_path, *entries, builtins=[lazy]) as host:
        for name, culprit in [("gone", "launcher"), ("shebang", "interpreter"), ("lazy", "builtin")]:
            error = (await host.reaches("failed", name))["error"]
            assert f"no-such-{culprit}" in error and "/usr/bin:/bin" in error
        refused = await host.call("lazy__echo", text="x")
        assert refused.is_error and "not made" in refused.text and "no-such-builtin" in refused.text


@ERAS
async def test_a_timeout_and_a_cancellation_both_reach_the_server(tmp_path, era):
    effects, cancelled = tmp_path / "effects", tmp_path / "effects.cancelled"
    entry = stub("stub", era, "--effects", effects)
    async with hosting(tmp_path, entry, replace(entry, name="hasty", call_timeout_seconds=0.2)) as host:
        assert await host.call("hasty__effect", key="a", seconds=600) == Lost("Server hasty gave no answer in 0.2 s.")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: host.call("stub__effect", key="b", seconds=600))
            await eventually(lambda: "b" in lines(effects))
            tasks.cancel_scope.cancel()
        assert (await host.call("stub__echo", text="still here")).text == "still here"
        await eventually(lambda: len(lines(cancelled)) == 2)


async def test_a_server_that_stops_reading_times_out_and_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "HEALTH_TIMEOUT_SECONDS", 0.5)
    async with hosting(tmp_path, stub("stub", call_timeout_seconds=0.3)) as host:
        pid = (await host.reaches("ready"))["pid"]
        os.kill(pid, signal.SIGSTOP)
        assert isinstance(await host.call("stub__echo", text="x" * 2**21), Lost)
        await eventually(lambda: host.status()["restarts"])
        assert not alive(pid) and "health check" in (await host.reaches("ready"))["warnings"][0]


async def test_calls_that_overfill_the_pipe_arrive_whole_among_small_ones(tmp_path):
    texts = [letter * size for letter, size in zip("abcdef", (1, 300_000, 2, 70_000, 3, 4), strict=True)]
    echoed = {}

    async def echo(text):
        echoed[text] = (await host.call("stub__echo", text=text)).text

    async with hosting(tmp_path, stub("stub")) as host, anyio.create_task_group() as calls:
        await host.catalog()
        for text in texts:
            calls.start_soon(echo, text)

    assert echoed == {text: text for text in texts}


async def test_a_health_check_finds_a_hung_server_but_spares_a_busy_one(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "HEALTH_SECONDS", 0.1)
    monkeypatch.setattr(server, "HEALTH_TIMEOUT_SECONDS", 0.5)
    async with hosting(tmp_path, stub("busy", "freeze")) as host, anyio.create_task_group() as tasks:
        tasks.start_soon(host.call, "busy__freeze")
        busy = (await host.reaches("ready", "busy"))["pid"]
        host.configure(stub("busy", "freeze"), stub())
        os.kill((await host.reaches("ready"))["pid"], signal.SIGSTOP)
        await eventually(lambda: host.status()["restarts"])
        assert (host.status("busy")["status"], host.status("busy")["pid"]) == ("ready", busy)
        tasks.cancel_scope.cancel()


async def test_progress_is_reported(tmp_path):
    async with hosting(tmp_path, stub()) as host:
        assert (await host.call("stub__progress", steps=500)).text == "finished"
    assert host.progress[0] == "1/500" and len(host.progress) < 250


@ERAS
async def test_a_changed_list_reaches_new_tasks_and_old_ones_are_refused(tmp_path, era):
    async with hosting(tmp_path, stub("stub", era, "change")) as host:
        await host.call("stub__change", add="fresh", remove="echo", writes="wait")
        await eventually(lambda: "stub__fresh" in host.status()["tools"], 30)
        assert "stub__echo" not in await host.names()
        assert "no longer offers" in (await host.call("stub__echo", text="x")).text
        assert "no longer read-only" in (await host.call("stub__wait", seconds=0)).text


async def test_a_reload_touches_only_what_changed_and_lets_calls_finish(tmp_path):
    effects, outcomes = tmp_path / "effects", []
    old, steady = stub("stub", "--effects", effects), stub("steady")

    async def in_flight():
        outcomes.append(await host.call("stub__effect", key="once", seconds=1))

    async with hosting(tmp_path, old, steady, stub("doomed")) as host, anyio.create_task_group() as tasks:
        tasks.start_soon(in_flight)
        await eventually(lambda: lines(effects))
        pids = {name: host.status(name)["pid"] for name in ("stub", "steady", "doomed")}
        host.configure(replace(old, env={"EDITION": "2"}), replace(steady, source="moved.json"))
        assert "EDITION=2" in (await host.call("stub__env")).text
        assert "not configured" in (await host.call("doomed__echo", text="x")).text
        await eventually(lambda: outcomes and not alive(pids["stub"]) and not alive(pids["doomed"]))
        assert host.status("steady")["pid"] == pids["steady"]
    assert outcomes == [Result(text="recorded once")] and lines(effects) == ["once"]


async def test_a_call_that_waits_for_a_start_follows_a_reload(tmp_path):
    async with hosting(tmp_path, stub()) as host, anyio.create_task_group() as tasks:
        await host.catalog()
        host.configure(stub("stub", "silent"))

        async def fix():
            await eventually(lambda: host.status()["pid"])
            host.configure(stub())

        tasks.start_soon(fix)
        assert (await host.call("stub__echo", text="followed")).text == "followed"


async def test_ten_reloads_of_a_stubborn_wrapped_server_leave_no_process(tmp_path):
    family = []
    async with hosting(tmp_path) as host:
        for edition in range(10):
            name, script = f"stub{edition}", f"{sys.executable} -S {STUB} stubborn; true"
            host.configure(ServerEntry(name, "sh", ("-c", script)))
            wrapper = psutil.Process((await host.reaches("ready", name))["pid"])
            family += [wrapper, *wrapper.children(recursive=True)]
    assert len(family) == 30 and not [member for member in family if alive(member.pid)]


async def test_a_journalled_tool_works_in_a_new_host(tmp_path):
    async with hosting(tmp_path, stub()) as first:
        await first.catalog()
    async with hosting(tmp_path, stub("stub", "slow=0.2"), eager=False) as host:
        assert host.status()["status"] == "idle"
        host.tools = first.tools
        assert (await host.call("stub__echo", text="again")).text == "again"


async def test_a_child_gets_only_the_baseline_and_its_own_env(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMMY_API_KEY", "dummy")
    async with hosting(tmp_path, stub(env={"GIVEN": SECRET})) as host:
        text = (await host.call("stub__env")).text
    assert "GIVEN=[secret]" in text and "PATH=" in text and "DUMMY" not in text


async def test_a_lazy_server_starts_on_a_call_is_shared_and_stops_when_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "SWEEP_SECONDS", 0.05)
    async with hosting(tmp_path, builtins=[stub("stub", "crash", known_tools=KNOWN)]) as host:
        assert len(await host.names()) == 8
        assert (host.status()["status"], host.status()["pid"]) == ("idle", None)
        assert isinstance(await host.call("stub__crash"), Lost)
        assert (await host.call("stub__echo", text="up")).text == "up"
        pid = host.status()["pid"]
        same = Host(host.supervisor, scope_for("/elsewhere", [stub("stub", "crash", known_tools=KNOWN)]))
        other = Host(host.supervisor, scope_for(tmp_path, [stub(env={"A": "b"}, known_tools=KNOWN)]))
        assert same.status()["pid"] == pid and "A=b" in (await other.call("stub__env")).text
        monkeypatch.setattr(supervisor, "IDLE_SECONDS", 0)
        assert (await host.call("stub__wait", seconds=0.3)).text == "waited"
        await eventually(lambda: not alive(pid))
        assert host.status()["status"] == "idle"


async def test_drop_ins_replace_and_switch_off_builtins_and_names_narrow_a_scope(tmp_path):
    builtins = [stub(name, known_tools=KNOWN) for name in ("fs", "http", "shell")]
    entries = [stub("fs", allow_tools=("e*",), deny_tools=("env",)), ServerEntry("shell", disabled=True)]
    async with hosting(tmp_path, *entries, builtins=builtins) as host:
        assert [name for name in await host.names() if "http" not in name] == ["fs__echo", "fs__effect"]
        host.scope = scope_for(tmp_path, builtins, names=("fs", "typo"))
        catalog = await host.catalog()
        assert len(catalog.tools) == 2 and "typo" in catalog.warnings[0]
        assert "not made" in (await host.call("http__echo", text="x")).text


async def test_workspaces_get_their_own_instances_up_to_a_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_ON_DEMAND", 2)
    async with hosting(tmp_path, stub(env={"HERE": "${workspaceFolder}"})) as host:
        assert host.status()["status"] == "idle"
        hosts, pids = [Host(host.supervisor, scope_for(f"/work{n}")) for n in range(3)], []
        for n, each in enumerate(hosts):
            assert f"HERE=/work{n}" in (await each.call("stub__env")).text
            pids.append(each.status()["pid"])
        await eventually(lambda: not alive(pids[0]))
        assert [each.status()["status"] for each in hosts] == ["idle", "ready", "ready"]
        async with anyio.create_task_group() as tasks:
            for each in hosts[1:]:
                tasks.start_soon(lambda each=each: each.call("stub__wait", seconds=600))
            await anyio.wait_all_tasks_blocked()
            assert "busy" in (await hosts[0].call("stub__env")).text
            tasks.cancel_scope.cancel()


async def test_a_sandboxed_server_writes_only_in_its_workspace(tmp_path):
    need("bwrap")
    (workspace := tmp_path / "workspace").mkdir()
    readable = (sys.prefix, sys.base_prefix, os.path.dirname(STUB))  # noqa: PTH120
    inside = stub("inside", "--effects", "${workspaceFolder}/effects", sandbox=True)
    outside = stub("outside", "--effects", tmp_path / "effects", sandbox=True, call_timeout_seconds=5)
    async with hosting(tmp_path, inside, outside) as host:
        host.scope = supervisor.Scope(str(workspace), (), None, Confinement(str(workspace), read=readable))
        await host.call("inside__effect", key="in")
        await host.call("outside__effect", key="out")
    assert lines(workspace / "effects") == ["in"] and not (tmp_path / "effects").exists()


async def test_without_bubblewrap_a_sandboxed_server_does_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "problem", lambda: "bubblewrap is missing")
    async with hosting(tmp_path, stub(sandbox=True)) as host:
        assert host.status()["status"] == "failed"
        assert await host.names() == [] and "bubblewrap is missing" in host.status()["error"]


async def test_odd_names_reach_the_server_as_it_wrote_them(tmp_path):
    odd = [{"name": "notes.read", "inputSchema": {"properties": {"$filter": {}}}}, {"name": "bad", "inputSchema": 7}, 3]
    (file := tmp_path / "tools.json").write_text(json.dumps(odd))
    async with hosting(tmp_path, stub("my server", f"tools={file}"), stub("my/server")) as host:
        catalog = await host.catalog()
        [tool] = [tool for tool in catalog.tools if tool.remote_name == "notes.read"]
        [key] = tool.parameters["properties"]
        assert (await host.call(tool.name, **{key: 1})).text == 'notes.read got {"$filter": 1}'
        assert len(catalog.tools) == 8 and len(catalog.warnings) == 3
        assert "rename it" in host.status("my/server")["error"]


async def test_lone_surrogates_hurt_nothing_in_either_direction(tmp_path):
    result = r'{"content": [{"type": "text", "text": "\ud83d \ud83d\ude00 \\ud83d \udcff"}]}'
    async with hosting(tmp_path, stub()) as host:
        assert (await host.call("stub__raw", result=result)).text == "\ufffd 😀 \\ud83d \ufffd"
        assert "not made" in (await host.call("stub__echo", text="\ud83d")).text
        assert (await host.call("stub__raw", result="[1]")).is_error
        assert host.status()["restarts"] == 0


@pytest.mark.parametrize("order", ["id-first", "id-last"])
async def test_a_long_line_arrives_and_an_oversize_one_fails_only_its_call(tmp_path, order):
    async with hosting(tmp_path, stub("stub", order)) as host:
        assert len((await host.call("stub__big", megabytes=5)).text) == 5_000_000
        refused = await host.call("stub__echo", text="", size=70 * 2**20)
        assert refused == Result(
            text="The tool ran, but the answer is over the limit of 64 MB; ask for less",
            is_error=True,
            outcome_unknown=True,
        )
        assert (await host.call("stub__echo", text="next")).text == "next"
        assert host.status()["restarts"] == 0


@pytest.mark.parametrize(
    ("content", "text"), [({"name": "Ada"}, "recorded k for Ada"), (None, "the answer was decline")]
)
async def test_a_question_parks_and_is_answered_after_a_restart(tmp_path, content, text):
    entry = stub("stub", "modern", "ask")
    async with hosting(tmp_path, entry) as host:
        asked = InputNeeded.model_validate_json((await host.call("stub__ask", key="k")).model_dump_json())
    assert asked.message == "Whose name?" and list(asked.form["properties"]) == ["name"]
    async with hosting(tmp_path, entry) as host:
        assert (await host.call("stub__ask", Answer(ticket=asked.ticket, content=content), key="k")).text == text


async def test_a_question_that_cannot_wait_is_declined(tmp_path):
    sampling = {"resultType": "input_required", "inputRequests": {"q": {"method": "sampling/createMessage"}}}
    async with hosting(tmp_path, stub("stub", "ask"), stub("new", "modern")) as host:
        assert (await host.call("stub__ask", key="k")).text == "the answer was decline"
        assert "declined" in host.status()["warnings"][0]
        assert "declined" in (await host.call("new__raw", result=json.dumps(sampling))).text


async def test_a_server_runs_in_our_folder_only_if_it_names_a_file_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "planted.py").write_text("import sys; open(sys.argv[1], 'w')")
    module = ServerEntry("module", sys.executable, ("-m", "planted", str(tmp_path / "unasked")))
    async with hosting(tmp_path, module, ServerEntry("script", sys.executable, ("planted.py", "asked"))) as host:
        assert "No module named planted" in (await host.reaches("failed", "module"))["error"]
        await eventually((tmp_path / "asked").exists)
    assert not (tmp_path / "unasked").exists()
