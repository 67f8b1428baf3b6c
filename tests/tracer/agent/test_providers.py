"""What each provider's API does in its own way, through the real clients."""

import json
import re

import pytest
from genai_prices import calc_price, extract_usage

import lusser
from lusser import testing
from lusser.agent import Agent, Model, ModelError
from lusser.errors import UsageError
from tests.tracer.agent.test_clients import anthropic, model_at, openai
from tests.tracer.integrations.model_server import ModelServer, Reply, calls, cut_off, fails, says
from tests.tracer.stored import rows

httpx2 = pytest.importorskip("httpx2", reason="needs the clients' HTTP library")
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "abc"}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "x"}}


def anthropic_says(stop_reason, *content):
    return Reply(overrides={"content": [*content], "stop_reason": stop_reason})


def text(words):
    return {"type": "text", "text": words}


def use(id, **arguments):
    return {"type": "tool_use", "id": id, "name": "get_order", "input": arguments}


def ask_anthropic(server, shop, **options):
    model = model_at(server.origin, anthropic.Anthropic, **options)
    return Agent("support", model, shop.tools).run("Help.")


def test_an_empty_end_of_turn_is_asked_to_continue(shop):
    script = [calls("get_order", order_id=7), anthropic_says("end_turn"), says("Shipped.")]
    with ModelServer(script) as server:
        result = ask_anthropic(server, shop)

    assert (result.output, shop.ran) == ("Shipped.", [("get_order", 7)])
    assert server.requests[2]["messages"][-1]["content"][-1] == text("Please continue.")
    assert "Please continue." not in json.dumps(server.requests[:2])


@pytest.mark.parametrize(
    ("reply", "kind", "advice", "requests"),
    [
        (anthropic_says("end_turn"), "empty", "instructions", 2),
        (anthropic_says("model_context_window_exceeded", text("It")), "context_length", "less", 1),
        (anthropic_says("model_context_window_exceeded", use("t")), "context_length", "less", 1),
        (anthropic_says("pause_turn", SEARCH), "cut_off", "smaller task", 11),
    ],
)
def test_a_request_that_cannot_succeed_is_not_repeated(shop, reply, kind, advice, requests):
    with ModelServer([reply] * 20) as server, pytest.raises(ModelError, match=advice) as raised:
        ask_anthropic(server, shop)

    assert (raised.value.kind, shop.ran) == (kind, [])
    assert raised.value.run_id
    assert len({*map(json.dumps, server.requests)}) == len(server.requests) == requests


def test_a_paused_turn_is_sent_back_as_it_is(shop):
    paused = [text("Searching."), SEARCH]
    with ModelServer([anthropic_says("pause_turn", *paused), says("Found.")]) as server:
        assert ask_anthropic(server, shop).output == "Found."

    assert server.requests[1]["messages"][1:] == [{"role": "assistant", "content": paused}]
    assert rows("select count(*) from model_calls") == [(2,)]


def test_blocks_go_back_in_order_and_a_failed_result_is_marked(shop):
    blocks = [THOUGHT, text("First."), use("t1", order_id=7), THOUGHT, use("t2", order_id="x")]
    with ModelServer([anthropic_says("tool_use", *blocks), says("Done.")]) as server:
        ask_anthropic(server, shop)

    _, answer, results = server.requests[1]["messages"]
    assert answer["content"] == blocks
    assert [result.get("is_error") for result in results["content"]] == [None, True]


@pytest.mark.parametrize("client", [anthropic.Anthropic, anthropic.AsyncAnthropic])
def test_a_long_answer_is_streamed(way, shop, client):
    with ModelServer([calls("get_order", order_id=7), says("Shipped.")]) as server:
        model = model_at(server.origin, client, max_tokens=32000)
        result = way.run(Agent("support", model, shop.tools))

    assert (result.output, shop.ran) == ("Shipped.", [("get_order", 7)])
    assert [(it["stream"], it["max_tokens"]) for it in server.requests] == [(True, 32000)] * 2
    assert rows("select input_tokens, output_tokens from runs") == [(200, 40)]


def test_no_call_runs_from_a_stream_that_ended_early(shop):
    script = [anthropic_says(None, use("t1", order_id=7)), says("Done.")]
    with ModelServer(script) as server, testing.fake_clock():
        assert ask_anthropic(server, shop, max_tokens=32000).output == "Done."
    assert shop.ran == []


@pytest.mark.parametrize("client", [openai.OpenAI, openai.AsyncOpenAI])
def test_the_responses_api_gets_its_reasoning_back(way, shop, client):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"}
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "get_order"}
    call["arguments"] = '{"order_id": 7}'
    script = [
        Reply(overrides={"output": [reasoning, call]}),
        cut_off(calls("get_order", order_id=1)),
        says("Shipped."),
    ]
    with ModelServer(script) as server:
        model = model_at(server.origin, client, api="responses")
        result = way.run(Agent("support", model, shop.tools, instructions="Be brief."))

    assert (result.output, shop.ran) == ("Shipped.", [("get_order", 7)])
    request = server.requests[1]
    assert request["input"][0] == {"role": "system", "content": "Be brief."}
    assert request["input"][2:] == [
        reasoning,
        call,
        {"type": "function_call_output", "call_id": "c1", "output": "Order 7 has shipped."},
    ]
    assert (request["store"], request["tools"][0]["strict"]) == (False, False)
    assert rows("select input_tokens, cost_usd > 0 from runs") == [(300, True)]


