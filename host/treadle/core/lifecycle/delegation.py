"""Sub-agents. A child is a task of its own, paid for from its parent's budget, while the parent waits in the queue."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from treadle.core import clock
from treadle.core import events as ev
from treadle.core.budget.limits import Budget
from treadle.core.budget.price import usd
from treadle.core.gates.admission import refusal
from treadle.core.lifecycle.stopping import progress
from treadle.core.ports import Journal, World
from treadle.core.state import State
from treadle.core.values import Call, Result

MAX_DEPTH = 2
MAX_CHILDREN_AT_ONCE = 4


async def delegate(journal: Journal, world: World, calls: Sequence[Call]) -> None:
    """Start a child for each of the first few calls, on equal shares of what is left of the budget."""
    state, policy = journal.state, world.policy()
    calls = calls[:MAX_CHILDREN_AT_ONCE]
    budget = _carve(state, shares=len(calls) + 1)  # The parent keeps one share for itself.
    events: list[ev.Event] = []
    for call in calls:
        agent = call.arguments.get("agent", state.task.agent)
        if agent not in policy.agents:
            events.append(refusal(call, _not_allowed(call, policy.agents), "loop"))
        elif budget is None:
            events.append(refusal(call, "Not run: too little budget is left to share.", "loop"))
        else:
            child = _child(state, call, agent, _within(budget, policy.budgets.get(agent, budget)))
            events.append(ev.ChildStarted(call_id=call.id, child=child))
    await journal.decide(*events)


def report(child: State, stopped: ev.Stopped) -> ev.ChildEnded:
    """The event that tells a parent how its child stopped, and charges it for what the child spent."""
    text = stopped.result or ""
    if stopped.status != "done":
        text = f"The sub-agent did not finish ({stopped.status}: {stopped.reason}).\n{text}"
    if stopped.status in ("cancelled", "failed"):
        text += f"\n\n{progress(child)}"
    return ev.ChildEnded(
        child_id=child.task.id,
        result=Result(text=text.strip(), is_error=stopped.status != "done"),
        steps=child.spending.spent.steps,
        tokens=child.spending.spent.tokens,
        nano_usd=child.spending.spent.nano_usd,
        seconds=child.spending.spent.seconds,
        wait_seconds=child.spending.spent.wait_seconds,
        outcome_unknown=stopped.reason == "outcome_unknown",
        unknown_writes=tuple(child.writes.unknown),
    )


def _not_allowed(call: Call, agents: Sequence[str]) -> str:
    if not agents:
        return "Not run: there is no agent to delegate to. Do the work yourself."
    if "agent" not in call.arguments:
        return f"Not run: name an agent. There are: {', '.join(agents)}."
    return f"There is no such agent. There are: {', '.join(agents)}."


def _within(share: Budget, limit: Budget) -> Budget:
    """The lower of the two, for each limit."""
    return share.model_copy(update={name: min(amount, getattr(limit, name)) for name, amount in share})


def _carve(state: State, shares: int) -> Budget | None:
    left = state.left
    if min(left.steps, left.tokens) < shares or left.nano_usd < 0 or left.seconds <= 0:
        return None
    return Budget(
        steps=left.steps // shares,
        tokens=left.tokens // shares,
        usd=usd(left.nano_usd // shares),
        seconds=left.seconds / shares,
        output_tokens=state.spending.budget.output_tokens,
        wait_seconds=max(left.wait_seconds, 0),  # Not a share, since children wait side by side.
    )


def _child(state: State, call: Call, agent: str, budget: Budget) -> ev.TaskCreated:
    parent = state.task
    return parent.model_copy(
        update={
            "at": clock.now(),
            "id": hashlib.sha256(f"{parent.id} {call.id}".encode()).hexdigest()[:16],
            "prompt": call.arguments["prompt"],
            "agent": agent,
            "budget": budget,
            "model": parent.model if agent == parent.agent else None,
            "parent": parent.id,
            "ancestors": (*parent.ancestors, parent.agent),
            "not_to_repeat": tuple(state.writes.not_to_repeat.values()),
            "key": None,
            "thread": None,
            "clone_of": None,
            "workspace_chosen": parent.workspace_chosen and not parent.clone_of,  # A clone is Treadle's own.
            "result_schema": None,
            "metadata": {},
            "attached_to": (parent.attached_to or parent.id) if parent.attachments else None,
            "verify": None,
            "accepted_under": parent.accepted_under.model_copy(update={"model_known": agent == parent.agent}),
        }
    )
