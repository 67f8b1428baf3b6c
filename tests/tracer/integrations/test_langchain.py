import asyncio
import pickle
from functools import partial

import pytest

pytest.importorskip("langchain_openai")
pytest.importorskip("openinference.instrumentation.langchain")

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor
from pydantic import SecretStr
from typing_extensions import TypedDict

import lusser
from lusser.integrations.common.pauses import Pauses
from lusser.integrations.langchain import Guard
from tests.tracer.integrations import adapter_suite, suite
from tests.tracer.integrations.model_server import MODEL, ModelServer, calls, says
from tests.tracer.stored import rows

THREAD = {"configurable": {"thread_id": "1"}}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


class Driver:
    def __init__(self, server, tools, rules, *, entry="sync", built=None, **settings):
        self.guard, self.entry, self.saver = Guard(rules, **settings), entry, InMemorySaver()
        model = ChatOpenAI(model=MODEL, base_url=server.url, api_key="none", stream_usage=True)
        built = {"middleware": [self.guard], "checkpointer": self.saver} | (built or {})
        self.agent = create_agent(model, tools, **built)

    def ask(self, prompt, **options):
        return self._run({"messages": [("user", prompt)]}, options)

    def resume(self, ending, approved, **options):
        interrupts, saved = ending.paused
        for name, content in pickle.loads(saved).items():
            getattr(self.saver, name).update(content)
        return self._run(Command(resume={pause.id: approved for pause in interrupts}), options)

    def _run(self, given, options):
        with self.guard.run("support", **options) as run:
            if self.entry == "sync":
                self.agent.invoke(given, THREAD)
            else:
                asyncio.run(self._await(given))
        state = self.agent.get_state(THREAD)
        saved = {name: dict(getattr(self.saver, name)) for name in ("storage", "writes", "blobs")}
        paused = (state.interrupts, pickle.dumps(saved)) if state.interrupts else None
        return suite.Ending(run.run_id, state.values["messages"][-1].text, paused)

    async def _await(self, given):
        if self.entry == "async":
            await self.agent.ainvoke(given, THREAD)
        else:
            async for _ in self.agent.astream(given, THREAD, stream_mode="messages"):
                pass


class TestLangChain(adapter_suite.AdapterSuite):
    @pytest.fixture
    def driver(self, way):
        entry, tracing = way
        if tracing:
            LangChainInstrumentor().instrument(tracer_provider=tracing)
        yield partial(Driver, entry=entry)
        if tracing:
            LangChainInstrumentor().uninstrument()


@pytest.mark.slow
def test_a_pause_resumes_in_another_process():
    adapter_suite.check_a_pause_resumes_in_another_process(Driver)


def test_a_tool_that_interrupts_by_itself_is_one_step():
    def ask_customer(question: str) -> str:
        """Put a question to the customer."""
        return interrupt(question)

    with ModelServer([calls("ask_customer", question="Size?"), says("Large.")]) as server:
        agent = Driver(server, [ask_customer], {})
        paused = agent.ask("A shirt.")
        assert (paused.paused[0][0].value, suite.outcomes()) == ("Size?", ["waiting"])

        agent.resume(paused, "large", run_id=paused.run_id)

    assert server.tool_results() == ["large"]
    assert (suite.steps(), suite.outcomes()) == ([("ask_customer", "ok", None)], ["completed"])


def test_a_decision_says_who_answered():
    with ModelServer([suite.REFUND, says("Sorry.")]) as server:
        agent = Driver(server, suite.shop([]), suite.RULES)
        paused = agent.ask("Refund A-1.")

        agent.resume(paused, lusser.Decision(False, "bo", "Too late."), run_id=paused.run_id)

    assert "Too late." in server.tool_results()[0]
    assert [request.decided_by for request in lusser.Approvals().list(all=True)] == ["bo"]


