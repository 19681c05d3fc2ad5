"""Claude on Amazon Bedrock: the Messages API behind InvokeModel, or as it is on the bedrock-mantle endpoint."""

from __future__ import annotations

import base64
import json
import os
from typing import Any
from urllib.parse import quote

import anthropic
import boto3
from botocore.eventstream import ParserError
from botocore.exceptions import BotoCoreError, ClientError

from treadle.core.model import ModelInfo, Request
from treadle.core.values import Json
from treadle.errors import TreadleError
from treadle.models.anthropic_api import AnthropicModel
from treadle.models.cloud_connection import CloudConnection
from treadle.models.connection import Connection
from treadle.models.endpoints import Endpoint
from treadle.models.sdk_connection import Sdk
from treadle.models.sendable import encode

VERSION = "bedrock-2023-05-31"
_BETA_HEADER = "anthropic-beta"
_STATUS_IN_STREAM = {"validationException": 400, "throttlingException": 429}


class BedrockModel(AnthropicModel):
    api = "bedrock"

    def __init__(self, info: ModelInfo, params: Json, connection: Connection) -> None:
        super().__init__(info, params, connection)
        self._invokes = not _is_mantle(self.endpoint)
        self._model_route = f"/model/{quote(self.model, safe=':')}"  # An ARN has slashes.
        if self._invokes:
            self.route = f"{self._model_route}/invoke-with-response-stream"

    @staticmethod
    def connect(endpoint: Endpoint) -> Connection:
        return _BedrockConnection(endpoint)

    def envelope(self, *, streamed: bool) -> Json:
        if not self._invokes:
            return super().envelope(streamed=streamed)
        named = ",".join(value for name, value in self.endpoint.headers.items() if name.lower() == _BETA_HEADER)
        betas = named.replace(",", " ").split()  # InvokeModel reads them from the body only.
        return {"anthropic_version": VERSION} | ({"anthropic_beta": betas} if betas else {})

    def error_in(self, event: Json) -> Json | None:
        if not (found := super().error_in(event)):
            return None
        error: Json = found["error"]
        return error | {"code": _STATUS_IN_STREAM.get(str(error.get("type")))}

    async def _count(self, request: Request, options: Json) -> object:
        if not self._invokes:
            return await super()._count(request, options)
        counted = self._body(request, self.envelope(streamed=False) | options | {"max_tokens": request.max_tokens})
        body = encode({"input": {"invokeModel": {"body": base64.b64encode(b"".join(counted)).decode()}}})
        async with self.connection.post(f"{self._model_route}/count-tokens", [body], stream=False) as response:
            return json.loads(await response.aread())["inputTokens"]


def _is_mantle(endpoint: Endpoint) -> bool:
    return endpoint.base_url.endswith("/anthropic")


class _BedrockConnection(CloudConnection):
    credential_errors = (BotoCoreError, ClientError, RuntimeError)  # the last is the SDK's, when it finds none
    stream_errors = (anthropic.APIError, ParserError)
    remedy = "Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
    _region: str | None = None

    def look_up(self) -> None:
        self._region = self.endpoint.settings.region or os.environ.get("AWS_REGION") or boto3.Session().region_name
        if not self._region:
            raise TreadleError(f"No AWS region is set. Set AWS_REGION, or region under {self.endpoint.heading}.")

    def client(self, **options: Any) -> Sdk:
        options |= {"aws_region": self._region, "api_key": self.endpoint.settings.api_key or None}
        if _is_mantle(self.endpoint):
            return anthropic.AsyncAnthropicBedrockMantle(**options)
        # Given any middleware, the client turns AWS's binary frames into the usual event stream.
        return anthropic.AsyncAnthropicBedrock(middleware=[_pass_on], **options)


async def _pass_on(request: anthropic.APIRequest, call_next: anthropic.AsyncCallNext) -> Any:
    return await call_next(request)
