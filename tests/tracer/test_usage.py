from types import SimpleNamespace

import pytest

from lusser.rules.usage import read_usage

TOTALS = {"input_tokens": 100, "output_tokens": 7}
LIFETIMES = {"ephemeral_5m_input_tokens": 20, "ephemeral_1h_input_tokens": 10}
CACHED = {"cached_tokens": 50, "cache_write_tokens": 30}


@pytest.mark.parametrize(
    ("usage", "for_an_hour"),
    [
        ({"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": CACHED}, None),
        (SimpleNamespace(**TOTALS, input_tokens_details=SimpleNamespace(**CACHED)), None),
        (
            {"input_tokens": 20, "output_tokens": 7, "cache_read_input_tokens": 50}
            | {"cache_creation_input_tokens": 30, "cache_creation": LIFETIMES},
            10,
        ),
        (TOTALS | {"input_token_details": {"cache_read": 50, "cache_creation": 30}}, None),
        (TOTALS | {"input_token_details": {"cache_read": 50, "cache_creation": 0} | LIFETIMES}, 10),
        (
            TOTALS | {"input_token_details": {"flex_cache_read": 50, "flex_cache_creation": 30}},
            None,
        ),
        (
            SimpleNamespace(
                **TOTALS, cache_read_tokens=50, cache_write_tokens=30, cache_write_1h_tokens=10
            ),
            10,
        ),
    ],
)
def test_every_shape_gives_the_same_counts(usage, for_an_hour):
    cached = {"cache_read_tokens": 50, "cache_write_tokens": 30}
    assert read_usage(usage) == TOTALS | cached | {"cache_write_1h_tokens": for_an_hour}


@pytest.mark.parametrize(
    "usage",
    [None, {}, "many", dict.fromkeys(TOTALS, 0), {"input_tokens": -1, "output_tokens": True}],
)
def test_a_count_that_is_not_given_is_unknown(usage):
    assert set(read_usage(usage).values()) == {None}
