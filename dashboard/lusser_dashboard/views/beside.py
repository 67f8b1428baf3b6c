"""A run beside a good run of the same task, with the first effect that differs."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from lusser_collector import History
from lusser_collector.analysis.good_runs import Difference, first_difference
from lusser_collector.analysis.hints import brief_steps
from lusser_dashboard import url
from lusser_dashboard.calls import step_call
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, draw, el
from lusser_dashboard.parts import anchor, blank, clip, data_fields, heading, notice, parsed, pill
from lusser_dashboard.views.neighbours import run_link

Pair = tuple[Row | None, Row | None]

_UNFOLDED = 2  # rows before the difference, which must be in view
_AROUND = 100  # steps of each run that are shown on each side of the first difference


def show(context: PageContext, run: Row) -> None:
    found = context.rows(History.good_run, run["run_id"])
    if not found:
        why = (
            "No other run of this agent has completed this task."
            if run["task"]
            else "This run names no task, so there is none to set beside it."
        )
        draw(el("section.card", blank(why)))
        return
    [good] = found
    ours, theirs = (context.rows(brief_steps, each["run_id"]) for each in (run, good))
    difference = first_difference(ours, theirs)
    before, parting, after = _paired(ours, theirs, difference)

    def row(pair: Pair, is_parting: bool = False) -> Content:
        cells = (
            _side(each["run_id"], step, difference if is_parting else None)
            for each, step in zip((run, good), pair, strict=True)
        )
        return el("tr.parting" if is_parting else "tr", cells)

    about = ", ".join(
        filter(None, (clip(good["version"], 60), "verified" if good["verified"] else "unverified"))
    )
    good_link = anchor(f"Good run ({about}) →", url.link("run", run=good["run_id"]))
    answer = context.rows(History.run, good["run_id"])[0]["output"]
    answers = (
        [el("td.muted", "Said"), el("td", el("p.said", said or "-"))]
        for said in (run["output"], answer)
    )
    shown = sum(step is not None for pair in (*before, *parting, *after) for step in pair)
    earlier = before[:-_UNFOLDED] if parting and len(before) > _UNFOLDED + 1 else []
    widths = el("colgroup", (el(it) for it in ("col.step", "col", "col.step", "col")))
    fold = el(
        "details.fold",
        el("summary", "Earlier steps"),
        el("table", widths, el("tbody", map(row, earlier))),
    )
    titles = (el("th", "Step"), el("th", "This run"), el("th"), el("th", good_link))
    draw(
        el(
            "section.card.beside",
            heading(_title(difference, len(ours)), difference.sentence),
            shown < len(ours) + len(theirs)
            and notice("info", f"Only the steps within {_AROUND} of that place are shown."),
            el(
                "table",
                widths,
                el("thead", el("tr", titles)),
                el(
                    "tbody",
                    bool(earlier) and el("tr", el("td.earlier", fold, colspan=4)),
                    map(row, before[len(earlier) :]),
                    (row(pair, True) for pair in parting),
                    map(row, after),
                    el("tr", answers),
                ),
            ),
        )
    )


def _title(difference: Difference, steps: int) -> str:
    if difference.step is None:
        return "They do not part"
    return (
        "A call is missing" if difference.step > steps else f"They part at step {difference.step}"
    )


def _paired(
    ours: list[Row], theirs: list[Row], difference: Difference
) -> tuple[list[Pair], list[Pair], list[Pair]]:
    """The rows before the difference, its own row if there is one, and the rows after it."""
    if difference.step is None:
        return [*_aligned(ours[:_AROUND], theirs[:_AROUND])], [], []
    here = difference.step - 1
    step = ours[here] if here < len(ours) else None
    if difference.good_step:
        there, good = difference.good_step - 1, theirs[difference.good_step - 1]
    else:  # The good run has no such call, so the place is after the last step that both share.
        shared = _aligned(ours[max(0, here - _AROUND) : here], theirs[: here + _AROUND])
        there, good = max((b["step"] for a, b in shared if a and b), default=0), None
    rest = there + bool(good)
    return (
        [*_aligned(ours[:here][-_AROUND:], theirs[:there][-_AROUND:])],
        [(step, good)],
        [*_aligned(ours[here + 1 :][:_AROUND], theirs[rest:][:_AROUND])],
    )


def _aligned(ours: Sequence[Row], theirs: Sequence[Row]) -> Iterator[Pair]:
    """Calls of the same tool share a row."""
    tools, good_tools = ([step["tool"] for step in side] for side in (ours, theirs))
    for _, start, end, good_start, good_end in SequenceMatcher(
        None, tools, good_tools, autojunk=False
    ).get_opcodes():
        yield from zip_longest(ours[start:end], theirs[good_start:good_end])


def _side(run_id: str, step: Row | None, difference: Difference | None) -> Content:
    if step is None:
        return [el("td"), el("td.muted", "No such call." if difference else None)]
    status = step["status"] != "ok" and [pill(step["failure"] or step["status"], "bad"), " "]
    href = run_link(run_id, step=step["step"])
    content: Content = anchor([status, step_call(step)], href, "line")
    if difference:
        content = [
            anchor([status, el("code.tool", clip(step["tool"], 100))], href, "line"),
            data_fields(parsed(step["arguments"]), difference.arguments),
        ]
    return [el("td.muted", step["step"]), el("td", content)]
