import pytest

import lusser
from lusser.agent import Agent, Reply, ToolCall
from lusser.errors import UsageError
from lusser.ledger import open_ledger

INVENTED = ["invented_identifier"]
ANSWERS = {
    "ann": {"orders": ["B-2002"]},
    "C-3003": {"order": "C-3003", "total": 30},
    "Z-0001": "Order Z-0001 was not found.",
    "Z-0002": {"order": "Z-0002", "found": False},
}


@pytest.fixture
def tools(paid, captured):
    def find(query: str):
        """Look up a customer or an order."""
        if query not in ANSWERS:
            raise lusser.ToolFailure(f"Check {query}.")
        return ANSWERS[query]

    @lusser.tool(approve_low_confidence=True)
    def refund(order: str):
        """Give the money for one order back."""
        paid.append(order)

    return [find, refund]


@pytest.fixture
def executor(tools):
    return lambda: lusser.Executor(tools, confidence="evidence")


def waits(run, *orders):
    return [run.call("refund", {"order": order}).status == "waiting" for order in orders]


def test_an_invented_order_waits_and_says_why(executor, style, paid, captured):
    with executor().run("shop", input="Refund a-1001, please.") as run:
        named = style.call(run, "refund", {"order": "A-1001"})
        style.call(run, "find", {"query": "ann"})
        found, invented = (style.call(run, "refund", {"order": it}) for it in ("B-2002", "Z-9999"))

    assert (paid, named.signals) == (["A-1001", "B-2002"], ["acted_before_looking"])
    assert (found.confidence, found.signals) == (1, [])
    assert (invented.confidence, invented.signals) == (0.2, INVENTED)
    assert "never given" in lusser.Approvals().approve(invented.approval_id, by="bo").note

    resumed = style.resume(executor(), invented.approval_id)

    assert (resumed.ok, resumed.confidence, resumed.signals) == (True, 0.2, INVENTED)
    recorded = [span.attributes.get("lusser.confidence_signals", ()) for span in captured.spans]
    assert [*map(list, recorded)].count(INVENTED) == 2


def test_a_result_that_only_repeats_a_guess_is_no_source(executor):
    guesses = ["Z-0001", "Z-0002", "Z-0003", "C-3003"]
    with executor().run("shop", input="Refund my order.") as run:
        for guess in guesses:
            run.call("find", {"query": guess})

        assert waits(run, *guesses) == [True, True, True, False]


def test_a_resumed_run_knows_what_it_was_told_and_keeps_no_text(executor):
    with executor().run("shop", input="Refund A-1001.") as run:
        run.call("find", {"query": "ann"})
        run.record("search", {"q": "tea"}, ["#445566"])
        assert waits(run, "Z-9999") == [True]

    with executor().run("shop", run_id=run.run_id) as run:
        assert waits(run, "A-1001", "B-2002", "#445566", "Y-8888") == [False, False, False, True]

    with (ledger := open_ledger()).transaction():
        assert "b-2002" not in str(ledger.rows("select * from lusser_runs")).lower()


@pytest.mark.parametrize("given_as", ["input", "messages"])
def test_earlier_turns_count_but_not_the_agents_own_words(executor, given_as):
    history = [
        {"role": "user", "content": "I bought A-1001."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "find"}]},
        {"role": "user", "content": [{"type": "tool_result", "id": "1", "content": "B-2002"}]},
        {"role": "assistant", "content": "And Z-9999?"},
        {"role": "user", "content": "Refund them all."},
    ]
    with executor().run("shop", input=history if given_as == "input" else None) as run:
        run.record_model("m", messages=history if given_as == "messages" else None)

        assert waits(run, "A-1001", "B-2002", "Z-9999") == [False, False, True]


def test_without_the_request_there_is_a_warning_and_no_confidence(executor):
    with executor().run("shop") as run, pytest.warns(lusser.ToolDesignWarning, match="`input`"):
        assert run.call("refund", {"order": "Z-9999"}).confidence is None


def test_evidence_is_opt_in_and_yields_to_a_given_confidence(tools, executor):
    with lusser.Executor(tools).run("shop", input="Hello.") as run:
        off = run.call("refund", {"order": "Z-9999"})
    with executor().run("shop", input="Hello.") as run:
        given = run.call("refund", {"order": "Z-9999"}, confidence=0.9)

    assert [(it.ok, it.confidence, it.signals) for it in (off, given)] == [
        (True, None, []),
        (True, 0.9, []),
    ]


def test_an_executor_takes_no_source_that_needs_a_model():
    with pytest.raises(UsageError, match="an Agent or a Guard"):
        lusser.Executor(confidence="stated")


def test_a_request_to_a_sub_agent_is_no_source(tools, paid):
    def scripted(*calls):
        replies = iter([Reply(calls=[call]) for call in calls])
        return lambda *_, **__: next(replies)

    refunds = (ToolCall("refund", {"order": order}) for order in ("A-1001", "Z-9999"))
    billing = Agent("billing", scripted(*refunds), tools, confidence="evidence")
    request = ToolCall("billing", {"request": "Refund A-1001 and Z-9999."})
    front = Agent("front", scripted(request), [billing.as_tool("Makes refunds for customers.")])

    assert (front.run("Refund A-1001.").status, paid) == ("waiting", ["A-1001"])
