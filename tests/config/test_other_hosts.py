"""Server files in the shapes that other hosts document."""

import json

import pytest

from treadle.config.folder import ConfigFolder
from treadle.config.servers import DropIns

ENVIRON = {"HOME": "/home/op", "TOKEN": "the-real-token", "word": "never"}
LOCAL = {"command": "run", "args": ["-y", "1.10"], "env": {"KEY": "${TOKEN}"}}
REMOTE = {"type": "http", "url": "https://example.invalid/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}}
CONTINUE = """
name: Assistant
mcpServers:
  - name: local
    command: run
    args: [-y, 1.10]
    env: {KEY: $TOKEN}
  - name: web
    type: streamable-http
    url: https://example.invalid/mcp
    requestOptions:
      headers:
        Authorization: Bearer ${TOKEN}
"""
GOOSE = """
base: &base {enabled: true, bundled: null, available_tools: []}
extensions:
  developer: {type: builtin, name: developer, enabled: true}
  local: {<<: *base, cmd: run, args: [-y, "1.10"], envs: {KEY: "${TOKEN}"}, env_keys: []}
  web:
    type: streamable_http
    uri: https://example.invalid/mcp
    headers: {Authorization: Bearer $TOKEN}
"""
OPENCODE = {
    "local": {"command": ["run", "-y", "1.10"], "environment": {"KEY": "{env:TOKEN}"}, "enabled": True},
    "web": REMOTE | {"type": "remote", "oauth": False, "headers": {"Authorization": "Bearer {env:TOKEN}"}},
}
ZED = {"command": {"path": "run", "args": LOCAL["args"], "env": LOCAL["env"]}, "source": "custom"}


def load(folder, written, name="a.json"):
    (folder / name).write_text(written if isinstance(written, str) else json.dumps(written))
    loaded = DropIns(folder, ENVIRON).load()
    (folder / name).unlink()
    return loaded


def entry(folder, **written):
    return load(folder, {"mcpServers": {"x": {"command": "run"} | written}}).entries["x"]


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("opencode.json", {"$schema": "https://example.invalid", "mcp": OPENCODE}),
        ("opencode.jsonc", {"mcp": {"timeout": {"startup": 9}, "servers": OPENCODE}}),
        ("zed.json", {"theme": "One", "context_servers": {"local": ZED, "web": REMOTE}}),
        ("amp.json", {"amp.mcpServers": {"local": LOCAL, "web": REMOTE}}),
        ("dev.json", {"customizations": {"vscode": {"mcp": {"servers": {"local": LOCAL, "web": REMOTE}}}}}),
        ("listed.json", {"servers": [{"name": "local", "transport": LOCAL}, {"name": "web"} | REMOTE]}),
        ("pairs.json", {"local": LOCAL | {"env": [{"name": "KEY", "value": "$TOKEN"}]}, "web": REMOTE}),
        ("continue.yaml", CONTINUE),
        ("goose.yml", GOOSE),
    ],
)
def test_each_hosts_file_gives_the_same_servers(tmp_path, name, written):
    loaded = load(tmp_path, written, name)
    assert loaded == load(tmp_path, {"mcpServers": {"local": LOCAL, "web": REMOTE}})
    assert loaded.secrets == {"the-real-token"} and not any(each.warnings for each in loaded.entries.values())


def test_a_codex_table_of_tools_allows_nothing_and_hides_only_what_it_switches_off(tmp_path):
    text = """
        [mcp_servers.x]
        command = "run"
        env_vars = [{name = "TOKEN", source = "local"}]
        [mcp_servers.x.tools.read]
        approval_mode = "approve"
        [mcp_servers.x.tools.drop]
        enabled = false
    """
    x = load(tmp_path, text, "config.toml").entries["x"]
    assert [x.offers(name) for name in ("read", "other", "drop")] == [True, True, False]
    assert x.warnings == ("The approval_mode of read is ignored; use [gates] allow in treadle.toml.",)
    assert x.env == {"TOKEN": "the-real-token"}


@pytest.mark.parametrize(
    ("own", "around"),
    [
        ({"tools": {"include": ["read"]}}, {}),
        ({"tools": {"exclude": ["drop"]}}, {}),
        ({"tools": {"read": True, "drop": False}}, {}),
        ({"tools": "*", "disabledTools": ["rm"]}, {"tools": {"x_drop": False, "*": False}}),
        ({}, {"permission": {"x_dr*": "deny", "x_read": "ask"}}),
        ({}, {"permissions": [{"action": "x_drop", "effect": "deny"}]}),
        ({}, {"permissions": {"deny": ["mcp__x__drop", "mcp__xy", "Bash(rm)"]}}),
    ],
)
def test_a_tool_that_the_file_switches_off_stays_off(tmp_path, own, around):
    x = load(tmp_path, {"mcpServers": {"x": {"command": "run"} | own}} | around).entries["x"]
    assert (x.error, x.offers("read"), x.offers("drop")) == (None, True, False)


