import json
import os
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from treadle.cli.commands.server_setup import add, import_, login
from treadle.config.files import config_files, read_text, read_toml
from treadle.config.servers import DropIns
from treadle.config.variables import expand
from treadle.errors import TreadleError
from treadle.runtime.acceptance.review import Review
from treadle.runtime.instructions import gather
from treadle_servers.settings import Confinement

ENVIRON = {"HOME": "/home/op", "API_TOKEN": 'a "quoted" ${token}', "BIN": "/opt/bin", "EMPTY": ""}
VS_CODE = """{
  // A line comment, and /* not a block */
  "inputs": [{"id": "key", "type": "promptString"}, {"id": "region", "default": "north"}],
  /* A block
     comment */
  "servers": {
    "web": {"type": "http", "url": "https://example.invalid//mcp/${input:region}",},
    "keyed": {"command": "run", "env": {"KEY": "${input:key}"}},
    "local": {"type": "stdio", "command": "${userHome}${/}run", "args": ["${workspaceFolder}",],},
  },
}"""
CODEX = """
model = "unrelated"
[mcp_servers.docs]
url = "https://example.invalid/mcp"
http_headers = { X-Team_Name = "blue" }
env_http_headers = { X-Bin = "BIN" }
enabled_tools = ["read", "search"]
disabled_tools = ["search"]
tool_timeout_sec = 7
supports_magic = true
[mcp_servers.locked]
url = "https://example.invalid/mcp"
bearer_token_env_var = "UNSET_TOKEN"
[mcp_servers.local]
command = "run"
env_vars = ["BIN"]
startup_timeout_ms = 1500
[mcp_servers.off]
command = "run"
enabled = false
"""


def claude(**servers):
    return json.dumps({"mcpServers": servers, "theme": "dark"}, indent=1)


def load(folder, text, name="a.json", **environ):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return DropIns(folder, ENVIRON | environ).load()


def entry(folder, **written):
    return load(folder, claude(x=written)).entries["x"]


def test_a_vs_code_file_loads_and_an_input_holds_back_only_its_server(tmp_path):
    loaded = load(tmp_path, VS_CODE)
    web, keyed, local = loaded.entries.values()
    assert (web.url, web.transport) == ("https://example.invalid//mcp/north", "http")
    assert "TREADLE_INPUT_KEY" in keyed.error and len(loaded.problems) == 1
    assert (local.command, local.per_workspace, local.within("/w").args) == ("/home/op/run", True, ("/w",))
    supplied = load(tmp_path, VS_CODE, TREADLE_INPUT_KEY="now-supplied")
    assert supplied.entries["keyed"].env == {"KEY": "now-supplied"} and supplied.secrets == {"now-supplied"}


def test_a_codex_file_loads_with_its_restrictions(tmp_path):
    docs, locked, local, off = load(tmp_path, CODEX, "config.toml").entries.values()
    assert docs.headers == {"X-Team_Name": "blue", "X-Bin": "/opt/bin"} and docs.call_timeout_seconds == 7
    assert [docs.offers(name) for name in ("read", "search", "write")] == [True, False, False]
    assert docs.warnings == ("The key supports_magic is not supported and is ignored.",)
    assert "UNSET_TOKEN" in locked.error and off.disabled
    assert (local.env, local.start_timeout_seconds) == ({"BIN": "/opt/bin"}, 1.5)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + claude(a={"command": "run"}).replace("\n", "\r\n"),
        '{"editor.fontSize": 9, "mcp": {"servers": {"a": {"command": "run"}}}}',
        '{"a": {"command": "run", "args": null, "disabled": false}}',
        '{"command": "run"}',
    ],
)
def test_other_layouts_give_the_same_entry(tmp_path, text):
    assert load(tmp_path, text) == load(tmp_path, claude(a={"command": "run"}))


