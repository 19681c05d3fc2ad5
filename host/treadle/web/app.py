"""What the dashboard's port serves: the pages, signing in and out, Markdown, the MCP server and the API."""

from __future__ import annotations

from pathlib import Path

import anyio
from pydantic import TypeAdapter, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from treadle.api.app import error_response
from treadle.config.settings import Dashboard
from treadle.errors import TreadleError
from treadle.places import Places
from treadle.service.tokens import Tokens
from treadle.web import markdown
from treadle.web.bodies import read_body
from treadle.web.credentials import Credentials
from treadle.web.entrance import Entrance
from treadle.web.guard import Guard
from treadle.web.mcp_endpoint import McpEndpoint
from treadle.web.signed_tokens import token_of
from treadle_servers import worker

HERE = Path(__file__).parent
MAX_MARKDOWN_BYTES = 2**20
MARKDOWN_LIMITS = worker.Limits(cpu_seconds=5, megabytes=256, idle_seconds=60)
TEXTS = TypeAdapter(list[str])


def make_dashboard(api: ASGIApp, settings: Dashboard, places: Places, tokens: Tokens) -> ASGIApp:
    credentials = Credentials(token_of(settings, places), tokens)
    entrance, one_at_a_time = Entrance(settings, credentials), anyio.CapacityLimiter(1)

    async def render(request: Request) -> Response:
        try:
            texts = TEXTS.validate_json(await read_body(request, MAX_MARKDOWN_BYTES))
        except ValidationError:
            raise TreadleError("The body must be a JSON array of strings.") from None
        try:
            async with one_at_a_time:
                trees = await worker.run(MARKDOWN_LIMITS, markdown.trees_as_json, texts)
        except worker.OverLimit:
            return JSONResponse([None] * len(texts))  # The page shows each text as it is.
        return Response(trees, media_type="application/json")

    routes = [
        Route("/", entrance.enter, methods=["GET", "POST"]),
        Route("/logout", entrance.leave, methods=["POST"]),
        Route("/markdown", render, methods=["POST"]),
        Route("/mcp", McpEndpoint(api, tokens)),
        Mount("/static", StaticFiles(directory=HERE / "static")),
        Mount("", api),
    ]
    app = Starlette(routes=routes, exception_handlers={TreadleError: error_response, HTTPException: error_response})
    return Guard(app, settings, credentials, tokens)
