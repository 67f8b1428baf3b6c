"""What differs between two sets of runs, for the pages that compare them."""

from collections.abc import Sequence
from typing import Any

from lusser_collector.analysis.words import percent
from lusser_dashboard import url
from lusser_dashboard.context import Row
from lusser_dashboard.markup import Content, Html, el
from lusser_dashboard.parts import Column, anchor, clip, examples, pill, table

# A rise in these is bad. A rise in a model or a task is neither good nor bad.
_BAD_KINDS = ("tool", "error", "stop reason")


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
        is_coloured = row["kind"] in _BAD_KINDS and row["beyond_chance"]
        tone = ("bad" if rose else "good") if is_coloured else ""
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
