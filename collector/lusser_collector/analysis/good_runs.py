"""A good run of the same task, and the first thing that another run did differently."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lusser_collector.analysis import runs
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.tables import make_table
from lusser_collector.analysis.words import shorten
from lusser_collector.common.rendering import to_json

_PROSE_WORDS = 8  # Two runs never word a text of this length alike, so its wording says little.
_MOST_CANDIDATES = 50  # calls of one tool among which the most similar is sought
_MISSING = object()


@dataclass(frozen=True)
class Difference:
    sentence: str
    step: int | None = None  # in this run; one past its last step if it left a call out
    good_step: int | None = None
    arguments: tuple[str, ...] = ()  # the names of those that differ


def good_run(everything: Selection, run_id: str) -> pa.Table:
    others = everything.rows(
        """
        select other.run_id, other.version, other.verified, other.total_steps
        from runs as other join runs as this using (task)
        where this.run_id = $run and other.run_id <> $run and other.outcome = 'completed'
            and other.agent is not distinct from this.agent
        order by other.verified desc, other.flagged,
            other.version is not distinct from this.version desc, other.total_steps, other.run_id
        limit 1""",
        run=run_id,
    )
    for other in others:
        steps = (runs.steps(everything, each).to_pylist() for each in (run_id, other["run_id"]))
        found = first_difference(*steps)
        other |= {"parts_at": found.step, "difference": found.sentence}
    return make_table(
        others,
        run_id=str,
        version=str,
        verified=bool,
        total_steps=int,
        parts_at=int,
        difference=str,
    )


def first_difference(ours: Sequence[Row], good: Sequence[Row]) -> Difference:
    """Effects are compared, in any order. Look-ups count only when neither run has an effect."""
    sides = [[step for step in run if not step["read_only"]] for run in (ours, good)]
    has_effects = any(sides)
    calls, good_calls = (
        [step for step in side if step["status"] == "ok" or not has_effects]
        for side in (sides if has_effects else map(_without_thoughts, (ours, good)))
    )
    for wording in (False, True) if has_effects else (False,):
        extra = _unmatched(calls, good_calls, wording)
        missing = _unmatched(good_calls, calls, wording)
        if extra:
            return _extra_call(extra, missing, wording)
        if missing:
            return _missing_call(missing[0], ours)
    for step, other in zip(calls, good_calls, strict=True):
        if has_effects and _key(step, True) != _key(other, True):
            sentence = "Both runs made the same changes, in another order."
            return Difference(sentence, step["step"], other["step"])
    same = "changes" if has_effects else "calls"
    return Difference(f"Both runs made the same {same}, so look at what was said.")


def is_prose(value: Any) -> bool:
    return isinstance(value, str) and len(value.split()) >= _PROSE_WORDS


def _without_thoughts(steps: Sequence[Row]) -> list[Row]:
    """A call that changes nothing and returns nothing only holds the model's own notes."""
    return [step for step in steps if step["result_preview"] not in ("", '""')]


def _unmatched(steps: Sequence[Row], others: Sequence[Row], wording: bool) -> list[Row]:
    """The steps that have no equal among `others`, each of which matches once."""
    left = Counter(_key(other, wording) for other in others)
    found = []
    for step in steps:
        key = _key(step, wording)
        left[key] -= 1
        if left[key] < 0:
            found.append(step)
    return found


def _key(step: Row, wording: bool) -> str:
    return json.dumps([step["tool"], step["status"], _arguments(step, wording)], sort_keys=True)


def _arguments(step: Row, wording: bool) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if is_prose(value) and not wording:
            return "a text"
        return int(value) if isinstance(value, float) and value.is_integer() else value

    return plain(json.loads(step["arguments"] or "null"))


def _extra_call(extra: Sequence[Row], missing: Sequence[Row], wording: bool) -> Difference:
    step, tool = extra[0], extra[0]["tool"]

    def paths(other: Row) -> list[tuple[tuple[str | int, ...], Any, Any]]:
        return list(_differing(_arguments(step, wording), _arguments(other, wording)))

    if alike := [other for other in missing if other["tool"] == tool][:_MOST_CANDIDATES]:
        other = min(alike, key=lambda other: len(paths(other)))
        if not (found := paths(other)):
            sentence = f"The same call to {tool}: {step['status']} here, {other['status']} there."
            return Difference(sentence, step["step"], other["step"])
        path, here, there = found[0]
        name = "".join(f"[{it}]" if isinstance(it, int) else f".{it}" for it in path)[1:]
        sentence = (
            f"Both called {tool}, with different arguments: {shorten(name, 80) or 'the argument'} "
            f"is {_value(here)} here, and {_value(there)} in the good run."
        )
        names = dict.fromkeys(str(path[0]) for path, _, _ in found if path)
        return Difference(sentence, step["step"], other["step"], tuple(names))
    tools = {each["tool"] for each in extra}
    if other_call := next((other for other in missing if other["tool"] not in tools), None):
        sentence = f"This run called {tool}; the good run called {other_call['tool']}."
        return Difference(sentence, step["step"], other_call["step"])
    return Difference(f"This run called {tool}; the good run made no such call.", step["step"])


def _missing_call(missing: Row, ours: Sequence[Row]) -> Difference:
    tool = missing["tool"]
    if failed := next((it for it in ours if it["tool"] == tool and it["status"] != "ok"), None):
        sentence = f"This run's call to {tool} did not go through; the good run's did."
        found = _differing(_arguments(failed, False), _arguments(missing, False))
        names = dict.fromkeys(str(path[0]) for path, _, _ in found if path)
        return Difference(sentence, failed["step"], missing["step"], tuple(names))
    sentence = f"This run left out a call to {tool} that the good run made."
    return Difference(sentence, len(ours) + 1, missing["step"])


def _differing(
    ours: Any, theirs: Any, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], Any, Any]]:
    """The innermost values that differ, each with its path."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in ours | theirs:
            yield from _differing(
                ours.get(name, _MISSING), theirs.get(name, _MISSING), (*path, name)
            )
    elif path and isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for place, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from _differing(pair[0], pair[1], (*path, place))
    elif ours != theirs:
        yield path, ours, theirs


def _value(value: Any) -> str:
    return "missing" if value is _MISSING else shorten(to_json(value), 80)
