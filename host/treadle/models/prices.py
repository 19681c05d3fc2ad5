"""A model's price and size: the user's word, then what is published. Nothing is free unless it is known to be."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from treadle.config.known_providers import BY_NAME, UNKNOWN, Provider, matches, provider_at
from treadle.config.providers import CLAUDE_APIS, ModelSettings, PriceSettings, model_heading
from treadle.core.budget.price import FREE, Margin, Price, nano
from treadle.core.model import ModelInfo
from treadle.errors import TreadleError
from treadle.models import price_list
from treadle.models.endpoints import Endpoint
from treadle.models.options import price_ceiling, unbounded_reasoning, usual_tier
from treadle.models.price_list import Listing

_LOCAL_WINDOW, _UNKNOWN_WINDOW = 32_768, 128_000
_MOST_OUTPUT_ASSUMED = 64_000
_MOST_PRICES_KEPT = 64
_MACHINE_RENTERS = ("modal",)  # listed, but a server of the user's own can be at the same hosts
_ONE_REGION = 1.1  # Anthropic's premium for an `inference_geo`
# Multiples of the standard price, for a model whose own is not listed: the highest that any listed model has.
_TIER_FACTORS = {"default": 1, "auto": 1, "scale": 1, "batch": 1, "flex": 1, "priority": 2.5, "fast": 2.5}
_UNKNOWN_TIER_FACTOR = 3
_FLEX_DISCOUNT = 0.5
_ROUTER_MARKUP = 4  # an allowance, until the first bill shows the real one
_MAKERS = ("anthropic", "openai", "google", "x-ai", "deepseek", "moonshotai")  # ids in genai-prices


class Service(NamedTuple):
    """The terms on which a call is served, as far as they change its price."""

    tier: str = "default"
    fast: bool = False
    one_region: bool = False
    model: str | None = None  # as the reply names it


@dataclass(frozen=True)
class Tariff:
    """What one model costs, on the terms that we ask for and on any others that a reply may name."""

    name: str
    endpoint: Endpoint
    settings: ModelSettings
    api: str  # the wire format of a new task
    _prices: dict[Service, Price] = field(default_factory=dict, compare=False)

    @cached_property
    def info(self) -> ModelInfo:
        """Raises TreadleError if the model has no price."""
        reasoning = unbounded_reasoning(self.endpoint, self.name, self.settings)
        price = self.price(self.asked)
        factor = price_ceiling(self.endpoint, self.settings, price)
        window, output = self._size()
        price = price.model_copy(update={"margin": Margin(factor=factor, output_tokens=min(reasoning, window))})
        return ModelInfo(name=self.name, price=price, context_window=window, max_output_tokens=output, api=self.api)

    @cached_property
    def asked(self) -> Service:
        geo = self.settings.inference_geo
        return Service(tier=usual_tier(self.settings.service_tier), one_region=geo not in (None, "global"))

    @cached_property
    def first_call_factor(self) -> float:
        """How much dearer than its price a call may turn out, for a reason that only a reply will show."""
        # Room for reasoning dwarfs the rest of a reservation. Multiplied, it would not fit an ordinary budget.
        has_room_already = self.info.price.margin.output_tokens > 0
        return _ROUTER_MARKUP if self._may_be_a_router and not has_room_already else self._account_default_factor

    @property
    def _may_be_a_router(self) -> bool:
        """Whether it may choose a dearer seller, at an address where no price ceiling is sure to be obeyed."""
        if provider_at(self.endpoint.host):
            return False
        has_vendor_prefix = self.endpoint.provider is UNKNOWN and "/" in self._model
        return has_vendor_prefix or bool(BY_NAME.get(self.endpoint.name, UNKNOWN).price_ceiling)

    @property
    def _account_default_factor(self) -> float:
        open_terms = self.endpoint.provider.account_defaults
        unpinned = "service_tier" in open_terms and self.settings.service_tier in (None, "auto")
        dearest = Service(
            tier="priority" if unpinned else self.asked.tier,
            one_region=self.asked.one_region or ("inference_geo" in open_terms and not self.settings.inference_geo),
        )
        return _ratio(self.price(dearest), self.price(self.asked))

    def price(self, service: Service) -> Price:
        """The model's price on these terms, with no margin."""
        if service not in self._prices:
            if len(self._prices) > _MOST_PRICES_KEPT:  # The terms are a server's words, which could be new each time.
                self._prices.clear()
            self._prices[service] = self._given_price(service) if self.settings.price else self._known_price(service)
        return self._prices[service]

    def _given_price(self, service: Service) -> Price:
        """The user's price is for the terms that they ask for. It goes up on dearer terms, and never down."""
        assert self.settings.price
        given = _price_of(self.settings.price, self._paid_cache_writes)
        if service._replace(model=None) == self.asked:
            return given
        listing = self._listing if self._listing and self._listing.price else Listing(given, None)
        factor = _ratio(self._listed_for(listing, service), self._listed_for(listing, self.asked))
        if self.asked.tier == "flex" != service.tier and not listing.price_if("service_tier", "flex"):
            factor /= _FLEX_DISCOUNT
        return given.times(factor)

    def _known_price(self, service: Service) -> Price:
        if self._free:
            return FREE
        if not (self._listing and self._listing.price):
            raise self._no_price()
        price = self._listed_for(self._listing, service)
        # A deployment's name can mislead, and a retired name can lead to a dearer model.
        served = self._find(service.model) if service.model else None
        if served and served.price and _ratio(other := self._listed_for(served, service), price) > 1:
            price = other
        return price.times(self._regional_premium)

    def _listed_for(self, listing: Listing, service: Service) -> Price:
        assert listing.price
        price = listing.price
        if service.fast:
            price = listing.price_if("speed", "fast") or price.times(_TIER_FACTORS["fast"])
        elif service.tier not in ("default", *self._seller.prepaid_tiers):
            factor = _TIER_FACTORS.get(service.tier, _UNKNOWN_TIER_FACTOR)
            price = listing.price_if("service_tier", service.tier) or price.times(factor)
        return price.times(_ONE_REGION) if service.one_region else price

    def _size(self) -> tuple[int, int]:
        """The context window, and the longest reply."""
        listing = self._listing if self._sized_by_the_list else None
        usual = _LOCAL_WINDOW if self.endpoint.provider.local else _UNKNOWN_WINDOW
        window = self.settings.context_window or (listing and listing.context_window) or usual
        # The list has no output limits, and vendors' own are rarely under an eighth of the window.
        output = listing.max_output_tokens or min(window // 8, _MOST_OUTPUT_ASSUMED) if listing else None
        return window, self.settings.max_output_tokens or max(min(output or _MOST_OUTPUT_ASSUMED, window // 4), 1)

    @property
    def _sized_by_the_list(self) -> bool:
        """A model that the user has described in full is not looked up, since loading the list takes a while."""
        if not self.settings.price or self.settings.priced_as or price_list.is_newest(self._model):
            return True
        return bool(self.endpoint.built_in and not self.settings.context_window)

    @property
    def _model(self) -> str:
        return self.name.partition(":")[2]

    @property
    def _paid_cache_writes(self) -> bool:
        return self.endpoint.settings.api in CLAUDE_APIS

    @property
    def _seller(self) -> Provider:
        """An unknown server that speaks Anthropic's format means by a tier's name what Anthropic does."""
        provider = self.endpoint.provider
        return BY_NAME["anthropic"] if provider is UNKNOWN and self._paid_cache_writes else provider

    @cached_property
    def _vendors(self) -> tuple[str, ...]:
        """Whose prices apply. The host decides, and then the name of a built-in provider that has been redirected."""
        by_name = (self.endpoint.built_in or UNKNOWN).price_lists
        return tuple(dict.fromkeys((*self._vendors_at_host, *by_name)))

    @property
    def _vendors_at_host(self) -> tuple[str, ...]:
        known = (provider_at(self.endpoint.host) or UNKNOWN).price_lists
        if known or not self.endpoint.base_url.startswith("https:"):  # Every seller's address does.
            return known or self.endpoint.provider.price_lists
        vendor = price_list.vendor_at(self.endpoint.base_url)
        if not vendor or (self.endpoint.provider.local and vendor in _MACHINE_RENTERS):
            return self.endpoint.provider.price_lists
        return (vendor,)

    @property
    def _free(self) -> bool:
        provider = self.endpoint.provider
        if provider.local:
            return not (self._vendors or self.settings.priced_as or matches(self._model, provider.paid_models))
        return matches(self._model, provider.free_models)

    @cached_property
    def _listing(self) -> Listing | None:
        other, colon, model = (self.settings.priced_as or "").partition(":")
        if colon and other in BY_NAME:
            return price_list.find(BY_NAME[other].price_lists, model, self._paid_cache_writes)
        if self.settings.priced_as and not self._vendors:
            return price_list.find(_MAKERS, self.settings.priced_as, self._paid_cache_writes)
        return self._find(self.settings.priced_as or self._model)

    def _find(self, model: str) -> Listing | None:
        name = price_list.plain_name(model) if self.endpoint.provider.resells_claude else model
        return price_list.find(self._vendors, name.removeprefix("models/"), self._paid_cache_writes)

    @property
    def _regional_premium(self) -> float:
        provider, region = self.endpoint.provider, self.endpoint.settings.region
        for name, premiums in ((region or "", provider.region_premiums), (self._model, provider.model_premiums)):
            for pattern, premium in premiums.items():
                if matches(name, (pattern,)):
                    return premium
        regional = region not in (None, "global") or matches(self.endpoint.host, provider.regional_hosts)
        return provider.regional_premium if regional else 1

    def _no_price(self) -> TreadleError:
        table = model_heading(self.name)
        deployment = f'If it is a deployment of a listed model, put priced_as = "THAT-MODEL" under {table}. '
        return TreadleError(
            f"No price is known for {self.name}, so no cap could hold. "
            f"{deployment if self.endpoint.provider.has_deployments else ''}Check the name, or add these lines to "
            f"treadle.toml, with your rates in USD a million tokens (0 if it is free):\n{table}\n"
            "price = { input = 3.0, output = 15.0, cache_read = 0.3, cache_write = 3.75 }"
        )


def _price_of(given: PriceSettings, paid_cache_writes: bool) -> Price:
    rates = price_list.rates_of(given.input, given.output, given.cache_read, given.cache_write, paid_cache_writes)
    return Price(tiers=(rates,), request=nano(given.request))


def _ratio(price: Price, usual: Price) -> float:
    """The most by which a rate of `price` is a multiple of the usual one, and at least 1."""
    ours, theirs = usual.tiers[0], price.tiers[0]
    pairs = ((theirs.input, ours.input), (theirs.output, ours.output))
    return max([1, *(new / old for new, old in pairs if old)])
