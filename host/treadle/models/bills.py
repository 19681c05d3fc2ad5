"""What a reply says that it cost. Each field counts wherever it appears, whoever the server claims to be."""

from __future__ import annotations

import math
from typing import Any

from treadle.core.budget.price import MILLION, NANO, nano
from treadle.core.values import Json, Usage
from treadle.models.options import usual_tier
from treadle.models.prices import Service, Tariff
from treadle.models.sendable import positive_number, token_count

TICKS_IN_A_NANO = 10  # xAI counts ten thousand million to the dollar
MOST_USD = 10**6  # for one call, so that a wild figure stops the task and still fits the ledger
WEB_SEARCH_FEE = nano(0.01)
SEARCH_SOURCE_FEE = nano(0.025)  # xAI's, for each source that a live search used
_NO_REGION = ("", "global", "not_available")
_COUNTED_ITERATIONS = ("message", "fallback_message")  # The other kinds are left out of the totals.


def cost_of(bill: Json, usage: Usage | None, tariff: Tariff) -> int | None:
    """The greater of our figure and the provider's, unless theirs is known to be whole. None if there is neither.

    `bill` is the provider's usage object, with the `service_tier` and `model` that the reply names.
    """
    reported = _reported(bill)
    if usage is None:
        return reported or None
    if reported and _is_complete(bill, tariff):
        return reported
    return max(reported, _computed(bill, usage, tariff))


def with_all_reasoning(usage: Usage, bill: Json) -> Usage:
    """Reasoning that outnumbers the output cannot be a part of it, so it was counted apart."""
    details = _table(bill.get("completion_tokens_details") or bill.get("output_tokens_details"))
    reasoning = token_count(details.get("reasoning_tokens") or bill.get("reasoning_tokens"))
    return usage.model_copy(update={"output": usage.output + reasoning}) if reasoning > usage.output else usage


def _reported(bill: Json) -> int:
    """In nano-dollars, or 0."""
    cost = bill.get("cost")
    charged = _usd(cost.get("total_cost") if isinstance(cost, dict) else cost or bill.get("estimated_cost"))
    # With the user's own key, OpenRouter charges only its fee, and the seller sends a bill of its own.
    upstream = _usd(_table(bill.get("cost_details")).get("upstream_inference_cost"))
    if bill.get("is_byok", upstream > charged):
        charged += upstream
    ticks = positive_number(bill.get("cost_in_usd_ticks"))
    return max(nano(charged), math.ceil(min(ticks / TICKS_IN_A_NANO, MOST_USD * NANO)))


def _is_complete(bill: Json, tariff: Tariff) -> bool:
    """A price of the user's own may hold more than the provider knows of, such as a tax."""
    paid_to_one_party = bill.get("is_byok") is False or "cost_in_usd_ticks" in bill
    return tariff.endpoint.provider.cost_is_complete and paid_to_one_party and not tariff.settings.price


def _computed(bill: Json, usage: Usage, tariff: Tariff) -> int:
    service = _service(bill, tariff.asked)
    price = tariff.price(service)
    rates = price.rates_for(usage.prompt)
    kept_an_hour = token_count(_table(bill.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    longer_caching = math.ceil(kept_an_hour * max(2 * rates.input - rates.cache_write, 0) / MILLION)
    return _with_iterations(price.of(usage), bill, service, tariff) + longer_caching + _tool_fees(bill)


def _service(bill: Json, asked: Service) -> Service:
    """The terms that the reply names. Those that it leaves out are as we asked."""
    tier, geo = _word(bill.get("service_tier")), _word(bill.get("inference_geo"))
    return Service(
        tier=usual_tier(tier) if tier else asked.tier,
        fast=_word(bill.get("speed")) == "fast",
        one_region=geo not in _NO_REGION if geo else asked.one_region,
        model=_word(bill.get("model")) or None,
    )


def _with_iterations(total: int, bill: Json, service: Service, tariff: Tariff) -> int:
    """Anthropic lists each run of a model. A compaction's or an advisor's tokens appear nowhere else."""
    counted = apart = 0
    iterations = bill.get("iterations")
    for iteration in map(_table, iterations if isinstance(iterations, list) else ()):
        usage = Usage(
            input=token_count(iteration.get("input_tokens")),
            output=token_count(iteration.get("output_tokens")),
            cache_read=token_count(iteration.get("cache_read_input_tokens")),
            cache_write=token_count(iteration.get("cache_creation_input_tokens")),
        )
        cost = tariff.price(service._replace(model=_word(iteration.get("model")) or service.model)).of(usage)
        if iteration.get("type") in _COUNTED_ITERATIONS:
            counted += cost
        else:
            apart += cost
    return max(total, counted) + apart


def _tool_fees(bill: Json) -> int:
    searches = token_count(_table(bill.get("server_tool_use")).get("web_search_requests"))
    fees = searches * WEB_SEARCH_FEE + token_count(bill.get("num_sources_used")) * SEARCH_SOURCE_FEE
    return min(fees, MOST_USD * NANO)


def _table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _word(value: Any) -> str:
    return value.strip().lower()[:200] if isinstance(value, str) else ""


def _usd(value: Any) -> float:
    return min(positive_number(value), MOST_USD)
