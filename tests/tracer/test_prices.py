import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from lusser.errors import LusserError
from lusser.rules.prices import cost_usd, user_prices

MOMENTS = [datetime(2025, 1, 5, 17, 0, tzinfo=UTC), datetime(2026, 12, 1, 3, 30, tzinfo=UTC)]
USAGES = [(1000, 50, 0, 0), (200_000, 7, 1000, 0), (200_001, 7, 0, 10), (900_000, 9, 400, 300)]


def listed_models():
    for provider in get_snapshot().providers:
        for number, model in enumerate(provider.models):
            if isinstance(model.prices, list) or "Tiered" in repr(model.prices) or number % 8 == 0:
                yield provider.id, model.id


@pytest.mark.slow
def test_costs_agree_with_genai_prices():
    compared = 0
    for provider, model in listed_models():
        for moment in MOMENTS:
            for sent, received, read, written in USAGES:
                tokens = {
                    "input_tokens": sent,
                    "output_tokens": received,
                    "cache_read_tokens": read,
                    "cache_write_tokens": written,
                    "cache_write_1h_tokens": written // 3,
                }
                try:
                    expected = calc_price(
                        Usage(**tokens), model, provider_id=provider, genai_request_timestamp=moment
                    ).total_price
                except LookupError:
                    continue
                cost = cost_usd(model, provider=provider, at=moment.timestamp(), **tokens)
                # A model that is not sold by the token has no known cost, rather than none.
                assert (cost or 0) == pytest.approx(float(expected)), (provider, model, tokens)
                compared += 1
    assert compared > 1000


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("gpt-4o", None),
        ("GPT-4o", "openai.chat"),
        ("openai/gpt-4o", None),
        ("gpt-4o", "our-gateway"),
        ("gpt-4o", ""),
    ],
)
def test_a_model_is_found_however_it_is_named(model, provider):
    cost = cost_usd(model, input_tokens=1_000_000, output_tokens=0, provider=provider)
    assert cost == pytest.approx(2.5)


def test_a_bedrock_model_is_known_by_its_name():
    model = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    assert cost_usd(model, input_tokens=1_000_000, output_tokens=0) == pytest.approx(1.1)


@pytest.mark.parametrize(
    "change",
    [
        {"model": "no-such-model"},
        {"model": None},
        {"model": "deepseek-chat", "provider": "ollama"},
        {"model": "whisper-1", "provider": "openai"},
        {"model": "o3", "at": float("nan")},
        {"input_tokens": None},
        {"output_tokens": None},
        {"output_tokens": -1},
        {"cache_read_tokens": 11},
    ],
)
def test_what_is_unknown_is_none(change):
    assert cost_usd(**{"model": "gpt-4o", "input_tokens": 10, "output_tokens": 1, **change}) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_prices_come_first(home, encoding):
    home.mkdir()
    prices = {"Ours": {"input": 1, "output": 2, "cache_read": 0.1}, "o3": {"input": 0, "output": 0}}
    (home / "prices.json").write_text(json.dumps(prices) + "\n", encoding)
    tokens = {"input_tokens": 3_000_000, "output_tokens": 1_000_000}

    assert cost_usd("ours", **tokens, cache_read_tokens=1_000_000) == pytest.approx(4.1)
    assert cost_usd("o3", **tokens) == 0


@pytest.mark.parametrize(
    "text",
    [None, "{", "[]", '{"m": 1}', '{"m": {"input": 1}}', '{"m": {"input": -1, "output": 1}}'],
)
def test_a_bad_price_file_is_named_and_the_list_still_works(tmp_path, monkeypatch, caplog, text):
    path = tmp_path / "mine.json"
    if text:
        path.write_text(text)
    monkeypatch.setenv("LUSSER_PRICES", str(path))

    with pytest.raises(LusserError, match=r"mine\.json"):
        user_prices()
    assert cost_usd("gpt-4o", input_tokens=1, output_tokens=1) > 0
    assert "mine.json" in caplog.text


def test_importing_loads_neither_prices_nor_exporters():
    code = (
        "import sys, lusser.rules.prices, lusser.telemetry;"
        "print({'genai_prices', 'grpc', 'requests'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
