"""The one way to read what the collector has stored. Each file has the methods of one topic."""

import pyarrow as pa

from lusser_collector.analysis import catalogue
from lusser_collector.client.protocol import Params
from lusser_collector.history.causes import CauseMethods
from lusser_collector.history.changes import ChangeMethods
from lusser_collector.history.rates import RateMethods
from lusser_collector.history.runs import RunMethods
from lusser_collector.history.scores import ScoreMethods
from lusser_collector.history.signals import SignalMethods


class History(RunMethods, RateMethods, CauseMethods, SignalMethods, ChangeMethods, ScoreMethods):
    """Answers questions about runs, whether or not a collector is running.

    It reads the collector at `url`, or the folder `home`; with neither, `LUSSER_URL` or
    `LUSSER_HOME`. It holds nothing open between calls, and threads can share it.

    An answer is an Arrow table, about the runs that its `filter` selects. Shares are from 0 to
    1, `low` and `high` bound a 95% interval, and what is not known is null. A ranked answer has
    its first `limit` rows. `by` names one or more of agent, version, task, model, conversation,
    principal, hour, day, any run attribute, and time, whose buckets fit the data (their width
    is in `bucket_seconds`). A bucket without runs has no row.
    """

    def sql(self, query: str, params: Params = None, *, max_rows: int | None = None) -> pa.Table:
        """Run one read-only statement. A result past the row limit is an error, never cut.

        `params` is a list for `?`, or a dict for `$name`. `max_rows` lowers the collector's limit.

        The answer may lack runs when the disk is full, when a run was set aside, or while runs are
        derived again. A warning through `logging` then says why.
        """
        limits = {} if max_rows is None else {"max_rows": max_rows}
        with self._connect() as connection:
            return connection.query(query, params, **limits)

    def schema(self) -> pa.Table:
        """table, table_comment, column, type, comment."""
        with self._select() as everything:
            return catalogue.schema(everything)
