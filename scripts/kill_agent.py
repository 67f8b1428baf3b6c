"""Kill a refund agent at random points, and race processes on one key. No refund may repeat.

    python scripts/kill_agent.py [--kills 200] [--races 25] [--postgres | --ledger postgresql://...]

The simulated bank pays whatever it is asked to, so only the ledger stands in the way.
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from multiprocessing.synchronize import Barrier
from pathlib import Path
from uuid import uuid4

import local_postgres

import lusser
from lusser.ledger import claims

RACERS = 8
ORDERS_A_RUN = 3
forked = multiprocessing.get_context("fork")


class Bank:
    def __init__(self, folder: Path) -> None:
        self._book = folder / "payments"
        self._book.touch()

    def pay(self, order: str) -> str:
        time.sleep(0.01)  # the request's way there
        with self._book.open("a") as book:
            book.write(order + "\n")
        time.sleep(0.01)  # and the answer's way back
        return f"paid {order}"

    def payments(self) -> Counter[str]:
        return Counter(self._book.read_text().split())


def make_executor(bank: Bank, ledger: str | None) -> lusser.Executor:
    @lusser.tool(irreversible=True)
    def refund(order: str, reason: str) -> str:
        """Give the money for one order back."""
        return bank.pay(order)

    @lusser.tool(idempotency_key=lambda arguments: arguments["order"])
    def pay_out(order: str) -> str:
        """Pay a seller once, whichever run asks."""
        return bank.pay(order)

    return lusser.Executor([refund, pay_out], approver=lambda request: True, ledger=ledger)


def agent(executor: lusser.Executor, run_id: str) -> None:
    """Replays its whole turn on each start, and rewords a refund whose outcome is unknown."""
    with executor.run("refunds", run_id=run_id, budget=lusser.Budget(max_calls=None)) as run:
        for order in (f"{run_id}-{number}" for number in range(ORDERS_A_RUN)):
            step = run.call("refund", {"order": order, "reason": "damaged"})
            if step.failure == "outcome_unknown":
                run.call("refund", {"order": order, "reason": f"it broke ({uuid4().hex[:4]})"})
            if not step.ok:
                sys.exit(1)
        run.finish(success=True)


def kill_and_resume(executor: lusser.Executor, bank: Bank, kills: int) -> tuple[list[str], str]:
    """Gives the orders that must each have been paid once, and an account."""
    dice, orders = random.Random(1), []
    seen: Counter[str] = Counter()
    agent(executor, uuid4().hex)  # here first, so that no child spends its life on imports
    lifetime = 0.1
    while seen["kills"] < kills:
        run_id = uuid4().hex[:12]
        orders += [f"{run_id}-{number}" for number in range(ORDERS_A_RUN)]
        for start in range(100):
            process = forked.Process(target=agent, args=(executor, run_id))
            began = time.monotonic()
            process.start()
            doomed = seen["kills"] < kills and start < 3
            process.join(dice.uniform(0, lifetime * 1.2) if doomed else None)
            process.kill()
            process.join()
            if process.exitcode == 0:
                lifetime = time.monotonic() - began if start == 0 else lifetime * 1.02
                break
            if process.exitcode == -signal.SIGKILL:
                seen["kills"] += 1
                continue
            for unknown in executor.approvals.list(run_id=run_id):  # A person asks the bank.
                paid = unknown.arguments["order"] in bank.payments()
                executor.approvals.settle(unknown.id, happened=paid, by="operator")
                seen["paid" if paid else "unpaid"] += 1
        else:
            sys.exit(f"Run {run_id} never finished.")
    return orders, (
        f"{seen['kills']} kills over {len(orders)} refunds; unknown outcomes: "
        f"{seen['paid']} paid, {seen['unpaid']} not"
    )


def racer(executor: lusser.Executor, order: str, start: Barrier) -> None:
    with executor.run("payouts") as run:
        start.wait(60)
        step = run.call("pay_out", {"order": order})
    sys.exit(0 if step.value == f"paid {order}" else 1)


def race(executor: lusser.Executor, races: int) -> tuple[list[str], int]:
    """Gives the orders, and how many racers did not get the one result."""
    orders, unanswered = [uuid4().hex[:12] for _ in range(races)], 0
    for order in orders:
        start = forked.Barrier(RACERS)
        racers = [
            forked.Process(target=racer, args=(executor, order, start)) for _ in range(RACERS)
        ]
        for process in racers:
            process.start()
        for process in racers:
            process.join()
            unanswered += process.exitcode != 0
    return orders, unanswered


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--races", type=int, default=25)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--ledger", help="a PostgreSQL URL; by default, a throw-away SQLite file")
    where.add_argument("--postgres", action="store_true", help="start a throw-away PostgreSQL")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        if options.postgres:
            options.ledger = servers.enter_context(local_postgres.cluster()).url
        os.environ |= {"LUSSER_HOME": folder, "LUSSER_LEDGER": "", "LUSSER_URL": ""}
        bank = Bank(Path(folder))
        executor = make_executor(bank, options.ledger)
        raced, unanswered = race(executor, options.races)
        claims.LEASE_SECONDS = 0.25  # only so that a dead agent is noticed sooner
        refunded, account = kill_and_resume(executor, bank, options.kills)
        payments = bank.payments()
    twice = sum(count > 1 for count in payments.values())
    never = sum(order not in payments for order in raced + refunded)
    print(f"{options.races} races of {RACERS} processes; {unanswered} without the result")
    print(account)
    print(f"paid twice: {twice}; never paid: {never}")
    return 1 if twice or never or unanswered else 0


if __name__ == "__main__":
    sys.exit(main())
