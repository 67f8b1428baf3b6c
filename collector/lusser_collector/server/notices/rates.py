"""Notices that an agent's completion has fallen, or that a tool has started to fail.

The latest 5 to 500 results must be at least 10 points below those before, beyond chance. The notice
is resolved when three quarters of the fall are made up. For a tool, errors, timeouts and unknown
outcomes count as failures, and refused calls do not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate
from typing import Literal, NamedTuple

from lusser_collector.analysis.conditions import FINISHED
from lusser_collector.analysis.stats import g_score
from lusser_collector.analysis.words import percent
from lusser_collector.client import Connection
from lusser_collector.common.records import Json
from lusser_collector.server.notices.notice import Notice, quoted
from lusser_collector.server.notices.subjects import Subject

_FEWEST, _MOST = 5, 500  # latest results that are compared with those before
_FEWEST_BEFORE = 10
_LEAST_FALL = 0.1
# In standard deviations. It is high because every split is tested again each minute.
_BEYOND_CHANCE = 4.5
# Each subject's latest results, the newest first.
_SERIES = f"""
    select agent, environment, detail,
        max_by(ok, started_at, 2000) as results, max(epoch(started_at), {_MOST}) as times
    from ({{}}) where started_at between now() - interval 7 days and now()
    group by all having count(*) >= {_FEWEST}"""


@dataclass(frozen=True)
class Measure:
    kind: Literal["completion", "tool"]
    sql: str
    assumed_good: int  # results that stand before the first real one
    what: str
    unit: str


COMPLETION = Measure(
    "completion",
    f"""select agent, environment, null as detail, started_at, outcome = 'completed' as ok
        from runs where {FINISHED}""",
    assumed_good=0,
    what="Completion of {agent}",
    unit="runs completed",
)
# A tool that fails from its first call is news too. A call that was refused is not its failure.
TOOLS = Measure(
    "tool",
    """select agent, environment, tool as detail, steps.started_at, status = 'ok' as ok
        from steps join runs using (run_id)
        where replayed is not true
            and (status = 'ok' or failure in ('tool_error', 'timeout', 'outcome_unknown'))""",
    assumed_good=20,
    what="Tool {tool} of {agent}",
    unit="calls succeeded",
)


class Fall(NamedTuple):
    size: int
    rate: float
    rate_before: float


def check(measure: Measure, connection: Connection, memory: Json) -> Iterator[Notice]:
    fallen: dict[str, Json] = memory.setdefault("open", {})
    # The results that a notice has covered cannot raise another.
    covered: dict[str, float] = memory.setdefault("covered_until", {})
    rows = connection.query(_SERIES.format(measure.sql)).to_pylist()
    series = {Subject.of(row).key: row for row in rows}
    for key in covered.keys() - series.keys():
        del covered[key]
    for key in sorted(fallen.keys() - series.keys()):
        yield _resolved(measure, key, fallen.pop(key), None)
    for key, row in series.items():
        results, times = row["results"], row["times"]
        if key in fallen:
            if latest := recovery(results, fallen[key]["rate"], fallen[key]["rate_before"]):
                covered[key] = times[0]
                yield _resolved(measure, key, fallen.pop(key), latest)
        else:
            new = sum(at > covered.get(key, 0) for at in times)
            if fall := find_fall([*results, *[True] * measure.assumed_good], new):
                since = datetime.fromtimestamp(int(times[fall.size - 1]), UTC).isoformat()
                fallen[key] = fall._asdict() | {"since": since}
                yield _firing(measure, key, fallen[key], len(results) - fall.size)


def find_fall(results: Sequence[bool], most: int = _MOST) -> Fall | None:
    """The latest results that lie most surely below those before. The newest result is first."""
    good = [0, *accumulate(results)]
    found, surest = None, _BEYOND_CHANCE
    for count in range(_FEWEST, min(most, len(results) - _FEWEST_BEFORE) + 1):
        before, good_before = len(results) - count, good[-1] - good[count]
        fall = Fall(count, good[count] / count, good_before / before)
        if fall.rate_before - fall.rate >= _LEAST_FALL:
            score = g_score(good[count], count, good_before, before)
            if score > surest:
                found, surest = fall, score
    return found


def recovery(results: Sequence[bool], rate: float, rate_before: float) -> Sequence[bool] | None:
    """The latest results, if they have made up three quarters of a fall.

    A small fall needs more of them, so that luck does not clear it.
    """
    fall = rate_before - rate
    latest = results[: max(20, round(4 / fall**2))]
    return latest if sum(latest) / len(latest) >= rate_before - fall / 4 else None


def _firing(measure: Measure, key: str, fall: Json, results_before: int) -> Notice:
    subject, count = Subject.from_key(key), fall["size"]
    verb = "has fallen" if measure is COMPLETION else "is failing"
    text = f"{_title(measure, subject)} {verb}: {round(fall['rate'] * count)} of the last {count}"
    before = _real_rate(measure, fall["rate_before"], results_before)
    text += f" {measure.unit}" + ("." if before is None else f", against {percent(before)} before.")
    fields = _fields(subject, fall) | {"rate_before": before}
    return Notice(measure.kind, "firing", key, text, _page(subject, fall), fields)


def _real_rate(measure: Measure, rate: float, results: int) -> float | None:
    """A rate without the results that were only assumed."""
    good = round(rate * (results + measure.assumed_good)) - measure.assumed_good
    return good / results if results else None


def _resolved(measure: Measure, key: str, fall: Json, latest: Sequence[bool] | None) -> Notice:
    subject = Subject.from_key(key)
    news = "is no longer watched: it was hardly used for a week."
    if latest:
        news = f"has recovered: {sum(latest)} of the last {len(latest)} {measure.unit}."
    fields = _fields(subject, fall) | {"rate": sum(latest) / len(latest) if latest else None}
    text = f"{_title(measure, subject)} {news}"
    return Notice(measure.kind, "resolved", key, text, _page(subject, fall), fields)


def _title(measure: Measure, subject: Subject) -> str:
    return measure.what.format(agent=subject.name, tool=quoted(subject.detail))


def _fields(subject: Subject, fall: Json) -> Json:
    return subject.fields | {"tool": subject.detail, "since": fall["since"], "rate": fall["rate"]}


def _page(subject: Subject, fall: Json) -> str:
    if subject.detail is None:
        return subject.runs_page(outcome="unsuccessful", since=fall["since"])
    return subject.runs_page(tool=subject.detail, failure="any")