def test_variables_expand_once_everywhere_and_secrets_are_collected(tmp_path):
    local = {
        "command": "${BIN}/run",
        "args": ["${env:API_TOKEN}", "${EMPTY:-x}", "$${KEPT}", "~/f", 80, "--api-key", "in-the-args"],
    }
    local["env"] = {"DB": "pg://me:${NONE:-db-password}@db", "DEBUG": True, "PROJECT": "not-a-secret"}
    web = {"url": "http://${NONE:-host}/?token=in-the-url", "headers": {"Authorization": "Bearer ${API_TOKEN}"}}
    loaded = load(tmp_path, claude(local=local, web=web, unset={"command": "run", "env": {"A": "${NONE}"}}))
    local, web, unset = loaded.entries.values()
    assert (local.command, *local.args[:5]) == (
        "/opt/bin/run",
        ENVIRON["API_TOKEN"],
        "x",
        "${KEPT}",
        "/home/op/f",
        "80",
    )
    assert local.env["DEBUG"] == "true" and web.headers == {"Authorization": f"Bearer {ENVIRON['API_TOKEN']}"}
    assert "NONE is not set" in unset.error
    assert loaded.secrets == {ENVIRON["API_TOKEN"], "db-password", "in-the-url", "in-the-args"}
    assert not [secret for secret in loaded.secrets if secret in repr(loaded)]
    assert expand("$HOME ${EMPTY}${1}", ENVIRON) == "$HOME ${1}"


def test_an_env_file_is_read_beside_the_drop_in(tmp_path):
    (tmp_path / ".env").write_text('\ufeff# keys\r\nexport A="b # c"\r\nB = d # why\r\nC=\r\n')
    assert entry(tmp_path, command="run", envFile=".env", env={"C": "e"}).env == {"A": "b # c", "B": "d", "C": "e"}


def test_a_variable_that_only_the_entry_sets_is_left_for_its_command(tmp_path):
    bridge = entry(tmp_path, command="bridge", args=["Authorization:${AUTH}"], env={"AUTH": "Bearer 12345678"})
    assert bridge.args == ("Authorization:${AUTH}",)


def test_a_url_may_name_a_unix_socket(tmp_path):
    near = entry(tmp_path, url="unix:///run/x.sock#/api/mcp")
    assert (near.socket, near.url) == ("/run/x.sock", "http://localhost/api/mcp")


def test_keys_that_restrict_or_mislead(tmp_path):
    assert not entry(tmp_path, command="run", disabledTools=["rm"]).offers("rm")
    assert not entry(tmp_path, command="run", includeTools=[]).offers("any")
    assert "did you mean disabled_tools" in entry(tmp_path, command="run", disable_tools=[]).warnings[0]
    assert "[gates]" in entry(tmp_path, command="run", autoApprove=["rm"]).warnings[0]
    assert [entry(tmp_path, command="run", timeout=n).call_timeout_seconds for n in (60, 60_000)] == [60, 60]
    switched_off = json.dumps({"mcpServers": {"x": {"command": "run"}}, "disabledMcpServers": ["x"]})
    assert load(tmp_path, switched_off).entries["x"].disabled


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"comand": "run"}, "did you mean command"),
        ({"command": "run", "url": "http://h"}, "either"),
        ({"command": "run", "args": "-v"}, "args must be a list"),
        ({"command": "run", "disabled": "true"}, "without quotes"),
        ({"command": "run", "timeout": -1}, "positive"),
        ({"command": "run", "excludeTools": ["a"], "disabledTools": ["b"]}, "keep one"),
        ({"command": "run", "type": "sse"}, "needs a url"),
        ({"command": "\ud800"}, "surrogate"),
        ({"command": "run", "timeout": float("nan")}, "positive"),
        ({"url": "localhost:80"}, "must look like"),
        ({"url": "ws://h", "type": "ws"}, "not supported"),
        ({"url": "http://h", "headers": {"A": "b\r\nC: d"}}, "one line"),
        ({"url": "http://h", "sandbox": True}, "sandbox"),
    ],
)
def test_an_unusable_entry_says_why_and_spares_its_neighbour(tmp_path, written, words):
    loaded = load(tmp_path, claude(bad=written, good={"command": "run"}))
    assert words in loaded.entries["bad"].error and not loaded.entries["good"].error
    assert "a.json: server bad" in loaded.problems[0]


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (b'{\n/* two\nlines */ "mcpServers": {\n"a": oops', "line 4"),
        (b'{"mcpServers": {"a": {"command": "C:\\Users"}}}', "escape at column"),
        ("{“mcpServers”: {}}".encode(), "curly quotes"),
        (claude(a={"command": "run"}).encode("utf-16"), "UTF-16"),
        (b'{\n"caf\xe9": 1}', "line 2"),
        (b"", "empty"),
        (b"```json\n{}\n```", "Markdown fence"),
        (b'{"mcpservers": {"a": {}}}', "defines no servers"),
        (b'{"mcpServers": {"a": {}, "a": {}}}', "'a' twice"),
        (b'{"mcpServers": {"a": {}, "a": {},}}', "'a' twice"),
        pytest.param(b"[" * 50_000, "nested", id="deep"),
        pytest.param(b" " * 5_000_000, "limit", id="large"),
    ],
)
def test_a_broken_file_is_reported_and_its_last_good_version_stays(tmp_path, broken, words):
    file, drop_ins = tmp_path / "a.json", DropIns(tmp_path, {})
    file.write_text(claude(a={"command": "run"}))
    good = drop_ins.load()
    file.write_bytes(broken)
    loaded = drop_ins.load()
    assert loaded.entries == good.entries and str(file) in loaded.problems[0] and words in loaded.problems[0]
    file.unlink()
    assert drop_ins.load().entries == {}


