"""`lusser backtest`."""

from collections.abc import Sequence

from lusser_cli.output import brief, heading, paragraph, print_figures, say
from lusser_collector.analysis.words import counted, dollars, listed
from lusser_collector.common.rendering import Row


def print_backtest(total: Row, rules: Sequence[Row]) -> None:
    heading(f"These limits would have stopped {total['runs_stopped']:,} of {_runs(total)}")
    if not rules:
        return
    examples = [brief(run_id) for run_id in total["lost_runs"]]
    such = f", such as {listed(examples)}" if examples else ""
    paragraph(f"Good runs lost: {total['good_runs_lost']:,} of {total['good_runs']:,}{such}.")
    paragraph(f"Calls saved: {total['calls_saved']:,} of {total['calls']:,}.")
    if total["tokens_saved"] is not None:
        paragraph(f"Tokens saved: {total['tokens_saved']:,}.")
    if total["cost_saved_usd"] is not None:
        paragraph(f"Cost saved: {dollars(total['cost_saved_usd'])}.")
    say()
    print_figures(
        [
            {
                "stopped by": rule["rule"],
                "runs": rule["runs_stopped"],
                "good runs": rule["good_runs_lost"],
                "calls saved": rule["calls_saved"],
                "cost saved": dollars(rule["cost_saved_usd"]),
            }
            for rule in rules
        ]
    )


def _runs(total: Row) -> str:
    return counted(total["runs"], "finished run")
