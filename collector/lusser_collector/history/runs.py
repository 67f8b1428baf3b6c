"""Finding runs, reading one, and judging it."""

from pathlib import Path

import pyarrow as pa

from lusser_collector.analysis import good_runs, runs, verdicts
from lusser_collector.analysis.filter import Filter
from lusser_collector.analysis.verdicts import Source
from lusser_collector.history.base import Base, File


class RunMethods(Base):
    def runs(
        self, filter: Filter | None = None, *, limit: int | None = 50, offset: int = 0
    ) -> pa.Table:
        """A page of runs: those flagged and unreviewed first, then the newest.

        It has the narrow columns of `runs`, the start of `input` and `reason`, and `why`: what
        is wrong with the run, in words. A filter's `risky` or `audit` gives another order.
        """
        with self._select(filter) as selection:
            return runs.page(selection, limit, offset)

    def count(self, filter: Filter | None = None) -> int:
        """How many runs the filter selects."""
        with self._select(filter) as selection:
            return runs.count(selection)

    # One run, named by its id, a unique start of it, or a trace's id

    def run(self, run_id: str) -> pa.Table:
        """Its row of `runs`, and `why`."""
        with self._select() as everything:
            return runs.one(everything, run_id)

    def steps(self, run_id: str) -> pa.Table:
        """Its rows of `steps`, in order."""
        with self._select() as everything:
            return runs.whole_steps(everything, run_id)

    def timeline(self, run_id: str, *, full: bool = False) -> pa.Table:
        """Its steps, model calls, sub-agents, searches and conversation, in order.

        kind, depth, name, role, text, step, span_id, started_at, duration_ms, input_tokens,
        output_tokens, cost_usd, error, score. With `full`, messages and results are whole, and
        there are rows for the tools that a model was given and the documents that were found.

        Each text appears once, so a model call's prompt is what stands above it. An image is a note
        such as `[image/png]`. Texts are cut at 10,000 characters; with `full`, only once the
        timeline has 64 million.
        """
        from lusser_collector.analysis.timeline import read_timeline  # loads every dialect

        with self._select() as everything:
            return read_timeline(everything.connection, runs.find(everything, run_id), full=full)

    def content(self, run_id: str, entry: int | str) -> pa.Table:
        """The whole of one step, named by its number, or of a model call or search, by its span id.

        kind (prompt, tool, answer, result, document), name, role, text, score.
        """
        from lusser_collector.analysis.timeline import read_content

        with self._select() as everything:
            return read_content(everything.connection, runs.find(everything, run_id), entry)

    def spans(self, run_id: str) -> pa.Table:
        """Its spans, bounded in size."""
        from lusser_collector.analysis.timeline import read_spans

        with self._select() as everything:
            return read_spans(everything.connection, runs.find(everything, run_id))

    def verdicts(self, run_id: str) -> pa.Table:
        """Its rows of `verdicts`, the one that stands first."""
        with self._select() as everything:
            return runs.verdicts(everything, runs.find(everything, run_id))

    def good_run(self, run_id: str) -> pa.Table:
        """A completed run of the same agent and task, if any, and the first effect that differs.

        run_id, version, verified, total_steps, parts_at (a step), difference (in words).

        A verified and unflagged run is preferred. An effect is a call that changed something. The
        order of effects, and the wording of a text of eight words or more, count only if nothing
        else differs. Look-ups count only if neither run has an effect.
        """
        with self._select() as everything:
            return good_runs.good_run(everything, runs.find(everything, run_id))

    def judge(
        self,
        run_id: str,
        success: bool,
        *,
        source: Source = "program",
        judged_by: str | None = None,
        note: str | None = None,
    ) -> None:
        """Give a verdict. `run_id` is a whole run or trace id; the run itself may arrive later."""
        with self._connect() as connection:
            verdicts.judge(connection, run_id, success, source, judged_by, note)

    def import_verdicts(
        self,
        path: File,
        *,
        source: Source = "program",
        judged_by: str | None = None,
        day_first: bool | None = None,
    ) -> int:
        """Store all the verdicts of a CSV file, or none, and return how many.

        Its columns are run_id and success, and optionally source, judged_by, judged_at and note.

        A row with an empty success is skipped. A bad row or an unknown run is an error that names
        its line. `day_first` settles a date such as 01/02/2025.
        """
        # Imported here, so that the commands that only read do not load the importers.
        from lusser_collector.importers.verdicts import read_verdicts

        lines = read_verdicts(Path(path), source, judged_by, day_first)
        found = {f"line {line}": verdict for line, verdict in lines.items()}
        with self._select() as everything:
            return verdicts.store_file(everything, Path(path), found, everything.connection.judge)
