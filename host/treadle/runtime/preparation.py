"""Fixing, at a task's start, what it keeps for life: its model, system prompt, tools and verifier."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import anyio.to_thread

from treadle.config.settings import Agent
from treadle.core import events as ev
from treadle.core.gates.rules import idle_rules
from treadle.core.lifecycle.delegation import MAX_DEPTH
from treadle.core.model import ModelInfo
from treadle.core.own_tools import DELEGATE, GIVE_UP, READ_OUTPUT, READ_SKILL, split_offer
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
        has_outputs=bool(offered or agent.delegate or verify), has_skills=bool(guide.skills), delegates=bool(delegates)
    )
    system = instructions.system_prompt(agent.system, guide, catalog.instructions, deferred)
    return ev.TaskPrepared(
        model=model,
        system=system + _about_delegates(task.agent, delegates),
        effort=agent.effort,
        tools=(*offered, *own),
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
    if has_outputs:
        yield READ_OUTPUT
    if has_skills:
        yield READ_SKILL
    if delegates:
        yield DELEGATE
    yield GIVE_UP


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
