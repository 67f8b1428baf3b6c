"""Why runs fail: the patterns of failure, and the first step that failed."""

from lusser_collector.analysis.words import percent
from lusser_dashboard.context import Row
from lusser_dashboard.figures import examples, runs_link
from lusser_dashboard.markup import Content, Html, el
from lusser_dashboard.parts import Column, clip, moment, panel, share, spaced, table

_VERSIONS = 3


def patterns_panel(patterns: list[Row], *, by_version: bool) -> Html:
    def title(row: Row) -> Content:
        shares = " · ".join(
            f"{percent(each['share'])} of {clip(each['version'], 30) or 'no version'}"
            for each in row["versions"][:_VERSIONS]
        )
        under = by_version and el("span.line.muted.small", f"In {shares}")
        return [el("span.line", row["title"], title=row["title"]), under]

    def runs(row: Row) -> Content:
        likely = bool(row["likely_failed"]) and f" ({row['likely_failed']:,} unjudged)"
        return [runs_link(row["runs"], pattern=row["pattern"]), el("span.muted.small", likely)]

    def seen(title: str, name: str) -> Column:
        return Column(
            title, lambda row: el("span.muted", moment(row[name], seconds=False)), "number", name
        )

    has_likely = any(row["likely_failed"] for row in patterns)
    return panel(
        "Why it fails",
        [
            "Failed runs by what went wrong, the costliest first.",
            has_likely and " An unjudged run that probably failed counts by its risk.",
        ],
        table(
            patterns,
            Column("Pattern", title, "fill"),
            Column("Runs", runs, "calls"),
            Column("Completions lost", lambda row: f"{row['completions_lost']:,.0f}", "number"),
            Column("Share of all lost", lambda row: share(row["share"], "bad")),
            seen("First seen", "first_seen"),
            seen("Last seen", "last_seen"),
            Column(
                "Examples",
                lambda row: examples(row["example_runs"], pattern=row["pattern"]),
                "tight",
            ),
            empty="No run has failed, and none is likely to have.",
        ),
    )


def first_failures_table(causes: list[Row]) -> Html:
    def cause(row: Row) -> Content:
        if row["median_step"] is None:
            return "No step failed"
        kind = el("span.muted", spaced(row["failure"] or ""))
        return [el("code", clip(row["tool"], 80)), " ", kind]

    def selects(row: Row) -> Row:
        step = {"tool": row["tool"], "failure": row["failure"], "first_failure": True}
        step = {"failure": "none"} if row["median_step"] is None else step
        return {"outcome": "unsuccessful"} | step

    return table(
        causes,
        Column("First failure", cause, "wide"),
        Column("Runs", lambda row: runs_link(row["runs"], **selects(row)), "number"),
        Column("Share", lambda row: share(row["share"], "bad")),
        Column("Examples", lambda row: examples(row["example_runs"][:2], **selects(row)), "tight"),
        empty="No run has failed.",
    )
