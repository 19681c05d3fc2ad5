"""The routes that only a daemon serves."""

from dataclasses import asdict

from fastapi import APIRouter, Request, Response

from treadle.api.admission import GuardedRoute, access
from treadle.api.callers import caller_of
from treadle.config.live import LiveConfig
from treadle.core.values import Json
from treadle.models.registry import Models
from treadle.ops.doctor import examine
from treadle.places import Places
from treadle.service.permissions import require_power
from treadle.service.reports import Reports
from treadle.store.engine.database import Store
from treadle.telemetry.metrics import CONTENT_TYPE, Metrics


def service_routes(
    config: LiveConfig, places: Places, store: Store, models: Models, reports: Reports, metrics: Metrics
) -> APIRouter:
    routes = APIRouter(route_class=GuardedRoute)

    @routes.get(
        "/metrics",
        response_class=Response,
        responses={200: {"content": {"text/plain": {}}}},
        openapi_extra=access("read"),
    )
    async def prometheus() -> Response:
        return Response(await metrics.render(), media_type=CONTENT_TYPE)

    @routes.get("/v1/doctor", openapi_extra=access("read"))
    async def doctor(request: Request, online: bool = False) -> Json:
        if online:
            require_power(caller_of(request.scope).grant, "administer", "try the providers' keys")
        return {"items": [*map(asdict, await examine(config, places, store, models, reports, online))], "next": None}

    return routes
