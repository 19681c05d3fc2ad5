"""Finding tasks by words. Each database has its own idea of case, so words are folded here before they are stored."""

from __future__ import annotations

import re
import unicodedata

from treadle.store.engine.database import Connection, Tx

ACCENTS = re.compile("[\u0300-\u036f]")
BATCH_ROWS = 1000
_INSERT = "INSERT INTO task_words VALUES (?, ?)"


def matching(search: str) -> tuple[str, list[str]]:
    """A condition on `tasks`, with its parameters: every word is somewhere in the id or the prompt's beginning."""
    patterns = ["%" + re.sub("[%_!]", r"!\g<0>", word) + "%" for word in dict.fromkeys(_folded(search).split())]
    tests = " AND ".join(["words LIKE ? ESCAPE '!'"] * len(patterns)) or "1 = 1"
    return f"n IN (SELECT task FROM task_words WHERE {tests})", patterns


def add(tx: Tx, n: int, task_id: str, prompt: str) -> None:
    """Make a new task findable."""
    tx.run(_INSERT, n, _folded(f"{task_id} {prompt}"))


def add_all(connection: Connection) -> None:
    """For the migration: the same for each task that is already stored."""
    tx, after = Tx(connection, lambda task: ()), 0
    while batch := tx.all("SELECT n, id, prompt FROM tasks WHERE n > ? ORDER BY n LIMIT ?", after, BATCH_ROWS):
        for task in batch:
            add(tx, task["n"], task["id"], task["prompt"])
        after = batch[-1]["n"]


def _folded(text: str) -> str:
    """Without case or accents, however those were typed."""
    return ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
