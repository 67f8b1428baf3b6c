"""The real clients, against a scripted server."""

import math
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from lusser import testing
from lusser.agent import Agent, Model, ModelError, anthropic_messages, openai_chat
from lusser.agent.replies import as_message
from tests.tracer.agent.helpers import KEY, stored
from tests.tracer.integrations.model_server import MODEL, ModelServer, calls, cut_off, fails, says
from tests.tracer.stored import rows

openai = pytest.importorskip("openai", reason="needs the openai package")
anthropic = pytest.importorskip("anthropic", reason="needs the anthropic package")
SYNC = [openai.OpenAI, anthropic.Anthropic]
each_api = pytest.mark.parametrize("client", SYNC)


def model_at(origin, client, **options):
    url = origin if "Anthropic" in client.__name__ else f"{origin}/v1"
    return Model(client(base_url=url, api_key="none"), MODEL, **options)


@pytest.mark.parametrize("client", [*SYNC, openai.AsyncOpenAI, anthropic.AsyncAnthropic])
def test_any_client_works_either_way(way, shop, client):
    script = [
        calls("get_order", '{"order_id": '),
        cut_off(calls("get_order", order_id=1)),
        calls("get_order", order_id=7),
        says("Shipped."),
    ]
    with ModelServer(script) as server:
        model = model_at(server.origin, client, max_tokens=50)
        result = way.run(Agent("support", model, shop.tools, instructions="Be brief."))

    assert (result.output, shop.ran) == ("Shipped.", [("get_order", 7)])
    assert server.tool_results()[-1] == "Order 7 has shipped."
    assert (server.requests[0]["max_tokens"], server.seen().count("Be brief.")) == (50, 4)
    assert '{\\"order_id\\": "' not in server.seen()
    assert rows("select input_tokens, output_tokens, cost_usd > 0 from runs") == [(400, 80, True)]


@each_api
def test_passing_errors_are_retried_when_the_server_says(client):
    script = [fails(429, retry_after=20), fails(529), fails(408), says("Done.")]
    with ModelServer(script) as server, testing.capture() as seen, testing.fake_clock() as clock:
        assert Agent("support", model_at(server.origin, client)).run("Help.").output == "Done."
    kinds = [span.attributes.get("error.type") for span in seen.spans]
    assert kinds[:4] == ["rate_limit", "unavailable", "timeout", None]
    assert 20 < clock.elapsed < 30


@each_api
@pytest.mark.parametrize(
    ("failure", "kind", "requests"),
    [
        (fails(401, f"Incorrect API key: {KEY}"), "authentication", 1),
        (fails(429, code="insufficient_quota"), "quota", 1),
        (fails(400, "prompt is too long: 9 tokens > 8 maximum"), "context_length", 1),
        (fails(404), "bad_request", 1),
        (fails(429, retry_after=3600), "rate_limit", 1),
        (fails(500), "unavailable", 5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_that_lasts_is_raised_by_kind(client, failure, kind, requests):
    with ModelServer([failure] * 20) as server, testing.fake_clock():
        agent = Agent("support", model_at(server.origin, client))
        with pytest.raises(ModelError) as raised:
            agent.run("Help.")
    assert (raised.value.kind, len(server.requests)) == (kind, requests)
    assert "\n" not in str(raised.value)
    assert KEY not in str(raised.value) + stored()


@each_api
def test_a_server_that_is_down_is_a_connection_error(client):
    with socket.socket() as closed, testing.fake_clock():
        closed.bind(("127.0.0.1", 0))
        model = model_at(f"http://127.0.0.1:{closed.getsockname()[1]}", client)
        with pytest.raises(ModelError, match=r"\(connection"):
            Agent("support", model).run("Help.")


@pytest.mark.parametrize(("client", "sure"), [(SYNC[0], math.exp(-0.5)), (SYNC[1], None)])
def test_logprobs_are_used_where_the_api_has_them(shop, client, sure):
    tokens = (("<call>", -3), ("get_order", -0.2), ('{"order_id": 7}', -0.3))
    script = [replace(calls("get_order", order_id=7), logprobs=tokens), says("Done.")]
    with ModelServer(script) as server:
        agent = Agent("support", model_at(server.origin, client), shop.tools, confidence="logprobs")
        assert agent.run("Help.").steps[0].confidence == pytest.approx(sure)


def test_anthropics_cached_tokens_are_input_and_its_thoughts_go_back():
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "abc"}
    use = {"type": "tool_use", "id": "t1", "name": "look", "input": {}}
    usage = {"input_tokens": 5, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 5}
    reply = anthropic_messages.read({"content": [thought, use], "usage": usage})

    assert (reply.input_tokens, reply.cache_read_tokens, reply.output_tokens) == (100, 90, None)
    request = anthropic_messages.write([as_message(reply)], [], False)
    assert request["messages"] == [{"role": "assistant", "content": [thought, use]}]
    assert "thinking" not in repr(openai_chat.write([as_message(reply)], [], False))


@pytest.mark.parametrize("ending", ["length", "model_length", "abort", "error"])
def test_a_reply_that_a_compatible_server_broke_off_is_cut_off(ending):
    assert openai_chat.read({"choices": [{"finish_reason": ending}]}).cut_off


def test_an_answer_in_parts_is_its_text():
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Shipped."}]
    assert openai_chat.read({"choices": [{"message": {"content": parts}}]}).text == "Shipped."


def test_the_runtime_is_not_loaded_unasked_and_loads_no_client():
    program = (
        "import sys, lusser; assert 'lusser.agent' not in sys.modules; import lusser.agent; "
        "assert not {'openai', 'anthropic'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
