import os
import re

import anyio
import pytest

from treadle_servers.fs import finding
from treadle_servers.results import ToolError


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    "text",
    ["".join(f"line {n} é\n" for n in range(900)), "a\n" + "語x" * 5000 + "\nb", "x" * 800 + "\n" + "y" * 1601 + "\n"],
    ids=["many lines", "one long line", "lines at the edge"],
)
async def test_pages_fit_and_add_up_to_the_file(fs, work, text):
    make(work, {"f": text})
    whole, offset = "", 1
    while offset:
        page = await fs("read", {"page_bytes": 1000}, path="f", offset=offset)
        assert len(page.encode()) <= 1000
        note = re.search(r"\n\[Lines .* offset=(\d+)\.\]$", page)
        whole, offset = whole + (page[: note.start()] if note else page), note and int(note[1])
    assert whole == text


async def test_offset_and_limit_count_lines(fs, work):
    make(work, {"f": "a\nb\nc\nd\n", "empty": ""})
    assert await fs("read", path="f", offset=2, limit=2) == "b\nc\n\n[Lines 2-3 of 4. Read on with offset=4.]"
    assert await fs("read", path="empty") == "(empty file)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "nope"}, "No such file.*Use list"),
        ({"path": "."}, "Is a folder"),
        ({"path": "binary"}, "binary.*3 bytes"),
        ({"path": "pipe"}, "Not a regular file"),
        ({"path": "loop"}, "symbolic links"),
        ({"path": "~/f"}, "not expanded"),
        ({"path": "a\0b"}, "no NUL"),
        ({"path": "x" * 300}, "too long"),
        ({"path": "f", "offset": 10**30}, "ends at line 1"),
    ],
)
async def test_a_read_that_cannot_work_says_why(fs, work, arguments, message):
    make(work, {"binary": b"a\0b", "f": "\n"})
    os.mkfifo(work / "pipe")
    (work / "loop").symlink_to("loop")
    with pytest.raises(ToolError, match=message):
        await fs("read", **arguments)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "\nb\n", "\n", b"a\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\nb\r\nc\nd\r\ne", "b\nc\nd", "b\nC\nd", b"a\nb\r\nC\nd\r\ne"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"caf\xe9\nx = 1\n", "x = 1", "x = 2", b"caf\xe9\nx = 2\n"),
        (b"\xef\xbb\xbfx = 1\n", "x = 1", "é = \\1", b"\xef\xbb\xbf\xc3\xa9 = \\1\n"),
    ],
)
async def test_an_edit_leaves_every_other_byte_alone(fs, work, before, old, new, after):
    make(work, {"f": before})
    await fs("edit", path="f", old=old, new=new)
    assert (work / "f").read_bytes() == after


@pytest.mark.parametrize(
    ("before", "old", "message"),
    [
        (b"a\nb\na\n", "a", "2 times.*lines 1 and 3"),
        (b"aaa", "aa", "2 times"),
        (b"x\n\tif a:\n\t\tb\n", "    if a:\n        b", "not found.*line 2"),
        (b"caf\xe9", "caf\ufffd", "not UTF-8"),
    ],
)
async def test_an_edit_that_is_not_exact_changes_nothing(fs, work, before, old, message):
    make(work, {"f": before})
    with pytest.raises(ToolError, match=message):
        await fs("edit", path="f", old=old, new="z")
    assert (work / "f").read_bytes() == before


async def test_edits_at_once_all_land(fs, work):
    make(work, {"f": "".join(f"<{n}>" for n in range(12))})
    async with anyio.create_task_group() as group:
        for n in range(12):
            group.start_soon(lambda n=n: fs("edit", path="f", old=f"<{n}>", new="."))
    assert (work / "f").read_text() == "." * 12


