"""The parts of `lusser report` on failures that raised no error: the estimate, patterns, risk."""

from collections.abc import Mapping
from typing import Any

from lusser_cli.output import brief, heading, paragraph, print_figures, say
from lusser_collector.analysis.words import counted, interval, listed, percent, shorten

Report = Mapping[str, Any]

_PATTERNS = 5
_VERSIONS = 4


def print_estimate(report: Report) -> None:
    row = report["estimate"]
    heading("Did the task get done?")
    paragraph(row["reading"])
    if row["estimated_completion"] is None and report["verified"]:
        paragraph(
            "The verdicts so far are no random sample, or too small a one. They prove only that "
            f"{interval(row['at_least'], row['at_most'])} succeeded."
        )
    if overturned := row["unjudged"] > report["finished"] - report["verified"]:
        paragraph("Verdicts overturned an agent's own reports of success, so those do not count.")
    if row["audited"] and not overturned:
        paragraph("Plan with this rate: the one below counts every unjudged run as a success.")
    if row["advice"]:
        paragraph(row["advice"])
    if row["verdicts_needed"]:
        paragraph(
            f"`lusser runs --audit --limit {row['verdicts_needed']}` lists them, with this "
            "report's filters. `lusser verdict` records each."
        )


def print_patterns(report: Report) -> None:
    if not report["patterns"]:
        return
    heading("Why runs fail, by completions lost")
    for number, row in enumerate(report["patterns"][:_PATTERNS], 1):
        lost = f"{row['completions_lost']:,.0f} lost, {row['share']:.0%} of all"
        paragraph(f"{shorten(row['title'], 120)}: {lost}.", f"  {number}. ")
        for line in (_runs_and_times(row), _versions(row), _examples(row)):
            if line:
                paragraph(line, "     ")
    say()
    likely = any(row["likely_failed"] for row in report["patterns"][:_PATTERNS])
    paragraph(
        "An unjudged run with a risk of 50% or more has likely failed, and counts for its risk. "
        * likely
        + "Fix the first pattern first. `lusser runs --pattern NAME` lists a pattern's runs."
    )


def _runs_and_times(row: Report) -> str:
    counts = {"failed": row["failed"], "likely failed": row["likely_failed"]}
    runs = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    if not row["first_seen"]:
        return f"{runs}."
    first, last = row["first_seen"], row["last_seen"]
    return f"{runs}. First seen {first:%Y-%m-%d %H:%M}, last {last:%Y-%m-%d %H:%M %Z}."


def _versions(row: Report) -> str | None:
    if all(each["version"] is None for each in row["versions"]):
        return None
    shares = [
        f"{percent(each['share'])} of {shorten(each['version'], 30) or '(no version)'}"
        for each in row["versions"]
    ]
    return f"In {listed(shares, _VERSIONS)}."


def _examples(row: Report) -> str:
    return f"Pattern {row['pattern']}, such as {', '.join(map(brief, row['example_runs'][:2]))}"


def print_risk(report: Report) -> None:
    quality, signals = report["risk_quality"], report["signals"]
    if not report["finished"]:
        return
    heading("Are risk and the signals worth reading?")
    paragraph(quality["reading"])
    if quality["auroc"] is not None:
        paragraph(
            f"On the {counted(quality['runs'], 'judged run')}, risk expected "
            f"{quality['mean_risk']:.0%} to fail and {quality['failure_rate']:.0%} did. "
            "If these are far apart, read risk as an order and not as a probability."
        )
    if not signals:
        return
    say()
    judged = signals[0]["base_rate"] is not None
    print_figures([_signal(row, judged) for row in signals], left=["reading", "meaning"])
    if judged:
        say()
        paragraph(
            "Precision is the share of the judged runs with a signal that failed. Act on a signal "
            f"when that is clearly above the {percent(signals[0]['base_rate'])} of all judged runs."
        )


def _signal(row: Report, judged: bool) -> Report:
    shown = {"signal": row["signal"], "runs": row["seen"]}
    if not judged:
        return shown | {"meaning": row["meaning"]}
    return shown | {
        "judged": row["runs"],
        "precision": percent(row["precision"]),
        "95% interval": interval(row["low"], row["high"]),
        "reading": row["reading"],
    }
