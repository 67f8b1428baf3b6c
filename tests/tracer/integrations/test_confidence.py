"""Each source of confidence, in each framework and in Lusser's own loop, over the real clients."""

import importlib
import json
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

import lusser
from lusser.errors import UsageError
from tests.tracer.integrations.model_server import ModelServer, calls, says, together
from tests.tracer.stored import rows

RULES = {"issue_refund": {"approve_low_confidence": True}}
FRAMEWORKS = ["pydantic_ai", "langchain", "openai_agents"]
INVENTED = "A change used an identifier that the agent was never given."
FIND = calls("find_orders", customer="ann")


def shop(paid):
    def find_orders(customer: str) -> str:
        """List the orders of one customer."""
        return '["B-2002"]' if customer == "ann" else f"There is no customer {customer}."

    def issue_refund(order_id: str) -> str:
        """Pay money back for one order."""
        paid.append(order_id)
        return "refunded"

    return [find_orders, issue_refund]


def refund(order_id, **more):
    return calls("issue_refund", order_id=order_id, **more)


def module_of(name):
    return importlib.import_module(f"{__package__}.test_{name}")


def build(name, server, paid, **settings):
    """An agent as a new process would make it."""
    driver = module_of(name).Driver
    if name == "runtime":
        return driver(server, shop(paid), RULES, client=partial(_openai), **settings)
    return driver(server, shop(paid), RULES, **settings)


def _openai(**settings):
    return pytest.importorskip("openai").OpenAI(**settings)


def refunds():
    return rows(
        "select status, confidence, confidence_source from steps "
        "where tool = 'issue_refund' order by started_at"
    )


@pytest.fixture
def world():
    with ModelServer() as server:
        paid = []

        def agent(name, *script, **settings):
            server.script += script
            return build(name, server, paid, **settings)

        yield SimpleNamespace(server=server, paid=paid, agent=agent)


@pytest.mark.parametrize("name", [*FRAMEWORKS, "runtime"])
@pytest.mark.parametrize("approved", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_only_the_refund_of_an_invented_order_waits(world, name, approved):
    steps = []
    agent = partial(world.agent, name, confidence="evidence", on_step=steps.append)

    paused = agent(refund("A-1001"), FIND, refund("Z-9999")).ask("Refund A-1001, and Ann's order.")

    (request,) = lusser.Approvals().list()
    assert (world.paid, request.confidence, request.note) == (["A-1001"], 0.2, INVENTED)
    assert (steps[-1].status, steps[-1].signals) == ("waiting", ["invented_identifier"])

    again = agent(refund("B-2002"), refund("Y-8888")).resume(paused, approved, run_id=paused.run_id)

    assert again.paused
    assert world.paid == ["A-1001", *["Z-9999"] * approved, "B-2002"]
    assert (steps[-3].confidence, steps[-3].signals) == (0.2, ["invented_identifier"])
    assert rows("select confidence, confidence_source from steps where step > 2 order by step") == [
        (confidence, "evidence") for confidence in (0.2, 1, 0.2)
    ]


def _resume(name, url, paused):
    paid = []
    agent = build(name, SimpleNamespace(url=url), paid, confidence="evidence")
    return bool(agent.resume(paused, True, run_id=paused.run_id).paused), paid


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FRAMEWORKS, "runtime"])
def test_what_the_agent_was_told_counts_in_another_process(world, name):
    later = [refund("A-1001"), refund("B-2002"), refund("Y-8888")]
    paused = world.agent(name, FIND, refund("Z-9999"), *later, confidence="evidence").ask("A-1001")

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as elsewhere:
        ending = elsewhere.submit(_resume, name, world.server.url, paused).result()

    assert ending == (True, ["Z-9999", "A-1001", "B-2002"])


@pytest.mark.parametrize("name", [*FRAMEWORKS, "runtime"])
def test_earlier_turns_count_but_not_the_agents_own_words(world, name):
    guess = calls("find_orders", customer="Z-9999")
    script = [together(FIND, guess), says("Is it Z-9999?"), *map(refund, ["A-1001", "B-2002"])]
    driver = world.agent(name, *script, refund("Z-9999"), confidence="evidence")
    agent, first, second = driver.agent, "I am Ann, and bought A-1001.", "Refund them all."

    if name == "runtime":
        agent.run(second, history=agent.run(first).messages)
    elif name == "langchain":  # Its checkpoint has the history.
        driver.ask(first)
        driver.ask(second)
    elif name == "pydantic_ai":
        with driver.guard.run("support"):
            history = agent.run_sync(first).all_messages()
        with driver.guard.run("support"):
            agent.run_sync(second, message_history=history)
    else:
        with driver.guard.run("support"):
            history = pytest.importorskip("agents").Runner.run_sync(agent, first).to_input_list()
        driver.ask([*history, {"role": "user", "content": second}])

    assert world.paid == ["A-1001", "B-2002"]
    assert [it.arguments for it in lusser.Approvals().list()] == [{"order_id": "Z-9999"}]


