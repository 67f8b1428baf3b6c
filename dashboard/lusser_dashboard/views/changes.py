"""What differs between two sets of runs, for the pages that compare them."""

from collections.abc import Sequence
from typing import NamedTuple

from lusser_collector.analysis.words import counted, percent
from lusser_dashboard.context import Row
from lusser_dashboard.figures import examples, runs_link
from lusser_dashboard.markup import Content, Html, el
from lusser_dashboard.parts import Column, clip, pill, table

# A rise in these is bad. A rise in a model or a task is neither good nor bad.
_BAD_KINDS = ("tool", "error", "stop reason")


class Side(NamedTuple):
    title: str
    finished: int
    conditions: Row


def changes_table(changes: Sequence[Row], before: Side, after: Side) -> Html:
    def what(row: Row) -> Content:
        name = clip(row["name"], 200)
        return [el("code", name), " fails"] if row["kind"] == "tool" else name

    def share_after(row: Row) -> Content:
        rose = row["candidate_share"] > row["base_share"]
        is_coloured = row["kind"] in _BAD_KINDS and row["beyond_chance"]
        tone = ("bad" if rose else "good") if is_coloured else ""
        shown = el(f"b.{tone}", percent(row["candidate_share"]))
        return [shown, _runs(row, row["candidate_share"], after)]

    return table(
        changes,
        Column("Kind", lambda row: el("span.muted", row["kind"]), "tight"),
        Column("What changed", what, "wide"),
        Column(
            before.title,
            lambda row: [percent(row["base_share"]), _runs(row, row["base_share"], before)],
            "calls",
        ),
        Column(after.title, share_after, "calls"),
        Column(
            "",
            lambda row: (
                pill("beyond chance", "info") if row["beyond_chance"] else pill("may be chance")
            ),
            "tight",
        ),
        Column("Examples", lambda row: examples(row["example_runs"], **_trait(row)), "tight"),
        empty="No tool, error, model or task stands out.",
    )


def _runs(row: Row, share: float, side: Side) -> Html:
    runs, trait = round(share * side.finished), _trait(row)
    label = counted(runs, "run")
    conditions = side.conditions | trait | {"outcome": "finished"}
    shown = runs_link(runs, label, **conditions) if trait else label
    return el("span.muted.small", " (", shown, ")")


def _trait(row: Row) -> Row:
    """The filter for the runs that have this trait. A stop reason has none."""
    kind, name, tool = row["kind"], row["name"], row["tool"]
    if kind == "tool":
        return {"tool": tool, "failure": "any"}
    if kind == "error":
        return {"tool": tool, "error": name.removeprefix(f"{tool}: ")}
    if kind == "model":
        return {"where": [f"model={name}"]}
    return {kind: name} if kind in ("version", "task") else {}
