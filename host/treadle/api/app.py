"""The routes over HTTP. They are served on the Unix socket, and behind the token on the dashboard's port."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, get_args

from fastapi import FastAPI, Header, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response, StreamingResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.api import replies
from treadle.api.admission import GuardedRoute, access, access_to, with_permitted_ids
from treadle.api.body_size import BodySize
from treadle.api.callers import SocketCallers, caller_of, error_headers
from treadle.api.downloads import download_response
from treadle.api.routes import ROUTES
from treadle.api.routing import Context, FromHeader, Route
from treadle.config.parsing import explain
from treadle.core.json_size import ValueCounter
from treadle.core.values import Json
from treadle.errors import TreadleError, Unavailable
from treadle.service.files import Download
from treadle.service.reports import Reports
from treadle.service.tasks import Tasks

MAX_BODY_VALUES = 20_000
BODY_SECONDS = 30


def make_api(tasks: Tasks, reports: Reports, healthy: Callable[[], bool]) -> FastAPI:
    app = FastAPI(
        title="Treadle", version=version("treadle"), docs_url=None, redoc_url=None, redirect_slashes=False,
        responses={"4XX": {"model": replies.Error}, "503": {"model": replies.Error}},
    )  # fmt: skip
    app.router.route_class = GuardedRoute
    for route in ROUTES:
        _serve(app, route, tasks, reports)

    @app.get("/healthz", openapi_extra=access(None))
    async def health() -> Json:
        if not healthy():
            raise Unavailable("The dispatcher has stalled. See the daemon's log.")
        if problem := await reports.store_problem():
            raise Unavailable(problem)
        return {"status": "ok"}

    for kind in (TreadleError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, error_response)
    app.add_middleware(_JsonBodies)
    app.add_middleware(SocketCallers, tasks.tokens)
    return app


def _serve(app: FastAPI, route: Route, tasks: Tasks, reports: Reports) -> None:
    """FastAPI reads the handler's parameters, to check each request and to write /openapi.json."""

    async def endpoint(request: Request, **arguments: Any) -> Any:
        caller = caller_of(request.scope)
        context = Context(tasks, reports, caller.name, grant=caller.grant)
        answer = await route.handler(context, **await with_permitted_ids(route, context, arguments))
        if isinstance(answer, Download):
            return download_response(answer)
        if isinstance(answer, Path):
            return FileResponse(answer, media_type=route.media_type)
        if isinstance(answer, AsyncIterator):
            return StreamingResponse(answer, media_type=route.media_type)
        return answer

    request = inspect.Parameter("request", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=Request)
    endpoint.__signature__ = inspect.Signature([request, *map(_for_fastapi, route.parameters)])  # type: ignore[attr-defined]
    answers: dict[str, Any] = {"response_model": route.reply or Json}
    if route.media_type:
        answers = {"response_class": Response, "responses": {200: {"content": {route.media_type: {}}}}}
    app.add_api_route(
        f"/v1{route.path}", endpoint, methods=[route.method], name=route.name, status_code=route.status,
        openapi_extra=access_to(route), **answers,
    )  # fmt: skip


def _for_fastapi(parameter: inspect.Parameter) -> inspect.Parameter:
    if FromHeader not in get_args(parameter.annotation):
        return parameter
    return parameter.replace(annotation=Annotated[parameter.annotation, Header()])


async def error_response(request: Request, error: Exception) -> Response:
    headers = error_headers(error) if isinstance(error, TreadleError) else None
    if isinstance(error, RequestValidationError):
        status, message = 400, _fault(request, error)
    elif isinstance(error, HTTPException):
        status, message, headers = error.status_code, f"{error.detail}. See /openapi.json.", dict(error.headers or {})
    else:
        status, message = getattr(error, "status", 500), str(error)
    plain = {"plain": error.plain} if isinstance(error, TreadleError) and error.plain not in (None, message) else {}
    return JSONResponse({"error": message.encode(errors="replace").decode(), **plain}, status, headers)


def _fault(request: Request, error: RequestValidationError) -> str:
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    if fault["type"] == "json_invalid":
        return f"The body is not JSON: {fault['ctx']['error']}."
    if fault["loc"] == ("body",):
        return "The body must be a JSON object. See /openapi.json."
    return explain(_body_model(request.scope["route"].name), fault | {"loc": fault["loc"][1:]})


def _body_model(route_name: str) -> type[BaseModel]:
    """Its keys are suggested in place of a misspelt one."""
    bodies = {route.name: route.body for route in ROUTES}
    return body[1] if (body := bodies.get(route_name)) else BaseModel


class _JsonBodies:
    """Bounds a body's size and time, and takes it as JSON whatever it is labelled, since `curl -d` says form."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        size = BodySize(is_new_task=scope["path"].endswith("/v1/tasks"))
        values, deadline = ValueCounter(), asyncio.get_running_loop().time() + BODY_SECONDS

        async def bounded() -> Message:
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"The body took over {BODY_SECONDS} s to arrive") from None
            if too_large := size.add(message.get("body", b"")):
                raise HTTPException(413, too_large)
            if values.add(message.get("body", b"")) > MAX_BODY_VALUES:
                raise HTTPException(413, f"The body has over {MAX_BODY_VALUES:,} JSON values; send fewer")
            return message

        headers = [header for header in scope["headers"] if header[0] != b"content-type"]
        return await self._app({**scope, "headers": [*headers, (b"content-type", b"application/json")]}, bounded, send)
