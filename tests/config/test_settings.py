"""treadle.toml and agents.d, as people write them."""

import pytest

from support.world import eventually
from treadle.config.live import LiveConfig
from treadle.errors import TreadleError


def load(folder, text, environ=None, **agents):
    (folder / "agents.d").mkdir(exist_ok=True)
    (folder / "treadle.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    for name, body in agents.items():
        (folder / "agents.d" / f"{name}.toml").write_text(body)
    return LiveConfig(folder, environ or {})


def test_no_config_at_all_gives_finite_budgets(tmp_path):
    config = LiveConfig(tmp_path / "absent", {}).now

    assert config.problems == []
    assert config.agent("default").budget.model_dump() == {
        "steps": 250, "tokens": 30_000_000, "usd": 5.0, "seconds": 3600, "output_tokens": 16_000, "daily_usd": 25.0,
        "wait_seconds": 604_800,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[budget]\nstep = 3", "unknown key budget.step. Did you mean steps?"),
        ("[budgets]", "unknown key budgets. Did you mean budget?"),
        ("[budget]\nworkspace = '/x'", "move it above the first [table]"),
        ("[providers.x]\nbase_ur = 'http://a'", "unknown key providers.x.base_ur. Did you mean base_url?"),
        ("[[gates.rules]]\ntool = 'a'\nverdict = 'yes'", "gates.rules[1].verdict: should be 'allow', 'ask' or 'deny'"),
        ("gates.allow = 'fs__*'", "gates.allow: should be a list"),
        ("budget.usd = inf", "budget.usd: should be a finite number"),
        ("budget.usd = true", "budget.usd: should be a valid number"),
        ("budget.steps = 0", "budget.steps: should be greater than 0"),
        ("webhooks.listen = '8750'", "give a host and a port"),
        ("verify.schema.type = 'numbr'", "verify.schema is not a JSON Schema"),
        ("model = '${UNSET}'", "the variable UNSET is not set"),
        ("model = oops", "line 1"),
        ("model = 'a:b'".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_file(tmp_path, text, complaint):
    with pytest.raises(TreadleError) as caught:
        load(tmp_path, text).now.agent("default")

    message = str(caught.value)
    assert message.startswith(str(tmp_path / "treadle.toml")) and complaint in message and "\n" not in message


def test_variables_expand_but_not_in_prompts_or_commands(tmp_path):
    text = (
        b'\xef\xbb\xbfmodel = "${M:-a:b}"\r\nworkspace = "${W}"\r\nsystem = "${W}"\r\nverify.command = "echo ${X}"\r\n'
    )

    agent = load(tmp_path, text, {"W": '/a"b'}).now.agent("default")

    assert (agent.model, agent.workspace, agent.system, agent.verify.command) == ("a:b", '/a"b', "${W}", "echo ${X}")


def test_an_agent_merges_tables_and_only_adds_to_what_restricts(tmp_path):
    base = 'budget = { steps = 7, usd = 1 }\ngates = { allow = ["a"], ask = ["b"], deny = ["c"] }'
    own = 'budget.usd = 2\ngates = { allow = ["x"], ask = [], deny = ["z"] }'

    agent = load(tmp_path, base, own=own).now.agent("own")

    assert (agent.budget.steps, agent.budget.usd) == (7, 2)
    assert (agent.gates.allow, agent.gates.ask, agent.gates.deny) == (("x",), ("b",), ("z", "c"))


def test_a_file_that_breaks_keeps_its_last_good_version_under_todays_rules(tmp_path):
    config = load(tmp_path, "", own="budget.steps = 7")
    load(tmp_path, 'gates.deny = ["x"]', own="budget.steps = ", new="[webhooks]")

    config.refresh()

    assert (config.now.agent("own").budget.steps, config.now.agent("own").gates.deny) == (7, ("x",))
    assert "own.toml is not valid TOML" in config.now.faults["own"]
    with pytest.raises(TreadleError, match=r"webhooks is not an agent's key\. Move it to treadle\.toml"):
        config.now.agent("new")


def test_secrets_are_redacted_and_ordinary_values_are_not(tmp_path):
    (credentials := tmp_path / "credentials").mkdir()
    (credentials / "FORGE").write_text("from/a+credential\n")
    text = 'http.headers."a.test" = { Accept = "application/json", Authorization = "Bearer ${FORGE}" }'

    config = load(tmp_path, text, {"CREDENTIALS_DIRECTORY": str(credentials)})

    assert config.redact("application/json from/a+credential ?k=from%2Fa%2Bcredential") == (
        "application/json [redacted] ?k=[redacted]"
    )


async def test_a_drop_in_is_picked_up_live_even_in_a_folder_made_later(world):
    async with world.running() as host:
        world.host = None  # So that nothing but the watch can notice.
        world.stub()
        await eventually(lambda: "stub" in host.config.now.servers.entries)
        (world.config / "servers.d/stub.json").unlink()
        await eventually(lambda: not host.config.now.servers.entries)
        world.stub(name="other")
        await eventually(lambda: host.config.now.servers.entries)

        assert "other__echo" in [tool["name"] for tool in await host.reports.tools()]
