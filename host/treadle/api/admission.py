"""What is checked of a request over HTTP before its handler runs: the caller's role and agents, and the query."""

from __future__ import annotations

from typing import Any

from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from treadle.api.callers import caller_of
from treadle.api.queries import checking_query
from treadle.api.routing import Context, Route
from treadle.core.roles import Power
from treadle.core.values import Json
from treadle.service.permissions import require_every_agent, require_power


def access(needs: Power | None, *, by_agent: bool = False) -> Json:
    """A route's `openapi_extra`, which is both enforced and published. With None, it needs no token at all."""
    return {"x-needs": needs, "x-by-agent": by_agent}


def access_to(route: Route) -> Json:
    names_its_agent = "{task_id}" in route.path or "{approval_id}" in route.path
    return access(route.needs, by_agent=route.by_agent or names_its_agent)


class GuardedRoute(APIRoute):
    """Refuses a caller before the body is read. With no `access`, a route is for admins of every agent."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] in (self.methods or ()):  # Any other is answered with 405.
            self._admit(scope)
            known = [parameter.alias for parameter in self.dependant.query_params]
            send = checking_query(f"{scope['method']} {self.path}", known, scope, send)
        await super().handle(scope, receive, send)

    def _admit(self, scope: Scope) -> None:
        rule = access("administer") | (self.openapi_extra or {})
        if rule["x-needs"] is None:
            return
        grant = caller_of(scope).grant
        require_power(grant, rule["x-needs"])
        if not rule["x-by-agent"]:
            require_every_agent(grant)


async def with_permitted_ids(route: Route, context: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    """The handler's arguments, once the task or approval in the path has been found among those that the caller has."""
    permissions, permitted = context.tasks.permissions, dict(arguments)
    if "task_id" in arguments:
        find = permissions.task_to_steer if route.needs == "steer" else permissions.task_to_read
        permitted["task_id"] = await find(context.grant, arguments["task_id"])
    if "approval_id" in arguments:
        permitted["approval_id"] = await permissions.approval(context.grant, arguments["approval_id"])
    return permitted
