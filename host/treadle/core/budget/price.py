"""What tokens cost. Money is whole nano-dollars, rounded up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache

from treadle.core.values import Usage, Value

NANO = 10**9
MILLION = 10**6


@lru_cache(maxsize=256)
def nano(usd: float | Decimal) -> int:
    """Dollars as whole nano-dollars, without the error of binary fractions."""
    return int(Decimal(str(usd)) * NANO)


def usd(nano_usd: int) -> float:
    """Nano-dollars as dollars, for showing. Nothing is decided on the result."""
    return nano_usd / NANO


class Rates(Value):
    """Nano-dollars for a million tokens of each kind, for prompts longer than `above` tokens."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    above: int = 0


class Margin(Value):
    """What a reservation holds beyond the rates, because the bill can be higher than they say."""

    factor: float = 1  # on the whole cost
    least_rate: int = 0  # nano-dollars for a million tokens of any kind; no factor helps with a price of zero
    output_tokens: int = 0  # reasoning that the limit on a reply does not bound

    def covering(self, other: Margin) -> Margin:
        """The smallest margin that is as wide as both."""
        return Margin(**{name: max(value, getattr(other, name)) for name, value in self})


class Price(Value):
    """What one model charges. `worst` gives what is reserved before a call, and `of` what is charged after it."""

    tiers: tuple[Rates, ...]  # by rising `above`, the first at 0
    request: int = 0  # nano-dollars for each call
    margin: Margin = Margin()

    def of(self, usage: Usage) -> int:
        """What the rates come to. The margin is no part of it."""
        rates = self.rates_for(usage.prompt)
        return self.request + _per_million(
            usage.input * rates.input
            + usage.output * rates.output
            + usage.cache_read * rates.cache_read
            + usage.cache_write * rates.cache_write
        )

    def worst(self, prompt_tokens: int, output_tokens: int) -> int:
        """The most that a call of at most this size can cost, however its prompt is split among the kinds."""
        output_tokens += self.margin.output_tokens
        at_the_rates = self.request + max(
            _per_million(prompt_tokens * max(r.input, r.cache_read, r.cache_write) + output_tokens * r.output)
            for r in self._reachable(prompt_tokens)
        )
        at_least = _per_million((prompt_tokens + output_tokens) * self.margin.least_rate)
        return max(math.ceil(at_the_rates * self.margin.factor), at_least)

    def times(self, factor: float) -> Price:
        """Every rate multiplied, as for a dearer tier or region."""
        exact = Decimal(str(factor))
        tiers = tuple(
            Rates(**{kind: math.ceil(rate * exact) for kind, rate in rates} | {"above": rates.above})
            for rates in self.tiers
        )
        return self.model_copy(update={"tiers": tiers})

    def rates_for(self, prompt_tokens: int) -> Rates:
        """Those of the tier in which a prompt of this size falls."""
        return self._reachable(prompt_tokens)[-1]

    def _reachable(self, prompt_tokens: int) -> Sequence[Rates]:
        if self.tiers[-1].above == 0:  # Most models have one tier.
            return self.tiers
        return [rates for rates in self.tiers if rates.above == 0 or prompt_tokens > rates.above]


FREE = Price(tiers=(Rates(input=0, output=0, cache_read=0, cache_write=0),))


def _per_million(amount: int) -> int:
    return -(-amount // MILLION)
