"""What fs shows is all there is to see, or says what it is not; and none of what it adds reaches a file."""

import os
import re

import pytest

from support.documents import pdf, picture
from treadle_servers.results import Illustrated, ToolError

SMALL = {"page_bytes": 1000}
LONG = "".join(f"line {n}\n" for n in range(1, 501))
WIDE = "".join(f"{n}," for n in range(1000))


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


async def test_line_numbers_are_an_editors_even_after_a_long_line(fs, work):
    make(work, {"f": "a\n" + "x" * 900 + "\nb\n"})
    assert (await fs("read", path="f", offset=3, line_numbers=True)) == "     3\tb\n"
    assert (await fs("read", SMALL, path="f", offset=3, line_numbers=True)) == f"     2\t…{'x' * 100}\n     3\tb\n"


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
async def test_a_picture_is_known_by_its_bytes(fs, work, kind):
    make(work, {"shot": picture(kind)})
    shown = await fs("read", path="shot")
    assert isinstance(shown, Illustrated)
    assert (shown.media_type, shown.picture) == (f"image/{kind.lower()}", picture(kind))


async def test_a_pdf_is_read_by_page_and_says_what_it_cannot_show(fs, work):
    make(work, {"a.pdf": pdf("One", "", "Three"), "locked.pdf": pdf("x", password="p"), "cut.pdf": pdf("x")[:200]})
    first = await fs("read", path="a.pdf", limit=2)
    assert first.startswith("[Page 1 of 3]\nOne\n[Page 2 of 3 has no text.") and first.endswith("offset=3.]")
    assert await fs("read", path="a.pdf", offset=3) == "[Page 3 of 3]\nThree\n"
    for path, offset, why in [("a.pdf", 4, "has 3 pages"), ("locked.pdf", 1, "password"), ("cut.pdf", 1, "damaged")]:
        with pytest.raises(ToolError, match=why):
            await fs("read", path=path, offset=offset)
    with pytest.raises(ToolError, match="is a PDF"):
        await fs("write", path="a.pdf", content="One")


@pytest.mark.parametrize("junk", [b"x", b"HTTP/1.1 200 OK\r\n\r\n", b"\0\xff" * 64, b"<b>Warning</b>: late\n" * 200])
@pytest.mark.parametrize("is_ascii", [False, True])
async def test_a_pdf_with_junk_before_its_header_is_still_one(fs, work, junk, is_ascii):
    document = pdf("One", "Two " * 3000)
    make(work, {"scan": junk + (re.sub(rb"[\x80-\xff]", b"x", document) if is_ascii else document)})
    assert (await fs("read", path="scan", limit=1)).startswith("[Page 1 of 2]\nOne\n")
    assert "binary or PDF: scan" in await fs("search", pattern="One")
    with pytest.raises(ToolError, match="is a PDF"):
        await fs("write", path="scan", content="One")


@pytest.mark.parametrize("text", ["A PDF begins:\n%PDF-1.7\n", 'PDF = """\n%PDF-1.4\n1 0 obj\n<<>>\n%%EOF\n"""\n'])
async def test_text_that_quotes_a_pdf_is_text(fs, work, text):
    make(work, {"notes": text})
    assert await fs("read", path="notes") == text


@pytest.mark.parametrize(
    ("real", "asked"),
    [
        ("Shot 9.41\u202fAM.png", "Shot 9.41 AM.png"),
        ("cafe\u0301/menu", "café/menu"),
        ("Bob’s.txt", "Bob's.txt"),
        ("docs/README.md", "Docs/readme.md"),
        ("src/settings.py", "src/setings.py"),
    ],
)
async def test_a_missing_file_names_its_near_match(fs, work, real, asked):
    make(work, {real: "x", "other": ""})
    with pytest.raises(ToolError, match=f'Did you mean "?{re.escape(real)}'):
        await fs("read", path=asked)


@pytest.mark.parametrize("asked", ["secret.tom", "State/db", "lnik-to-it", "nothing-like-it"])
async def test_a_near_match_is_never_a_hidden_one(fs, work, asked):
    make(work, {"secret.toml": "", "state/db": ""})
    (work / "link-to-it").symlink_to("state/db")
    with pytest.raises(ToolError, match=r"directory\. Use list to see what exists\.$"):
        await fs("read", {"hidden": (str(work / "secret.toml"), str(work / "state"))}, path=asked)


