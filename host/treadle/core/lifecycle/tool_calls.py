"""Running a reply's calls: reads side by side, writes one at a time and only after their intent is stored."""

from __future__ import annotations

from enum import Enum, auto
from itertools import takewhile

import anyio

from treadle.core import events as ev
from treadle.core import words
from treadle.core.clip import READ_SKILL, clip, first_page, fits, room_for_call
from treadle.core.gates.admission import SHELL, admit
from treadle.core.gates.approvals import servers_question
from treadle.core.gates.delivery import is_delivering
from treadle.core.lifecycle import parking
from treadle.core.lifecycle.delegation import delegate
from treadle.core.memory import note_of
from treadle.core.own_tools import (
    SEARCH_TOOLS,
    WAIT,
    is_delegating,
    is_giving_up,
    is_parking,
    is_remembering,
    search,
)
from treadle.core.ports import Journal, World
from treadle.core.state import State
from treadle.core.state.mending import call_to_run
from treadle.core.tools import InputNeeded, Lost, Outcome
from treadle.core.values import Call, Result, ToolSpec

MAX_READS_AT_ONCE = 16


async def run_calls(journal: Journal, world: World) -> None:
    """Take the next of the last reply's calls one step on: finish, refuse, ask about, delegate or run it."""
    children = journal.state.children
    pending = [call_to_run(journal.state, call) for call in journal.state.conversation.pending]
    if reported := next((call for call in pending if call.id in children.results), None):
        await _finish(journal, world, reported, children.results[reported.id])
    elif children.running:
        await journal.decide(ev.Held(kind="delegate", reason="delegate", until=None))
    elif after_parking := parking.result_of(journal.state, pending[0].id):
        await _finish(journal, world, pending[0], after_parking)
    elif batch := await _admit_next(journal, world, pending):
        await _run_batch(journal, world, batch)


class _Kind(Enum):
    READ = auto()
    DELEGATION = auto()
    GIVING_UP = auto()
    PARKING = auto()
    KEEPING = auto()  # of a note or a file: it takes effect with its result, so it needs no intent
    WRITE = auto()  # as is a call of a tool that does not exist


def _kind_of(state: State, call: Call) -> _Kind:
    tool = state.tools.get(call.name)
    if tool and tool.server:
        return _Kind.READ if tool.read_only else _Kind.WRITE
    if is_delegating(tool):
        return _Kind.DELEGATION
    if is_giving_up(tool):
        return _Kind.GIVING_UP
    if is_parking(tool):
        return _Kind.PARKING
    if _only_keeps(tool):
        return _Kind.KEEPING
    return _Kind.READ if tool and tool.read_only else _Kind.WRITE


def _only_keeps(tool: ToolSpec | None) -> bool:
    return is_remembering(tool) or is_delivering(tool)


def _side_by_side(state: State, pending: list[Call]) -> list[Call]:
    """The first call, with those straight after it that can go at the same time."""
    kind = _kind_of(state, pending[0])
    if kind not in (_Kind.READ, _Kind.DELEGATION):
        return pending[:1]
    return list(takewhile(lambda call: _kind_of(state, call) is kind, pending[:MAX_READS_AT_ONCE]))


async def _admit_next(journal: Journal, world: World, pending: list[Call]) -> list[Call]:
    """The calls that may be sent now. If the first may not, its refusal or question is journalled instead."""
    admitted: list[Call] = []
    for call in _side_by_side(journal.state, pending):
        if objection := await admit(journal.state, world, call):
            if not admitted:  # Otherwise those go first, and this call is judged again after them.
                await journal.decide(objection)
            break
        admitted.append(call)
    return admitted


async def _run_batch(journal: Journal, world: World, batch: list[Call]) -> None:
    first = batch[0]
    kind = _kind_of(journal.state, first)
    if kind is _Kind.DELEGATION:
        await delegate(journal, world, batch)
    elif kind is _Kind.PARKING:
        await _park(journal, world, first)
    elif kind is _Kind.WRITE:
        # The intent comes first, so that a crash leaves a trace and the write is never sent twice.
        if await journal.decide(ev.ToolStarted(call_id=first.id, tool=first.name)):
            await _run(journal, world, first)
    elif len(batch) == 1:
        await _run(journal, world, first)
    else:
        async with anyio.create_task_group() as group:
            for call in batch:
                group.start_soon(_run, journal, world, call)


async def _park(journal: Journal, world: World, call: Call) -> None:
    if call.name == WAIT.name:
        await journal.decide(parking.begin_wait(journal.state, call))
    else:
        await journal.decide(parking.ask_user(journal.state, world.policy(), call))


async def _run(journal: Journal, world: World, call: Call) -> None:
    state = journal.state
    tool = state.tools[call.name]
    match await _outcome(journal, world, tool, call):
        case InputNeeded() as needed:
            await journal.record(servers_question(state, world.policy(), call, needed))
        case Lost(why) if tool.read_only or _only_keeps(tool):
            await _finish(journal, world, call, Result(text=why, is_error=True))
        case Lost(why):
            text = f"{why}\nIt may have run, so check before you try it again."
            await _finish(journal, world, call, Result(text=text, is_error=True, outcome_unknown=True))
        case Result() as result:
            await _finish(journal, world, call, result)


async def _outcome(journal: Journal, world: World, tool: ToolSpec, call: Call) -> Outcome:
    state = journal.state
    assert state.prepared
    if tool.name == SEARCH_TOOLS.name:
        return await search(state.prepared.deferred, call.arguments["query"])
    if is_giving_up(tool):
        return Result(text=words.GAVE_UP)
    with anyio.move_on_after(max(state.seconds_left, 1)):
        return await world.call(tool, call, state.approvals.answer_for_server(call.id))
    if tool.name == f"{SHELL}__run" and world.policy().shell_is_offline:
        return Result(text="The task's time ran out, and the command was killed.", is_error=True)
    return Lost("The task's time ran out during the call.")


async def _finish(journal: Journal, world: World, call: Call, result: Result) -> None:
    """Journal the result as the model will see it: clipped if it is long, with the whole kept aside."""
    state = journal.state
    assert state.prepared
    calls, kept = state.conversation.calls, None
    room = room_for_call(world.policy(), call.name, calls, state.prepared.model.context_window)
    if not fits(result.text, room):
        kept = await world.keep(state.conversation.output_id(call.id), result.text)
        shorten = first_page if call.name == READ_SKILL and not state.first_revision else clip
        result = result.model_copy(update={"text": shorten(result.text, room, kept)})
    remembers = is_remembering(state.tools.get(call.name)) and not result.is_error
    note = note_of(call, state.prepared) if remembers else None
    await journal.record(ev.ToolFinished(call_id=call.id, tool=call.name, result=result, clipped=kept, note=note))
