"""A search finds what grep would, and output reads as it would on a terminal."""

import pytest

from treadle_servers.sandbox import terminal


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        (r"^\s*def ", [4]),
        (r"\s+$", [7]),
        (r"^[^#]*TODO", [7]),
        (r"^\s*$", [2, 3, 6]),
        (r"pass\s+x", []),
        (r"pass\n\nx", [5]),
        (r"(?s)class.*pass", [1]),
    ],
)
async def test_a_match_lies_in_one_line_unless_the_pattern_asks_for_more(fs, work, pattern, lines):
    (work / "a.py").write_text("class A:\n\n\n    def f(self):\n        pass\n\nx = 'TODO' \n")
    found = (await fs("search", pattern=pattern)).splitlines()
    assert [int(line.split(":")[1]) for line in found if line.startswith("a.py:")] == lines


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("get \x1b71%\x1b8\x1b750%\x1b8\x1b7100%\x1b8\n", "get 100%\n"),
        ("\x1b[s1/3\x1b[u2/3\x1b[u3/3\n", "3/3\n"),
        ("kept\x1b8 too", "kept too"),
        ("\x1b[1;1Hone\x1b[2;1Htwo\n", "one\ntwo\n"),
        ("first\n\x1b[H\x1b[Jsecond\n", "first\nsecond\n"),
        ("a\nb\x1b7\x1b[A\x1b[J\x1b8c", "ac"),
    ],
)
def test_a_cursor_that_is_saved_or_placed(output, shown):
    assert terminal.draw(output) == shown