def test_a_name_in_two_files_is_reported_and_the_running_one_stays(tmp_path):
    drop_ins = DropIns(tmp_path, {})
    (tmp_path / "b.json").write_text(claude(x={"command": "first"}))
    drop_ins.load()
    (tmp_path / "a.json").write_text(claude(x={"command": "second", "args": ["more"]}))
    loaded = drop_ins.load()
    assert (loaded.entries["x"].command, loaded.entries["x"].args) == ("first", ())
    assert "a.json and" in loaded.problems[0] and "b.json" in loaded.problems[0]


def test_editor_leftovers_are_not_config_and_odd_files_are_named(tmp_path):
    for name in ("x.json", ".x.json.swp", "x.json~", "x.json.bak", "._x.json", "#x.json#", "4913"):
        (tmp_path / name).write_text("a = [\n")
    (tmp_path / ".#x.json").symlink_to("nowhere")
    assert config_files(tmp_path, ".json") == [tmp_path / "x.json"] and config_files(tmp_path / "none", ".json") == []
    os.mkfifo(tmp_path / "pipe")
    for read, name, words in [
        (read_text, "pipe", "regular"),
        (read_text, "no", "No such"),
        (read_toml, "4913", "line 1"),
    ]:
        with pytest.raises(TreadleError, match=f"{name}.*{words}"):
            read(tmp_path / name)


@pytest.fixture
def cli(tmp_path):
    def run(command, *arguments):
        places = SimpleNamespace(config=tmp_path / "config", state=tmp_path / "state")
        return CliRunner().invoke(command, list(map(str, arguments)), obj=places, catch_exceptions=False).output

    run.folder = tmp_path / "config/servers.d"
    run.entries = lambda: DropIns(run.folder, {"LATER": "set"}).load().entries
    return run


