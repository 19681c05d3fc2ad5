"""Fixing, at a task's start, what it keeps for life: its model, system prompt, tools and verifier."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import anyio.to_thread

from treadle.config.settings import Agent
from treadle.core import events as ev
from treadle.core.gates.delivery import DELIVER
from treadle.core.gates.rules import idle_rules
from treadle.core.lifecycle.delegation import MAX_DEPTH
from treadle.core.model import ModelInfo
from treadle.core.own_tools import ASK_USER, DELEGATE, GIVE_UP, READ_OUTPUT, READ_SKILL, REMEMBER, WAIT, split_offer
from treadle.core.policy import Verify
from treadle.core.values import ToolSpec
from treadle.models.registry import Models
from treadle.places import Places
from treadle.runtime import instructions, network, verifier
from treadle.runtime.acceptance.review import Review
from treadle.runtime.effective_config import EffectiveConfig
from treadle.tools.supervisor import Supervisor


async def prepare(
    task: ev.TaskCreated,
    effective: EffectiveConfig,
    models: Models,
    supervisor: Supervisor,
    places: Places,
    review: Review,
) -> ev.TaskPrepared:
    """The workspace must exist. The caller redacts the system prompt."""
    agent, scope = effective.agent, effective.scope
    model = models.info(task.model or agent.model)
    catalog = await supervisor.catalog(scope)
    offered, deferred = split_offer(catalog.tools)
    guide = await anyio.to_thread.run_sync(
        instructions.gather, scope.confinement, places.config, review, abandon_on_cancel=True
    )
    verify = verifier.for_task(task, agent)
    protected = await verifier.fingerprints(task.workspace, verify.protect) if verify else {}
    delegates = effective.policy.agents if len(task.ancestors) < MAX_DEPTH else ()
    own = _own_tools(
        has_outputs=bool(offered or agent.delegate or verify),
        has_skills=guide.has_more_to_read,
        delegates=bool(delegates),
    )
    lasting = tuple(_tools_for_long_jobs(task, effective))
    system = instructions.system_prompt(_system(agent, lasting), guide, catalog.instructions, deferred)
    return ev.TaskPrepared(
        model=model,
        system=system + _about_delegates(task.agent, delegates),
        effort=agent.effort,
        tools=(*offered, *own, *lasting),
        deferred=deferred,
        verify=verify,
        judge=_judge(models, verify, model),
        protected=protected,
        warnings=(
            *catalog.warnings,
            *guide.warnings,
            *idle_rules(agent.gates, catalog.tools),
            *(() if task.parent else network.idle_settings(agent)),
            *_idle_protection(agent, verify, protected),
        ),
    )


def _own_tools(*, has_outputs: bool, has_skills: bool, delegates: bool) -> Iterator[ToolSpec]:
    """Those of the loop's own tools that the task could have a use for."""
    if has_outputs or has_skills:
        yield READ_OUTPUT
    if has_skills:
        yield READ_SKILL
    if delegates:
        yield DELEGATE
    yield GIVE_UP


def _tools_for_long_jobs(task: ev.TaskCreated, effective: EffectiveConfig) -> Iterator[ToolSpec]:
    if all(_may_ask(agent, task) for agent in effective.agents):
        yield ASK_USER
    if task.budget.wait_seconds:
        yield WAIT
    if effective.agent.memory:
        yield REMEMBER
    if effective.agent.deliver and not task.parent:  # Its parent shares its workspace, and has the last word.
        yield DELIVER


def _may_ask(agent: Agent, task: ev.TaskCreated) -> bool:
    """Unless the operator says otherwise, only where a person can be expected to answer."""
    if agent.questions is not None:
        return agent.questions
    nobody_there = task.is_trial or (task.foreground and not task.at_terminal)
    return agent.gates.default != "deny" and not nobody_there


def _system(agent: Agent, tools: tuple[ToolSpec, ...]) -> str | None:
    """None stands for the default, which says that nobody can be asked."""
    return instructions.DEFAULT_WITH_QUESTIONS if agent.system is None and ASK_USER in tools else agent.system


def _judge(models: Models, verify: Verify | None, own: ModelInfo) -> ModelInfo | None:
    return models.info(verify.model or own.name) if verify and verify.rubric else None


def _idle_protection(agent: Agent, verify: Verify | None, protected: Mapping[str, str]) -> Iterator[str]:
    if agent.verify and agent.verify.protect and verify and not protected:
        yield "[verify] protect matches no file in the workspace yet."


def _about_delegates(own: str, delegates: tuple[str, ...]) -> str:
    """For the system prompt, if the model has a choice to make."""
    if delegates in ((), (own,)):
        return ""
    which = f"Leave it out for one like you ({own})." if own in delegates else "Always give it."
    return f"\n\n# Sub-agents\n\nThe `agent` of `delegate` may be: {', '.join(delegates)}. {which}"