async def test_search_gives_context_as_grep_does_in_the_files_of_a_glob(fs, work):
    make(work, {"src/a.py": "1\nhit\n3\nhit\n5\n6\n7\nhit", "src/b.txt": "hit"})
    lines = ["-1-1", ":2:hit", "-3-3", ":4:hit", "-5-5", None, "-7-7", ":8:hit"]
    expected = "\n".join(f"src/a.py{line}" if line else "--" for line in lines)
    for where in ({"glob": "*.py"}, {"path": "src", "glob": "src/*.py"}):
        assert await fs("search", pattern="hit", context=1, **where) == expected
    assert await fs("search", pattern="hit", glob="*.rs") == "No files match *.rs, so none was searched."


async def test_replace_all_changes_each_place_with_its_own_line_ends(fs, work):
    make(work, {"f": b"x\r\na\r\nb a\r\nb\nc\na\nb"})
    result = await fs("edit", path="f", old="a\nb", new="A\n\nB", replace_all=True)
    assert result == "Edited f in 3 places, the first at line 2."
    assert (work / "f").read_bytes() == b"x\r\nA\r\n\r\nB A\r\n\r\nB\nc\nA\n\nB"


@pytest.mark.parametrize(
    "before", [b"a\r\nb\r\n", b"\xef\xbb\xbfa\r\nb", b"\xef\xbb\xbfa\n", b"a\r\na\nb\r\n", "a \ufffd\n".encode()]
)
async def test_a_file_that_is_written_back_keeps_what_a_model_does_not_type(fs, work, before):
    make(work, {"f": before})
    await fs("write", path="f", content=(await fs("read", path="f")).replace("\r", ""))
    assert (work / "f").read_bytes() == before


def without_note(page):
    return page.rpartition("\n[")[0]


@pytest.mark.parametrize(
    ("before", "how", "retype", "why"),
    [
        (b"caf\xe9\n", {}, without_note, "not UTF-8"),
        (LONG, {}, lambda page: "new\n" + page, "note under a page"),
        (LONG, {}, without_note, "only the start"),
        (WIDE, {}, lambda page: "new" + without_note(page), "partway through a long line"),
        ("a\nb\n", {"line_numbers": True}, lambda page: page.replace("b", "c"), "numbers that read shows"),
        ("", {}, str, "it is empty"),
        (WIDE, {}, lambda page: page[:240] + "…\n", "as search shows it"),
    ],
    ids=range(7),
)
async def test_what_was_only_shown_is_not_written_back(fs, work, before, how, retype, why):
    make(work, {"f": before})
    data = (work / "f").read_bytes()
    with pytest.raises(ToolError, match=f"f was not changed: .*{why}"):
        await fs("write", SMALL, path="f", content=retype(await fs("read", SMALL, path="f", **how)))
    assert (work / "f").read_bytes() == data


@pytest.mark.parametrize(
    "text",
    ["It ends:\n\n[Lines 1-80 of 500. Read on with offset=81.]\n", "     1\ta\n     2\tb\n", "\ufffd", WIDE, LONG],
    ids=range(5),
)
async def test_a_file_that_really_holds_such_text_can_be_written(fs, work, text):
    for content in (text, text + "\nmore\n", text):
        await fs("write", SMALL, path="f", content=content)
        assert (work / "f").read_text() == content


async def test_finding_nothing_says_what_was_not_looked_at(fs, work):
    files = {".gitignore": "build/\n*.log", "build/x": "café", "a.log": "café", "state/db": "café", ".git/x": "café"}
    make(work, files | {"bin": b"\0", "wide.txt": "café".encode("utf-16"), "old.txt": b"caf\xe9", "a.pdf": pdf("x")})
    make(work.parent, {"granted/f": "café"})
    (work / "linked").symlink_to("../granted")
    (work / "dangling").symlink_to("nowhere")
    os.mkfifo(work / "pipe")
    settings = {"hidden": (str(work / "state"),), "read": (str(work.parent / "granted"),)}

    assert await fs("search", settings, pattern="café") == (
        "No matches.\n[Passed over: unreadable: pipe; linked folders (give one as path): linked/; "
        "not UTF-8, so text may be missed (use a command): old.txt, wide.txt; "
        "ignored by git (give one as path): a.log, build/; git's own: .git/; binary or PDF: a.pdf, bin; "
        "links that lead nowhere or out of reach: dangling; private to the operator: 1.]"
    )
    assert await fs("search", settings, pattern="café", path="linked") == f"{work.parent}/granted/f:1:café"
    assert await fs("search", pattern="x", path="bin") == "No matches.\n[Passed over: binary or PDF: bin.]"
    assert "ignored by git (give one as path): a.log, build/" in await fs("list", glob="*.log")
    assert (await fs("list")).endswith("[Passed over: ignored by git (give one as path): a.log, build/.]")
