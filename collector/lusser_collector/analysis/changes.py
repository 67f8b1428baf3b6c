"""What else is different between two sets of runs.

A trait is a failed tool, an error's shape, a stop reason, a model, a version or a task. A G test
ranks the traits. One is beyond chance at 5%, corrected for the number of traits of its kind.
"""

from collections import Counter
from statistics import NormalDist
from typing import Any

from lusser_collector.analysis.completion import overall
from lusser_collector.analysis.conditions import shape_sql
from lusser_collector.analysis.selection import FAILED, FINISHED, Row, Selection
from lusser_collector.analysis.stats import g_score

COLUMNS: dict[str, Any] = {
    "kind": str,
    "name": str,
    "tool": str,
    "base_share": float,
    "candidate_share": float,
    "beyond_chance": bool,
    "example_runs": list[str],
}
_KINDS = ("tool", "error", "stop reason", "model", "version", "task")  # ties go to the earlier
_SHOWN = 10
_MOST_OF_A_KIND = 2000
_COUNTED = "count(*) as runs, min(run_id) as low, max(run_id) as high"
# Counting distinct runs is the costly part, and most runs that have a failed step have only one.
_COUNTED_ONCE = """
    count(*) filter (failed_steps = 1) + count(distinct if(failed_steps > 1, run_id, null)) as runs,
    min(run_id) as low, max(run_id) as high"""

# Each trait is something that a run has or lacks, so that all are ranked on one scale.
# Runs are counted before their texts are worked on, and `main.steps` is not narrowed twice.
_TRAITS = f"""
    with ended as not materialized (from runs where {FINISHED}),
    failures as (
        select run_id, tool, failure, error, failed_steps from main.steps
        join (select run_id, failed_steps from ended where failed_steps > 0) using (run_id)
        where status = 'failed'
    ),
    shapes as (
        select error, {shape_sql("error")} as shape from (select distinct error from failures)
    ),
    labels as (select model, version, task, {_COUNTED} from ended group by all),
    stops as (
        select reason, outcome, {_COUNTED} from runs
        where {FAILED} and (reason is not null or outcome <> 'failed')
            and false_success is not true  -- which did not stop: its reason is a verdict's note
        group by all
    ),
    traits as (
        select 'tool' as kind, tool as name, tool, {_COUNTED_ONCE} from failures group by all
        union all
        select 'error', concat(tool, ': ', said), tool, {_COUNTED_ONCE} from (
            select tool, coalesce(shape, failure) as said, run_id, failed_steps
            from failures left join shapes using (error)
        ) group by tool, said
        union all
        select 'stop reason', coalesce({shape_sql("reason")}, outcome), null, runs, low, high
        from stops
        union all
        select 'model', model, null, runs, low, high from labels
        union all
        select 'version', version, null, runs, low, high from labels
        union all
        select 'task', task, null, runs, low, high from labels
    )
    select kind, name, tool, sum(traits.runs) as runs,
        list_sort(list_distinct([min(low), max(high)])) as example_runs
    from traits where name is not null group by kind, name, tool
    qualify row_number() over (partition by kind order by sum(runs) desc, name)
        <= {_MOST_OF_A_KIND}"""


def changes(base: Selection, candidate: Selection) -> list[Row]:
    """The traits whose share of runs moved, the least likely by chance first."""
    sides = [
        {(row["kind"], row["name"]): row for row in side.rows(_TRAITS)}
        for side in (base, candidate)
    ]
    totals = [overall(side)["finished"] for side in (base, candidate)]
    traits = sides[0] | sides[1]
    tried = Counter(kind for kind, _ in traits)
    rows = []
    for key, trait in traits.items():
        before, after = (_count(side, key) for side in sides)
        shares = before / totals[0], after / totals[1]
        if shares[0] == shares[1] or (key[0] == "version" and base.filter.version):
            continue
        if key[0] in ("model", "version") and shares[1] < shares[0]:
            continue  # the trait that replaced this one shows the same change
        score = g_score(before, totals[0], after, totals[1])
        # Bonferroni correction: among many traits, some change by chance.
        clear = score > NormalDist().inv_cdf(1 - 0.025 / tried[key[0]])
        if clear or key[0] != "task":
            rows.append(
                trait
                | {"base_share": shares[0], "candidate_share": shares[1], "score": score}
                | {"beyond_chance": clear}
                | {"example_runs": sides[shares[1] > shares[0]].get(key, trait)["example_runs"]}
            )
    return _ranked(rows)[:_SHOWN]


def _count(side: dict[tuple[str, str], Row], key: tuple[str, str]) -> int:
    return side[key]["runs"] if key in side else 0


def _ranked(rows: list[Row]) -> list[Row]:
    tools = {row["tool"]: row for row in rows if row["kind"] == "tool"}
    for row in rows:  # a tool stands above the errors that account for its change
        tool = tools.get(row["tool"])
        if tool and tool["beyond_chance"] and _rose(tool) == _rose(row):
            tool["score"] = max(tool["score"], row["score"])
    return sorted(
        rows,
        key=lambda row: (
            not row["beyond_chance"],
            -round(row["score"], 9),
            _KINDS.index(row["kind"]),
            not _rose(row),
            row["name"],
        ),
    )


def _rose(row: Row) -> bool:
    return bool(row["candidate_share"] > row["base_share"])