REFUSAL = fails(400, "Function tools with reasoning_effort are not supported. Use /v1/responses.")


def test_a_model_moves_to_the_responses_api_when_the_server_asks(shop):
    with ModelServer([REFUSAL, calls("get_order", order_id=7), says("Shipped.")]) as server:
        model = model_at(server.origin, openai.OpenAI, reasoning_effort="low", max_tokens=50)
        assert Agent("support", model, shop.tools).run("Help.").output == "Shipped."

    assert ["input" in request for request in server.requests] == [False, True, True]
    last = server.requests[-1]
    assert (last["reasoning"], last["max_output_tokens"]) == ({"effort": "low"}, 50)


def test_a_chosen_api_is_kept():
    with ModelServer([REFUSAL] * 2) as server, pytest.raises(ModelError, match="bad_request"):
        Agent("support", model_at(server.origin, openai.OpenAI, api="chat")).run("Help.")
    assert len(server.requests) == 1
    with pytest.raises(UsageError, match="chat or responses"):
        model_at(server.origin, openai.OpenAI, api="assistants")


@pytest.mark.parametrize(
    ("client", "options"),
    [(openai.OpenAI, {}), (openai.OpenAI, {"api": "responses"}), (anthropic.Anthropic, {})],
)
def test_a_tool_with_a_dotted_name_is_offered_and_called(client, options):
    @lusser.tool(name="admin.tools.list", sensitive=["code"])
    def list_tools(code: str) -> str:
        """List the tools that an administrator has."""
        return "none"

    def call_it(request):
        offered = request["tools"][0]
        return calls(offered.get("function", offered)["name"], code="open-sesame")

    script = [call_it, calls("admin.tools.list", code="x1"), says("Done.")]
    with ModelServer(script) as server, testing.capture() as seen:
        model = model_at(server.origin, client, **options)
        result = Agent("admin", model, [list_tools], confidence="stated").run("Help.")

    assert [(step.tool, step.ok) for step in result.steps] == [("admin.tools.list", True)] * 2
    assert not re.search(r'"name": "[^"]*\.', server.seen())
    assert "open-sesame" not in repr([dict(span.attributes) for span in seen.spans])


ANTHROPIC_USAGE = {
    "input_tokens": 10,
    "output_tokens": 20,
    "cache_read_input_tokens": 5000,
    "cache_creation_input_tokens": 100_000,
    "cache_creation": {"ephemeral_5m_input_tokens": 30_000, "ephemeral_1h_input_tokens": 70_000},
}
CACHED = {"cached_tokens": 5000, "cache_write_tokens": 90_000}
CHAT_USAGE = {"prompt_tokens": 100_000, "completion_tokens": 20}
ANSWER = {  # It has the fields of all three APIs.
    "content": [text("Done.")],
    "choices": [{"message": {"content": "Done."}}],
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "Done."}]}],
}


@pytest.mark.parametrize(
    ("client", "given", "name", "provider", "flavor", "usage"),
    [
        (anthropic.Anthropic, {}, "claude-haiku-4-5", "anthropic", "default", ANTHROPIC_USAGE),
        (
            *(anthropic.AnthropicBedrock, {"aws_region": "us-east-1"}),
            *("us.anthropic.claude-haiku-4-5-20251001-v1:0", "aws", "anthropic", ANTHROPIC_USAGE),
        ),
        (
            *(openai.OpenAI, {}, "gpt-5.6-sol", "openai", "chat"),
            CHAT_USAGE | {"prompt_tokens_details": CACHED},
        ),
        (
            *(openai.OpenAI, {}, "gpt-5.6-sol", "openai", "responses"),
            {"input_tokens": 100_000, "output_tokens": 20, "input_tokens_details": CACHED},
        ),
        (
            *(openai.OpenAI, {"base_url": "https://api.groq.com/openai/v1"}),
            *("llama-3.3-70b-versatile", "groq", "default", CHAT_USAGE),
        ),
    ],
    ids=["anthropic", "bedrock", "chat", "responses", "groq"],
)
def test_a_call_costs_what_genai_prices_says(client, given, name, provider, flavor, usage):
    body = ANSWER | {"model": name, "usage": usage}
    no_network = httpx2.Client(
        transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=body))
    )
    options = {"api": "responses"} if flavor == "responses" else {}
    agent = Agent(
        "support", Model(client(api_key="none", http_client=no_network, **given), name, **options)
    )
    counts = extract_usage(body, provider_id=provider, api_flavor=flavor).usage
    cost = float(calc_price(counts, name, provider_id=provider).total_price)

    assert agent.run("Help.", budget=lusser.Budget(max_cost_usd=cost * 1.001)).status == "completed"
    assert rows("select cost_usd from runs") == [(pytest.approx(cost),)]
    assert agent.run("Help.", budget=lusser.Budget(max_cost_usd=cost * 0.999)).status == "stopped"
