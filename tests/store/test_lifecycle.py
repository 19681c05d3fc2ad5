"""What a cancel, a resume and a crash mean, with no database: the rules that the store applies."""

import pytest

from treadle.core import events as ev
from treadle.core.budget.limits import Budget
from treadle.core.lifecycle import control, recovery, status
from treadle.core.lifecycle.control import Refusal, Resume
from treadle.core.lifecycle.rows import TaskRow
from treadle.core.state import fold
from treadle.store.engine.database import Tx
from treadle.store.queue import task_queue

CREATED = ev.TaskCreated(id="abc", prompt="Do it.", workspace="/work", budget=Budget())
BLANK = TaskRow(**dict.fromkeys(TaskRow._fields))


def row(**columns):
    return BLANK._replace(id="abc", budget=Budget().model_dump_json(), generation=1, **columns)


def unread():
    pytest.fail("The journal was folded for nothing.")


async def test_a_row_has_a_field_for_each_column_and_true_flags(store):
    task = await store.write(task_queue.submit, CREATED.model_copy(update={"trigger": "eval:1"}), None, 9)

    assert set(dict(await store.read(Tx.one, "SELECT * FROM tasks"))) == set(TaskRow._fields)
    assert (task.is_trial is True, task.cancelling is False, task.verified) == (True, True, None)


@pytest.mark.parametrize(
    ("task", "asked", "refusal", "remedy"),
    [
        (row(status="failed", parent="def"), Resume(None, {}, False), Refusal.CHILD_HAS_REPORTED, "its parent, def"),
        (row(status="failed", is_trial=True), Resume(None, {}, False), Refusal.TRIAL_IS_OVER, "Run that again"),
        (row(status="queued", parent="def"), Resume(None, {"usd": 9}, False), Refusal.BUDGET_IS_PARENTS, "task def"),
        (row(status="done"), Resume(None, {}, False), Refusal.NEEDS_MESSAGE, "--message"),
        (row(status="escalated", reason="usd"), Resume("Go.", {}, False), Refusal.NEEDS_BUDGET, "usd (--max-usd)"),
        (row(status="running"), Resume(None, {}, True), Refusal.NOTHING_TO_RUN_AGAIN, "Leave out --run-again"),
    ],
)
def test_a_resume_that_cannot_help_is_refused_with_the_remedy(task, asked, refusal, remedy):
    assert control.resume(task, asked, unread) is refusal
    assert remedy in refusal.explain(task)


def test_the_words_of_a_failure_are_never_taken_for_a_stop_reason():
    [resumed] = control.resume(row(status="failed", reason="usd"), Resume(None, {}, False), unread)

    assert isinstance(resumed, ev.Resumed)
    assert control.cancels_its_children(row(status="failed", reason="interrupted"))
    assert not control.cancels_its_children(row(status="escalated", reason="interrupted"))


def test_a_cancel_folds_the_journal_only_to_stop_the_task_itself():
    assert control.cancel(row(status="done"), unread) is Refusal.ALREADY_ENDED
    assert control.cancel(row(status="cancelled"), unread) == []
    assert [event.type for event in control.cancel(row(status="running"), unread)] == ["cancel_requested"]
    _, stopped = control.cancel(row(status="queued"), lambda: recovery.DamagedJournal("It is damaged."))
    assert (stopped.status, stopped.result) == ("cancelled", "It is damaged.")


def test_a_cut_run_is_queued_in_a_new_generation_unless_it_was_being_cancelled():
    def after_a_crash(*events):
        task = row(status="running", owner="dead")
        for event in recovery.cut_run(fold([CREATED, ev.RunStarted(), *events]), "crash"):
            task = status.after(task, event, now=1.0)
        return task.status, task.generation, task.owner

    assert after_a_crash() == ("queued", 2, None)
    assert after_a_crash(ev.CancelRequested()) == ("cancelled", 2, None)
