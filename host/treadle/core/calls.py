"""Running a reply's calls: reads side by side, writes one at a time and only after their intent is stored."""

from __future__ import annotations

from itertools import takewhile

import anyio

from treadle.core import events as ev
from treadle.core.admission import admit, question
from treadle.core.clip import clip, fits, room_for_result
from treadle.core.delegation import delegate
from treadle.core.own_tools import DELEGATE, SEARCH_TOOLS, real_call, search
from treadle.core.ports import Journal, World
from treadle.core.tools import Answer, InputNeeded, Lost, Outcome
from treadle.core.values import Call, Result

MAX_READS_AT_ONCE = 16


async def run_calls(journal: Journal, world: World) -> None:
    state = journal.state
    pending = [real_call(call) for call in state.talk.pending]
    for call in pending:
        if call.id in state.child_results:
            return await _finish(journal, world, call, state.child_results[call.id])
    if state.children:
        await journal.decide(ev.Held(reason="delegate", until=None))
        return None

    def kind(call: Call) -> str:
        tool = state.tools.get(call.name)
        if call.name == DELEGATE.name and tool == DELEGATE:  # A replay offers a namesake that starts no child.
            return "delegate"
        return "read" if tool and tool.read_only else call.id

    batch: list[Call] = []
    for call in list(takewhile(lambda call: kind(call) == kind(pending[0]), pending))[:MAX_READS_AT_ONCE]:
        if objection := await admit(state, world, call):
            if not batch:
                await journal.decide(objection)
                return None
            break  # What was admitted goes first; this call is judged again after it.
        batch.append(call)

    first = batch[0]
    if kind(first) == "delegate":
        await delegate(journal, world, batch)
    elif len(batch) > 1:
        async with anyio.create_task_group() as group:
            for call in batch:
                group.start_soon(_run, journal, world, call)
    elif kind(first) == "read" or await journal.decide(ev.ToolStarted(call_id=first.id, tool=first.name)):
        await _run(journal, world, first)
    return None


async def _run(journal: Journal, world: World, call: Call) -> None:
    state = journal.state
    assert state.prepared
    tool = state.tools[call.name]
    answer = None
    if (decided := state.decided.get(call.id)) and (needed := decided[0].input):
        content = (decided[1].answer or {}) if decided[1].decision == "approve" else None
        answer = Answer(ticket=needed.ticket, content=content)
    outcome: Outcome = Lost("The task's time ran out during the call.")
    if tool.name == SEARCH_TOOLS.name:
        outcome = search(state.prepared.deferred, call.arguments["query"])
    else:
        with anyio.move_on_after(max(state.left.seconds, 1)):
            outcome = await world.call(tool, call, answer)
    if isinstance(outcome, InputNeeded):
        await journal.record(question(state, world.policy(), call, "the server asks", outcome.message, outcome))
        return
    if isinstance(outcome, Lost):
        doubt = "" if tool.read_only else " It may have run, so check before you try it again."
        outcome = Result(text=outcome.why + doubt, is_error=True)
    await _finish(journal, world, call, outcome)


async def _finish(journal: Journal, world: World, call: Call, result: Result) -> None:
    state = journal.state
    assert state.prepared
    calls, kept = state.talk.calls, None
    room = room_for_result(world.policy().clip_tokens, len(calls), state.prepared.model.context_window)
    if not fits(result.text, room):
        number = state.outputs + 1 + [each.id for each in calls].index(call.id)
        kept = await world.keep(f"out-{number}", result.text)
        result = result.model_copy(update={"text": clip(result.text, room, kept)})
    await journal.record(ev.ToolFinished(call_id=call.id, tool=call.name, result=result, clipped=kept))
