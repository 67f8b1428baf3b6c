import math

import pytest

import lusser
from lusser.agent import Agent, Reply, ToolCall
from tests.tracer.agent.helpers import Script, call, together
from tests.tracer.stored import rows


def confidences(shop, source, *answers, **options):
    agent = Agent("support", Script(*answers, "Done."), shop.tools, confidence=source, **options)
    return [step.confidence for step in agent.run("Help.").steps]


def test_a_stated_confidence_is_asked_for_and_removed(shop):
    model = Script(call("get_order", order_id=7, confidence=0.4), "Done.")
    Agent("support", model, shop.tools, confidence="stated").run("Help.")

    assert model.offered[0]["get_order"]["parameters"]["required"] == ["order_id", "confidence"]
    assert "confidence" not in shop.get_order.schema["properties"]
    assert rows("select arguments, status, confidence, confidence_source, flags from steps") == [
        ('{"order_id":7}', "ok", 0.4, "stated", ["low_confidence"])
    ]


@pytest.mark.parametrize(
    ("said", "taken"),
    [("0.8", 0.8), (0, 0), (1, 1), *((odd, None) for odd in (85, "high", True, None, [], 10**400))],
    ids=lambda value: repr(value)[:8],
)
def test_what_is_not_a_probability_is_unknown(shop, said, taken):
    assert confidences(shop, "stated", call("get_order", order_id=7, confidence=said)) == [taken]
    assert shop.ran == [("get_order", 7)]


def test_a_tool_keeps_its_own_argument_of_that_name():
    def forecast(confidence: int) -> int:
        """Forecast sales at a confidence level."""
        return confidence

    model = Script(call("forecast", confidence=95, call_confidence=0.9), "Done.")
    (step,) = Agent("sales", model, [forecast], confidence="stated").run("Help.").steps
    assert (step.value, step.confidence) == (95, 0.9)


def test_only_the_tokens_of_each_name_and_arguments_count(shop):
    odds = [
        ("Maybe get_order? ", 0.1),
        *[('{"name": "', 0.1), ("get_", 0.9), ("order", 1), ('", "arguments": ', 0.1)],
        *[('{"order_id":  ', 1), ("7", 0.5), ("}}", 1)],
        *[('\n{"arguments": ', 0.1), ('{"order_id": 8}', 0.8), (', "name": "get_order"}', 0.5)],
    ]
    calls = [ToolCall("get_order", '{"order_id":7}'), call("get_order", order_id=8)]
    reply = Reply(calls=calls, logprobs=[(token, math.log(p)) for token, p in odds])
    assert confidences(shop, "logprobs", reply) == pytest.approx([0.45, 0.4])
    assert set(rows("select confidence_source from steps")) == {("logprobs",)}


def test_broken_arguments_have_a_probability_too(shop):
    reply = together(ToolCall("get_order", "{oops"), logprobs=[("get_order", 0), ("{oops", -1)])
    assert confidences(shop, "logprobs", reply) == pytest.approx([math.exp(-1)])


@pytest.mark.parametrize("logprobs", [None, [("I will call get_order.", -0.1)]])
def test_without_the_calls_tokens_confidence_is_null(shop, logprobs):
    confidences(shop, "logprobs", together(call("get_order", order_id=7), logprobs=logprobs))
    assert rows("select confidence, confidence_source, flags from steps") == [(None, None, [])]


def test_agreement_is_the_share_of_samples_with_the_same_call(shop):
    seven, eight = call("get_order", order_id=7), call("get_order", order_id=8)
    samples = [
        together(seven, eight),
        ToolCall("get_order", '{ "order_id": 7.0 }'),
        together(seven, cut_off=True),
        "I would not.",
    ]
    assert confidences(shop, "agreement", *samples, samples=4) == [0.5, 0.25]
    assert shop.ran == [("get_order", 7), ("get_order", 8)]
    assert rows("select count(*) from model_calls") == [(5,)]


def test_a_function_sees_the_call_and_can_send_it_for_approval(way):
    @lusser.tool(approve_low_confidence=True)
    def ship(order_id: int) -> str:
        """Send one order on its way."""
        return "Shipped."

    async def mentioned(call, messages):
        return float(str(call.arguments.pop("order_id")) in messages[0]["content"])

    model = Script(together(call("ship", order_id=7), call("ship", order_id=8)))
    way.run(Agent("support", model, [ship], confidence=mentioned), "Ship order 7.")
    assert rows("select status, confidence, confidence_source from steps order by step") == [
        ("ok", 1, "function"),
        ("waiting", 0, "function"),
    ]


def test_nothing_runs_when_the_function_gives_nonsense(shop):
    with pytest.raises(lusser.LusserError, match="from 0 to 1"):
        confidences(shop, lambda *_: 7, call("get_order", order_id=7))
    assert shop.ran == []
