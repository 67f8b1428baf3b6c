import asyncio
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from types import SimpleNamespace

import pytest

pytest.importorskip("pydantic_ai")
pytest.importorskip("openai")

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    Tool,
    ToolApproved,
)
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.exceptions import IncompleteToolCall
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import ExternalToolset

import lusser
from lusser.integrations.pydantic_ai import Guard
from tests.tracer.integrations import adapter_suite, suite
from tests.tracer.integrations.model_server import MODEL, ModelServer, calls, says


class Driver:
    def __init__(self, server, tools, rules, *, entry="sync", tracing=None, built=None, **settings):
        self.guard, self.entry = Guard(rules, **settings), entry
        traced = [Instrumentation(InstrumentationSettings(tracer_provider=tracing))] * bool(tracing)
        usual = {"capabilities": [self.guard, *traced], "output_type": [str, DeferredToolRequests]}
        provider = OpenAIProvider(base_url=server.url, api_key="none")
        model = OpenAIChatModel(MODEL, provider=provider)
        self.agent = Agent(model, tools=tools, **usual | (built or {}))

    def ask(self, prompt, **options):
        return self._run(options, user_prompt=prompt)

    def resume(self, ending, approved, **options):
        history, ids = ending.paused
        return self._run(
            options,
            message_history=ModelMessagesTypeAdapter.validate_json(history),
            deferred_tool_results=DeferredToolResults(approvals=dict.fromkeys(ids, approved)),
        )

    def _run(self, options, **given):
        with self.guard.run("support", **options) as run:
            if self.entry == "sync":
                result = self.agent.run_sync(**given)
            else:
                result = asyncio.run(self._await(given))
        if not isinstance(result.output, DeferredToolRequests):
            return suite.Ending(run.run_id, result.output)
        ids = [call.tool_call_id for call in result.output.approvals]
        return suite.Ending(run.run_id, None, (result.all_messages_json(), ids))

    async def _await(self, given):
        if self.entry == "async":
            return await self.agent.run(**given)
        async with self.agent.run_stream(**given) as stream:
            output = await stream.get_output()
        return SimpleNamespace(output=output, all_messages_json=stream.all_messages_json)


class TestPydanticAI(adapter_suite.AdapterSuite):
    raises_when_cut_off = (IncompleteToolCall,)

    @pytest.fixture
    def driver(self, way):
        entry, tracing = way
        return partial(Driver, entry=entry, tracing=tracing)


@pytest.mark.slow
def test_a_pause_resumes_in_another_process():
    adapter_suite.check_a_pause_resumes_in_another_process(Driver)


def test_the_frameworks_own_approval_rule_is_kept():
    effects = []
    with ModelServer([suite.REFUND, says("Refunded.")]) as server:
        agent = Driver(server, [Tool(suite.shop(effects)[1], requires_approval=True)], {})
        paused = agent.ask("Refund A-1.")
        assert (effects, suite.outcomes()) == ([], ["waiting"])

        agent.resume(paused, True, run_id=paused.run_id)

    assert (len(effects), suite.outcomes()) == (1, ["completed"])


def test_edited_arguments_run_as_edited():
    effects, edit = [], ToolApproved(override_args={"order_id": "A-1", "amount": 3})
    with ModelServer([suite.REFUND, says("Refunded.")]) as server:
        agent = Driver(server, suite.shop(effects), suite.RULES)
        paused = agent.ask("Refund A-1.")

        agent.resume(paused, edit, run_id=paused.run_id)

    assert (effects, suite.outcomes()) == ([("issue_refund", 3)], ["completed"])
    assert suite.rows("select arguments->>'amount', status from steps") == [("3", "ok")]
    assert {request.state for request in lusser.Approvals().list(all=True)} == {"withdrawn", "done"}


def test_structured_output_is_not_a_step():
    @dataclass
    class Answer:
        count: int

    with ModelServer([calls("final_result", count=n) for n in ("two", 2)]) as server:
        ending = Driver(server, [], {}, built={"output_type": Answer}).ask("How many?")

    assert (ending.output, suite.steps()) == (Answer(2), [])


def test_a_tools_own_retry_message_reaches_the_model_every_time():
    def find_order(context: RunContext, number: int) -> str:
        """Look up one order by its number."""
        raise ModelRetry("Try a higher number.")

    with ModelServer([*(calls("find_order", number=n) for n in range(3)), says("No.")]) as server:
        Driver(server, [find_order], {}).ask("Find it.")

    assert ["higher number" in told for told in server.tool_results()] == [True] * 3


