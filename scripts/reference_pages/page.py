"""The Markdown that both pages are made of."""

from collections.abc import Iterable, Sequence

GENERATED = "<!-- Written by scripts/reference. To change this page, change the code's descriptions and run that. -->"


class Undescribed(Exception):
    """A key, a command or an option has no description."""


def page_of(*blocks: str) -> str:
    return "\n\n".join([GENERATED, *filter(None, blocks)]) + "\n"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    lines = [_row(row) for row in rows]
    return "\n".join([_row(headings), _row(["---"] * len(headings)), *lines]) if lines else ""


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
