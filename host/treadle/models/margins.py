"""What bills have taught us to reserve. A model that once cost more than its price is expected to do so again."""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Callable, Mapping

from treadle.core.budget.price import MILLION, Margin, Price
from treadle.core.model import ModelInfo
from treadle.core.values import Usage
from treadle.models.prices import Tariff

log = logging.getLogger(__name__)

FACTOR_STEPS = 20  # A factor rises by twentieths, so that it is not journalled anew at every call.
ROUNDING = 1.001  # A bill within this of our figure is our figure.
OVERRUN_SLACK_TOKENS = 16  # Some servers count a few tokens of their own on top of the limit.
_NO_MARGIN = Margin()


class Margins:
    """The margins learned for all models. Each only grows, and lapses when its model's price or tier changes."""

    def __init__(self) -> None:
        self._learned: dict[str, Margin] = {}
        self._infos: dict[str, tuple[Tariff, ModelInfo]] = {}
        self.save: Callable[[str, Margin], None] = lambda key, margin: None  # told of each that has grown here

    def info(self, tariff: Tariff) -> ModelInfo:
        """The model with the margin that its calls must reserve. The same object, until either changes."""
        known = self._infos.get(tariff.name)
        if known is None or known[0] is not tariff:
            info = tariff.info
            learned = self._learned.get(_key(tariff)) or Margin(factor=tariff.first_call_factor)
            price = info.price.model_copy(update={"margin": info.price.margin.covering(learned)})
            known = self._infos[tariff.name] = tariff, info.model_copy(update={"price": price})
        return known[1]

    def learn(self, tariff: Tariff, usage: Usage, max_tokens: int, cost: int) -> None:
        """Take note of what a call really cost."""
        price = tariff.info.price
        shown = _margin_shown(price, usage, max_tokens, cost)
        if shown is _NO_MARGIN and tariff.first_call_factor == 1:
            return  # There is nothing to remember, not even that the account's defaults are the usual ones.
        if self._raise(key := _key(tariff), shown):
            self.save(key, self._learned[key])
            if price.margin.covering(shown) != price.margin:
                log.warning("%s billed more than its price and limit allow, so its calls now reserve more", tariff.name)

    def recall(self, stored: Mapping[str, Margin]) -> None:
        """Take in what earlier processes, and other nodes, have learned."""
        for key, margin in stored.items():
            self._raise(key, margin)

    def _raise(self, key: str, margin: Margin) -> bool:
        before = self._learned.get(key)
        after = before.covering(margin) if before else margin
        if after != before:
            self._learned[key] = after
            self._infos.clear()
        return after != before


def _margin_shown(price: Price, usage: Usage, max_tokens: int, cost: int) -> Margin:
    """The margin that this bill calls for."""
    overran = usage.output > max_tokens + price.margin.output_tokens + OVERRUN_SLACK_TOKENS
    output_tokens = 2 * usage.output if overran else 0  # The limit does not bind, and the next may think for longer.
    expected = price.of(usage)
    if cost <= expected * ROUNDING:
        return Margin(output_tokens=output_tokens) if overran else _NO_MARGIN
    if expected == 0:  # Output is the dearer kind, so it is taken to have cost it all.
        return Margin(least_rate=math.ceil(cost * MILLION / max(usage.output, 1)), output_tokens=output_tokens)
    factor = math.ceil(round(cost / expected * FACTOR_STEPS, 3)) / FACTOR_STEPS
    return Margin(factor=factor, output_tokens=output_tokens)


def _key(tariff: Tariff) -> str:
    """Names the model and all that the user can change to correct its price."""
    rates = [(rates.input, rates.output, rates.cache_read, rates.cache_write) for rates in tariff.info.price.tiers]
    settings = tariff.settings
    basis = (rates, tariff.info.price.request, settings.service_tier, settings.inference_geo, settings.reasoning_tokens)
    return f"{tariff.name} {hashlib.sha256(repr(basis).encode()).hexdigest()[:12]}"
