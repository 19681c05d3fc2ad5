"""What a route is, with no web framework in it.

The daemon serves the routes through FastAPI (`app.py`). A command that finds no daemon calls the same ones directly
(`client/in_process.py`), and so does not wait for a web framework to be imported.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, get_type_hints

from pydantic import BaseModel

from treadle.core.roles import OPERATOR, Grant, Power
from treadle.errors import NotFound
from treadle.service.reports import Reports
from treadle.service.tasks import Origin, Tasks

Method = Literal["GET", "POST"]
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True)
class Context:
    """The first argument of every handler: the service, and who is asking."""

    tasks: Tasks
    reports: Reports
    caller: str  # as the journal names whoever decided an approval
    origin: Origin | None = None  # of the tasks that a foreground command submits; never set over HTTP
    grant: Grant = OPERATOR


class FromHeader:
    """In `Annotated`, marks a parameter that comes as a header: `idempotency_key` is Idempotency-Key."""


@dataclass(frozen=True)
class Route:
    """A handler's parameter is a part of the path if `path` names it, the body if it is a model, or else the query's.

    A handler returns JSON, a `Path` or a `Download` to send, or an async iterator of text to stream.
    """

    method: Method
    path: str  # under /v1
    handler: Callable[..., Awaitable[Any]]
    status: int
    reply: type[BaseModel] | None  # the shape that /openapi.json gives for the answer
    media_type: str | None  # of an answer that is not JSON
    needs: Power
    by_agent: bool  # the handler itself keeps to `context.grant.agents`

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """Those that the caller supplies, which is all but the context."""
        return list(inspect.signature(self.handler).parameters.values())[1:]

    @property
    def body(self) -> tuple[str, type[BaseModel]] | None:
        """The name and the model of the parameter that takes the body."""
        types = get_type_hints(self.handler)
        for parameter in self.parameters:
            for kind in (types[parameter.name], *get_args(types[parameter.name])):
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    return parameter.name, kind
        return None

    def match(self, segments: Sequence[str]) -> dict[str, str] | None:
        """The values of the path's parameters, or None if this is not its path."""
        pattern = self.path.split("/")[1:]
        if len(pattern) != len(segments):
            return None
        values = {}
        for expected, segment in zip(pattern, segments, strict=True):
            if expected.startswith("{"):
                values[expected.strip("{}")] = segment
            elif expected != segment:
                return None
        return values


class Routes(list[Route]):
    def add(
        self,
        method: Method,
        path: str,
        reply: type[BaseModel] | None = None,
        *,
        status: int = 200,
        media_type: str | None = None,
        needs: Power = "administer",
        by_agent: bool = False,
    ) -> Callable[[Handler], Handler]:
        """A decorator for the route's handler. A route that says nothing of access is for admins alone.

        A token that is limited to agents is refused too, unless the path has a `{task_id}` or an `{approval_id}`,
        which is looked up among its agents' before the handler runs, or the route is `by_agent`.
        """

        def register(handler: Handler) -> Handler:
            self.append(Route(method, path, handler, status, reply, media_type, needs, by_agent))
            return handler

        return register

    def find(self, method: str, segments: Sequence[str]) -> tuple[Route, dict[str, str]]:
        """The route, with the values of its path's parameters."""
        for route in self:
            if route.method == method and (values := route.match(segments)) is not None:
                return route, values
        raise NotFound(f"There is no route {method} /v1/{'/'.join(segments)}. See /openapi.json.")