def test_add_writes_a_private_drop_in(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.py").touch()
    assert "Warning" not in cli(add, "one", "-e", "A=b=c", "--", "sh", "server.py", "--flag")
    assert "no-such-program" in cli(add, "../two", "--", "no-such-program")
    cli(add, "web", "https://example.invalid/mcp", "-H", "X-Key: ${LATER}")
    entries = cli.entries()
    assert (entries["one"].args, entries["one"].env) == (("server.py", "--flag"), {"A": "b=c"})
    assert (entries["one"].cwd, entries["../two"].cwd) == (str(tmp_path), None)
    assert entries["web"].headers == {"X-Key": "set"}
    assert [path.stat().st_mode & 0o777 for path in cli.folder.iterdir()] == [0o600] * 3


@pytest.mark.parametrize(
    ("command", "arguments", "words"),
    [
        (add, ["one", "--", "other"], "already defined"),
        (add, ["two"], "either"),
        (add, ["two", "--url", "ftp://h"], "must look like"),
        (add, ["two", "-e", "A", "--", "sh"], "NAME=VALUE"),
        (import_, ["missing.json"], "cannot be read"),
        (login, ["one"], "with a url"),
        (login, ["two"], "No server"),
    ],
)
def test_bad_commands_say_why_and_change_nothing(cli, command, arguments, words):
    cli(add, "one", "--", "sh")
    with pytest.raises(TreadleError, match=words):
        cli(command, *arguments)
    assert {name: entry.command for name, entry in cli.entries().items()} == {"one": "sh"}


def test_import_takes_this_projects_servers_and_names_the_others(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("A=b")
    here = {"mcpServers": {"here": {"command": "./run", "envFile": "${workspaceFolder}/.env"}}}
    projects = {str(tmp_path): here, "/other": {"mcpServers": {"there": {"command": "run"}}}}
    (tmp_path / ".claude.json").write_text(json.dumps({"projects": projects}))
    assert "Skipped there" in cli(import_, ".claude.json")
    [entry] = cli.entries().values()
    assert (entry.name, entry.cwd, entry.env) == ("here", str(tmp_path), {"A": "b"})


def test_import_copies_only_the_servers_and_leaves_variables_unexpanded(cli, tmp_path):
    (tmp_path / "mcp.json").write_text(VS_CODE)
    (tmp_path / "config.toml").write_text(CODEX)
    assert "TREADLE_INPUT_KEY" in cli(import_, tmp_path / "mcp.json")
    assert "Skipped local" in cli(import_, tmp_path / "config.toml")
    entries, written = cli.entries(), "".join(path.read_text() for path in cli.folder.iterdir())
    assert sorted(entries) == ["docs", "keyed", "local", "locked", "off", "web"]
    assert entries["web"].url.endswith("north") and entries["off"].disabled and not entries["docs"].offers("write")
    assert "${input:key}" in written and "unrelated" not in written
    assert (tmp_path / "mcp.json").read_text() == VS_CODE


def test_a_drop_in_can_be_read_by_the_group_that_the_config_was_given_to(cli):
    others = [4242] if os.geteuid() == 0 else [group for group in os.getgroups() if group != os.getegid()]
    if not others:
        pytest.skip("needs root or a second group")
    cli.folder.parent.mkdir()
    cli.folder.parent.chmod(0o750)
    os.chown(cli.folder.parent, -1, others[0])

    cli(add, "one", "--", "sh")

    made = [path.stat() for path in (cli.folder, cli.folder / "one.json")]
    assert [(item.st_gid, item.st_mode & 0o777) for item in made] == [(others[0], 0o750), (others[0], 0o640)]


@pytest.mark.parametrize(
    "written",
    [
        {"command": "bridge", "args": ["--header", "Authorization: Bearer the-secret-1"]},
        {"command": "bridge", "args": ["--header", "Authorization: Basic the-secret-1"]},
        {"command": "bridge", "args": ["--header", "X-Api-Key:the-secret-1"]},
        {"command": "run", "env": {"API_HEADERS": '{"Authorization": "Bearer the-secret-1", "V": "2022-06-28"}'}},
        {"url": "https://example.invalid", "headers": {"X-Team": "${TEAM}", "X-Folder": "${userHome}"}},
    ],
)
def test_a_key_in_a_header_is_a_secret_wherever_the_header_is_written(tmp_path, written):
    (tmp_path / "a.json").write_text(claude(a=written))
    assert DropIns(tmp_path, {"TEAM": "the-secret-1", "HOME": "/home/operator"}).load().secrets == {"the-secret-1"}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_skill_loads_with_any_line_ends(tmp_path, end):
    (skill := tmp_path / "skills/release").mkdir(parents=True)
    (skill / "SKILL.md").write_bytes(end.join(["---", "description: Cut one.", "---", "Tag it."]).encode())
    assert gather(Confinement(str(tmp_path)), tmp_path, Review()).skills == {"release": ("Cut one.", skill)}
