"""Drives each real framework through seeded, random histories, and checks four promises.

No effect happens twice. None happens without approval. No approved call is lost without a sign.
No answer is lost to a stalled ledger. The test needs only names that release 0.1 has too.
"""

import asyncio
import importlib
import itertools
import os
import random
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from unittest.mock import patch

import pytest

import lusser
from lusser.ledger import Database
from lusser_collector import History
from tests.tracer.integrations.stateful.shop import APPROVED, ONCE, ORDERS, TOOLS, Call, Saved, Shop

HISTORIES = int(os.environ.get("LUSSER_TEST_HISTORIES", 40))
NO_LIMITS = lusser.Budget(max_calls=None, max_retries=None, max_same_call=None)


class Conversation:
    """One run, and all that may befall it. An action that does not apply does nothing."""

    def __init__(self, driver, seed):
        self.random, self.shop, self.make_driver = random.Random(seed), Shop(), driver
        self.saved, self.answered = Saved(), []
        self.yeses = defaultdict(set)  # for each call, the questions that got a yes
        self.events, self.broken = [f"seed {seed}"], {}
        self.stalls = 0  # that reached the application
        self.new_ids = map("call_{}".format, itertools.count())
        self.block, self.never_left = ExitStack(), ExitStack()

    def play(self):
        actions = {
            self.customer_writes: 3,
            self.request_is_retried: 2,
            self.pause_is_answered: 4,
            self.pause_is_answered_in_a_stall: 3,
            self.old_answer_is_sent_again: 2,
            self.ledger_is_answered: 2,
            self.unknown_outcomes_are_settled: 1,
            self.process_restarts: 3,
        }
        chosen = self.random.choices([*actions], [*actions.values()], k=self.random.randint(2, 12))
        self._start()
        for action in (self.customer_writes, *chosen):
            try:
                action()
            except Exception as error:
                self.broken.setdefault("an error ended the agent", repr(error))
            self._check_effects()
        self.block.close()
        self.never_left.close()
        with self.driver.guard.run("shop", run_id=self.shop.run_id) as run:
            run.finish()
        return self

    def customer_writes(self):
        """Any pause is abandoned."""
        choose = self.random.choice
        count = self.random.randint(1, 3)
        self.calls = [Call(choose((*TOOLS, "refund")), choose(ORDERS)) for _ in range(count)]
        self.calls += self.calls[:1] * (self.random.random() < 0.15)  # a twin
        self.ids = choose(["distinct", "distinct", "by position", "equal", "empty"])
        self.request_is_retried()

    def request_is_retried(self):
        self.shop.script = [self._reply()]
        self._turn(f"write, then {self.shop.script}", self.driver.write(self.saved))

    def pause_is_answered(self):
        self.shop.script = [self._reply()] * (self.random.random() < 0.3)  # The model repeats.
        self._resume(self.saved, self.random.random() < 0.8)

    def pause_is_answered_in_a_stall(self):
        """The application repeats its answer after a LedgerError, as the error tells it to."""
        saved, approved, self.shop.script = self.saved, self.random.random() < 0.6, []
        paused = {pause.call for pause in saved.pauses if pause.call}
        if not paused:
            return
        if self.driver.answers_by_ledger:
            self.ledger_is_answered(approved)
        asked = {it.id for it in self._entries("pending") if _call(it) in paused}
        restarts = self.random.random() < 0.5
        first = 0 if restarts else self.random.randint(0, 5)
        failing = range(first, first + self.random.randint(1, 4))
        self.events.append(f"stall, {restarts=}, {failing=}")
        if restarts:
            self.block.close()
            try:
                with stalled(range(sys.maxsize)):
                    self._start()
            except lusser.LedgerError:
                self._start()
        try:
            self._resume(saved, approved, stalled(failing))
        except lusser.LedgerError:
            self.stalls += 1
            self._resume(saved, approved)
        entries = self._entries()
        if any(entry.state in ("unknown", "running", "failed") for entry in entries):
            return  # A call may rightly wait behind such a one, with its request still open.
        for entry in entries:
            lost = ("pending", "withdrawn") if approved else ("pending", "approved", "done")
            if entry.id in asked and entry.state in lost:
                self.broken.setdefault("a stall lost an answer", (_call(entry), entry.state))

    def old_answer_is_sent_again(self):
        if self.answered:
            self.shop.script = []
            try:
                self._resume(*self.random.choice(self.answered))
            except lusser.LusserError as error:  # The guard may refuse it, if it says so.
                assert "answers a pause" in str(error)

    def ledger_is_answered(self, approved=None):
        approvals = self.driver.guard.approvals
        for request in self._entries("pending"):
            yes = self.random.random() < 0.8 if approved is None else approved
            self.events.append(f"ledger {yes} {_call(request)}")
            (approvals.approve if yes else approvals.reject)(request.id, by="bo")
            if yes:
                self.yeses[_call(request)].add(request.id)

    def unknown_outcomes_are_settled(self):
        for entry in self._entries("unknown"):
            self.events.append(f"settle {_call(entry)}")
            happened = self.shop.effects[_call(entry)] > 0
            with suppress(lusser.ApprovalError):  # Its tool may still be running.
                self.driver.guard.approvals.settle(entry.id, happened=happened, by="bo")

    def process_restarts(self):
        cleanly = self.random.random() < 0.7
        self.events.append(f"restart, {cleanly=}")
        if cleanly:
            self.block.close()
        else:  # As after a kill, the next process sees nothing that leaving the block would save.
            self.never_left.push(self.block.pop_all())
        self._start()

    def approved_without_effect(self):
        return [call for call in self.yeses if not self.shop.effects[call]]

    def _check_effects(self):
        for call, times in self.shop.effects.items():
            if call.tool in ONCE and times > 1:
                self.broken.setdefault("an effect happened twice", call)
            if call.tool in APPROVED and times > len(self.yeses.get(call, ())):
                self.broken.setdefault("an effect had no approval", call)

    def _start(self):
        self.driver = self.make_driver(self.shop)
        run = self.driver.guard.run("shop", run_id=self.shop.run_id, budget=NO_LIMITS)
        self.block.enter_context(run)

    def _reply(self):
        ids = {
            "distinct": self.new_ids,
            "by position": map("position_{}".format, itertools.count()),
            "equal": itertools.repeat("same"),
            "empty": itertools.repeat(""),
        }
        return [*zip(ids[self.ids], self.calls, strict=False)]

    def _resume(self, saved, approved, stall=None):
        if not saved.pauses:
            return
        self.answered.append((saved, approved))
        if self.driver.answers_by_ledger:
            self.ledger_is_answered(approved)
        latest = {_call(entry): entry.id for entry in self._entries()}
        for pause in saved.pauses:
            if approved and pause.call:
                self.yeses[pause.call].add((pause.id, latest.get(pause.call)))
        event = f"resume {approved} {saved.pauses}, then {self.shop.script}"
        with stall or ExitStack():
            self._turn(event, self.driver.resume(saved, approved))

    def _turn(self, event, work):
        """After a cancellation, the application still has only what it saved before."""

        async def main():
            self.shop.turn = asyncio.current_task()
            return await work

        self.events.append(event)
        refusals = () if self.ids == "distinct" else self.driver.refusals
        with suppress(asyncio.CancelledError, *refusals):
            self.saved = asyncio.run(main())

    def _entries(self, state=None):
        entries = self.driver.guard.approvals.list(all=True, run_id=self.shop.run_id)
        return [entry for entry in entries if state in (None, entry.state)]


