"""A run's risk, with its reasons and signals."""

from collections.abc import Sequence

from lusser.rules.signals import SIGNALS
from lusser_collector.analysis.words import percent
from lusser_dashboard import url
from lusser_dashboard.context import Row
from lusser_dashboard.markup import Content, el
from lusser_dashboard.parts import anchor, meter, notice, sentence, spaced
from lusser_dashboard.views.neighbours import run_link
from lusser_dashboard.views.reasons import reason

_LIKELY = 0.5


def suspect_step(run: Row) -> int | None:
    """Every run has one, but it means something only if the run may have failed silently."""
    if run["verified"]:
        is_suspect = run["outcome"] == "failed"
    else:
        is_asked = url.get("queue") or url.get("risky")
        is_suspect = run["outcome"] == "completed" and (is_asked or (run["risk"] or 0) >= _LIKELY)
    return run["suspect_step"] if is_suspect else None


def summary(run: Row) -> Content:
    if run["risk"] is None:
        return None
    step = suspect_step(run)
    signals = (
        el("span.pill.warn", spaced(name), title=SIGNALS[name].sentence)
        for name in run["signals"] or ()
        if name in SIGNALS
    )
    meaning = "The chance that a run like this one failed. Its own verdict plays no part."
    return el(
        "div.part.risk",
        el(
            "div.row",
            el("b", f"Risk of failure {percent(run['risk'])}", title=meaning),
            meter(run["risk"], "bad" if run["risk"] >= _LIKELY else "plain"),
            step and anchor(f"Suspect: step {step}", run_link(run["run_id"], step=step)),
            signals,
        ),
        bool(run["risk_reasons"])
        and el("ul.reasons", (el("li", reason(it, links=True)) for it in run["risk_reasons"])),
    )


def of_step(signals: Sequence[str] | None) -> Content:
    return [
        notice("warn", el("b", sentence(spaced(name)), ". "), SIGNALS[name].sentence)
        for name in signals or ()
        if name in SIGNALS
    ]
