"""The transport for when no daemon answers: it calls the API's handlers on a host in this process."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from treadle.api.routes import ROUTES
from treadle.api.routing import Context, Route
from treadle.api.users import user_name
from treadle.client.host_thread import HostThread
from treadle.client.transport import Json, Request
from treadle.config.parsing import explain
from treadle.errors import TreadleError
from treadle.service.tasks import Origin


class InProcess:
    daemon = False

    def __init__(self, thread: HostThread, origin: Origin | None = None) -> None:
        """`origin` applies to each task that is submitted through it."""
        self._thread = thread
        self._context = Context(thread.host.tasks, thread.host.reports, user_name(os.getuid()), origin)

    def send(self, request: Request) -> Json:
        return dict(self._handle(request))

    def stream(self, request: Request, endless: bool) -> Iterator[str]:
        batches: AsyncIterator[str] = self._handle(request)

        async def next_batch() -> str:
            return await anext(batches, "")

        while batch := self._thread.call(next_batch):
            yield from batch.split("\n")[:-1]

    def download(self, request: Request) -> Iterator[bytes]:
        pieces: AsyncIterator[bytes] = self._handle(request).pieces

        async def next_piece() -> bytes:
            return await anext(pieces, b"")

        while piece := self._thread.call(next_piece):
            yield piece

    def await_restart(self, deadline: float) -> bool:
        return False

    def _handle(self, request: Request) -> Any:
        route, arguments = ROUTES.find(request.method, request.path)
        arguments |= _query(route, request.query) | _body(route, request.body)
        if request.idempotency_key:
            arguments["idempotency_key"] = request.idempotency_key
        return self._thread.call(route.handler, self._context, **arguments)


def _query(route: Route, query: Json) -> Json:
    """Each value as its parameter's type. The bounds on them protect a daemon from others, and do not apply here."""
    return {name: _converter(route, name).validate_python(value) for name, value in query.items()}


@cache
def _converter(route: Route, parameter: str) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(route.handler)[parameter])


def _body(route: Route, body: Json | None) -> Json:
    if body is None or not (parameter := route.body):
        return {}
    name, model = parameter
    try:
        return {name: model.model_validate(body)}
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise TreadleError(explain(model, fault)) from None
