"""What a model call cost, by the policy's own prices or else by genai-prices."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from loopfuse_core.policy import Price

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

_PER_MILLION = 1e-6
_SECONDS_AN_HOUR = 3600
_PRICE_LIST_IDS = {"aws.bedrock": "aws", "azure.ai.openai": "azure", "x_ai": "x-ai"}


class Usage(Struct, frozen=True):
    """Token counts as the GenAI conventions have them: the two totals include their parts."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0


class _Rates(Struct):
    input: float
    output: float
    cached_input: float | None
    cache_write: float | None


class _Listing(Struct):
    price: ModelPrice
    tiers: list[tuple[int, _Rates]]
    """The rates for inputs longer than each size, longest first; none if rates are not all."""


class Pricer:
    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices

    def cost(
        self,
        model: str,
        usage: Usage,
        *,
        provider: str = "",
        api_url: str = "",
        requested_model: str = "",
        service_tier: str = "",
        at: float = 0,
    ) -> float | None:
        """Dollars, or None where the price is unknown. `at` picks among dated prices."""
        if self._prices and (own := self._prices.get(model) or self._prices.get(requested_model)):
            return _at_rates(own, usage)
        terms = provider, api_url, service_tier, int(at) // _SECONDS_AN_HOUR
        listing = _look_up(model, terms) or _look_up(requested_model, terms)
        if listing is None:
            return None
        if not (usage.input_audio_tokens or usage.output_audio_tokens):
            for longer_than, rates in listing.tiers:
                if usage.input_tokens > longer_than:
                    return _at_rates(rates, usage)
        return _in_full(listing.price, usage)


def load_price_list() -> None:
    """The first look-up takes most of a second, which a caller may prefer to spend early."""
    _look_up("gpt-4o", ("openai", "", "", 0))


def _at_rates(rates: Price | _Rates, usage: Usage) -> float:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    fresh, cost = usage.input_tokens - read - written, usage.output_tokens * rates.output
    if fresh > 0:
        cost += fresh * rates.input
    if read:
        cost += read * (rates.input if rates.cached_input is None else rates.cached_input)
    if written:
        cost += written * (rates.input if rates.cache_write is None else rates.cache_write)
    return _PER_MILLION * cost


def _in_full(price: ModelPrice, usage: Usage) -> float | None:
    """The library's own sum, which knows every unit and takes a hundred times as long."""
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_reasoning_tokens=usage.reasoning_tokens,
        input_audio_tokens=usage.input_audio_tokens,
        output_audio_tokens=usage.output_audio_tokens,
        cache_audio_read_tokens=0,
    )
    try:
        return float(price.calc_price(counts)["total_price"])
    except ValueError:
        return None  # The counts contradict each other.


@lru_cache(maxsize=1024)
def _look_up(model: str, terms: tuple[str, str, str, int]) -> _Listing | None:
    from datetime import UTC, datetime

    import genai_prices

    provider, api_url, service_tier, hour = terms
    # Gateways speak OpenAI's protocol for anyone's models, often as "maker/model".
    maker, _, bare = model.rpartition("/")
    guesses: list[tuple[str, dict[str, Any]]] = [
        (model, {"provider_api_url": api_url}),
        (model, {"provider_id": _PRICE_LIST_IDS.get(provider, provider) or None}),
        (bare, {"provider_id": maker or None}),
        (bare, {}),
        (bare, {"provider_id": "openai"}),
    ]
    for name, seller in guesses:
        with suppress(LookupError):
            price = genai_prices.calc_price(
                genai_prices.Usage(input_tokens=0, output_tokens=0),
                name,
                **seller,
                genai_request_timestamp=(
                    datetime.fromtimestamp(hour * _SECONDS_AN_HOUR, UTC) if hour else None
                ),
                price_context={"service_tier": service_tier} if service_tier else None,
            ).model_price
            return _Listing(price, _tiers(price))
    return None


def _tiers(price: ModelPrice) -> list[tuple[int, _Rates]]:
    if any("requests" in unit or "reasoning" in unit for unit in vars(price)):
        return []
    units = price.input_mtok, price.output_mtok, price.cache_read_mtok, price.cache_write_mtok
    sizes = {-1} | {tier.start for unit in units for tier in getattr(unit, "tiers", ())}
    tiers = []
    for size in sorted(sizes, reverse=True):
        fresh, output, read, written = (_rate_above(size, unit) for unit in units)
        tiers.append((size, _Rates(fresh or 0, output or 0, read, written)))
    return tiers


def _rate_above(size: int, unit: Any) -> float | None:
    rate = getattr(unit, "base", unit)
    for tier in getattr(unit, "tiers", ()):
        if tier.start <= size:
            rate = tier.price
    return None if rate is None else float(rate)