@pytest.mark.parametrize("lists", [{"excluded": ["off"]}, {"allowed": ["on"]}])
def test_a_server_that_gemini_leaves_out_stays_off(tmp_path, lists):
    entries = load(tmp_path, {"mcp": lists, "mcpServers": {"on": LOCAL, "off": LOCAL}}).entries
    assert {name: each.disabled for name, each in entries.items()} == {"on": False, "off": True}


@pytest.mark.parametrize(
    ("written", "value", "warning"),
    [
        ("$TOKEN", "the-real-token", None),
        ("Bearer $TOKEN", "Bearer the-real-token", None),
        ("${process.env.TOKEN}", "${process.env.TOKEN}", "write ${TOKEN}"),
        ("{env:TOKEN}", "{env:TOKEN}", "write ${TOKEN}"),
        ("pa$word", "pa$word", None),
        ("pa$TOKEN", "pa$TOKEN", None),
        ("$2b$10$abc", "$2b$10$abc", None),
        ("$UNSET", "$UNSET", "write ${UNSET}"),
        ("$ecret", "$ecret", "looks like a variable"),
        ("$HOME/bin", "$HOME/bin", "write ${HOME}"),
        ("a ${process.env.TOKEN}", "a ${process.env.TOKEN}", "write ${TOKEN}"),
        ("${{ secrets.TOKEN }}", "${{ secrets.TOKEN }}", "write ${TOKEN}"),
        ("%TOKEN%", "%TOKEN%", "write ${TOKEN}"),
        ("{file:~/key}", "{file:~/key}", "looks like a variable"),
    ],
)
def test_only_a_value_that_is_plainly_a_variable_is_filled_in(tmp_path, written, value, warning):
    x = entry(tmp_path, env={"A": written})
    assert x.env == {"A": value} and "$ecret" not in str(x.warnings)
    assert [warning in each for each in x.warnings] == ([True] if warning else [])


def test_a_bare_variable_in_an_argument_is_text_and_only_a_shell_needs_no_warning(tmp_path):
    plain, shell = entry(tmp_path, args=["$TOKEN"]), entry(tmp_path, command="/bin/sh", args=["-c", "run $TOKEN"])
    assert plain.args == ("$TOKEN",) and "In args" in plain.warnings[0] and not shell.warnings


def test_timeouts_by_phase_a_server_called_mcp_and_one_that_an_extension_starts(tmp_path):
    x = entry(tmp_path, timeout={"startup": 90_000, "execution": 500})
    assert (x.start_timeout_seconds, x.call_timeout_seconds) == (90, 0.5)
    assert list(load(tmp_path, {"mcp": LOCAL}).entries) == ["mcp"]
    assert "extension" in load(tmp_path, {"context_servers": {"x": {"settings": {}}}}).problems[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("mcpServers:\n  a:\n\tcommand: run", "line 3"),
        ("mcpServers:\n  a: {command: x}\n  a: {command: y}", "line 3: this key is there twice"),
        ("a: &a [*a]", "nested too deeply"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)), "aliases"),
        ("- just\n- words", "defines no servers"),
        ("# nothing", "defines no servers"),
    ],
    ids=range(6),
)
def test_a_broken_yaml_file_says_why(tmp_path, text, words):
    assert words in load(tmp_path, text, "a.yaml").problems[0]


def test_files_that_were_meant_to_be_read_and_are_not_are_named(tmp_path):
    meant = ["servers.d/.mcp.json", "servers.d/a.json.txt", "agents.d/a.yaml", "triggers.d/t.yml", "treadle.yaml"]
    for name in (*meant, "servers.d/.env", "servers.d/README.md", "triggers.d/sample.json", "agents.d/._a.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("a")
    problems = ConfigFolder(tmp_path, {}).load().problems
    assert [problem.partition(" is not read: ")[0] for problem in problems] == [str(tmp_path / name) for name in meant]


def test_an_invisible_character_is_reported_where_it_changes_the_meaning(tmp_path):
    rule = '[[gates.rules]]\ntool = "shell__run"\nverdict = "deny"\nwhere.command.equals = "git\u00a0push"'
    (tmp_path / "treadle.toml").write_text(f'system = "Be\u00a0brief."\n{rule}')
    (problem,) = ConfigFolder(tmp_path, {}).load().problems
    assert "treadle.toml" in problem and "where.command.equals holds an invisible no-break space" in problem
    assert "no-break space" in entry(tmp_path, args=["a\u00a0b"]).warnings[0]
