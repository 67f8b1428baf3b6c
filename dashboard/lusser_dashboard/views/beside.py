"""A run beside a good run of the same task, with the first step that differs."""

from itertools import zip_longest

from lusser_collector import History
from lusser_collector.analysis.hints import brief_steps
from lusser_dashboard import url
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, draw, el
from lusser_dashboard.parts import anchor, blank, clip, data_fields, heading, notice, parsed, pill
from lusser_dashboard.views.timeline import call

_AROUND = 100  # steps shown on each side of the first difference


def show(context: PageContext, run: Row) -> None:
    found = context.rows(History.good_run, run["run_id"])
    if not found:
        why = (
            "No other run of this task has completed."
            if run["task"]
            else "This run names no task, so there is none to set beside it."
        )
        draw(el("section.card", blank(why)))
        return
    [good] = found
    parts_at = good["parts_at"]
    pairs = list(zip_longest(*(context.rows(brief_steps, each["run_id"]) for each in (run, good))))
    start = max(0, (parts_at or 0) - _AROUND)
    shown = pairs[start : start + 2 * _AROUND]
    about = ", ".join(
        filter(None, (clip(good["version"], 60), "verified" if good["verified"] else "unverified"))
    )
    rows = (
        el(
            f"tr.{'parting' if number == parts_at else ''}",
            el("td.tight.muted", number),
            el("td", _side(run, ours, theirs, number == parts_at)),
            el("td", _side(good, theirs, ours, number == parts_at)),
        )
        for number, (ours, theirs) in enumerate(shown, start + 1)
    )
    good_link = anchor(f"Good run ({about}) →", url.link("run", run=good["run_id"]))
    answer = context.rows(History.run, good["run_id"])[0]["output"]
    answers = el(
        "tr",
        el("td.muted", "Said"),
        (el("td", el("p.said", said or "-")) for said in (run["output"], answer)),
    )
    draw(
        el(
            "section.card.beside",
            heading(
                f"They part at step {parts_at}" if parts_at else "They do not part",
                good["difference"],
            ),
            len(shown) < len(pairs)
            and notice("info", f"Steps {start + 1:,} to {start + len(shown):,} of {len(pairs):,}."),
            el(
                "table",
                el("thead", el("tr", el("th", "Step"), el("th", "This run"), el("th", good_link))),
                el("tbody", rows, answers),
            ),
        )
    )


def _side(run: Row, step: Row | None, other: Row | None, is_first_difference: bool) -> Content:
    if step is None:
        return is_first_difference and el("span.muted", "The run ended.")
    status = step["status"] != "ok" and [pill(step["failure"] or step["status"], "bad"), " "]
    href = url.run_link(run["run_id"], step=step["step"])
    if not is_first_difference:
        return anchor([status, call(step)], href, "line")
    ours, theirs = parsed(step["arguments"]), parsed(other["arguments"] if other else None)
    comparable = (
        other
        and other["tool"] == step["tool"]
        and isinstance(ours, dict)
        and isinstance(theirs, dict)
    )
    differing = [name for name in ours if ours[name] != theirs.get(name)] if comparable else []
    return [
        anchor([status, el("code.tool", clip(step["tool"], 100))], href, "line"),
        data_fields(ours, differing),
    ]
