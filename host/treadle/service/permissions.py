"""What a grant allows of one request: which task, which agent, and on what budget.

Another agent's task is not found, exactly as if there were none. Anything else that is refused is `Forbidden`.
"""

from __future__ import annotations

from treadle.config.live import LiveConfig
from treadle.core.budget.limits import Budget
from treadle.core.roles import POWERS, Grant, Power
from treadle.errors import Forbidden, NotFound
from treadle.service.requests import Limits, NewTask, Resume, given
from treadle.store.engine.database import Store, Tx
from treadle.store.journal import views

DEEDS: dict[Power, str] = {
    "read": "read this",
    "submit": "submit tasks",
    "steer": "steer or cancel tasks",
    "decide": "decide approvals or answer questions",
    "administer": "do this",
}


def require_power(grant: Grant, power: Power, deed: str | None = None) -> None:
    if not grant.can(power):
        roles = " or ".join(role for role, powers in POWERS.items() if power in powers)
        raise Forbidden(
            f"The token {grant.token} has the role {grant.role}, which may not {deed or DEEDS[power]}. "
            f"That takes the role {roles}."
        )


def require_agent(grant: Grant, agent: str | None) -> None:
    """None is the default agent. One that does not exist gets the same answer as one that does."""
    if not grant.covers(agent or "default"):
        raise Forbidden(
            f"{_limit_of(grant)}, so it may not use {agent or 'default'!r}. Name one of its own as `agent`."
        )


def require_every_agent(grant: Grant) -> None:
    if grant.agents is not None:
        raise Forbidden(f"{_limit_of(grant)}, and this concerns the whole daemon. It takes a token with no such limit.")


def _limit_of(grant: Grant) -> str:
    return f"The token {grant.token} is limited to {', '.join(grant.agents or ())}"


class Permissions:
    def __init__(self, config: LiveConfig, store: Store) -> None:
        self._config, self._store = config, store

    async def task_to_read(self, grant: Grant, prefix: str) -> str:
        """An id that names a task of the grant's agents and can name no other."""
        return prefix if grant.agents is None else (await self._store.read(views.find, prefix, grant.agents)).id

    async def task_to_steer(self, grant: Grant, prefix: str) -> str:
        """As `task_to_read`, for a task that the grant may also steer."""
        if grant.can("administer"):
            return await self.task_to_read(grant, prefix)
        return await self._store.read(_own_task, grant, prefix)

    async def approval(self, grant: Grant, prefix: str) -> str:
        """An id that names an approval of the grant's agents and can name no other."""
        if grant.agents is None:
            return prefix
        return (await self._store.read(views.find_approval, prefix, grant.agents)).id

    def check_trigger(self, grant: Grant, name: str) -> None:
        if grant.agents is None:
            return
        self._config.refresh()
        trigger = self._config.now.triggers.get(name)
        if not (trigger and grant.covers(trigger.agent)):
            raise NotFound(f"There is no trigger {name[:100]!r}. `treadle triggers` shows those that there are.")

    def check_submit(self, grant: Grant, new: NewTask) -> None:
        """Only an admin goes beyond what the agent's file allows."""
        require_agent(grant, new.agent)
        if grant.can("administer") or not (new.model or new.budget):
            return
        self._config.refresh()
        agent = self._config.now.agent(new.agent or "default")
        if new.model not in (None, agent.model):
            require_power(grant, "administer", f"change the agent's model from {agent.model}")
        _require_within(grant, new.budget, agent.budget)

    async def check_resume(self, grant: Grant, task_id: str, resume: Resume) -> None:
        if resume.run_again:
            require_power(grant, "administer", "run again a command whose outcome is unknown")
        if grant.can("administer") or not resume.budget:
            return
        task = await self._store.read(views.find, task_id)
        self._config.refresh()
        agent = self._config.now.agent(task.agent)
        _require_within(grant, resume.budget, agent.budget, Budget.model_validate_json(task.budget))


def _own_task(tx: Tx, grant: Grant, prefix: str) -> str:
    task = views.find(tx, prefix, grant.agents)
    if not grant.owns(task.submitted_by):
        raise Forbidden(
            f"The token {grant.token} did not submit task {task.id}, and may steer or cancel only its own tasks."
        )
    return task.id


def _require_within(grant: Grant, asked: Limits | None, *allowed: Budget) -> None:
    """Each limit that is asked for must be within at least one of the budgets."""
    for limit, amount in given(asked).items():
        most = max(getattr(budget, limit) for budget in allowed)
        if amount > most:
            require_power(grant, "administer", f"raise budget.{limit} above {most:,}")
