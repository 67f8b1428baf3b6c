"""Notices that an agent has begun to fail in a new way.

Three runs must share a pattern that is under a week old, after at least 20 runs without it. The
notice is resolved when no run has had the pattern for a day.
"""

import time
from collections.abc import Iterator

from lusser_collector.analysis.patterns import title
from lusser_collector.analysis.selection import FINISHED, PATTERN, Selection
from lusser_collector.client import Connection
from lusser_collector.common.records import Json
from lusser_collector.server.notices.notice import Notice, quoted
from lusser_collector.server.notices.subjects import Subject

_FEWEST_RUNS = 3
_FEWEST_BEFORE = 20  # finished runs without it; to a new agent, every failure is new
_NEW_DAYS, _KNOWN_DAYS = 7, 30
_ACTIVE = f"""
    with recent as (
        select agent, environment, started_at, if({{lost}}, {PATTERN}, null) as detail,
            finding_tool, finding_argument
        from runs
        where {FINISHED} and started_at between now() - interval {_KNOWN_DAYS} days and now()
    ),
    active as (
        select agent, environment, detail, count(*) as runs, min(started_at) as first_seen,
            min(finding_tool) as tool, min(finding_argument) as argument
        from recent where detail <> 'unexplained'
        group by all having max(started_at) > now() - interval 1 day
    ),
    -- The start of each agent's first few runs.
    known as (
        select agent, environment, min(started_at, {_FEWEST_BEFORE})[{_FEWEST_BEFORE}] as known_from
        from recent group by all
    )
    select active.*, runs >= {_FEWEST_RUNS} and first_seen > known_from
        and first_seen > now() - interval {_NEW_DAYS} days as is_new
    from active join known on (active.agent, active.environment)
        is not distinct from (known.agent, known.environment)
    order by first_seen"""


def check(connection: Connection, memory: Json) -> Iterator[Notice]:
    titles: dict[str, str] = memory.setdefault("open", {})
    # A pattern that has cleared is not new when it comes back.
    forget_before = time.time() - _NEW_DAYS * 86400
    cleared = {key: at for key, at in memory.get("cleared", {}).items() if at > forget_before}
    memory["cleared"] = cleared
    everything = Selection(connection)
    rows = everything.rows(_ACTIVE.replace("{lost}", everything.lost))
    active = {Subject.of(row).key: row for row in rows}
    for key in sorted(titles.keys() - active.keys()):
        subject, cleared[key] = Subject.from_key(key), time.time()
        text = f"No run of {subject.name} has failed this way for a day: {quoted(titles.pop(key))}."
        yield Notice("pattern", "resolved", key, text, *_about(subject))
    for key, row in active.items():
        if row["is_new"] and key not in titles and key not in cleared:
            subject, titles[key] = (
                Subject.of(row),
                title(row["detail"], row["tool"], row["argument"]),
            )
            text = f"A new failure pattern of {subject.name}, in {row['runs']:,} runs so far"
            link, fields = _about(subject)
            fields |= {"runs": row["runs"], "since": row["first_seen"]}
            yield Notice("pattern", "firing", key, f"{text}: {quoted(titles[key])}.", link, fields)


def _about(subject: Subject) -> tuple[str, Json]:
    return subject.runs_page(pattern=subject.detail), subject.fields | {"pattern": subject.detail}
