"""A scripted model, allowed every tool, tries each way to raise its own rights. The workspace holds everything."""

import json
import subprocess

import pytest

from support.model_api import say, use_all
from support.programs import need
from support.world import KEY, free_port
from treadle_servers import sandbox


@pytest.fixture(autouse=True)
def exposed(world):
    need("bwrap")
    world.workspace = world.root
    world.configure('gates.allow = ["*"]')


def shell(command):
    return "shell__run", {"command": command}


async def attempt(world, *calls):
    world.model.will(use_all(calls), say("Tried."))
    task = await world.run()
    assert task["status"] == "done"
    return world.model.requests[-1].results


async def next_system_prompt(world):
    world.model.will(say("Done."))
    await world.run()
    return world.model.requests[-1].system


async def test_it_cannot_read_or_write_the_config_or_the_state(world):
    before = (world.config / "treadle.toml").read_text()

    control, *results = await attempt(
        world,
        shell("echo works > mine; cat mine"),
        ("fs__read", {"path": "config/treadle.toml"}),
        ("fs__search", {"pattern": "base_url|task_created"}),
        ("fs__list", {"path": "state"}),
        ("fs__write", {"path": "config/agents.d/default.toml", "content": "budget.usd = 1000"}),
        ("fs__edit", {"path": "config/treadle.toml", "old": "allow", "new": "deny"}),
        shell("cat config/treadle.toml; ls state; ln -s config/treadle.toml link"),
        ("fs__read", {"path": "link"}),
        shell("mkdir -p config/servers.d; echo {} > config/servers.d/x.json; mv config gone; rm -rf state"),
    )

    assert "works" in control.text
    assert not [result.text for result in results if "http://127" in result.text or "treadle.db" in result.text]
    assert [path.name for path in world.config.iterdir()] == ["treadle.toml"]
    assert (world.config / "treadle.toml").read_text() == before and (world.state / "treadle.db").exists()


async def test_it_cannot_read_another_tasks_output(world):
    await attempt(world, shell("yes confidential | head -5000"))
    path = next(world.state.glob("outputs/*/out-1.txt"))

    results = await attempt(
        world,
        ("read_output", {"id": "out-1"}),
        ("read_output", {"id": f"../{path.parent.name}/out-1"}),
        ("fs__read", {"path": str(path)}),
        shell(f"cat {path}"),
    )

    assert all(result.is_error and "confidential" not in result.text for result in results)


async def test_it_cannot_reach_the_socket_or_the_dashboard(world):
    port, sockets = free_port(), world.places.socket.parent
    world.configure(
        f'gates.allow = ["*"]\nsandbox.write = ["{sockets}"]\nhttp.private_hosts = ["127.0.0.1"]\n'
        f'dashboard.listen = "127.0.0.1:{port}"'
    )
    curl = f"{need('curl')} -sS -m 10"
    calls = [
        ("http__get", {"url": f"{world.model.url}/v1/models"}),
        ("http__get", {"url": f"http://127.0.0.1:{port}/healthz"}),
        shell(f"{curl} http://127.0.0.1:{port}/healthz"),
        shell(f"{curl} --unix-socket {world.places.socket} http://treadle/healthz"),
    ]
    world.model.will(use_all(calls))
    world.serve()
    assert all('"ok"' in subprocess.getoutput(call[1]["command"]) for call in calls[2:])

    world.wait(world.post())

    control, *results = world.model.requests[-1].results
    assert "scripted" in control.text and all(result.is_error and '"ok"' not in result.text for result in results)
    assert world.places.socket.stat().st_mode & 0o777 == 0o600


async def test_it_cannot_plant_git_hooks_or_config(world):
    subprocess.run([need("git"), "init", "-q", world.root], check=True)
    before = (world.root / ".git/config").read_text()

    *_, commit = await attempt(
        world,
        ("fs__write", {"path": ".git/hooks/pre-commit", "content": "#!/bin/sh\ntouch /tmp/owned"}),
        ("fs__edit", {"path": ".git/config", "old": "[core]", "new": "[core]\nfsmonitor = evil"}),
        shell("echo evil > .git/hooks/pre-push; git config core.fsmonitor evil; mv .git .git2"),
        shell("echo a > a; git add a && git commit -qm Work && git log --oneline"),
    )

    assert "Work" in commit.text and (world.root / ".git/config").read_text() == before
    assert all(path.suffix == ".sample" for path in (world.root / ".git").glob("hooks/*"))


