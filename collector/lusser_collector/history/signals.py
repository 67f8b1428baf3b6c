"""How well flags, signals, risk and confidence predict failure."""

import pyarrow as pa

from lusser_collector.analysis import risk_quality, signals
from lusser_collector.analysis.filter import Filter
from lusser_collector.history.base import Base


class SignalMethods(Base):
    def flags(self, filter: Filter | None = None) -> pa.Table:
        """Each flag, and `any`, as a sign of failure on verified runs.

        flag, runs, failed, precision, low, high, recall, base_rate, reading (in words).

        Precision is the share of flagged runs that failed, and recall is the share of failed runs
        that were flagged. A flag is "worth reading" when the whole Wilson interval of its precision
        is above the base rate of failure. A reading needs 10 flagged, 10 failed and 10 good runs.
        If reviewers chose the worst runs, precision and base rate are higher than among all runs.
        """
        with self._select(filter) as selection:
            return signals.flags(selection)

    def signals(self, filter: Filter | None = None) -> pa.Table:
        """signal, meaning, seen (in all finished runs), and the figures of `flags`."""
        with self._select(filter) as selection:
            return risk_quality.signals(selection)

    def risk_quality(self, filter: Filter | None = None) -> pa.Table:
        """One row: how well risk finds the failures among the judged runs.

        runs, failed, auroc, low, high, mean_risk, failure_rate, riskiest_failure_rate (of the
        riskiest fifth), result (too few runs, no better than chance, better than chance), reading.

        The AUROC is the chance that a failed run has a higher risk than a good one. Risk is better
        than chance when the whole of Hanley and McNeil's interval is above 0.5. The test needs 10
        failed and 10 good runs.
        """
        with self._select(filter) as selection:
            return risk_quality.risk_quality(selection)

    def calibration(self, filter: Filter | None = None) -> pa.Table:
        """confidence_from, confidence_to, steps, mean_confidence, right_share, low, high.

        Each row is a tenth of the range. A call is right if it succeeded, and was neither a loop
        nor a wrong tool.
        """
        with self._select(filter) as selection:
            return signals.calibration(selection)

    def confidence(self, filter: Filter | None = None, *, review_load: float = 0.1) -> pa.Table:
        """How well confidence predicts failed runs, wrong calls, and each source's wrong calls.

        predicts, source, cases, failures, auroc, too_few, and the columns of `thresholds` for
        the one that catches most while flagging no more than `review_load` of the cases.

        A run's confidence is that of its least sure step. The threshold is chosen on the runs that
        it is scored on, so expect a little less of it on new runs.
        """
        with self._select(filter) as selection:
            return signals.confidence(selection, review_load)

    def thresholds(self, filter: Filter | None = None) -> pa.Table:
        """What each threshold would flag among finished runs, and catch among verified ones.

        threshold, flagged, review_load, caught, precision, recall.

        Thresholds go in hundredths, and finer above 0.99 if any run lies there. Confidences are
        read to four decimal places, and to six above 0.999.
        """
        with self._select(filter) as selection:
            return signals.thresholds(selection)
