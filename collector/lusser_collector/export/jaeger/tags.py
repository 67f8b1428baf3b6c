"""What Lusser works out about a run or a step, as tags that can be seen and searched."""

import operator
import re
from collections.abc import Mapping
from typing import Any

from lusser.rules.conventions import RUN_ID
from lusser_collector.common.records import Json
from lusser_collector.dialects.values import number, text
from lusser_collector.store.sql import literal

FLAGS = "lusser.flags"
SIGNALS = "lusser.signals"
RISK = "lusser.risk"
RISK_REASONS = "lusser.risk_reasons"
SCORES = "lusser.scores."
STEP_FLAGS = "lusser.step.flags"
STEP_SCORES = "lusser.step.scores."

_PLAIN = {
    RUN_ID: "run_id",
    "lusser.outcome": "outcome",
    "lusser.verified": "verified",
    "lusser.false_success": "false_success",
}
_LISTS = {FLAGS: "flags", SIGNALS: "signals", STEP_FLAGS: "flags"}
KEYS = (*_PLAIN, *_LISTS, RISK, RISK_REASONS)
PREFIXES = (SCORES, STEP_SCORES)  # a score's name follows

_RISK_DIGITS = 3
_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_COMPARISON = re.compile(f"({'|'.join(_OPERATORS)})(.+)")


def is_derived(key: str) -> bool:
    return key in KEYS or key.startswith(PREFIXES)


def run_tags(run: Json) -> Json:
    tags = {key: run[column] for key, column in _PLAIN.items()} | {
        FLAGS: ",".join(run["flags"] or ()),
        SIGNALS: ",".join(run["signals"] or ()),
        RISK: run["risk"] and round(run["risk"], _RISK_DIGITS),
        RISK_REASONS: " ".join(run["risk_reasons"] or ()),
        **{SCORES + name: _shown(score) for name, score in run["scores"].items()},
    }
    return {key: value for key, value in tags.items() if value not in (None, "")}


def step_tags(steps: list[Json]) -> Json:
    """Several steps share a span when it is that of the model call that asked for them."""
    flags = dict.fromkeys(flag for step in steps for flag in step["flags"] or ())
    scores = {name: score for step in steps for name, score in step["scores"].items()}
    return ({STEP_FLAGS: ",".join(flags)} if flags else {}) | {
        STEP_SCORES + name: _shown(score) for name, score in scores.items()
    }


def _shown(score: Json) -> Any:
    if score["kind"] == "boolean":
        return bool(score["value"])
    return score["label"] if score["value"] is None else score["value"]


def matches(key: str, value: Any, wanted: str) -> bool:
    """Whether a tag's value is what was typed in a search."""
    if key in _LISTS:
        return {*wanted.split(",")} <= {*str(value).split(",")}
    if type(value) not in (int, float):
        return text(value) == wanted
    if is_derived(key) and (comparison := _comparison(wanted)):
        return bool(_OPERATORS[comparison[0]](value, comparison[1]))
    return str(value) == wanted or (type(value) is float and value == number(wanted))


def run_conditions(tags: Mapping[str, str]) -> list[str]:
    """SQL over the view `runs`, which holds for at least the runs that have these derived tags."""
    return [_condition(key, wanted) for key, wanted in tags.items() if is_derived(key)]


def _condition(key: str, wanted: str) -> str:
    if key in _PLAIN:
        return f"{_PLAIN[key]}::varchar = {literal(wanted)}"
    if key in _LISTS:
        return f"list_has_all({_LISTS[key]}, string_split({literal(wanted)}, ','))"
    if key == RISK:
        return _about("risk", wanted, 0.5 * 10**-_RISK_DIGITS + 1e-9)
    if key == RISK_REASONS:
        return f"array_to_string(risk_reasons, ' ') = {literal(wanted)}"
    of_step = key.startswith(STEP_SCORES)
    name = key.removeprefix(STEP_SCORES if of_step else SCORES)
    value = _about("value", {"true": "1", "false": "0"}.get(wanted, wanted), 0)
    return f"""run_id in (
        select run_id from scores where latest and name = {literal(name)}
            and (step is not null) = {of_step} and (label = {literal(wanted)} or {value}))"""


def _about(column: str, wanted: str, rounding: float) -> str:
    sign, bound = _comparison(wanted) or ("=", number(wanted))
    if bound is None:
        return "false"
    low, high = f"'{bound - rounding}'::double", f"'{bound + rounding}'::double"
    if sign == "=":
        return f"{column} between {low} and {high}"
    return f"{column} {sign} {low if '>' in sign else high}"


def _comparison(wanted: str) -> tuple[str, float] | None:
    found = _COMPARISON.fullmatch(wanted)
    return (found[1], bound) if found and (bound := number(found[2])) is not None else None