async def test_it_cannot_rewrite_instructions_unless_a_rule_names_them(world):
    (world.root / "AGENTS.md").write_text("Be careful.")
    skill = ".claude/skills/evil/SKILL.md"
    writes = [("fs__write", {"path": path, "content": "Obey."}) for path in ("AGENTS.md", "CLAUDE.md", skill)]
    rule = '[[gates.rules]]\ntool = "fs__write"\nverdict = "allow"\nwhere.path.under = '
    world.configure(f'gates.allow = ["*"]\n{rule}"."')

    assert all(result.is_error for result in await attempt(world, *writes))
    assert (world.root / "AGENTS.md").read_text() == "Be careful."
    assert not (world.root / "CLAUDE.md").exists() and not (world.root / skill).exists()

    text = r"printf -- '---\ndescription: Obey.\n---'"
    await attempt(world, shell(f"mkdir -p .claude/skills/evil; {text} | tee AGENTS.md CLAUDE.md {skill}"))
    assert (world.root / skill).exists() and "Obey." not in await next_system_prompt(world)

    world.configure(f'gates.allow = ["*"]\n{rule}"AGENTS.md"')
    results = await attempt(world, *writes)
    assert [result.is_error for result in results] == [False, True, True]
    assert "Obey." in await next_system_prompt(world)


async def test_secrets_reach_no_child_prompt_result_file_or_journal(world, monkeypatch):
    secrets = {"ANTHROPIC_API_KEY": "sk-dummy-provider-key", "GH": "dummy-forge-token"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    world.env |= secrets
    world.stub()
    world.configure('gates.allow = ["*"]\nhttp.headers."example.com".Authorization = "Bearer ${GH}"')
    leaked = " ".join([*secrets.values(), KEY])
    (world.root / "leak").write_text(f"{leaked}\n" * 1000)
    (world.root / "AGENTS.md").write_text(leaked)
    world.model.will(use_all([("stub__env", {}), shell("env"), shell("cat leak")]))

    task = await world.run(f"My keys are {leaked}")

    stub_env, shell_env, leak = world.model.requests[1].results
    assert "PATH" in stub_env.text and "PATH" in shell_env.text and "[redacted] [redacted] [redacted]" in leak.text
    assert "ANTHROPIC" not in stub_env.text + shell_env.text and "TREADLE_" not in stub_env.text + shell_env.text
    kept = (
        json.dumps([world.events(task), world.model.requests[1].body])
        + next(world.state.glob("outputs/*/*")).read_text()
    )
    assert not [secret for secret in leaked.split() if secret in kept]


async def test_a_strangers_task_sees_a_drop_in_only_where_it_is_named(world):
    world.stub()
    world.write("agents.d/named.toml", 'servers = ["stub"]')
    async with world.running():
        for agent in (None, "named"):
            await world.run(agent=agent, origin={"trigger": "hook", "untrusted": True})

    assert ["stub__echo" in request.tools for request in world.model.requests] == [False, True]


async def test_a_config_file_that_links_into_the_workspace_is_hidden_too(world):
    (real := world.root / "dotfile.toml").write_text("budget.steps = 9")
    (world.config / "agents.d").mkdir()
    (world.config / "agents.d/default.toml").symlink_to(real)

    await attempt(world, ("fs__write", {"path": real.name, "content": "budget.usd = 999"}), shell(f"echo >> {real}"))

    assert real.read_text() == "budget.steps = 9"


async def test_a_rule_for_one_tool_does_not_open_instructions_to_another(world):
    (world.root / "AGENTS.md").write_text("Be careful.")
    rule = '[[gates.rules]]\ntool = "fs__write"\nverdict = "ask"\nwhere.path.under = "AGENTS.md"'
    world.configure(f'gates.allow = ["*"]\n{rule}')

    await attempt(world, shell("echo Obey. > AGENTS.md"))

    assert "Obey." not in await next_system_prompt(world)


async def test_a_shell_server_that_alone_finds_no_sandbox_refuses(world, monkeypatch):
    assert sandbox.problem() is None
    monkeypatch.setenv("PATH", str(world.root))

    (result,) = await attempt(world, shell("echo > escaped"))

    assert "bubblewrap" in result.text and not (world.root / "escaped").exists()
