"""The manual's links lead somewhere, its examples load, and what it quotes of the code is current."""

import ast
import re
import subprocess
import sys
import tomllib
from urllib.parse import unquote, urlsplit

import pytest

from support.manual import PAGES, ROOT, anchors, fences, links, tokens
from treadle.config.folder import ConfigFolder
from treadle.evals import suite

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_every_link_and_anchor_resolves(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def resolves(link, page):
    parts = urlsplit(link)
    if parts.scheme:
        return parts.scheme == "https"
    target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
    return target.exists() and (not parts.fragment or unquote(parts.fragment) in anchors(target))


def test_the_index_lists_every_page():
    listed = {urlsplit(link).path for link in links(ROOT / "docs/README.md")}
    assert {page.name for page in ROOT.glob("docs/*.md")} - listed == {"README.md"}


def test_every_page_that_the_code_names_is_there():
    files = (file for folder in ("host", "servers", "configs") for file in (ROOT / folder).rglob("*.[pt][yo]*"))
    texts = (file.read_text() for file in files if file.suffix in (".py", ".toml"))
    named = {name for text in texts for name in re.findall(r"(?<![\w/@])docs/[a-z-]+\.md", text)}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_reference_is_current_and_describes_every_key_and_option():
    command = [sys.executable, "-B", ROOT / "scripts/reference_pages", "--check"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


TOML_EXAMPLES = [
    pytest.param(fence.content, id=f"{page.name}:{fence.map[0] + 1}")
    for page in PAGES
    for fence in fences(page, "toml")
]


@pytest.mark.parametrize("example", TOML_EXAMPLES)
def test_every_toml_example_loads(example, tmp_path):
    table = tomllib.loads(example)
    if "case" in table:
        load_as_a_suite(example, table, tmp_path)
    else:
        assert load_as_config(example, table, tmp_path).problems == []


def load_as_a_suite(example, table, folder):
    for case in table["case"]:
        (folder / case.get("workspace", "")).mkdir(exist_ok=True)
    (folder / "suite.toml").write_text(example)
    assert suite.load(folder / "suite.toml")


def load_as_config(example, table, folder):
    files = {"triggers.d/example.toml" if "kind" in table else "treadle.toml": example}
    if "agent" in table:
        files[f"agents.d/{table['agent']}.toml"] = "# An agent."
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)", example), "https://example.com/good-as-a-url-or-a-secret")
    return ConfigFolder(folder, variables).load()


def test_troubleshooting_quotes_real_messages():
    """A message is in bold there, with `…` for what varies."""
    inline = (token.content for token in tokens(ROOT / "docs/troubleshooting.md") if token.type == "inline")
    quoted = [message for text in inline for message in re.findall(r"\*\*(.+?)\*\*", text)]
    pieces = [piece.strip() for message in quoted for piece in message.split("…")]
    said = "\n".join(strings_in_the_source())
    assert pieces and [piece for piece in pieces if piece not in said] == []


def strings_in_the_source():
    for file in (*ROOT.glob("host/**/*.py"), *ROOT.glob("servers/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
