import pytest

import lusser
from lusser import redaction
from lusser_collector.common.records import Verdict
from tests.collector.store.homes import archive, files_with, prune, put, refunder, run, traces
from tests.collector.store.traces import (
    agent,
    chat,
    everything,
    rows,
    span,
    tool,
    trace_id,
)

SAID = "zebra-quilt-marmalade"


@pytest.fixture(params=["stored", "archived"])
def settle(request, store):
    return lambda: request.param == "archived" and archive(store, 0)


def test_a_users_text_is_gone_from_every_file(store, home, settle):
    @lusser.tool(irreversible=True, needs_approval=False)
    def send_note(text: str) -> str:
        """Send a note to the customer. Use it to confirm what was done for them."""
        return f"sent {text}"

    executor = lusser.Executor([send_note])
    for user, text in [("ann@example.com", SAID), ("bob@example.com", "plain")]:
        with executor.run("support", principal=user, input=text) as started:
            started.call("send_note", {"text": text})
            started.finish(success=True)
        store.drain_spool()
        store.judge([Verdict(started.run_id, True, note=text)])
    settle()
    assert len(files_with(home, SAID)) >= 2

    tally = prune(store, users=["ann@example.com"])

    assert (tally["removed_runs"], tally["ledger_forgotten"], tally["unmatched"]) == (1, 1, [])
    assert files_with(home, SAID) == files_with(home, "ann@example.com") == []
    assert rows(store, "select input, total_steps from runs") == [("plain", 1)]


def test_an_address_is_erased_in_any_letter_case(store):
    typed = "ANN@example.com"
    as_released = redaction.current().identifier(typed)
    for number, user in enumerate(["Ann@Example.com", as_released, "bob@example.com"], 1):
        put(store, [agent(1, None, 0, {"user.id": user}, trace=number)])
    with lusser.Executor([]).run("support", principal="ann@EXAMPLE.com"):
        pass
    store.drain_spool()

    tally = prune(store, users=[typed])

    assert (tally["removed_runs"], tally["unmatched"]) == (3, [])
    assert rows(store, "select run_id from runs") == [(trace_id(3),)]


def test_a_live_claim_is_never_pruned(store):
    attempt, paid = refunder()
    attempt()
    assert prune(store, users=["ann"])["ledger_kept"] == 1
    assert prune(store, 0)["ledger_forgotten"] == 0
    assert attempt().replayed and paid == ["A"]


@pytest.mark.slow
def test_one_run_goes_and_the_others_are_untouched(store, settle):
    put(store, run(1), run(2))
    others = everything(store)
    put(
        store,
        run(3),
        run(4, more={"lusser.run.id": "it's"}),
        run(5, more={"lusser.run.id": "it's"}),
    )
    store.judge([Verdict(trace_id(4), False), Verdict(trace_id(3), True)])
    settle()

    assert prune(store, runs=["it's"], dry_run=True)["removed_runs"] == 1
    tally = prune(store, runs=["it's", trace_id(3), "unknown"])

    assert (tally["removed_runs"], tally["unmatched"]) == (2, ["unknown"])
    assert everything(store) == others
    store.deriver.rebuild()
    assert everything(store) == others


def test_of_a_shared_trace_only_the_users_spans_go(store, home, settle):
    ann, bob = ({"lusser.run.id": name, "user.id": name} for name in ("ann", "bob"))
    put(store, [agent(1, None, 0, ann), tool(2, 1, 1, result=SAID)])
    put(store, [agent(3, None, 0, bob), tool(4, 3, 1)])
    settle()

    prune(store, users=["ann"])

    assert rows(store, "select run_id, total_steps from runs") == [("bob", 1)]
    assert rows(store, "select count(*) from spans") == [(2,)]
    assert files_with(home, SAID) == []


def test_traces_that_repeat_the_users_model_call_or_name_the_user_go_too(store, settle):
    answer = {"gen_ai.response.id": "answer-1"}
    put(store, [agent(1, None, 0, {"user.id": "ann"}), chat(2, 1, 1, more=answer)])
    put(store, [chat(1, None, 1, more=answer, trace=2, scope="another")])
    put(store, [span(1, None, 0, {"user.id": "ann"}, trace=3)], [span(1, None, 0, trace=4)])
    assert traces(store, "runs") == [1]
    settle()

    prune(store, users=["ann"])

    assert traces(store) == [4]


@pytest.mark.slow
def test_an_earlier_copy_under_another_id_goes_too(store, home):
    put(store, [tool(2, 1, 0, result=SAID)], run(2, user="bob"))
    archive(store, 0)
    put(store, [agent(1, None, 0, {"lusser.run.id": "late", "user.id": "ann"})])
    archive(store, 0)

    prune(store, users=["ann"])

    assert traces(store, "runs") == [2]
    assert files_with(home, SAID) == []
