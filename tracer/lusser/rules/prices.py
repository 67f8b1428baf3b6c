"""What a model call cost, from the list that genai-prices ships and the user's own prices.

A call is priced at the rate in force at its time. The cost covers input, output, cache reads and
cache writes. It leaves out a provider's own tools, and prices audio and image tokens as text.

The user's file maps a model's name, in any letter case, to the fields of `_Rates`. `cache_read` and
`cache_write` default to `input`, and `cache_write_1h` defaults to `cache_write`.
"""

import json
import logging
import math
import os
import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lusser.errors import LusserError
from lusser.util import forks
from lusser.util.home import find_home

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo

PRICES_FILE = "prices.json"
_PER = 1_000_000
_LONGEST_NAME = 512
_SELF_HOSTED = ("ollama", "vllm", "lmstudio", "llamacpp")  # the maker's price does not apply
_BEDROCK_MODEL = re.compile(r"arn:aws:bedrock:|(?:[a-z-]+\.){1,2}[a-z]")  # us.anthropic.claude-…
_log = logging.getLogger("lusser")


class _Rates(NamedTuple):
    """US dollars for a million tokens of each kind, and for one request."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    request: float = 0.0


def cost_usd(
    model: str | None,
    *,
    input_tokens: int | None,
    output_tokens: int | None,
    cache_read_tokens: int | None = None,
    cache_write_tokens: int | None = None,
    cache_write_1h_tokens: int | None = None,
    provider: str | None = None,
    at: float | None = None,
) -> float | None:
    """The cost at Unix time `at` (default: now), or None if the price or tokens are unknown.

    `input_tokens` includes the cached ones, and `cache_write_tokens` those kept for an hour.
    """
    if not model or input_tokens is None or output_tokens is None or len(model) > _LONGEST_NAME:
        return None
    read, written = cache_read_tokens or 0, cache_write_tokens or 0
    for_an_hour = cache_write_1h_tokens or 0
    fresh = input_tokens - read - written
    if fresh < 0 or output_tokens < 0 or read < 0 or not 0 <= for_an_hour <= written:
        return None
    rates = _user_rates(model)
    if rates is None and (listed := _listed(model, provider)):
        rates = listed(input_tokens, at)
    if rates is None:
        return None
    tokens = (
        fresh * rates.input
        + output_tokens * rates.output
        + read * rates.cache_read
        + (written - for_an_hour) * rates.cache_write
        + for_an_hour * rates.cache_write_1h
    )
    return tokens / _PER + rates.request


def provider_at(url: str) -> str | None:
    """The listed provider whose API has this address."""
    if not url.startswith("https://"):  # Every listed one does, and the list is slow to load.
        return None
    listed = (it.id for it in _price_list().providers if re.match(it.api_pattern, url))
    return next(listed, None)


def user_prices() -> dict[str, _Rates]:
    """The user's prices by lower-case model name. Raises `LusserError` if their file is bad."""
    named = os.environ.get("LUSSER_PRICES")
    path = Path(named).expanduser() if named else find_home() / PRICES_FILE
    try:
        entries = json.loads(path.read_bytes().strip() or "{}")
        return {model.strip().lower(): _parse_rates(entry) for model, entry in entries.items()}
    except OSError as error:
        if not named and not os.path.exists(path):  # noqa: PTH110 - Path.exists can raise
            return {}
        raise LusserError(
            f"Cannot read the prices in {path}: {error.strerror}. Check LUSSER_PRICES."
        ) from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise LusserError(
            f"Cannot use the prices in {path} ({error}). Write them as "
            '{"my-model": {"input": 0.5, "output": 1.5}}, in US dollars for a million tokens.'
        ) from None


def _parse_rates(entry: dict[str, Any]) -> _Rates:
    given = {kind: price for kind, price in entry.items() if price is not None}
    if not {"input", "output"} <= given.keys() <= set(_Rates._fields):
        raise ValueError(f"each model needs input and output, among {', '.join(_Rates._fields)}")
    rates = {kind: float(price) for kind, price in given.items()}
    if not all(0 <= price < math.inf for price in rates.values()):
        raise ValueError("a price must be a finite number, zero or more")
    rates = {"cache_read": rates["input"], "cache_write": rates["input"], **rates}
    return _Rates(**{"cache_write_1h": rates["cache_write"], **rates})


