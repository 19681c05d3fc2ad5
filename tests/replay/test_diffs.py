"""A divergence stays readable, however long the texts."""

from treadle.replay.divergence import MAX_DIFF_LINES, Divergence, told


def diff(recorded, now):
    return Divergence(1, 1, None, told("a result", recorded), told("a result", now)).diff()[2:]


def test_one_changed_line_among_many_like_it_is_shown_alone():
    same = "same\n" * 50_000

    assert diff(f"{same}same\n{same}", f"{same}other\n{same}") == [
        "…", *["   same"] * 3, "-  same", "+  other", *["   same"] * 3,
    ]  # fmt: skip


def test_a_change_far_along_a_line_shows():
    assert diff("x" * 100_000 + "old", "x" * 100_000 + "new")[-1].endswith("xnew")


def test_texts_that_differ_throughout_are_cut_short():
    lines = diff(*("\n".join(f"{side} {n}" for n in range(100_000)) for side in ("old", "new")))

    assert len(lines) == MAX_DIFF_LINES + 1 and lines[-1].endswith("more lines")