def test_calls_that_share_a_tool_node_are_answered_only_through_the_ledger():
    effects, guard = [], Guard(suite.RULES)
    node = ToolNode(suite.shop(effects), wrap_tool_call=guard.wrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools")
    graph = graph.compile(InMemorySaver())
    asked = [
        {"name": "issue_refund", "args": {"order_id": "A-1", "amount": n}, "id": f"call_{n}"}
        for n in (5, 500)
    ]

    with guard.run("support"):
        graph.invoke({"messages": [AIMessage("", tool_calls=asked)]}, THREAD)
        graph.invoke(Command(resume=True), THREAD)
        assert effects == []
        while requests := guard.approvals.list():
            for request in requests:
                small = request.arguments["amount"] == 5
                (guard.approvals.approve if small else guard.approvals.reject)(request.id, by="bo")
            graph.invoke(Command(resume="decided"), THREAD)

    assert effects == [("issue_refund", 5)]


def test_mistakes_in_setting_up_are_named():
    with pytest.raises(lusser.LusserError, match="no option 'irreversable'"):
        Guard({"issue_refund": {"irreversable": True}})
    with ModelServer([says("Hello.")]) as server:
        driver = Driver(server, suite.shop([]), {"isue_refund": {}})
        with pytest.warns(lusser.ToolDesignWarning, match="isue_refund"):
            driver.ask("Hello.")
        with pytest.raises(lusser.LusserError, match=r"guard\.run"):
            driver.agent.invoke({"messages": [("user", "Hello.")]}, THREAD)


def test_structured_output_is_not_a_step():
    class Answer(TypedDict):
        count: int

    with ModelServer([calls("Answer", count=n) for n in ("two", 2)]) as server:
        driver = Driver(server, suite.shop([]), {}, built={"response_format": ToolStrategy(Answer)})
        driver.ask("How many?")

    assert driver.agent.get_state(THREAD).values["structured_response"] == {"count": 2}
    assert suite.steps() == []


def test_a_tool_keeps_its_runtime_and_its_command():
    def note(text: str, runtime: ToolRuntime) -> Command:
        """Keep a note in the conversation."""
        return Command(update={"messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]})

    with ModelServer([calls("note", text="Likes tea."), says("Noted.")]) as server:
        Driver(server, [note], {}).ask("Note it.")

    assert (server.tool_results(), suite.steps()) == (["Likes tea."], [("note", "ok", None)])


def test_an_agent_inside_a_tool_pauses_the_same_run():
    def billing(request: str) -> str:
        """Hand a request to the billing agent."""
        return inner.invoke({"messages": [("user", request)]})["messages"][-1].text

    effects = []
    with ModelServer(
        [calls("billing", request="A-1"), suite.REFUND, *[says("Done.")] * 2]
    ) as server:
        front = Driver(server, [billing], suite.RULES)
        model = ChatOpenAI(model=MODEL, base_url=server.url, api_key="none")
        inner = create_agent(model, suite.shop(effects), middleware=[front.guard])
        paused = front.ask("Refund A-1.")
        assert (effects, suite.outcomes()) == ([], ["waiting"])

        front.resume(paused, True, run_id=paused.run_id)

    assert (len(effects), suite.outcomes()) == (1, ["completed"])
    assert suite.steps() == [("billing", "ok", None), ("issue_refund", "ok", None)]


def test_instructions_are_recorded():
    with ModelServer([says("Hello.")]) as server:
        Driver(server, [], {}, built={"system_prompt": "Be brief."}).ask("Hello.")

    adapter_suite.check_instructions_are_recorded()


def test_a_secret_in_broken_json_is_not_recorded():
    def sign_in(door_code: SecretStr) -> str:
        """Open the account of one customer."""

    with ModelServer([calls("sign_in", '{"door_code": teal-otter}'), says("Sorry.")]) as server:
        Driver(server, [sign_in], {}).ask("Let me in.")

    stored = str(suite.rows("from spans"))
    assert ("Let me in." in stored, "teal-otter" in stored) == (True, False)


@pytest.mark.parametrize("rule", ["irreversible", "needs_approval"])
def test_a_tool_that_pays_and_then_pauses_pays_once(rule):
    def issue_refund(order_id: str, amount: int) -> str:
        """Pay money back, and ask about a receipt."""
        paid.append(amount)
        return interrupt("A receipt?")

    paid = []
    with ModelServer([suite.REFUND, says("Unsure.")]) as server:
        driver = Driver(server, [issue_refund], {"issue_refund": {rule: True}})
        with driver.guard.run("support"):
            for given in ({"messages": "Refund A-1."}, Command(resume=True), Command(resume=True)):
                state = driver.agent.invoke(given, THREAD)

    assert (state["messages"][-1].text, paid) == ("Unsure.", [5])
    assert suite.steps() == [("issue_refund", "failed", "outcome_unknown")]


@pytest.mark.parametrize("entry", ["sync", "async"])
@pytest.mark.parametrize(("error", "starts"), [(ConnectionError, 1), (lusser.ToolFailure, 3)])
def test_middleware_inside_the_guard_retries_only_what_had_no_effect(entry, error, starts):
    def issue_refund(order_id: str, amount: int) -> str:
        """Pay money back for one order."""
        started.append(amount)
        raise error("No answer.")

    started, guard = [], Guard(suite.RULES, approver=lambda _: True)
    built = {"middleware": [guard, ToolRetryMiddleware(max_retries=2, initial_delay=0)]}
    with ModelServer([suite.REFUND, says("Unsure.")]) as server, guard.run("support"):
        Driver(server, [issue_refund], {}, entry=entry, built=built).ask("Refund A-1.")

    assert len(started) == starts


@pytest.mark.parametrize("id", ["", "same"])
@pytest.mark.parametrize("graph", ["create_agent", "own"])
def test_calls_with_one_id_are_told_apart(id, graph):
    effects, guard = [], Guard(suite.RULES)
    asked = [
        {"name": "issue_refund", "args": {"order_id": "A-1", "amount": 5}, "id": id},
        {"name": "check_stock", "args": {"item": "mug", "quantity": 1}, "id": id},
    ]
    reply = AIMessage("", tool_calls=asked)
    if graph == "own":
        node = ToolNode(suite.shop(effects), wrap_tool_call=guard.wrap_tool_call)
        sends = [Send("tools", [call]) for call in reply.tool_calls]
        built = StateGraph(MessagesState).add_node("tools", node)
        agent = built.add_conditional_edges(START, lambda _: sends).compile(InMemorySaver())
    else:
        model = Scripted(messages=iter([reply, AIMessage("Done.")]))
        built = {"middleware": [guard], "checkpointer": InMemorySaver()}
        agent = create_agent(model, suite.shop(effects), **built)
    in_turn = THREAD | {"max_concurrency": 1}

    with guard.run("support"):
        (pause,) = agent.invoke({"messages": "Refund A-1."}, in_turn)["__interrupt__"]
        assert [request.state for request in guard.approvals.list(all=True)] == ["pending"]
        agent.invoke(Command(resume={pause.id: True}), in_turn)

    assert effects == [("check_stock", 1), ("issue_refund", 5)]
    assert sorted(suite.steps()) == [("check_stock", "ok", None), ("issue_refund", "ok", None)]


@pytest.mark.parametrize("asks_again", [False, True])
def test_a_dropped_pause_is_flagged_unless_the_model_asks_again(asks_again):
    effects = []
    with ModelServer([suite.REFUND, *[suite.REFUND] * asks_again, says("Soon.")]) as server:
        driver = Driver(server, suite.shop(effects), suite.RULES)
        with driver.guard.run("support") as run:
            for text in ("Refund A-1.", "Hello?"):
                driver.agent.invoke({"messages": text}, THREAD)
            driver.guard.approvals.approve(driver.guard.approvals.list()[0].id, by="bo")
            driver.agent.invoke(Command(resume=True), THREAD)
            if not asks_again:
                run.finish()

    assert len(effects) == asks_again
    assert suite.rows("select outcome, flagged from runs") == [("completed", not asks_again)]
    assert suite.rows("select error like '%never ran%' from steps") == [
        (None if asks_again else True,)
    ]


def test_a_pause_behind_an_unknown_outcome_shows_its_own_arguments():
    def issue_refund(order_id: str, amount: int) -> str:
        """Pay money back for one order."""
        raise ConnectionError

    with ModelServer([suite.REFUND, calls("issue_refund", order_id="A-2", amount=500)]) as server:
        agent = Driver(server, [issue_refund], suite.RULES, approver=lambda _: True)
        ((pause,), _) = agent.ask("Refund both.").paused

    assert pause.value["arguments"] == {"order_id": "A-2", "amount": 500}


def test_a_pause_that_release_0_1_stored_is_resumed(monkeypatch):
    effects = []
    with ModelServer([suite.REFUND, says("Done.")]) as server:
        with monkeypatch.context() as patch:
            patch.setattr(Pauses, "key_of", lambda self, call_id, *_: call_id)
            paused = Driver(server, suite.shop(effects), suite.RULES).ask("Refund A-1.")

        Driver(server, suite.shop(effects), suite.RULES).resume(paused, True, run_id=paused.run_id)

    assert (len(effects), suite.steps()) == (1, [("issue_refund", "ok", None)])


def run_with_schema(link, more, *values):
    """The values of the argument `link` with which the tool ran."""
    ran, guard = [], Guard()
    schema = {"type": "object", "properties": {"link": link}, "required": ["link"]} | more
    tool = StructuredTool(
        name="invoice", description="", args_schema=schema, func=lambda link: ran.append(link)
    )
    asked = [{"name": "invoice", "args": {"link": it}, "id": str(it)} for it in values]
    model = Scripted(messages=iter([AIMessage("", tool_calls=asked), AIMessage("Done.")]))
    with guard.run("support"):
        create_agent(model, [tool], middleware=[guard]).invoke({"messages": "Go."})
    return ran


@pytest.mark.filterwarnings("error::lusser.ToolDesignWarning")
@pytest.mark.parametrize("pattern", [r"^[\w-.]+$", r"^[.-\w]+$", r"^[\d-a-z]+$", r"^\w-\w$"])
def test_a_pattern_is_read_as_javascript_reads_it(pattern):
    assert run_with_schema({"type": "string", "pattern": pattern}, {}, "a-b", "a b") == ["a-b"]


@pytest.mark.parametrize(
    ("link", "more"),
    [
        ({"pattern": "^[^]+$"}, {}),
        ({"required": True, "description": None}, {}),
        ({"exclusiveMinimum": True}, {"patternProperties": {r"\h": {}}}),
    ],
)
def test_the_sound_parts_of_a_faulty_schema_are_checked(link, more):
    with pytest.warns(lusser.ToolDesignWarning, match="'invoice' is not checked"):
        assert run_with_schema({"type": "string"} | link, more, "a-b", 7) == ["a-b"]


def test_a_tool_whose_schema_is_of_no_use_still_runs():
    with pytest.warns(lusser.ToolDesignWarning, match="Arguments are not checked"):
        assert run_with_schema({}, {"$schema": "urn:unknown"}, "a-b") == ["a-b"]


def test_a_failed_call_in_a_shared_node_is_asked_about_again_when_the_node_is_resumed():
    def issue_refund(order_id: str, amount: int) -> str:
        """Pay money back for one order."""
        raise lusser.ToolFailure("The bank is closed.")

    guard = Guard(suite.RULES)
    node = ToolNode([issue_refund], wrap_tool_call=guard.wrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools")
    graph, in_turn = graph.compile(InMemorySaver()), THREAD | {"max_concurrency": 1}
    asked = [{"name": "issue_refund", "args": {"order_id": n, "amount": 5}, "id": n} for n in "AB"]

    with guard.run("support"):
        graph.invoke({"messages": [AIMessage("", tool_calls=asked)]}, in_turn)
        guard.approvals.approve(guard.approvals.list()[0].id, by="bo")
        for _ in range(2):
            state = graph.invoke(Command(resume="decided"), in_turn)

    assert state["__interrupt__"]
    assert sorted(request.arguments["order_id"] for request in guard.approvals.list()) == [*"AB"]


@pytest.mark.parametrize(("lifetime", "cost"), [("5m", 0.125), ("1h", 0.2)])
def test_a_cache_write_is_priced_by_its_lifetime(lifetime, cost):
    details = {"cache_creation": 0, f"ephemeral_{lifetime}_input_tokens": 100_000}
    usage = {"input_tokens": 100_000, "output_tokens": 0, "total_tokens": 100_000}
    reply = AIMessage(
        "Done.",
        response_metadata={"model_name": "claude-haiku-4-5", "model_provider": "anthropic"},
        usage_metadata=usage | {"input_token_details": details},
    )
    guard = Guard()
    with guard.run("support"):
        agent = create_agent(Scripted(messages=iter([reply])), [], middleware=[guard])
        agent.invoke({"messages": [("user", "Help.")]})

    assert rows("select cost_usd from runs") == [(pytest.approx(cost),)]
