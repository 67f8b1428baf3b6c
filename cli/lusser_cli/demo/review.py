"""What a team does with the demo's runs: judge some, and let Lusser speak for the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from lusser_cli.demo.day import AGENT
from lusser_cli.output import brief
from lusser_collector import Filter, History
from lusser_collector.analysis.words import counted, percent
from lusser_collector.client import connect
from lusser_collector.common.records import Verdict

_FLAGGED, _AUDITED = 20, 45  # verdicts for each version
_RUNS = Filter(agent=AGENT)
_RISKIEST_UNFLAGGED = """
    select run_id, risk, risk_reasons, output from runs
    where agent = ? and outcome = 'completed' and not verified and not flagged and risk >= 0.5
    order by risk desc, started_at desc limit 1"""


def review(home: Path, truth: Mapping[str, Verdict]) -> Iterator[str]:
    """Lines to print. Lusser gets only some of `truth`; the rest is kept to check its answers."""
    history = History(home)
    with connect(home) as connection:
        for version in ("v1", "v2"):
            unjudged = replace(_RUNS, version=version, audit=True)
            newest_flagged = replace(_RUNS, version=version, flagged=True, outcome="completed")
            for filter, limit in ((newest_flagged, _FLAGGED), (unjudged, _AUDITED)):
                ids = history.runs(filter, limit=limit)["run_id"].to_pylist()
                connection.judge([truth[id] for id in ids if id in truth])
        connection.maintain("learn")
        yield from _rates(history, truth)
        yield from _silent_failure(history, truth)


def _rates(history: History, truth: Mapping[str, Verdict]) -> Iterator[str]:
    [plain], [estimate] = (ask(_RUNS).to_pylist() for ask in (history.completion, history.estimate))
    yield (
        f"A simulated checker judged some flagged runs and a random sample of the rest, and "
        f"{estimate['unjudged']:,} of {counted(plain['finished'], 'run')} remain unjudged."
    )
    yield f"  Counting those as successes, {percent(plain['completion_rate'])} completed."
    yield f"  Lusser's estimate: {estimate['reading']}"
    solved = sum(bool(verdict.success) for verdict in truth.values()) / len(truth)
    yield f"  The simulation knows the truth: {percent(solved)}."


def _silent_failure(history: History, truth: Mapping[str, Verdict]) -> Iterator[str]:
    for run in history.sql(_RISKIEST_UNFLAGGED, [AGENT]).to_pylist():
        yield (
            f"Run {brief(run['run_id'])} has no error, flag or verdict, but a risk of "
            f"{percent(run['risk'])}."
        )
        yield f'  The agent said: "{run["output"]}"'
        yield f"  Lusser's reason: {run['risk_reasons'][0]}"
        if verdict := truth.get(run["run_id"]):
            yield f"  The simulation knows the truth: {verdict.note or 'solved, so a false alarm'}."
