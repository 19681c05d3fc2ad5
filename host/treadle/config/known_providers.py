"""The one table of what differs by provider. Other code asks a row for a fact, and never compares a provider's name.

A row applies to the built-in provider of its name, and to any table whose `base_url` is at one of its `hosts`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Provider:
    """The defaults describe a server of which nothing is known."""

    name: str = ""
    hosts: tuple[str, ...] = ()  # glob patterns
    models: tuple[str, ...] = ()  # glob patterns: its own models, which keep their quirks behind any gateway

    # Reaching it.
    built_in: Mapping[str, Any] = field(default_factory=dict)  # keys of [providers.NAME]; with these, it needs no table
    defaults: Mapping[str, Any] = field(default_factory=dict)  # more such keys, which also apply when known by host
    key_variables: tuple[str, ...] = ()  # the first that is set gives the key
    other_secrets: tuple[str, ...] = ()  # variables that its SDK reads for itself
    header_variables: Mapping[str, str] = field(default_factory=dict)  # header -> variable
    host_variable: str | None = None  # holds HOST or HOST:PORT
    region_variable: str | None = None
    key_header: str | None = None  # carries the key in place of `Authorization: Bearer`
    # False for names that users could give their own servers before they were built in: a table that sets `base_url`
    # under such a name is the user's own, and must not be sent a key that was meant for someone else.
    shares_environment: bool = False

    # Its prices.
    price_lists: tuple[str, ...] = ()  # ids in genai-prices, tried in order
    resells_claude: bool = False  # under ids of its own, at Anthropic's price and any premium
    has_deployments: bool = False  # its users choose the names of their models
    local: bool = False  # the user runs it, so it needs no key
    paid_models: tuple[str, ...] = ()  # glob patterns: what a local server passes on to a paid one
    free_models: tuple[str, ...] = ()  # glob patterns
    regional_premium: float = 1  # on the listed price, at `regional_hosts` or with a `region` other than global
    regional_hosts: tuple[str, ...] = ()  # glob patterns
    model_premiums: Mapping[str, float] = field(default_factory=dict)  # glob pattern -> premium; the first match counts
    region_premiums: Mapping[str, float] = field(default_factory=dict)  # likewise by `region`, which counts first
    prepaid_tiers: tuple[str, ...] = ()  # service tiers that add nothing to a call's price
    account_defaults: tuple[str, ...] = ()  # request fields that an account's settings can make dearer if left out
    cost_is_complete: bool = False  # the cost in its replies is the whole bill, even where it is below our figure
    price_ceiling: float | None = None  # it routes among sellers, and is told to pay at most this multiple of the price

    # Its requests.
    prefers_responses: bool = False  # unless the config asks for chat, new tasks use the Responses API
    effort_field: tuple[str, ...] = ("reasoning_effort",)  # the path to it in chat completions
    # Servers that do not know the newer name ignore it and would write without limit, so this holds only at `hosts`.
    max_tokens_field: str = "max_tokens"
    effort_names: Mapping[str, str] = field(default_factory=dict)  # ours -> its own, for levels that it lacks
    tier_names: Mapping[str, str | None] = field(default_factory=dict)  # likewise for `service_tier`; None sends none
    reasoning: Reasoning | None = None  # set where the limit on a reply leaves reasoning out
    type_inside_any_of: bool = False  # it refuses a schema that has them side by side
    tool_names_start_with_letter: bool = False
    unsigned_call: Mapping[str, Any] | None = None  # added to a call that has no thought signature of its own


@dataclass(frozen=True, kw_only=True)
class Reasoning:
    """Reasoning that is billed on top of the limit on a reply."""

    most_tokens: int  # reserved when no limit is sent
    except_models: tuple[str, ...] = ()  # these do not reason
    limit_field: str | None = None  # the request field that does bound it
    switch_field: str | None = None  # the request field that, when false, turns it off


_SLOW_START = {"idle_seconds": 900}  # Reading a long prompt on a CPU takes minutes, during which nothing is sent.
_UP_TO_HIGH = {"xhigh": "high", "max": "high"}
_LOW_TO_HIGH = {"minimal": "low"} | _UP_TO_HIGH

PROVIDERS = (
    Provider(
        name="anthropic",
        hosts=("api.anthropic.com",),
        built_in={"api": "anthropic", "base_url": "https://api.anthropic.com"},
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        shares_environment=True,
        price_lists=("anthropic",),
        prepaid_tiers=("priority",),
        account_defaults=("inference_geo",),
    ),
    Provider(
        name="bedrock",
        hosts=("bedrock-runtime.*.amazonaws.com",),
        built_in={"api": "bedrock"},
        region_variable="AWS_REGION",
        other_secrets=("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
        price_lists=("anthropic", "aws"),
        resells_claude=True,
        has_deployments=True,
        model_premiums={"*global.*": 1, "*us-gov*": 1.2, "*claude*": 1.1, "arn:*": 1.1},
        region_premiums={"us-gov*": 1.2},
    ),
    Provider(
        name="vertex",
        hosts=("*aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"),
        built_in={"api": "vertex"},
        region_variable="CLOUD_ML_REGION",
        price_lists=("anthropic", "google"),
        resells_claude=True,
        regional_premium=1.1,
        regional_hosts=("*-aiplatform.googleapis.com", "*.rep.googleapis.com"),
    ),
    Provider(
        name="openai",
        hosts=("*.openai.com",),
        built_in={"api": "openai", "base_url": "https://api.openai.com/v1"},
        key_variables=("OPENAI_API_KEY",),
        header_variables={"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
        shares_environment=True,
        prefers_responses=True,
        price_lists=("openai",),
        regional_premium=1.1,
        regional_hosts=("*.api.openai.com",),
        account_defaults=("service_tier",),
        max_tokens_field="max_completion_tokens",
    ),
    Provider(
        name="azure",
        hosts=("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com", "*.azure-api.net"),
        other_secrets=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        price_lists=("azure", "openai", "anthropic"),
        has_deployments=True,
        regional_premium=1.1,
        account_defaults=("service_tier",),
    ),
    Provider(
        name="deepseek",
        hosts=("api.deepseek.com",),
        built_in={"api": "openai", "base_url": "https://api.deepseek.com"},
        defaults={"reasoning_filler": " ", "images": False},
        key_variables=("DEEPSEEK_API_KEY",),
        shares_environment=True,
        price_lists=("deepseek",),
    ),
    Provider(
        name="moonshot",
        hosts=("api.moonshot.ai", "api.moonshot.cn", "api.kimi.com"),
        models=("kimi-*", "moonshot-*"),
        built_in={"api": "openai", "base_url": "https://api.moonshot.ai/v1"},
        defaults={"reasoning_filler": " "},
        key_variables=("MOONSHOT_API_KEY",),
        shares_environment=True,
        price_lists=("moonshotai",),
        type_inside_any_of=True,
        tool_names_start_with_letter=True,
    ),
    Provider(
        name="gemini",
        hosts=("generativelanguage.googleapis.com",),
        models=("gemini-*",),
        built_in={"api": "openai", "base_url": "https://generativelanguage.googleapis.com/v1beta/openai"},
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        price_lists=("google",),
        effort_names=_UP_TO_HIGH,
        tier_names={"default": None},
        tool_names_start_with_letter=True,
        unsigned_call={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    ),
    Provider(
        name="openrouter",
        hosts=("openrouter.ai", "*.openrouter.ai"),
        built_in={"api": "openai", "base_url": "https://openrouter.ai/api/v1"},
        key_variables=("OPENROUTER_API_KEY",),
        price_lists=("openrouter",),
        free_models=("*:free",),
        cost_is_complete=True,
        price_ceiling=2,
        effort_field=("reasoning", "effort"),
    ),
    Provider(
        name="groq",
        hosts=("api.groq.com",),
        built_in={"api": "openai", "base_url": "https://api.groq.com/openai/v1"},
        key_variables=("GROQ_API_KEY",),
        price_lists=("groq",),
        effort_names=_LOW_TO_HIGH,
        tier_names={"default": "on_demand"},
    ),
    Provider(
        name="xai",
        hosts=("api.x.ai", "*.api.x.ai", "api.grok.com"),
        models=("grok-*",),
        built_in={"api": "openai", "base_url": "https://api.x.ai/v1"},
        key_variables=("XAI_API_KEY",),
        price_lists=("x-ai",),
        cost_is_complete=True,
        effort_names={"minimal": "low", "max": "xhigh"},
        reasoning=Reasoning(most_tokens=128_000, except_models=("*non-reasoning*", "grok-2*")),
    ),
    Provider(
        name="qwen",
        hosts=("dashscope*.aliyuncs.com", "*.dashscope.aliyuncs.com", "*.maas.aliyuncs.com"),
        models=("qwen*-max*", "qwen*-plus*", "qwen*-flash*", "qwen*-turbo*", "qwq-plus*"),
        reasoning=Reasoning(
            most_tokens=262_144,
            except_models=("*-coder-*", "*-instruct*"),
            limit_field="thinking_budget",
            switch_field="enable_thinking",
        ),
    ),
    Provider(
        name="ollama",
        built_in={"api": "openai", "base_url": "http://127.0.0.1:11434/v1"} | _SLOW_START,
        host_variable="OLLAMA_HOST",
        shares_environment=True,
        local=True,
        paid_models=("*:cloud", "*-cloud"),
        effort_names=_LOW_TO_HIGH,
    ),
    Provider(name="ollama-cloud", hosts=("ollama.com", "*.ollama.com"), effort_names=_LOW_TO_HIGH),
    Provider(
        name="llamacpp",
        built_in={"api": "openai", "base_url": "http://127.0.0.1:8080/v1"} | _SLOW_START,
        shares_environment=True,
        local=True,
    ),
)

UNKNOWN = Provider()
BY_NAME = {provider.name: provider for provider in PROVIDERS}
BUILT_IN = {provider.name: provider for provider in PROVIDERS if provider.built_in}
KEY_VARIABLES = tuple(name for provider in PROVIDERS for name in (*provider.key_variables, *provider.other_secrets))


def provider_at(host: str) -> Provider | None:
    """The provider that owns a host."""
    return next((provider for provider in PROVIDERS if matches(host.rstrip("."), provider.hosts)), None)


@lru_cache(maxsize=256)
def maker_of(model: str) -> Provider:
    """The provider whose model this is, with or without a router's `vendor/` before it."""
    return next((provider for provider in PROVIDERS if matches(model.rpartition("/")[2], provider.models)), UNKNOWN)


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether a host or a model is among those that a row's patterns name."""
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)