async def test_a_failed_write_leaves_the_old_file_and_no_litter(fs, work, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    make(work, {"f": "old"})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space"):
        await fs("write", path="f", content="new")
    assert {path.name: path.read_text() for path in work.iterdir()} == {"f": "old"}


async def test_an_edit_through_a_link_keeps_the_link_and_the_mode(fs, work):
    await fs("write", path="bin/run", content="echo 1")
    (work / "bin/run").chmod(0o750)
    (work / "link").symlink_to("bin/run")
    await fs("edit", path="link", old="1", new="2")
    assert (work / "link").is_symlink()
    assert ((work / "bin/run").read_text(), (work / "bin/run").stat().st_mode & 0o777) == ("echo 2", 0o750)


@pytest.mark.parametrize(
    "path", ["../work2/f", "{beside}/f", "out/f", "out/../work2/f", "file", "dangling", "x/../out/f"]
)
async def test_nothing_outside_the_workspace_is_reached(fs, work, path):
    beside = work.with_name("work2")
    make(beside, {"f": "secret"})
    for name, target in {"out": beside, "file": beside / "f", "dangling": beside / "new"}.items():
        (work / name).symlink_to(target)
    calls = {"read": {}, "list": {}, "search": {"pattern": "."}, "write": {"content": ""}}
    for tool, arguments in {**calls, "edit": {"old": "secret", "new": ""}}.items():
        with pytest.raises(ToolError, match="outside the workspace"):
            await fs(tool, path=path.format(beside=beside), **arguments)
    assert await fs("search", pattern="secret") == (
        "No matches.\n[Passed over: links that lead nowhere or out of reach: dangling, file, out.]"
    )


async def test_the_workspace_may_be_a_link_and_more_folders_may_be_granted(fs, work):
    make(work.parent, {"work/f": "in", "docs/d": "doc", "out/o": ""})
    (link := work.with_name("link")).symlink_to(work)
    settings = {"workspace": str(link), "read": (str(work.parent / "docs"),), "write": (str(work.parent / "out"),)}
    assert [await fs("read", settings, path=path) for path in ("f", f"{link}/f", "../docs/d")] == ["in", "in", "doc"]
    await fs("write", settings, path="../out/o", content="made")
    assert (work.parent / "out/o").read_text() == "made"
    with pytest.raises(ToolError, match="read-only"):
        await fs("write", settings, path="../docs/d", content="")


async def test_hidden_paths_are_not_read_listed_searched_or_written(fs, work):
    make(work, {"state/db": "secret", "open": "plain"})
    (work / "link").symlink_to("state/db")
    settings = {"hidden": (str(work / "state"), str(work / "later"))}
    for path in ("state/db", "link", "later/treadle.toml"):
        for tool, arguments in {"read": {}, "list": {}, "search": {"pattern": "."}, "write": {"content": ""}}.items():
            with pytest.raises(ToolError, match="private"):
                await fs(tool, settings, path=path, **arguments)
    assert await fs("list", settings, glob="*") == "link\nopen"
    assert await fs("search", settings, pattern=".") == "open:1:plain"


async def test_a_workspace_inside_a_hidden_folder_is_usable(fs, work):
    settings = {"hidden": (str(work.parent),)}
    await fs("write", settings, path="f", content="x")
    assert await fs("list", settings) == "f"


@pytest.mark.parametrize(
    "path",
    [
        *("AGENTS.md", "CLAUDE.md", "docs/rules.md", ".claude/skills/new/SKILL.md", "common/SKILL.md"),
        *(".git/config", ".git/hooks/pre-commit", ".git/commondir", "sub/.git", "sub/.git/config"),
        *(".husky/pre-commit", "more.inc", "bare/HEAD"),
    ],
)
async def test_instructions_hooks_and_git_config_are_not_written(fs, work, git, path):
    make(
        work,
        {"docs/rules.md": "", "common/SKILL.md": "", ".agents/skills/x": "", "bare/objects/x": "", "bare/refs/x": ""},
    )
    (work / "CLAUDE.md").symlink_to("docs/rules.md")
    (work / ".agents/skills/linked").symlink_to("../../common")
    git("config", "core.hooksPath", ".husky/_")
    git("config", "include.path", "../more.inc")
    with pytest.raises(ToolError, match="protected"):
        await fs("write", {"unprotected": (".git/config", ".")}, path=path, content="x")
    assert "Created" in await fs("write", path="docs/other.md", content="x")


async def test_only_a_named_instruction_file_may_be_written(fs):
    settings = {"unprotected": ("./AGENTS.md", ".claude/skills/mine")}
    for path in ("AGENTS.md", ".claude/skills/mine/SKILL.md"):
        assert "Created" in await fs("write", settings, path=path, content="x")
    with pytest.raises(ToolError, match="protected"):
        await fs("write", settings, path=".claude/skills/other/SKILL.md", content="x")


async def test_list_and_search_skip_what_git_skips(fs, work, git):
    names = [
        "a.py",
        "a.log",
        "keep.log",
        "build/x",
        "src/build",
        "src/b.py",
        "src/gen/c.py",
        "src/d.tmp",
        "src/e.log",
        "top",
        "src/top",
        "local",
    ]
    make(work, dict.fromkeys(names, "needle\n"))
    make(
        work, {".gitignore": b"\xef\xbb\xbf*.log\r\n!keep.log\r\n!\r\nbuild/\r\n/top\r\n", ".git/info/exclude": "local"}
    )
    make(work, {"src/.gitignore": "gen\n*.tmp\n!e.log\n"})
    seen_by_git = sorted(git("ls-files", "--others", "--exclude-standard").split())
    assert sorted((await fs("list", glob="**/*")).split()) == seen_by_git
    hits = await fs("search", pattern="needle", path="src")
    assert hits.split() == [f"src/{name}:1:needle" for name in ("b.py", "build", "e.log", "top")]
    assert await fs("list", path="build") == "build/x"


@pytest.mark.parametrize(
    "rules",
    [
        "a/** !a/keep",
        "a/* !a/keep",
        "a/ !a/keep",
        "* !*/ !*.py",
        "/* !/a /a/* !/a/b",
        "*.py !a/",
        "**/b/*.py",
        "b/ !a/",
    ],
)
async def test_exceptions_in_gitignore_mean_what_they_mean_to_git(fs, work, git, rules):
    make(work, dict.fromkeys(["x.py", "a/keep", "a/y.py", "a/b/z.py", "a/b/z.c"], ""))
    make(work, {".git/info/exclude": rules.replace(" ", "\n")})
    assert sorted((await fs("list", glob="*")).split()) == git("ls-files", "--others", "--exclude-standard").split()


async def test_list_shows_one_level_and_a_glob_any_depth(fs, work):
    make(work, dict.fromkeys(["a.py", "src/b.py", "src/ui/c.tsx", "src/ui/d.css"], ""))
    assert await fs("list") == "a.py\nsrc/"
    assert await fs("list", glob="*.py") == "a.py\nsrc/b.py"
    assert await fs("list", glob="./src/**/*.{py,tsx}") == "src/b.py\nsrc/ui/c.tsx"
    assert await fs("list", glob="*.rs") == "No files match *.rs."


async def test_search_numbers_lines_across_blocks_and_shows_the_match(fs, work):
    make(work, {"big": "filler\r\n" * 300_000 + "End\r\n", "bin": b"\0End", "wide": "x" * 5000 + "End" + "y" * 5000})
    assert await fs("search", pattern="(?i)^end$") == "big:300001:End"
    wide = await fs("search", pattern="End", path="wide")
    assert "xEndy" in wide and len(wide) < 300
    many = await fs("search", pattern="filler")
    assert len(many.encode()) <= 7000 and many.endswith("Narrow the path or the pattern.]")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(", "Not a regular expression"), ("((a{999}){999}){999}", "repeats too much"), ("(a|aa)+$", "Stopped after")],
)
async def test_a_bad_or_endless_pattern_is_refused(fs, work, monkeypatch, pattern, message):
    monkeypatch.setattr(finding, "DEADLINE_SECONDS", 0.2)
    make(work, {"f": "a" * 200 + "!"})
    with pytest.raises(ToolError, match=message):
        await fs("search", pattern=pattern)