def _user_rates(model: str) -> _Rates | None:
    settings = os.environ.get("LUSSER_PRICES") or os.environ.get("LUSSER_HOME")
    return _recent_user_prices(settings, int(time.monotonic())).get(model.lower())


@lru_cache(maxsize=1)
def _recent_user_prices(settings: str | None, second: int) -> dict[str, _Rates]:
    """The arguments only key the cache: an edit to the file is seen within a second."""
    try:
        return user_prices()
    except (LusserError, RuntimeError) as error:  # RuntimeError: this user has no home directory
        _warn_once(str(error))
        return {}


@lru_cache(maxsize=16)
def _warn_once(message: str) -> None:
    _log.warning("%s", message)


@lru_cache(maxsize=1024)
def _listed(
    model: str, provider: str | None
) -> Callable[[int, float | None], _Rates | None] | None:
    """A listed model's rates, as a function of a call's input tokens and time."""
    info = _look_up(model, provider)
    if info is None or not info.prices:
        return None
    dated = isinstance(info.prices, list)
    tiers_by_price: dict[int, list[tuple[int, _Rates]]] = {}

    @lru_cache(maxsize=4096)
    def tiers_at(minute: int) -> list[tuple[int, _Rates]]:
        price = info.get_prices(datetime.fromtimestamp(minute * 60, UTC))
        if id(price) not in tiers_by_price:
            tiers_by_price[id(price)] = _tiers(price)
        return tiers_by_price[id(price)]

    def rates(input_tokens: int, at: float | None) -> _Rates | None:
        try:
            tiers = tiers_at(int((time.time() if at is None else at) // 60) if dated else 0)
        except (ValueError, OverflowError, OSError):  # not a time
            return None
        for start, tier in tiers:
            if input_tokens > start:
                return tier
        return None

    return rates


def _price_list() -> "DataSnapshot":
    with forks.starting:
        from genai_prices.data_snapshot import get_snapshot

        return get_snapshot()


def _look_up(model: str, provider: str | None) -> "ModelInfo | None":
    if (provider or model).lower().startswith(_SELF_HOSTED):
        return None
    # Spans name the client's API ("openai.chat"), which a gateway may serve with any model.
    vendor, _, bare = model.partition("/")
    guesses = [(model, provider), (model, provider and provider.partition(".")[0])]
    if bare:
        guesses += [(bare, vendor), (bare, provider)]
    if _BEDROCK_MODEL.match(model):
        guesses.append((model, "aws"))
    for name, provider_id in dict.fromkeys([*guesses, (model, None)]):
        try:
            return _price_list().find_provider_model(name, None, provider_id or None, None)[1]
        except LookupError:
            continue
    return None


def _tiers(price: Any) -> list[tuple[int, _Rates]]:
    """The rates that apply above each count of input tokens, the highest count first."""
    kinds = [price.input_mtok, price.output_mtok, price.cache_read_mtok, price.cache_write_mtok]
    if kinds[0] is kinds[1] is price.requests_kcount is None and any(vars(price).values()):
        return []  # sold by the second, the image or the page: tokens do not tell its cost
    kinds[2:] = [kinds[0] if kind is None else kind for kind in kinds[2:]]
    for_an_hour = getattr(price, "cache_write_1h_mtok", None)
    kinds.append(kinds[3] if for_an_hour is None else for_an_hour)
    starts = {tier.start for kind in kinds for tier in getattr(kind, "tiers", ())}

    def rate(kind: Any, start: int) -> float:
        reached = [tier.price for tier in getattr(kind, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(kind, "base", kind) or 0)

    request = rate(price.requests_kcount, 0) / 1000
    return [
        (start, _Rates._make([*(rate(kind, start) for kind in kinds), request]))
        for start in sorted({-1, *starts}, reverse=True)
    ]
