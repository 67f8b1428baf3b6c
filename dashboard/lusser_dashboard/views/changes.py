"""What differs between two sets of runs, for the pages that compare them."""

from collections.abc import Sequence
from typing import Any

from lusser_collector.analysis.words import percent
from lusser_dashboard import url
from lusser_dashboard.context import Row
from lusser_dashboard.markup import Content, Html, el
from lusser_dashboard.parts import Column, anchor, clip, examples, pill, table

_FAILURE_KINDS = (
    "tool",
    "error",
    "stop reason",
)  # more of a model or a task is neither good nor bad


def changes_table(changes: Sequence[Row], before: str, after: str, **later: Any) -> Html:
    """`later` selects the second set of runs."""

    def what(row: Row) -> Content:
        name = clip(row["name"], 200)
        if row["kind"] == "tool":
            return anchor(
                [el("code", name), " fails"], url.link("runs", **later | {"tool": row["tool"]})
            )
        if row["kind"] in ("version", "task"):
            return anchor(name, url.link("runs", **later | {row["kind"]: row["name"]}))
        return name

    def share_after(row: Row) -> Html:
        rose = row["candidate_share"] > row["base_share"]
        is_trouble = row["kind"] in _FAILURE_KINDS and row["beyond_chance"]
        tone = ("bad" if rose else "good") if is_trouble else ""
        return el(f"b.{tone}", percent(row["candidate_share"]))

    return table(
        changes,
        Column("Kind", lambda row: el("span.muted", row["kind"]), "tight"),
        Column("What changed", what, "wide"),
        Column(before, lambda row: percent(row["base_share"]), "number"),
        Column(after, share_after, "number"),
        Column(
            "",
            lambda row: (
                pill("beyond chance", "info") if row["beyond_chance"] else pill("may be chance")
            ),
            "tight",
        ),
        Column("Examples", lambda row: examples(row["example_runs"]), "tight"),
        empty="No tool, error, model or task stands out.",
    )
