"""Runs of a given age, and ways to look at what a home holds."""

import random

import lusser
from lusser_collector.store.maintenance.limits import DAY
from lusser_collector.store.maintenance.tasks import perform
from tests.collector.store.traces import agent, chat, encode, rows, tool

DAY_MS = DAY * 1000


def run(trace, days=0, user="ann", more=None, said="hello", fails=False):
    at = -days * DAY_MS
    labels = {"user.id": user, "lusser.task": f"task-{trace % 3}"} | (more or {})
    return [
        agent(1, None, at, labels, trace=trace),
        chat(2, 1, at + 1, trace=trace),
        tool(3, 1, at + 5, result=said, trace=trace, error="boom" if fails else None),
    ]


def bulky(trace, days):
    """About 50 kB that does not compress."""
    noise = random.Random(trace).randbytes(40_000).hex()
    return run(trace, days, more={"note": noise[:40_000], "more": noise[40_000:]})


def refunder():
    """A way to try one refund in a run that stays open, and the refunds really made."""
    paid = []

    @lusser.tool(irreversible=True, needs_approval=False)
    def refund(order: str) -> str:
        """Refund an order in full. Use it once the customer has returned the goods."""
        paid.append(order)
        return "done"

    def attempt():
        with lusser.Executor([refund]).run("support", run_id="open", principal="ann") as started:
            return started.call("refund", {"order": "A"})

    return attempt, paid


def put(store, *runs):
    return store.ingest([encode(*spans) for spans in runs])


def prune(store, days=None, **arguments):
    older_than = None if days is None else days * DAY
    return perform(store, "prune", {"older_than": older_than} | arguments)


def archive(store, days):
    return perform(store, "archive", {"older_than": days * DAY})


def traces(store, table="spans"):
    return [
        int(id, 16) for (id,) in rows(store, f"select distinct trace_id from {table} order by 1")
    ]


def files_with(folder, text):
    """Parquet is compressed, so it is read as well as searched."""
    import pyarrow.parquet as pq

    def holds(path):
        unpacked = str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else ""
        return text in unpacked or text.encode() in path.read_bytes()

    return [path.name for path in folder.rglob("*") if path.is_file() and holds(path)]
