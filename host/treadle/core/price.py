"""What tokens cost. Money is whole nano-dollars, rounded up."""

from __future__ import annotations

from decimal import Decimal
from functools import lru_cache

from treadle.core.values import Usage, Value

NANO = 10**9
MILLION = 10**6


@lru_cache(maxsize=256)
def nano(usd: float | Decimal) -> int:
    return int(Decimal(str(usd)) * NANO)


def usd(nano_usd: int) -> float:
    return nano_usd / NANO


class Rates(Value):
    """Nano-dollars for a million tokens of each kind, for prompts longer than `above` tokens."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    above: int = 0


class Price(Value):
    tiers: tuple[Rates, ...]  # by rising `above`, the first at 0

    def of(self, usage: Usage) -> int:
        rates = self._reachable(usage.prompt)[-1]
        return _per_million(
            usage.input * rates.input
            + usage.output * rates.output
            + usage.cache_read * rates.cache_read
            + usage.cache_write * rates.cache_write
        )

    def worst(self, prompt_tokens: int, output_tokens: int) -> int:
        """The most that a call of at most this size can cost, however its prompt is split among the kinds."""
        return max(
            _per_million(prompt_tokens * max(r.input, r.cache_read, r.cache_write) + output_tokens * r.output)
            for r in self._reachable(prompt_tokens)
        )

    def _reachable(self, prompt_tokens: int) -> list[Rates]:
        return [rates for rates in self.tiers if rates.above == 0 or prompt_tokens > rates.above]


FREE = Price(tiers=(Rates(input=0, output=0, cache_read=0, cache_write=0),))


def _per_million(amount: int) -> int:
    return -(-amount // MILLION)
