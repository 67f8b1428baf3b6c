import pytest

from lusser.rules.signals import SIGNALS, Evidence, call_signals, confidence_of, ending_signals

LOOK = ("get_order", {"order": "A123"}, '{"paid": 30}')
REFUND = ("refund", {"order": "a123", "amount": 30.0}, "ok")
REFUSED = ("refund", {"order": "A123"}, "Card not valid")

RUNS = {
    "invented_identifier": ([LOOK, ("refund", {"order": "B999"}, "ok")], ""),
    "guessed_identifier": ([("get_order", {"order": "B999"}, "{...}")], ""),
    "unsourced_value": ([LOOK, ("refund", {"amount": 45}, "ok")], ""),
    "acted_before_looking": ([("refund", {"order": "A123"}, "ok")], ""),
    "acted_on_nothing": ([("get_order", {}, "[]"), ("refund", {}, "ok")], ""),
    "repeated_change": ([LOOK, REFUND, REFUND], ""),
    "repeated_lookup": ([LOOK, LOOK], ""),
    "change_never_made": ([("get_user", {}, "Ann"), REFUSED, LOOK], ""),
    "ended_on_error": ([("get_order", {}, "Error: timed out")], ""),
    "no_calls": ([], ""),
    "gave_up": ([LOOK], "I couldn\u2019t do that."),
    "unbacked_claim": ([LOOK], "Your order has been refunded."),
    "unkept_promise": ([LOOK], "Let me refund that."),
    "invented_in_answer": ([LOOK, REFUND], "Your receipt is **R77812**."),
}


def signals(calls, answer, request="Refund order A123."):
    evidence, found = Evidence(), []
    evidence.hear("user", request)
    evidence.hear("assistant", "I will refund 45 for B999.")
    for tool, arguments, result in calls:
        call = evidence.check(tool, arguments, read_only=tool.startswith("get"))
        found += call_signals(call)
        evidence.record(call, result, failed=False)
        evidence.hear("tool", result)
    return [*found, *ending_signals(evidence, answer)]


@pytest.mark.parametrize("name", SIGNALS)
def test_each_signal_fires_alone(name):
    assert signals(*RUNS[name]) == [name]


def test_a_good_run_has_no_signal():
    calls = [LOOK, REFUND, LOOK]
    assert signals(calls, "Order A123 has been refunded. Let me know if you need more.") == []


def test_nothing_is_called_invented_without_the_request():
    assert signals(*RUNS["invented_identifier"], request="") == []


def test_each_signal_lowers_confidence():
    assert confidence_of([]) == 1
    assert confidence_of(["invented_identifier", "repeated_change"]) == pytest.approx(0.12)
