"""A home's history: the one process that may write it holds a `Store`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import duckdb
import pyarrow as pa

from lusser.telemetry.spool import Spool
from lusser.util.home import make_home
from lusser_collector.common.records import OWNER, WARNINGS, Receipt, Score, Sender, Verdict
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.otlp.decode import redact_verdict
from lusser_collector.otlp.evaluations import PassMarks, verdicts_of
from lusser_collector.otlp.scores import checked, redact_score
from lusser_collector.store.archive.parts import archive_of
from lusser_collector.store.database import Database
from lusser_collector.store.deriving.deriver import Deriver
from lusser_collector.store.deriving.workers import MIN_BYTES, Workers
from lusser_collector.store.learning.learner import Learner, names_risk
from lusser_collector.store.lock import HomeLock
from lusser_collector.store.maintenance.maintenance import Maintenance
from lusser_collector.store.querying import old_clients
from lusser_collector.store.querying.queries import MAX_ROWS, Params, Queries
from lusser_collector.store.rows import Rows, content_rows, decode_rows
from lusser_collector.store.writing.writer import Writer

OUTDATED = (
    "Older runs still show as an earlier Lusser derived them. A running collector derives them "
    "again by itself; `lusser rebuild` does it now."
)

_WORTH_A_CHECKPOINT = 8 * 2**20  # bytes of log; each checkpoint starts a row group
_NAMED = 5  # of the runs that are set aside


class Store:
    """Safe to use from many threads. When a write returns, it is durable and queryable."""

    def __init__(
        self, home: Path, holder: str, archive: Path | None = None, workers: int = 0
    ) -> None:
        """`holder` says who this is, for anyone else who wants the home meanwhile."""
        self.home = make_home(home)
        self._lock = HomeLock(self.home, holder)
        try:
            self.archive = archive_of(self.home, archive)
            database = self._database = Database(self.home, self.archive.root)
        except BaseException:
            self._lock.release()
            raise
        self._queries = Queries(database)
        self._writer = Writer(database, self._queries)
        self.workers = Workers(workers, self.home)
        self.deriver = Deriver(self._writer, self.workers)
        self.maintenance = Maintenance(
            self.archive, database, self._queries, self._writer, self.deriver
        )
        self.learner = Learner(self._writer, self.maintenance, self.peek)
        self._spool = Spool(self.home)
        self._last_seen = 0  # a batch
        self.pass_marks: PassMarks = {}  # of the scores that are also verdicts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self.learner.stop()
            with suppress(Unavailable):  # the next to open the home goes on from there
                self.deriver.catch_up()
            self.deriver.close()
            self.workers.close()
            self._writer.close()
        finally:
            self._lock.release()

    def prepare(self) -> None:
        """Load now what the first request would wait for."""
        self.workers.start()
        with self._writer.turn() as tables:
            tables.index.find([])
            tables.cursor.from_arrow(content_rows({}))

    def rest(self) -> None:
        """Call this now and then. Once ingest has paused, it does what was put off."""
        self.workers.rest()
        seen, self._last_seen = self._last_seen, self._writer.tables().changed_at
        if seen == self._last_seen and self._database.log_size() > _WORTH_A_CHECKPOINT:
            with self.deriver.exclusively() as tables, suppress(duckdb.TransactionException):
                tables.cursor.execute("checkpoint")  # the log is not compressed

    def ingest(self, payloads: Sequence[bytes], *, sender: Sender = OWNER) -> Receipt:
        """Each payload is an OTLP trace request in protobuf."""
        if sum(map(len, payloads)) < MIN_BYTES:
            return self.write(decode_rows(payloads, sender, self.home))
        return self.write(self.workers.run(decode_rows, payloads, sender, self.home, caches=True))

    def judge(self, verdicts: Sequence[Verdict]) -> None:
        self.write(Rows(verdicts=[redact_verdict(verdict) for verdict in verdicts]))

    def score(self, scores: Sequence[Score]) -> None:
        self.write(Rows(scores=[redact_score(checked(score)) for score in scores]))

    def write(self, rows: Rows) -> Receipt:
        rows.verdicts += verdicts_of(rows.scores, self.pass_marks)
        receipt = self._writer.write(rows)
        self.deriver.keep_up()
        return receipt

    def query(self, sql: str, params: Params = None, *, max_rows: int = MAX_ROWS) -> pa.Table:
        """An answer that may lack something says so in its schema's metadata, under WARNINGS."""
        sql = old_clients.translate(sql)

        def ask() -> pa.Table:
            self.maintenance.archived.refresh()
            warnings = self.catch_up()
            if asks_for_risk := names_risk(sql):
                warnings += self.learner.catch_up()
            answer = self._queries.run(sql, params, max_rows)
            if not asks_for_risk and names_risk(" ".join(answer.column_names)):  # as `*` does
                writes = self.learner.writes
                warnings += self.learner.catch_up()
                if self.learner.writes != writes:
                    answer = self._queries.run(sql, params, max_rows)
            return answer.replace_schema_metadata(
                {WARNINGS: "\n".join(warnings)} if warnings else None
            )

        return self._undisturbed(ask)

    def peek(self, sql: str, params: Params = None) -> pa.Table:
        """For the record, which is always current: it derives nothing first."""
        return self._undisturbed(lambda: self._queries.run(sql, params, MAX_ROWS))

    def catch_up(self) -> list[str]:
        """Derive what is stored. Returns what an answer may lack all the same, and why."""
        try:
            self.deriver.catch_up()
            tables = self._writer.tables()
            if (set_aside := tables.set_aside) is None:
                with self._writer.turn() as tables:
                    sql = "select run_id, reason from store.set_aside order by all"
                    set_aside = tables.set_aside = tables.cursor.execute(sql).fetchall()
        except Unavailable as error:  # a full disk does not stop reading
            return [f"This answer is behind: the latest spans are stored, but not derived. {error}"]
        warnings = [
            f"Run {run_id!r} is left out of runs and steps, because {reason}. Its spans are "
            "in `spans`, and `lusser prune --run` removes them."
            for run_id, reason in set_aside[:_NAMED]
        ]
        if len(set_aside) > _NAMED:
            warnings.append(f"{len(set_aside) - _NAMED:,} more runs are left out in that way.")
        if tables.outdated_through or self.maintenance.archived.outdated:
            warnings.append(OUTDATED)
        return warnings

    def _undisturbed(self, ask: Callable[[], pa.Table]) -> pa.Table:
        """Asks again if maintenance replaced the file, or took a part of the archive, meanwhile."""
        while True:
            generation = self._database.generation
            try:
                answer = ask()
            except (BadInput, Unavailable):
                archived = self.maintenance.archived
                with archived.lock:  # which a replacement holds until it is done
                    if generation == self._database.generation and archived.is_current():
                        raise
                    archived.refresh()
            else:
                if generation == self._database.generation:
                    return answer

    def drain_spool(self, count: Callable[[Receipt], None] = lambda receipt: None) -> None:
        self._spool.drain(lambda payloads: self._consume(payloads, count))

    def _consume(self, payloads: list[bytes], count: Callable[[Receipt], None]) -> None:
        try:
            receipt = self.ingest(payloads)
        except BadInput:
            if len(payloads) == 1:
                self._spool.note_drop("not an OTLP request", 0, len(payloads[0]))
                return
            for payload in payloads:
                self._consume([payload], count)
        else:
            count(receipt)
            if receipt.rejected:
                self._spool.note_drop(receipt.reasons[0], receipt.rejected, 0)
