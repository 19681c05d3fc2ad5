"""`init`, `service install`, and the units. Nothing here touches the machine's own systemd."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support.hardened import hardened, setting
from support.model_api import say, use
from support.programs import need
from support.world import TREADLE, until
from treadle.config.folder import ConfigFolder
from treadle.config.settings import Settings
from treadle.ops import units

READY = Path(__file__).parents[2] / "systemd"
UNIT = (READY / "treadle.service").read_text()


def install(world, *flags, **variables):
    done = world.cli("service", "install", "--root", str(world.root / "root"), *flags, env=world.env | variables)
    assert done.returncode == 0, done.stderr
    return done


def verify(world, *arguments):
    env = world.env | {"XDG_RUNTIME_DIR": str(world.root)}
    argv = [need("systemd-analyze"), "verify", "--recursive-errors=no", *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, text=True, env=env)
    assert (done.returncode, "treadle" in done.stderr) == (0, False), done.stderr


def test_the_ready_units_are_those_that_the_templates_give():
    found = {str(path.relative_to(READY)): path.read_text() for path in READY.rglob("*") if path.is_file()}

    assert found == units.ready_made(), "Run: python -m treadle.ops.units systemd"


def test_the_system_units_fit_the_config_and_pass_systemds_checks(world):
    world.configure('drain_seconds = 100\n[[notify]]\nurl = "${ALERT_URL}"\n# ${IN_A_COMMENT}')
    world.write("agents.d/a.toml", 'model = "openai:gpt"\nworkspace = "/srv/50% \\"a\\" b"\nsandbox.write = ["/srv/c"]')
    world.write("agents.d/many.toml", 'workspaces = ["/srv/many"]')
    world.write("servers.d/s.json", json.dumps({"mcpServers": {"s": {"command": "s", "env": {"T": "${S_TOKEN}"}}}}))
    inside = world.root / "root" / world.config.relative_to("/")
    inside.parent.mkdir(parents=True)
    inside.symlink_to(world.config)

    done = install(world, OPENAI_API_KEY="not-to-be-copied")

    folder = world.root / "root/etc/systemd/system"
    unit = (folder / "treadle.service").read_text()
    writable = shlex.split(" ".join(setting(unit, "ReadWritePaths")))
    assert set(writable) == {'-/srv/50%% "a" b', "-/srv/c", "-/srv/many", f"-{world.workspace}", f"-{world.state}"}
    names = ["ALERT_URL", "OPENAI_API_KEY", "S_TOKEN"]
    assert setting(unit, "LoadCredential") == [f"{name}:{world.config}/credentials/{name}" for name in names]
    files = [world.config / "credentials" / name for name in names]
    assert {(path.stat().st_mode & 0o777, path.read_text()) for path in files} == {(0o600, "")}
    assert all(str(path) in done.stdout for path in files)
    assert setting(unit, "TimeoutStopSec") == ["145"]
    assert setting(unit, "OOMPolicy") == setting((folder / "treadle-server@.service").read_text(), "OOMPolicy")
    assert setting(unit, "OOMPolicy") == ["continue"]
    verify(world, *folder.iterdir())
    argv = [need("systemd-analyze"), "security", "--offline=true", "--threshold=35", folder / "treadle.service"]
    assert subprocess.run(argv, capture_output=True).returncode == 0


def test_the_keys_of_fallbacks_and_the_variables_of_every_kind_of_drop_in_are_credentials(world):
    world.write("agents.d/a.toml", 'fallback = ["groq:m", "ollama:m"]')
    world.write("servers.d/a.yaml", "mcpServers: {a: {command: a, env: {A: '${IN_YAML}', B: $BARE, C: $ONLY_TEXT}}}")
    world.write("servers.d/b.json", '{"mcp": {"b": {"type": "local", "command": ["b", "{env:OPENCODE}"]}}}')
    world.write("servers.d/c.toml", 'command = "c"\nenv_vars = ["PASSED", "NOT_SET"]\nargs = ["${input:pat}"]')
    remote = {"url": "https://d.example", "bearer_token_env_var": "D_TOKEN", "env_http_headers": {"X": "HEADER"}}
    world.write("servers.d/d.json5", json.dumps(remote))
    world.write("servers.d/broken.json", "{")
    inside = world.root / "root" / world.config.relative_to("/")
    inside.parent.mkdir(parents=True)
    inside.symlink_to(world.config)

    done = install(world, BARE="set", PASSED="set", HEADER="set")

    unit = (world.root / "root/etc/systemd/system/treadle.service").read_text()
    names = [line.partition(":")[0] for line in setting(unit, "LoadCredential")]
    assert names == ["BARE", "D_TOKEN", "GROQ_API_KEY", "HEADER", "IN_YAML", "OPENCODE", "PASSED", "TREADLE_INPUT_PAT"]
    assert "broken.json is not valid JSON" in done.stderr


def test_the_recipes_keep_their_token_and_their_project_as_a_service(world):
    inside = world.root / "root" / world.config.relative_to("/")
    shutil.copytree(READY.with_name("configs"), inside)
    path = world.root / "root/etc/systemd/system/treadle.service"

    install(world, PROJECT_DIR="/srv/calc")
    unit = path.read_text()
    (inside / "credentials/PROJECT_DIR").write_text("/srv/calc")
    install(world)

    names = [line.partition(":")[0] for line in setting(unit, "LoadCredential")]
    assert names == ["ANTHROPIC_API_KEY", "GITHUB_TOKEN", "GITHUB_WEBHOOK_SECRET", "PROJECT_DIR"]
    assert "-/srv/calc" in " ".join(setting(unit, "ReadWritePaths")).split()
    assert path.read_text() == unit


def test_a_launcher_in_the_users_own_folder_is_on_the_units_path(world):
    home, runtime = Path(world.env["HOME"]), world.root / "node v22/bin"
    for folder in (home / ".local/bin", runtime):
        folder.mkdir(parents=True)
    for path, text in (
        (home / ".local/bin/launcher", "#!/usr/bin/env runtime\n"),
        (runtime / "runtime", "#!/bin/sh\n"),
    ):
        path.write_text(text)
        path.chmod(0o755)

    install(world, "--user", PATH=f".:{runtime}:/nowhere:/usr/bin:/bin")

    folder = world.root / "root" / home.relative_to("/") / ".config/systemd/user"
    given = shlex.split(" ".join(setting((folder / "treadle.service").read_text(), "Environment")))
    path = dict(pair.split("=", 1) for pair in given)["PATH"]
    assert path == f"{runtime}:/usr/bin:/bin:%h/.local/bin:/usr/local/bin"
    assert subprocess.run(["launcher"], env={"PATH": path.replace("%h", str(home))}).returncode == 0
    verify(world, "--user", *folder.iterdir())


def test_installing_again_keeps_keys_and_others_units(world):
    plain = {name: value for name, value in world.env.items() if not name.startswith("TREADLE_")}
    root, world.env = world.root / "root", plain
    assert "TREADLE_CONFIG=/etc/treadle" in install(world, "--dry-run").stdout and not root.exists()
    install(world)
    key, unit = root / "etc/treadle/credentials/ANTHROPIC_API_KEY", root / "etc/systemd/system/treadle.service"
    key.write_text("kept")
    key.with_name("EXTRA").write_text("added")

    assert "printf" not in install(world).stdout
    assert key.read_text() == "kept" and "LoadCredential=EXTRA:" in unit.read_text()

    unit.write_text("[Service]\n")
    refused = world.cli("service", "install", "--root", str(root))
    assert (refused.returncode, "--force" in refused.stderr, unit.read_text()) == (2, True, "[Service]\n")


def test_the_written_config_is_sound_with_every_setting_turned_on(world):
    path = world.config / "treadle.toml"
    path.unlink()
    assert world.cli("init").returncode == 0
    assert ConfigFolder(world.config, {}).load().settings == Settings()

    path.write_text(edited := re.sub(r"(?m)^# ", "", path.read_text()))
    config = ConfigFolder(world.config, {"ALERT_URL": "https://hooks.example/a"}).load()
    assert not config.problems
    examples = dict.fromkeys(("workspace", "workspaces", "verify", "notify", "webhooks", "dashboard"), True) | {
        "gates": {"rules"}
    }
    assert config.settings.model_dump(exclude=examples) == Settings().model_dump(exclude=examples)
    assert "left as it is" in world.cli("init").stdout and path.read_text() == edited


def test_the_sandbox_and_node_work_under_the_units_restrictions_and_a_killed_command_fails_alone(world):
    node = Path(need("node")).resolve()
    need("bwrap"), need("systemd-analyze")
    world.configure(f'gates.allow = ["shell__run"]\nsandbox.read = ["{node.parent}"]')
    script = "let n = 0; for (let i = 0; i < 1e7; i++) n += i % 3; console.log(n, Object.keys(os.networkInterfaces()))"
    killed, computes = (use("shell__run", {"command": line}) for line in ("kill -9 $$", f"{node} -e '{script}'"))
    world.model.will(killed, computes, say("Done."))
    confined = hardened(UNIT, [world.root, world.places.socket.parent])
    with (world.root / "daemon.log").open("a") as log:
        world.processes.append(subprocess.Popen([*confined, *TREADLE, "serve"], env=world.env, stderr=log))
    until(lambda: world.processes[0].poll() is not None or "ready on" in world.log)

    task = world.wait(world.post())

    assert task["status"] == "done", world.log
    first, second = world.results(task)
    assert first["is_error"] and "9999999 [ 'lo' ]" in second["text"]


@pytest.mark.parametrize(
    ("relaxation", "covers"),
    [(" @mount", ()), (" AF_NETLINK", ()), (" pid", ()), ("", ("--ro-bind", "/proc/sys", "/proc/sys"))],
    ids=["mount", "netlink", "namespaces", "ProtectKernelTunables"],
)
def test_each_relaxation_is_needed(relaxation, covers):
    need("systemd-analyze")
    probe = [need("bwrap"), "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"]

    assert subprocess.run([*hardened(UNIT, []), *probe]).returncode == 0
    stricter = subprocess.run([*hardened(UNIT.replace(relaxation, ""), [], *covers), *probe], capture_output=True)
    assert stricter.returncode and stricter.stderr.startswith(b"bwrap: ")


def test_the_server_template_listens_on_a_socket_and_never_on_an_open_port(world):
    install(world)
    unit = (world.root / "root/etc/systemd/system/treadle-server@.service").read_text().replace("%i", "http")
    default = dict(pair.split("=", 1) for pair in shlex.split(" ".join(setting(unit, "Environment"))))["LISTEN"]
    command = " ".join(setting(unit, "ExecStart"))

    def start(listen):
        argv = ["/bin/sh", "-c", f"exec {command}"]
        world.processes.append(subprocess.Popen(argv, env={"LISTEN": listen}, stderr=subprocess.DEVNULL))
        return world.processes[-1]

    path = world.places.socket.with_name("mcp.sock")
    start(default.replace("/run/treadle-http", str(path.parent)))
    until(lambda: path.is_socket() and path.stat().st_mode & 0o777 == 0o660)
    assert start("--listen 127.0.0.1:0").wait() == 2
