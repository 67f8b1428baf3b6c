"""How well flags, signals, risk and confidence predict failure."""

import pyarrow as pa

from lusser_collector.analysis import risk_quality, signals
from lusser_collector.analysis.filter import Filter
from lusser_collector.history.base import Base


class SignalMethods(Base):
    def flags(self, filter: Filter | None = None) -> pa.Table:
        """Each flag, and `any`, as a sign of failure on verified runs.

        flag, runs, failed, precision, low, high, recall, base_rate, reading (in words).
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
        """
        with self._select(filter) as selection:
            return risk_quality.risk_quality(selection)

    def calibration(self, filter: Filter | None = None) -> pa.Table:
        """confidence_from, confidence_to, steps, mean_confidence, right_share, low, high."""
        with self._select(filter) as selection:
            return signals.calibration(selection)

    def confidence(self, filter: Filter | None = None, *, review_load: float = 0.1) -> pa.Table:
        """How well confidence predicts failed runs, wrong calls, and each source's wrong calls.

        predicts, source, cases, failures, auroc, too_few, and the columns of `thresholds` for
        the one that catches most while flagging no more than `review_load` of the cases.
        """
        with self._select(filter) as selection:
            return signals.confidence(selection, review_load)

    def thresholds(self, filter: Filter | None = None) -> pa.Table:
        """What each threshold would flag among finished runs, and catch among verified ones.

        threshold, flagged, review_load, caught, precision, recall.
        """
        with self._select(filter) as selection:
            return signals.thresholds(selection)
