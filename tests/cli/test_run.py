"""The commands with no daemon, run in this process."""

import json
import re
import subprocess

from support.model_api import fail, say, use

HOSTILE = "a\x1b[2Kb\rc\x08d\x9be\u202ef\u200bg\U000e0041h [conceal]i"
SPELT = r"a\x1b[2Kb\rc\x08d\x9be\u202ef\u200bg\U000e0041h [conceal]i"


def test_the_result_goes_to_stdout_and_plain_progress_to_stderr(world, cli):
    world.stub()
    world.model.will(fail(529, "Overloaded"), use("stub__echo", {"text": "ping"}, text="Looking."), say("All well."))

    ran = cli("run", "Check")

    assert ran.stdout == "All well.\n"
    assert re.search(r"held: provider: .*Overloaded.*\nLooking\.\n✓ stub__echo ping  ping\ndone · 2 steps", ran.stderr)
    assert "All well" not in ran.stderr and "\x1b" not in ran.stderr and "\r" not in ran.stderr


def test_a_piped_result_is_exact(world, cli):
    text = "a\tb  \r\n\n\n\n\n[bold]é 👩‍💻 ❤️ می‌خواهم \\x1b " + "long " * 100 + "end"
    world.model.will(say(text))
    assert cli("run", "-", stdin="\ufeffFrom stdin\n").stdout_bytes == f"{text}\n".encode()
    assert cli.json("list")[0]["prompt"] == "From stdin\n"


def test_no_output_lets_text_move_the_cursor_or_hide(world, cli):
    world.stub()
    world.model.will(use("stub__echo", {"text": HOSTILE}, text=HOSTILE), use("stub__effect", {"key": HOSTILE}))
    world.model.will(say(HOSTILE))
    outputs = [cli("run", HOSTILE, code=4), cli("approvals"), cli("approvals", "--json")]
    [approval] = cli.json("approvals")
    task = approval["task_id"]
    outputs += [cli("deny", approval["id"], "--reason", HOSTILE), cli("resume", task), cli(HOSTILE, code=2)]
    for words in (["list"], ["show", task], ["log", task]):
        outputs += [cli(*words), cli(*words, "--json")]
    outputs.append(cli("log", task, "--jsonl"))

    for output in outputs:
        assert output.stdout_bytes.decode().replace("\n", "").isprintable(), output.stdout
        assert output.stderr_bytes.decode().replace("\n", "").isprintable(), output.stderr
    assert cli("show", task).stdout.endswith(f"\n{SPELT}\n")
    assert cli.json("show", task)["result"] == approval["arguments"]["key"] == HOSTILE


def test_an_escalation_gives_a_command_that_goes_on(world, cli):
    world.stub()
    world.model.will(use("stub__echo", {"text": "1"}), say("Half way."), say("Finished."))
    del world.env["TREADLE_STATE"]

    ran = cli("run", "Work", "--max-steps", "2", "--state", str(world.state), code=3)

    assert ran.stdout == "Half way.\n" and "escalated: steps" in ran.stderr
    assert cli(*ran.stderr.rpartition("To go on: treadle ")[2].split()).stdout == "Finished.\n"


def test_without_a_terminal_an_approval_exits_4_and_is_decided_later(world, cli):
    world.stub()
    world.model.will(use("stub__effect", {"key": "a"}), use("stub__effect", {"key": "b"}), say("Both."))

    ran = cli("run", "Write", code=4)
    [approval] = cli.json("approvals")
    assert f"treadle approve {approval['id']}" in ran.stderr and world.effects == []
    assert "no form" in cli("approve", approval["id"], "--answer", "{}", code=2).stderr
    assert f"treadle resume {approval['task_id']}" in cli("approve", approval["id"][:6], "--always").stderr
    assert "closed" in cli("deny", approval["id"], code=2).stderr

    assert cli("resume", approval["task_id"]).stdout == "Both.\n"
    assert world.effects == ["a", "b"]


def test_a_childs_approval_exits_4_and_its_parent_is_what_to_resume(world, cli):
    world.configure("delegate = true")
    world.stub()
    world.model.will(use("delegate", {"prompt": "Part"}), use("stub__effect", {"key": "a"}), say("Part."), say("All."))

    ran = cli("run", "Whole", "--json", code=4)
    parent, [approval] = json.loads(ran.stdout), cli.json("approvals")
    assert f"treadle approve {approval['id']}" in ran.stderr
    assert f"treadle approve {approval['id']}" in cli("resume", parent["id"], code=4).stderr
    assert f"treadle resume {parent['id']}" in cli("approve", approval["id"]).stderr

    resumed = cli("resume", parent["id"])
    assert resumed.stdout == "All.\n" and world.effects == ["a"]
    assert f"{approval['task_id'][:8]} ✓ stub__effect a" in resumed.stderr


