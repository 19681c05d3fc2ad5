"""Claude on Google's Vertex AI: the Messages API, with the project, the region and the model in the route."""

from __future__ import annotations

import json
import os
from typing import Any
from urllib.parse import quote

import anthropic
import google.auth
from google.auth.exceptions import GoogleAuthError

from treadle.core.model import ModelInfo, Request
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.models.anthropic_api import AnthropicModel
from treadle.models.cloud_connection import CloudConnection
from treadle.models.connection import Connection
from treadle.models.endpoints import Endpoint
from treadle.models.history import Body
from treadle.models.sdk_connection import Sdk
from treadle.models.transport import Response

VERSION = "vertex-2023-10-16"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class VertexModel(AnthropicModel):
    api = "vertex"

    def __init__(self, info: ModelInfo, params: Json, connection: Connection) -> None:
        super().__init__(info, params, connection)
        self.route = f"/{quote(self.model, safe='@')}:streamRawPredict"

    @staticmethod
    def connect(endpoint: Endpoint) -> Connection:
        return _VertexConnection(endpoint)

    def envelope(self, *, streamed: bool) -> Json:
        return {"anthropic_version": VERSION} | ({"stream": True} if streamed else {"model": self.model})

    async def _count(self, request: Request, options: Json) -> object:
        body = self._body(request, self.envelope(streamed=False) | options)
        async with self.connection.post("/count-tokens:rawPredict", body, stream=False) as response:
            return json.loads(await response.aread())["input_tokens"]


class _VertexConnection(CloudConnection):
    credential_errors = (GoogleAuthError,)
    remedy = "Set GOOGLE_APPLICATION_CREDENTIALS, or run: gcloud auth application-default login."
    _credentials: Any = None
    _region = _project = ""

    def look_up(self) -> None:
        settings, table = self.endpoint.settings, self.endpoint.heading
        self._region = settings.region or os.environ.get("CLOUD_ML_REGION", "")
        if not self._region:
            raise TreadleError(f'No Vertex region is set. Set CLOUD_ML_REGION, or region = "global" under {table}.')
        their_project = None
        if not settings.api_key:
            self._credentials, their_project = google.auth.default(scopes=[_SCOPE])
        self._project = settings.project or os.environ.get("ANTHROPIC_VERTEX_PROJECT_ID") or their_project or ""
        if not self._project:
            raise TreadleError(
                f"No Google Cloud project is set. Set ANTHROPIC_VERTEX_PROJECT_ID, or project under {table}."
            )

    def client(self, **options: Any) -> Sdk:
        token = self.endpoint.settings.api_key or None
        return anthropic.AsyncAnthropicVertex(
            region=self._region, project_id=self._project, access_token=token, **options
        )

    async def _send(self, route: str, body: Body, stream: bool) -> Response:
        self._client.credentials = self._credentials  # They are looked up afresh after a refusal.
        models = f"/projects/{self._project}/locations/{self._region}/publishers/anthropic/models"
        return await super()._send(models + route, body, stream)
