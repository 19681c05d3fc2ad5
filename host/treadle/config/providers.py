"""`[providers.NAME]` and `[models."PROVIDER:MODEL"]`, as a person writes them."""

from __future__ import annotations

import json
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import tomli_w
from pydantic import Field, JsonValue, field_validator, model_validator

from treadle.core.values import Setting

CLOUD_APIS = ("bedrock", "vertex")  # their SDKs find an address and credentials for themselves
CLAUDE_APIS = ("anthropic", *CLOUD_APIS)

_PRICED_PARAMS = ("service_tier", "inference_geo")
_RESERVED_PARAMS = {
    "the budget sets the length of a reply; use output_tokens under [budget]": (
        "max_tokens max_completion_tokens max_output_tokens max_new_tokens n_predict num_predict"
    ),
    "Treadle sets it for each request": (
        "model messages system stream stream_options tools tool_choice functions function_call cache_control"
    ),
    "it changes what a call costs, so the cap would not hold": (
        "n best_of speed fallbacks models prediction audio modalities plugins "
        "web_search_options mcp_servers container prompt_cache_retention prompt_cache_options"
    ),
    "the journal holds the history, and the provider may not change it": (
        "context_management compaction thread resumption"
    ),
}
_ROUTE_CAN_FOLLOW = re.compile(r"[^?#]*(\?api-version=[\w.-]+)?", re.ASCII)
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")

Seconds = Annotated[float, Field(gt=0)]
CloudName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.:_-]*$")]  # it becomes part of a URL
Tier = Literal[
    "default", "flex", "priority", "auto", "fast", "ultrafast", "scale", "performance",
    "standard", "standard_only", "on_demand",  # other providers' words for "default"
]  # fmt: skip
Rate = Annotated[float, Field(ge=0, le=1_000_000)]


class ProviderSettings(Setting):
    """What is left out comes from the built-in provider of the same name, if there is one."""

    api: Literal["anthropic", "openai", "openai-responses", "bedrock", "vertex"] | None = None
    """Its [wire format](wire-formats.md). Required for a provider of your own."""
    base_url: str | None = None
    """Required for a provider of your own, but for the clouds. For OpenAI's formats, all that comes before
    `/chat/completions` or `/responses`. The only query allowed is Azure's `?api-version=`."""
    api_key: str | None = Field(default=None, repr=False)
    """Sent as `Authorization: Bearer`. For a server that wants `x-api-key`, use `headers`."""
    headers: dict[str, str] = Field(default={}, repr=False)
    """Sent with every request."""
    region: CloudName | None = None
    """For `bedrock` and `vertex`, where it otherwise comes from the environment. At Azure, it marks a Data Zone
    deployment."""
    project: CloudName | None = None
    """For `vertex`, where it otherwise comes from the environment."""
    connect_seconds: Seconds = 10
    """The time to connect."""
    idle_seconds: Seconds = 300
    """The longest [silence](wire-formats.md#a-model-that-is-silent), with not even a ping. Unset, `ollama` and
    `llamacpp` get 900."""
    reply_seconds: Seconds = 1800
    """The time for a whole reply."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """In chat completions, the field that limits a reply. The cap relies on the server obeying it. Unset, it is
    `max_completion_tokens` at openai.com and `max_tokens` elsewhere."""
    reasoning_filler: str | None = None
    """In chat completions, sent as `reasoning_content` for a turn of calls that came without any. Unset, `deepseek` and
    `moonshot` get a space."""
    images: bool = True
    """In OpenAI's formats, `false` sends a note in place of each image. Unset, `deepseek` has `false`."""

    @field_validator("base_url")
    @classmethod
    def _is_a_web_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        url = url.strip()
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"\s", url):
            raise ValueError("must be a URL that starts with http:// or https://")
        if not _ROUTE_CAN_FOLLOW.fullmatch(url):
            raise ValueError("must not hold ? or #, other than Azure's ?api-version=VERSION; leave that part out")
        return url

    @field_validator("api_key")
    @classmethod
    def _fits_in_a_header(cls, key: str | None) -> str | None:
        return key and _header_value(key)

    @field_validator("headers")
    @classmethod
    def _are_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError(f"{name!r} is not a legal header name")
        return {name: _header_value(value) for name, value in headers.items()}


class PriceSettings(Setting):
    """US dollars for a million tokens. A cache rate that is left out follows from `input`."""

    input: Rate
    """For a million tokens of the prompt."""
    output: Rate
    """For a million tokens of the reply."""
    cache_read: Rate | None = None
    """For a million tokens that are read from the cache. Unset, it is `input`."""
    cache_write: Rate | None = None
    """For a million tokens that are written to it. Unset, it is `input`, plus a quarter in Anthropic's format."""
    request: Rate = 0
    """For each call."""


class ModelSettings(Setting):
    context_window: int | None = Field(default=None, gt=0)
    """In tokens. Unset, it is the listed one, else 32,768 for `ollama` and `llamacpp` and 128,000 for the rest."""
    max_output_tokens: int | None = Field(default=None, gt=0)
    """The longest reply that it can give. Unset, it is 128,000 for the models in Treadle's table; else an eighth of the
    window for a listed model and a quarter for any other, at most 64,000."""
    price: PriceSettings | None = None
    """In US dollars. Without it, the [listed price](prices.md) applies."""
    priced_as: str | None = None
    """The listed model behind a deployment or an alias."""
    service_tier: Tier | None = None
    """The [tier](prices.md#service-tiers) to ask for, at its own price. It means the same inside `params`."""
    inference_geo: CloudName | None = None
    """At Anthropic, the region to ask for, at its own price. It means the same inside `params`."""
    reasoning_tokens: int | None = Field(default=None, ge=0, le=10**7)
    """How much to reserve for reasoning that is [billed outside the reply's
    limit](prices.md#reasoning-outside-the-limit)."""
    takes_effort: bool = True
    """`false` keeps an agent's `effort` from this model."""
    params: dict[str, JsonValue] = Field(default={})
    """Added to each request as they are."""

    @model_validator(mode="before")
    @classmethod
    def _lift_priced_params(cls, table: Any) -> Any:
        """Inside `params` these mean what they do beside it, so they are moved to where their price is counted."""
        if not isinstance(table, dict) or not isinstance(table.get("params"), dict):
            return table
        params = dict(table["params"])
        lifted = {name: params.pop(name) for name in _PRICED_PARAMS if name in params}
        for name, value in lifted.items():
            if table.get(name) not in (None, value):
                raise ValueError(f"{name} has one value in params and another beside it; keep one")
        return table | lifted | {"params": params}

    @field_validator("params")
    @classmethod
    def _leave_the_budget_alone(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for why, names in _RESERVED_PARAMS.items():
            if taken := sorted(params.keys() & names.split()):
                raise ValueError(f"remove {taken[0]}: {why}")
        json.dumps(params, allow_nan=False)  # TOML can spell nan and inf, and JSON cannot
        return params


def model_heading(name: str) -> str:
    """The heading of a model's table, quoted so that it can be pasted into treadle.toml."""
    return tomli_w.dumps({"models": {name: {}}}).strip()


def provider_heading(name: str) -> str:
    """The heading of a provider's table, likewise."""
    return tomli_w.dumps({"providers": {name: {}}}).strip()


def _header_value(value: str) -> str:
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise ValueError("holds a line break or a character outside ASCII; copy it again")
    return value
