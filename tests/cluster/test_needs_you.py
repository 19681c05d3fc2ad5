"""Each node judges the agents that it runs, and every node tells of what any of them lacks."""

from support.world import until

OWN_MODEL = """
providers.own = { api = "anthropic", api_key = "a-key-for-loopback", base_url = "http://127.0.0.1:9" }
models."own:m" = { context_window = 200000, price = { input = 1, output = 1 } }
"""


def needs(node):
    return {item["title"]: item["detail"] for item in node.get("status")["needs_you"]["items"]}


def test_every_node_says_which_node_lacks_an_agents_model_or_workspace(apart):
    plain, special = apart.node(), apart.node(queues=("special",))
    plain.configure(OWN_MODEL)
    apart.write("agents.d/rare.toml", 'queue = "special"\nmodel = "own:m"\nworkspace = "~/project"')
    (plain.root / "home/project").mkdir()
    apart.up(plain, special)

    said = needs(special)
    assert list(said) == ["Agent rare has no workspace", "Agent rare cannot use its model"]
    assert all(str(special.state) in detail and str(plain.state) not in detail for detail in said.values())
    until(lambda: needs(plain) == said)

    (plain.root / "home/project").rmdir()  # It runs none of that agent's tasks.
    (special.root / "home/project").mkdir()
    until(lambda: list(needs(plain)) == list(needs(special)) == ["Agent rare cannot use its model"])

    special.kill()
    until(lambda: not needs(plain))


def test_what_several_nodes_lack_is_one_problem_and_a_sub_agents_model_is_needed_where_its_parent_runs(apart):
    first, second = apart.node(), apart.node()
    apart.write("agents.d/lead.toml", 'delegate = ["helper"]')
    apart.write("agents.d/helper.toml", 'queue = "special"\nmodel = "nowhere:m"\nworkspace = "absent"')
    apart.up(first, second)

    until(lambda: str(second.state) in str(needs(first)))

    [problem] = first.get("status")["needs_you"]["items"]
    assert problem["title"] == "Agent helper cannot use its model" and str(first.state) in problem["detail"]