def test_an_agent_inside_a_tool_shares_the_run():
    async def ask_stock(question: str) -> str:
        """Put a question to the stock keeper."""
        return (await keeper.run(question)).output

    script = [calls("ask_stock", question="Mugs?"), calls("check_stock", item="mug", quantity=1)]
    with ModelServer([*script, says("Yes."), says("Yes.")]) as server:
        front = Driver(server, [ask_stock], {})
        keeper = Agent(front.agent.model, tools=suite.shop([]), capabilities=[front.guard])
        front.ask("Mugs?")

    assert suite.steps() == [("ask_stock", "ok", None), ("check_stock", "ok", None)]
    assert suite.rows("select input_tokens from runs") == [(server.input_tokens,)]


def test_rules_for_an_external_tool_are_an_error():
    built = {"toolsets": [ExternalToolset([ToolDefinition(name="issue_refund")])]}
    with ModelServer() as server, pytest.raises(lusser.LusserError, match="cannot be enforced"):
        Driver(server, [], suite.RULES, built=built).ask("Refund A-1.")


def test_instructions_are_recorded():
    with ModelServer([says("Hello.")]) as server:
        Driver(server, [], {}, built={"instructions": "Be brief."}).ask("Hello.")

    adapter_suite.check_instructions_are_recorded()


@pytest.mark.parametrize("rule", ["irreversible", "needs_approval"])
def test_a_tool_that_pays_and_then_pauses_pays_once(rule):
    def issue_refund(order_id: str, amount: int) -> str:
        """Pay money back for one order."""
        paid.append(amount)
        raise ApprovalRequired

    paid = []
    with ModelServer([suite.REFUND, says("Unsure.")]) as server:
        agent = Driver(server, [issue_refund], {"issue_refund": {rule: True}})
        ending = agent.ask("Refund A-1.")
        for _ in range(2):
            ending = agent.resume(ending, True, run_id=ending.run_id)

    assert (ending.output, paid) == ("Unsure.", [5])
    assert suite.steps() == [("issue_refund", "failed", "outcome_unknown")]


@pytest.mark.parametrize("once", [True, False])
def test_the_result_of_a_deferred_call_ends_its_step(once):
    def issue_refund(order_id: str, amount: int) -> str:
        """Queue a refund for one order."""
        raise CallDeferred

    rules = {"issue_refund": {"irreversible": once, "needs_approval": False}}
    with ModelServer([suite.REFUND, says("Done.")]) as server:
        driver = Driver(server, [issue_refund], rules)
        with driver.guard.run("support"):
            paused = driver.agent.run_sync("Refund A-1.")
            results = DeferredToolResults(calls={paused.output.calls[0].tool_call_id: "refunded"})
            history = paused.all_messages()
            driver.agent.run_sync(message_history=history, deferred_tool_results=results)

    assert (suite.steps(), suite.outcomes()) == ([("issue_refund", "ok", None)], ["completed"])
    assert [entry.state for entry in lusser.Approvals().list(all=True)] == ["done"] * once


def test_another_capability_cannot_repeat_a_call():
    class Twice(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            await handler(args)
            return await handler(args)

    effects, guard = [], Guard(suite.RULES, approver=lambda _: True)
    with ModelServer([suite.REFUND, says("Done.")]) as server, guard.run("support"):
        driver = Driver(server, suite.shop(effects), {}, built={"capabilities": [guard, Twice()]})
        driver.agent.run_sync("Refund A-1.")

    assert effects == [("issue_refund", 5)]


def test_a_replayed_picture_is_a_short_note():
    def buy_label() -> BinaryContent:
        """Buy a shipping label, and return its picture."""
        return BinaryContent(bytes(range(256)) * 200, media_type="image/png")

    with ModelServer([calls("buy_label"), calls("buy_label"), says("Done.")]) as server:
        rules = {"buy_label": {"irreversible": True, "needs_approval": False}}
        Driver(server, [buy_label], rules).ask("Ship it.")

    assert "data:image/png;base64," in server.seen()
    assert "51,200 bytes of binary data" in server.tool_results()[-1]
    assert len(server.tool_results()[-1]) < 400


def test_whoever_asked_cannot_answer_the_pause():
    effects = []
    with ModelServer([suite.REFUND, says("Sorry.")]) as server:
        driver = Driver(server, suite.shop(effects), suite.RULES)
        with driver.guard.run("support", principal="sam"):
            paused = driver.agent.run_sync("Refund A-1.")
            by = {paused.output.approvals[0].tool_call_id: "sam"}
            results = paused.output.build_results(approve_all=True, answered_by=by)
            history = paused.all_messages()
            driver.agent.run_sync(message_history=history, deferred_tool_results=results)

    assert (effects, suite.steps()) == ([], [("issue_refund", "failed", "approval_rejected")])


def test_a_release_with_other_internals_is_refused_by_name(monkeypatch):
    monkeypatch.delitem(RunContext.__dataclass_fields__, "_answered_by")

    with pytest.raises(lusser.LusserError, match=f"slim {version('pydantic-ai-slim')}.*_answered"):
        Guard()
