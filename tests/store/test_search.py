"""Finding tasks by words, on each database."""

import pytest

from treadle.core import events as ev
from treadle.core.budget.limits import Budget
from treadle.store import search
from treadle.store.engine.database import Tx
from treadle.store.journal import views
from treadle.store.queue import task_queue

pytestmark = pytest.mark.anyio

PROMPTS = ["Überprüfe die Straße", "ПРОВЕРЬ счета", "Cut 100% of a_b", "Cut 1000 of axb"]
FOUND = {
    "überprüfe": [0],
    "u\u0308berpru\u0308fe": [0],
    "STRASSE uberprufe": [0],
    "проверь": [1],
    "of  cut": [3, 2],
    "100%": [2],
    "a_b": [2],
    "abc3 cut": [3],
    "cut straße": [],
}


async def test_every_word_must_match_in_any_order_case_or_accent_also_in_tasks_stored_before(store):
    for n, prompt in enumerate(PROMPTS):
        task = ev.TaskCreated(id=f"abc{n}", prompt=prompt, workspace="/work", budget=Budget())
        await store.write(task_queue.submit, task, None, 9)

    async def found():
        pages = {words: await store.read(views.tasks, 9, None, words) for words in FOUND}
        return {words: [PROMPTS.index(task["prompt"]) for task in page["items"]] for words, page in pages.items()}

    assert await found() == FOUND
    await store.write(Tx.run, "DELETE FROM task_words")
    await store.write(lambda tx: search.add_all(tx.connection))
    assert await found() == FOUND
