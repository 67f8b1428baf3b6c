"""A guard takes the thread, the input and the output from its framework."""

import asyncio

import pytest

from tests.tracer.integrations import test_langchain, test_openai_agents, test_pydantic_ai

# isort: split
import agents
from langchain.agents.structured_output import ToolStrategy
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel

import lusser
from lusser_cli.main import main
from tests.tracer.integrations.model_server import ModelServer, calls, says
from tests.tracer.integrations.suite import REFUND, RULES, shop
from tests.tracer.stored import rows

TURNS = "select conversation, input, output from runs order by started_at"


class Stock(BaseModel):
    count: int


def over_langchain(server, tools, rules, **settings):
    driver = test_langchain.Driver(server, tools, rules, **settings)
    return driver, lambda prompt, **options: driver.ask(prompt, **options)


def over_pydantic_ai(server, tools, rules, **settings):
    driver = test_pydantic_ai.Driver(server, tools, rules, **settings)
    return driver, lambda prompt, **options: driver._run(
        options, user_prompt=prompt, conversation_id="1"
    )


def over_openai_agents(server, tools, rules, **settings):
    driver = test_openai_agents.Driver(server, tools, rules, **settings)

    def ask(prompt, **options):
        with agents.trace("chat", group_id="1"):
            return driver.ask(prompt, **options)

    return driver, ask


@pytest.fixture(params=[over_langchain, over_pydantic_ai, over_openai_agents])
def over(request):
    return request.param


@pytest.mark.parametrize(("run_id", "entry"), [(None, "sync"), ("turn-1", "stream")])
def test_a_request_knows_its_thread_and_the_hint_names_it(over, run_id, entry, capsys):
    heard, effects = [], []
    with ModelServer([REFUND, says("Refunded.")]) as server:
        driver, ask = over(
            server,
            shop(effects),
            RULES,
            entry=entry,
            on_request=lambda new: heard.extend([new, lusser.Approvals().get(new.id)]),
        )
        paused = ask("Refund A-1.", run_id=run_id, principal="sam")
        assert [request.conversation for request in heard] == ["1", "1"]
        assert rows(TURNS) == [("1", "Refund A-1.", None)]

        assert main(["approve", heard[0].id, "--by", "bo"]) == 0
        assert capsys.readouterr().out.splitlines()[-1] == (
            "It runs when the application resumes conversation '1' inside "
            f"guard.run('support', run_id={paused.run_id!r}, principal='sam')."
        )
        [decided] = driver.guard.approvals.poll()
        driver.resume(paused, True, run_id=decided.run_id, principal=decided.principal)

    assert (decided.conversation, effects) == ("1", [("issue_refund", 5)])
    assert rows(TURNS) == [("1", "Refund A-1.", "Refunded.")]


def test_what_the_application_gives_comes_first(over):
    with ModelServer([REFUND]) as server:
        _, ask = over(server, shop([]), RULES)
        ask("Refund A-1.", conversation="ticket-17", input="Help!")
    assert [request.conversation for request in lusser.Approvals().list()] == ["ticket-17"]
    assert rows(TURNS) == [("ticket-17", "Help!", None)]


def test_a_secret_argument_is_hidden_in_the_input_and_the_output(over):
    script = [calls("check_stock", item="bluebird", quantity=1), says("The bluebird is here.")]
    with ModelServer(script) as server:
        _, ask = over(server, shop([]), {"check_stock": {"sensitive": ["item"]}})
        ask("Is the bluebird here?")
    assert rows(TURNS) == [("1", "Is the [REDACTED] here?", "The [REDACTED] is here.")]


@pytest.mark.parametrize(
    ("over", "built", "tool"),
    [
        (over_langchain, {"response_format": ToolStrategy(Stock)}, "Stock"),
        (over_pydantic_ai, {"output_type": Stock}, "final_result"),
    ],
)
def test_a_structured_answer_is_the_output(over, built, tool):
    with ModelServer([calls(tool, count=3)]) as server:
        over(server, [], {}, built=built)[1]("How many?")
    assert rows(TURNS) == [("1", "How many?", '{"count": 3}')]


def test_a_sub_agents_thread_and_answer_are_not_the_runs():
    async def expert(question: str) -> str:
        """Ask an expert."""
        return (await driver.agent.run(question, conversation_id="inner")).output

    script = [calls("expert", question="Why?"), says("Because."), REFUND]
    with ModelServer(script) as server:
        driver, ask = over_pydantic_ai(server, [expert, *shop([])], RULES)
        ask("Refund A-1.")
    assert rows(TURNS) == [("1", "Refund A-1.", None)]


def test_the_applications_output_outranks_the_frameworks():
    with ModelServer([says("Draft.")]) as server:
        driver, _ = over_pydantic_ai(server, [], {})
        with driver.guard.run("support") as run:
            asyncio.run(driver.agent.run("Hello.", conversation_id="1"))
            run.finish(output="Final.")
    assert rows(TURNS) == [("1", "Hello.", "Final.")]


def test_a_decision_made_elsewhere_resumes_the_right_thread_of_a_graph():
    effects, guard = [], test_langchain.Guard({"issue_refund": {"irreversible": True}})
    node = ToolNode(shop(effects), wrap_tool_call=guard.wrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools")
    graph = graph.compile(InMemorySaver())
    for amount in (1, 2):
        call = {"name": "issue_refund", "args": {"order_id": "A", "amount": amount}, "id": "c"}
        messages = [("user", f"Refund {amount}."), test_langchain.AIMessage("", tool_calls=[call])]
        with guard.run("support"):
            graph.invoke({"messages": messages}, {"configurable": {"thread_id": amount}})
    lusser.Approvals().approve(lusser.Approvals().list()[1].id, by="bo")

    for decided in guard.approvals.poll():
        thread = {"configurable": {"thread_id": decided.conversation}}
        answers = {
            pause.id: decided.approved
            for pause in graph.get_state(thread).interrupts
            if pause.value["approval_id"] == decided.id
        }
        with guard.run(decided.agent, run_id=decided.run_id, principal=decided.principal):
            graph.invoke(Command(resume=answers), thread)

    assert effects == [("issue_refund", 2)]
    assert rows(TURNS) == [("1", "Refund 1.", None), ("2", "Refund 2.", None)]
