"""A small home with every stored format, of a simulated agent.

At each release, `python -m tests.release.stored_home` adds one to homes/. None is ever replaced.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

import lusser
from lusser_cli.main import main
from lusser_collector import Filter, History
from lusser_collector.common.rendering import to_json
from lusser_collector.export.totals import Totals
from lusser_collector.server.notices.notice import Notice
from lusser_collector.server.notices.outbox import Outbox
from lusser_collector.server.notices.receivers import read_receiver
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.positions import Position, Positions
from tests.collector.store.traces import TABLES, all_of

FOLDER = Path(__file__).with_name("homes")
KEPT = sorted(FOLDER.glob("*.tar.gz"))
TARGET = "http://127.0.0.1:9"  # It is only named. Nothing is sent.
RECEIVER = read_receiver(TARGET)
CENTURY = 100 * 365 * 86_400


def shop(paid):
    @lusser.tool(irreversible=True, approval_timeout=CENTURY)
    def refund(order: str, amount: float) -> str:
        """Give a customer their money back."""
        paid.append(order)
        return f"Refunded {order}."

    @lusser.tool(idempotency_key=lambda arguments: arguments["order"])
    def ship(order: str) -> str:
        """Send an order to its customer."""
        paid.append(order)
        return f"Shipped {order}."

    return lusser.Executor([refund, ship])


def rows(home):
    """Without risk, which a later release may work out better."""
    tables = {name: History(home).sql(all_of(name)) for name in TABLES}
    return json.loads(to_json({name: table.to_pylist() for name, table in tables.items()}))


def unpack(kept, folder):
    with tarfile.open(kept) as packed:
        packed.extractall(folder, filter="data")
    return folder / "home"


def _work(run_id, version):
    labels = {"task": "case-1", "version": version, "attributes": {"region": "eu"}}
    with lusser.run("support", run_id=run_id, input="Where is my café order?", **labels) as run:
        said = {"instructions": "Be brief and kind. " * 200, "answer": "I will look."}
        run.record_model("gpt-4o", input_tokens=800, output_tokens=40, cost_usd=0.002, **said)
        run.record("search", {"email": "ann@example.com"}, ["A-1"], latency_ms=45, confidence=0.6)
        run.record("track", {"order": "A-1"}, failure="timeout")
        run.score("grounded", 0.83, comment="One claim has no source.")
        run.finish(success=True, output="It is on its way.")


def _leave_a_collectors_files(home):
    notice = Notice("approval", "firing", "key", "A call waits.", "/approvals")
    Outbox(home, [RECEIVER], None).run("approvals", lambda memory: iter([notice]))
    Positions(home, [TARGET])[TARGET] = Position(batch=1, sent_spans=4)
    totals = Totals(home)
    totals.update(History().sql)
    totals.save()


def _write(folder):
    home = folder / "home"
    os.environ["LUSSER_HOME"] = str(home)
    _work("archived", "v1")
    History().judge("archived", False, source="person", judged_by="kim", note="It was lost.")
    assert main(["archive", "--older-than", "0m"]) == 0

    _work("stored", "v2")
    History().judge("stored", True)
    executor = shop([])
    with executor.run("support", run_id="paid", principal="sam") as run:
        run.call("ship", {"order": "A-1"})
        step = run.call("refund", {"order": "A-2", "amount": 20})
    executor.approvals.approve(step.approval_id, by="kim")
    executor.resume(step.approval_id)
    with executor.run("support", run_id="waiting", principal="sam") as run:
        run.call("refund", {"order": "A-3", "amount": 30})
    History().save_baseline(folder / "baseline.json", Filter(version="v2"))
    token = Tokens(home).add("kim", ["read", "review"])
    assert main(["case", "stored", "--output", str(folder / "case.yaml")]) == 0
    _leave_a_collectors_files(home)
    assert main(["backup", str(folder / "backup")]) == 0

    _work("spooled", "v2")
    with tempfile.TemporaryDirectory() as scratch:  # Reading the home itself would empty its spool.
        expected = rows(shutil.copytree(home, Path(scratch, "home")))
    (folder / "expected.json").write_text(json.dumps({"token": token, "rows": expected}))


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    target = FOLDER / f"{metadata.version('lusser')}.tar.gz"
    if target.exists():
        sys.exit(f"{target.name} is kept as that release wrote it. Raise the version first.")
    with tempfile.TemporaryDirectory() as scratch:
        _write(Path(scratch))
        with tarfile.open(target, "w:gz") as packed:
            packed.add(scratch, ".", filter=_anonymous)
