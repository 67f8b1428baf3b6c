"""Notices that an agent has no runs at a time when it usually has many.

The silence must last 15 minutes or more, in hours that usually have 20 runs. The notice is resolved
when a run arrives.
"""

from collections.abc import Iterator
from datetime import datetime

from lusser_collector.client import Connection
from lusser_collector.common.records import Json
from lusser_collector.server.notices.notice import Notice
from lusser_collector.server.notices.subjects import Subject

_FEWEST_EXPECTED = 20
# A silence is compared with the same hours a week before, so nights and weekends raise nothing.
# For a younger agent that is a day before, or else the time just before the silence.
_SILENCES = """
    with recent as (
        select agent, environment, epoch(started_at) as began from runs
        where started_at between now() - interval 15 days and now()
    ),
    agents as (
        select agent, environment, max(began) as latest, latest - min(began) as age,
            epoch(now()) - latest as silence,
            case when age >= 604800 then 604800 when age >= 86400 then 86400
                else silence end as shift
        from recent group by agent, environment
    )
    select agents.agent, agents.environment, to_timestamp(latest) as latest, count(*) filter (
        silence between 900 and 604800 and age >= 3600
        and began > latest - shift and began <= latest - shift + silence
    ) as expected
    from agents join recent on (agents.agent, agents.environment)
        is not distinct from (recent.agent, recent.environment)
    group by all"""


def check(connection: Connection, memory: Json) -> Iterator[Notice]:
    silent: dict[str, str] = memory.setdefault("open", {})  # the start of each one's last run
    for row in connection.query(_SILENCES).to_pylist():
        subject, latest = Subject.of(row), row["latest"]
        key, link = subject.key, subject.runs_page()
        if key not in silent and row["expected"] >= _FEWEST_EXPECTED:
            silent[key] = latest.isoformat()
            text = (
                f"No run of {subject.name} has started since {latest:%Y-%m-%d %H:%M %Z}. "
                f"About {row['expected']:,} were expected by now."
            )
            fields = subject.fields | {"since": latest, "runs": row["expected"]}
            yield Notice("quiet", "firing", key, text, link, fields)
        elif key in silent and latest > datetime.fromisoformat(silent[key]):
            fields = subject.fields | {"since": silent.pop(key)}
            text = f"Runs of {subject.name} are arriving again."
            yield Notice("quiet", "resolved", key, text, link, fields)