def test_a_servers_form_is_answered_with_json(world, cli):
    world.stub("ask", "modern")
    world.model.will(use("stub__ask", {"key": "a"}))
    task = cli.json("run", "Ask", "--allow", "stub__*", code=4)
    [approval] = cli.json("approvals")

    assert "name (text)" in cli("approvals").stdout
    assert "does not fit" in cli("approve", approval["id"], "--answer", '{"name": 1}', code=2).stderr
    cli("approve", approval["id"], "--answer", '{"name": "Ada"}')
    assert "recorded a for Ada" in cli("resume", task["id"]).stderr


def test_run_takes_a_workspace_and_a_verifier(world, cli):
    world.configure("sandbox.enabled = false\nverify.attempts = 1\nverify.command = 'true'")
    (other := world.root / "other").mkdir()

    ran = cli("run", "Fix", "--workspace", "../other", "--verify", "echo broken in ${PWD##*/}; false", code=3)

    assert "✗ command check failed" in ran.stderr and f"broken in {other.name}" in ran.stderr
    assert "escalated: unverified" in ran.stderr


def test_a_broken_server_is_warned_of_once(world, cli):
    world.write("servers.d/gone.json", '{"mcpServers": {"gone": {"command": "/no/such/program"}}}')
    world.write("servers.d/typo.json", "{")

    ran, listed = cli("run", "Go"), cli("servers")

    assert ran.stderr.count("/no/such/program") == 1 and ran.stderr.count("typo.json") == 1
    assert re.search(r"gone +failed", listed.stdout) and listed.output.count("/no/such/program") == 1
    assert "typo.json" in listed.stderr
    assert {server["name"]: server["status"] for server in cli.json("servers")}["gone"] == "failed"


def test_reports_agree_with_the_bill_and_label_estimates(world, cli):
    world.configure(api="openai")
    task = cli.json("run", "One " * 1000)
    cli("resume", task["id"], "--message", "Two")
    rate = world.model.bill["cache_read"] / (world.model.tokens - world.model.bill["output"])

    shown = cli("show", task["id"][:5]).stdout
    assert rate > 0 and re.search(rf"cache hit rate +{rate:.0%}", shown) and "estimated" not in shown
    assert re.search(r"by part +system [\d,]+ · tools [\d,]+ · messages", shown)
    assert re.search(rf"mock:m +2 +{world.model.tokens:,} +\${world.model.usd:.4f}", cli("spend").stdout)
    assert "not running" in cli("status").stdout

    world.model.will(say("Three", no_usage=True))
    assert "(estimated)" in cli("resume", task["id"], "-m", "Three").stderr
    assert all("estimated" in cli(*words).stdout for words in (["show", task["id"]], ["spend"]))


def test_the_transcript_holds_a_clipped_result_whole(world, cli):
    world.stub()
    world.model.will(use("stub__echo", {"text": "x", "size": 50_000}))
    task = cli.json("run", "Big")

    events = [json.loads(text) for text in cli("log", task["id"], "--jsonl").stdout.splitlines()]

    assert [event["seq"] for event in events] == list(range(1, task["events"] + 1))
    assert [len(event["whole"]) for event in events if "whole" in event] == [50_000]
    assert cli.json("log", task["id"]) == events


def test_tools_and_explain_give_the_gates_verdict(world, cli):
    world.configure('[[gates.rules]]\ntool = "fs__write"\nwhere = { path = { under = "out" } }\nverdict = "allow"')

    assert re.search(r"fs__read +reads +allow.*\n.*\nfs__write +writes +ask", cli("tools").stdout)
    assert cli("explain", "fs__write", '{"path": "out/a"}').stdout.startswith("allow: ")
    assert cli.json("explain", "fs__write", '{"path": "a"}')["verdict"] == "ask"


def test_a_piped_chat_is_one_task_with_a_turn_for_each_line(world, cli):
    world.model.will(say("One."), say("Two."), say("Three."))

    talked = cli("chat", stdin="first\\\nline\r\n\n/budget usd=9\nsecond\n")
    [task] = cli.json("list")

    assert talked.stdout == "One.\nTwo.\n"
    assert (task["prompt"], task["budget"]["usd"]) == ("first\nline", 9)
    assert cli("chat", task["id"], stdin="third\n/exit\nunsent\n").stdout == "Three.\n"
    assert len(world.model.requests) == 3


def test_a_piped_chat_that_ends_in_a_backslash_still_sends_its_message(world, cli):
    world.model.will(say("Heard."))
    assert cli("chat", stdin="last words\\\n").stdout == "Heard.\n"
    assert world.model.requests[0].texts == ["last words"]


def test_json_is_still_json_where_the_locale_is_not_utf8(world, cli):
    task = cli.json("run", "caf\xe9 \U0001f600")
    world.env["PYTHONIOENCODING"] = "latin-1"
    shown = world.start("show", task["id"], "--json", stdout=subprocess.PIPE).communicate()[0]
    assert json.loads(shown)["prompt"] == "caf\xe9 \U0001f600"


def test_a_run_with_no_daemon_sends_its_own_notices(world, cli):
    world.configure(f'notify = [{{ on = ["done"], command = ["tee", "{world.root}/told"] }}]')
    assert cli.json("run", "Go")["id"] in (world.root / "told").read_text()