@contextmanager
def stalled(failing):
    """Fails the transactions with these numbers at once, as a stall would after some seconds."""
    numbers, transaction = itertools.count(), Database.transaction

    def maybe(database, *locks, **options):
        if next(numbers) in failing:
            raise lusser.LedgerError("The ledger did not answer in time.")
        return transaction(database, *locks, **options)

    with patch.object(Database, "transaction", maybe):
        yield


def _call(entry):
    return Call(entry.tool, entry.arguments["order"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "module", "name"),
    [
        pytest.param("langchain", "over_langchain", "Driver", id="langchain"),
        pytest.param("langchain", "over_langchain", "GraphDriver", id="langgraph"),
        pytest.param("pydantic_ai", "over_pydantic_ai", "Driver", id="pydantic_ai"),
        pytest.param("agents", "over_openai_agents", "Driver", id="openai_agents"),
    ],
)
def test_the_guard_keeps_its_promises(package, module, name, monkeypatch):
    pytest.importorskip(package)
    if retries := sys.modules.get("lusser.ledger.retries"):
        monkeypatch.setattr(retries, "INTERVAL_SECONDS", 0.05)
    driver = getattr(importlib.import_module(f"{__package__}.{module}"), name)

    played = [Conversation(driver, seed).play() for seed in range(HISTORIES)]

    failed_steps = History().sql(
        "select run_id, tool, arguments->>'order' as order_name from steps "
        "where status = 'failed' and run_id in (select run_id from runs where flagged)"
    )
    signs = {tuple(row.values()) for row in failed_steps.to_pylist()}
    for talk in played:
        for call in talk.approved_without_effect():
            if (talk.shop.run_id, *call) not in signs:
                talk.broken.setdefault("an approved call was lost without a sign", call)
    if broken := [talk for talk in played if talk.broken]:
        counts = dict(Counter(promise for talk in broken for promise in talk.broken))
        shortest = min(broken, key=lambda talk: len(talk.events))
        told = [f"Of {HISTORIES} histories: {counts}", f"The shortest: {shortest.broken}"]
        pytest.fail("\n".join([*told, *shortest.events]), pytrace=False)
    # A guard that ran nothing, or histories that lost nothing, would pass without being tested.
    assert any(talk.shop.effects[call] for talk in played for call in talk.yeses)
    assert any(talk.approved_without_effect() for talk in played)
    assert any(talk.stalls for talk in played)
