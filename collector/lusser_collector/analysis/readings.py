"""What the figures on confidence mean, in sentences that the report and the dashboard share."""

from lusser_collector.analysis.selection import Row
from lusser_collector.analysis.words import counted, percent, shorten


def threshold_text(threshold: float) -> str:
    return f"{threshold:.2f}" if threshold == round(threshold, 2) else f"{threshold:g}"


def ranking(row: Row) -> str:
    """The AUROC in a row of `History.confidence`."""
    name = row["predicts"] + (f", from {shorten(row['source'], 30)}" if row["source"] else "")
    if row["too_few"]:
        seen = f"{counted(row['failures'], 'failure')} in {counted(row['cases'], 'case')}"
        return f"For {name}: too few to judge ({seen})."
    is_of_runs = row["predicts"] == "failed runs"
    pair = "A failed run is less sure than a good one"
    pair = pair if is_of_runs else "A wrong call is less sure than a right one"
    use = "too weak to act on" if row["auroc"] < 0.65 else "enough to choose what to review"
    return (
        f"For {name}: AUROC {row['auroc']:.2f}. {pair} {row['auroc']:.0%} of the time, where a "
        f"coin gives 50%. That is {use}."
    )


def threshold_advice(of_runs: Row, review_load: float) -> str | None:
    """Which threshold to set, from the row of `History.confidence` for failed runs."""
    if of_runs["too_few"]:
        return None
    if of_runs["threshold"] is None:
        return f"No threshold catches a failure within {review_load * 100:g}% of runs."
    threshold = threshold_text(of_runs["threshold"])
    return (
        f"To review at most {review_load * 100:g}% of runs, flag confidence below {threshold}: "
        f"that is {counted(of_runs['flagged'], 'run')} ({percent(of_runs['review_load'])} of all "
        f"finished runs), with {percent(of_runs['recall'])} of the known failures. Pass "
        f"confidence_threshold={threshold} to your Executor, or to lusser.run."
    )