@pytest.mark.parametrize("name", FRAMEWORKS)
@pytest.mark.parametrize("entry", ["sync", pytest.param("stream", marks=pytest.mark.slow)])
@pytest.mark.parametrize("approved", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_stated_confidence_is_asked_for_and_never_reaches_the_tool(world, name, entry, approved):
    agent = partial(world.agent, name, confidence="stated", confidence_threshold=0.5, entry=entry)
    script = [refund("A", confidence=0.6), refund("B"), refund("C", confidence=0.4), says("Done.")]

    paused = agent(*script).ask("Refund all three.")
    agent().resume(paused, approved, run_id=paused.run_id)

    assert world.paid == ["A", "B", *["C"] * approved]
    last = ("ok" if approved else "failed", 0.4, "stated")
    assert refunds() == [("ok", 0.6, "stated"), ("ok", None, None), last]
    request = world.server.requests[-1]
    offered = [tool.get("function", tool)["parameters"] for tool in request["tools"]]
    assert all("confidence" in schema["required"] for schema in offered)
    assert '\\"confidence\\":0.6' in json.dumps(request).replace(" ", "")


def spelled(order_id, probability):
    tokens = ["issue_refund", '{"order_id": "', order_id, '"}']
    odds = [0, 0, math.log(probability), 0]
    return replace(refund(order_id), logprobs=tuple(zip(tokens, odds, strict=True)))


@pytest.mark.parametrize("name", ["pydantic_ai", "langchain"])
@pytest.mark.parametrize("entry", ["sync", pytest.param("stream", marks=pytest.mark.slow)])
def test_log_probabilities(world, name, entry):
    agent = partial(world.agent, name, confidence="logprobs", entry=entry)

    paused = agent(spelled("A", 0.9), spelled("B", 0.3), says("Done.")).ask("Refund both.")
    assert world.paid == ["A"]
    agent().resume(paused, True, run_id=paused.run_id)

    assert refunds() == [("ok", pytest.approx(odds), "logprobs") for odds in (0.9, 0.3)]


@pytest.mark.parametrize("name", ["pydantic_ai", "langchain"])
def test_a_model_without_log_probabilities_draws_a_warning(world, name):
    with pytest.warns(lusser.ToolDesignWarning, match="gave no log-probabilities"):
        world.agent(name, refund("A"), says("Done."), confidence="logprobs").ask("Refund A.")

    assert refunds() == [("ok", None, None)]


@pytest.mark.parametrize(
    ("name", "source", "told"),
    [
        ("openai_agents", "logprobs", "drops the log-probabilities"),
        ("langchain", "agreement", "no confidence source 'agreement'"),
        ("pydantic_ai", 0.9, "no confidence source 0.9"),
    ],
)
def test_a_source_that_cannot_work_is_refused(world, name, source, told):
    with pytest.raises(UsageError, match=told):
        world.agent(name, confidence=source)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_function_is_asked_once_for_each_call_with_chat_messages(world, name):
    asked = []

    def judge(call, messages):
        asked.append((call.name, call.arguments, messages))
        return 0.1 if call.name == "issue_refund" else None

    agent = partial(world.agent, name, confidence=judge)
    paused = agent(FIND, refund("A"), says("Done.")).ask("Refund Ann.")
    agent().resume(paused, True, run_id=paused.run_id)

    _, (tool, arguments, (user, said, result)) = asked
    assert (tool, arguments) == ("issue_refund", {"order_id": "A"})
    assert user == {"role": "user", "content": "Refund Ann."}
    (call,) = said["tool_calls"]
    assert result == {"role": "tool", "tool_call_id": call["id"], "content": '["B-2002"]'}
    assert refunds() == [("ok", 0.1, "function")]


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_function_that_gives_no_probability_lets_nothing_run(world, name):
    with pytest.raises(UsageError, match="confidence"):
        world.agent(name, refund("A"), confidence=lambda *_: 7).ask("Refund A.")

    assert world.paid == []


def test_evidence_works_in_a_graph_of_ones_own():
    pytest.importorskip("langchain")
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    from lusser.integrations.langchain import Guard

    paid, guard = [], Guard(RULES, confidence="evidence")
    graph = StateGraph(MessagesState)
    graph.add_node("tools", ToolNode(shop(paid), wrap_tool_call=guard.wrap_tool_call))
    agent = graph.add_edge(START, "tools").compile(InMemorySaver())

    for order in ("A-1001", "Z-9999"):
        call = {"name": "issue_refund", "args": {"order_id": order}, "id": "1"}
        messages = [("user", "Refund A-1001."), AIMessage("", tool_calls=[call])]
        with guard.run("support"):
            state = agent.invoke({"messages": messages}, {"configurable": {"thread_id": order}})

    assert paid == ["A-1001"]
    assert "invented_identifier" in state["__interrupt__"][0].value["signals"]


def test_a_request_to_an_agent_that_is_a_tool_is_no_source(world):
    sdk = module_of("openai_agents")
    billing = sdk.agent_of(world.server, "billing", shop(world.paid))
    front = sdk.agent_of(world.server, "front", tools=[billing.as_tool("billing", "Refunds.")])
    script = [calls("billing", input="A-1001 and Z-9999."), refund("A-1001"), refund("Z-9999")]

    ending = world.agent("openai_agents", *script, agent=front, confidence="evidence").ask("A-1001")

    assert (bool(ending.paused), world.paid) == (True, ["A-1001"])
