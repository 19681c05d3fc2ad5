"""Where a provider is and what it is sent: the user's table, over the environment, over what is built in."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from treadle.config.providers import ProviderSettings
from treadle.errors import TreadleError

LOCAL = ("ollama", "llamacpp")  # need no key and cost nothing
_BUILT_IN: dict[str, dict[str, Any]] = {
    "anthropic": {"api": "anthropic", "base_url": "https://api.anthropic.com"},
    "openai": {"api": "openai", "base_url": "https://api.openai.com/v1"},
    "deepseek": {"api": "openai", "base_url": "https://api.deepseek.com", "reasoning_filler": " ", "images": False},
    "moonshot": {"api": "openai", "base_url": "https://api.moonshot.ai/v1", "reasoning_filler": " "},
    # Reading a long prompt on a CPU takes minutes, during which nothing is sent.
    "ollama": {"api": "openai", "base_url": "http://127.0.0.1:11434/v1", "idle_seconds": 900},
    "llamacpp": {"api": "openai", "base_url": "http://127.0.0.1:8080/v1", "idle_seconds": 900},
}
_HEADER_VARIABLES = {"openai": {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}}


@dataclass(frozen=True)
class Endpoint:
    name: str
    base_url: str = field(repr=False)  # it may hold a password
    settings: ProviderSettings

    @property
    def built_in(self) -> bool:
        return self.name in _BUILT_IN

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def address(self) -> str:
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    @property
    def key_source(self) -> str:
        table = f"api_key under [providers.{self.name}]"
        return f"{self.name.upper()}_API_KEY or {table}" if self.built_in and self.name not in LOCAL else table


def endpoint_of(name: str, providers: Mapping[str, ProviderSettings], environ: Mapping[str, str]) -> Endpoint:
    if name not in providers and name not in _BUILT_IN:
        known = sorted({*providers, *_BUILT_IN})
        near = difflib.get_close_matches(name.lower(), known, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"Use one of {', '.join(known)}, or add [providers.{name}]."
        raise TreadleError(f"There is no provider called {name!r}. {hint}")
    given = providers[name].model_dump(exclude_unset=True, exclude_none=True) if name in providers else {}
    ambient = _from_environment(name, environ) if name in _BUILT_IN else {}
    headers = ambient.get("headers", {}) | given.get("headers", {})
    try:
        settings = ProviderSettings.model_validate(_BUILT_IN.get(name, {}) | ambient | given | {"headers": headers})
    except ValidationError as error:  # the user's table is valid already
        fault = error.errors()[0]
        variable = f"{name.upper()}_{fault['loc'][0]}".upper().replace("_HEADERS", "_CUSTOM_HEADERS")
        raise TreadleError(f"{variable} {fault['msg'].removeprefix('Value error, ')}.") from None
    if settings.api is None or settings.base_url is None:
        raise TreadleError(f'[providers.{name}] needs both api ("anthropic" or "openai") and base_url.')
    base_url = settings.base_url.rstrip("/")
    if settings.api == "anthropic":
        base_url = base_url.removesuffix("/v1")  # the routes bring their own
    elif name in LOCAL and not urlsplit(base_url).path:
        base_url += "/v1"
    endpoint = Endpoint(name, base_url, settings)
    if endpoint.built_in and name not in LOCAL and not settings.api_key:
        raise TreadleError(f"There is no API key for {name}. Set {endpoint.key_source}.")
    return endpoint


def _from_environment(name: str, environ: Mapping[str, str]) -> dict[str, Any]:
    def variable(suffix: str) -> str:
        return environ.get(f"{name.upper()}_{suffix}", "").strip()

    lines = (line.partition(":") for line in variable("CUSTOM_HEADERS").splitlines())
    headers = {header.strip(): value for header, colon, value in lines if colon}
    headers |= {header: environ[key] for header, key in _HEADER_VARIABLES.get(name, {}).items() if environ.get(key)}
    found: dict[str, Any] = {"base_url": variable("BASE_URL"), "headers": headers}
    if name not in LOCAL:
        found["api_key"] = variable("API_KEY") or (name == "anthropic" and variable("AUTH_TOKEN"))
    if name == "ollama" and not found["base_url"] and (host := variable("HOST")):
        found["base_url"] = host if "://" in host else f"http://{host}" if ":" in host else f"http://{host}:11434"
    return {key: value for key, value in found.items() if value}
