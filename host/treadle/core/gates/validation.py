"""Whether a call is well formed: it names a tool that the task has, with arguments that fit its schema."""

from __future__ import annotations

import difflib

import anyio.lowlevel

from treadle.core.own_tools import CALL_TOOL
from treadle.core.ports import World
from treadle.core.state import State
from treadle.core.values import Call
from treadle.core.verify.schemas import is_quick, plainly_fits, violations

NAMES_AT_A_TIME = 20


async def fault_in(state: State, world: World, call: Call) -> str | None:
    """What to tell the model in place of a result, or None if the call can go on to the gates."""
    if state.seconds_left <= 0:
        return "Not run: the task's time is up."
    if call.name not in state.tools:
        near = await _similar_names(call.name[:100], list(state.tools))
        return f"There is no tool {call.name[:100]!r}." + (f" Did you mean {' or '.join(near)}?" if near else "")
    if call.malformed:
        return f"Not run: the arguments must be one JSON object. {call.malformed[:500]}"
    tool = state.tools[call.name]
    if plainly_fits(tool.parameters, call.arguments):
        fault = None
    elif is_quick(tool.parameters, call.arguments):
        fault = schema_refusal(call, violations(tool.parameters, call.arguments))
    else:
        fault = await world.check_arguments(tool, call)
    return fault or ("Not run: call_tool cannot call itself." if call.name == CALL_TOOL.name else None)


def schema_refusal(call: Call, faults: str) -> str | None:
    """The words for a call with these violations of its schema, or None if it has none."""
    return f"Not run: the arguments break the schema of {call.name}.\n{faults}" if faults else None


async def _similar_names(name: str, names: list[str]) -> list[str]:
    """A few at a time, since there may be thousands and other tasks must run meanwhile."""
    best: list[str] = []
    for start in range(0, len(names), NAMES_AT_A_TIME):
        best = difflib.get_close_matches(name, [*best, *names[start : start + NAMES_AT_A_TIME]], cutoff=0.5)
        await anyio.lowlevel.checkpoint()
    return best
