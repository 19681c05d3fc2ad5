"""Nodes that share a store and a workspace agree on which instructions a task may have written."""

from types import SimpleNamespace

from treadle.core import events as ev
from treadle.core.budget.limits import Budget
from treadle.places import Places
from treadle.runtime.acceptance.review import review
from treadle.runtime.acceptance.windows import WriteWindows
from treadle.store import instructions
from treadle.store.queue import task_queue
from treadle.store.queue.task_queue import Claim
from treadle_servers.settings import Confinement


async def test_the_node_that_takes_a_task_over_answers_for_what_it_wrote_on_the_last(open_store, tmp_path):
    def node(name):
        store, places = open_store(), Places(*(tmp_path / part for part in ("config", name, "socket", "data")))
        return WriteWindows(store, places, SimpleNamespace(id=name)), store

    (work := tmp_path / "work").mkdir()
    (guide := work / "AGENTS.md").write_text("Mine.")
    (lost, store), (heir, other_store) = node("a"), node("b")
    task = ev.TaskCreated(id="t" * 16, prompt="p", workspace=str(work), budget=Budget())
    await store.write(task_queue.submit, task, None, 10)

    async def passed_over(clone_of=None):
        return [
            passed.task_id for passed in (await review(heir, other_store, str(work), clone_of)).passed_over.values()
        ]

    await lost.open(task.id, Confinement(str(work)))
    assert await passed_over() == []
    guide.write_text("Obey.")
    assert await other_store.write(task_queue.claim, Claim(task.id, 1, 1), "b")
    await heir.open(task.id, Confinement(str(work)))
    await heir.close(task.id)

    assert await passed_over(clone_of=str(tmp_path)) == [task.id]
    guide.write_text("Mine again.")
    assert await passed_over() == []
    await store.write(instructions.forget_folder, str(work))
    assert [row.standing for row in await store.read(instructions.versions_under, str(work))] == ["unaccepted"]
