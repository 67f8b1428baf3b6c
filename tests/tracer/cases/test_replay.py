"""Cases against agents that call an executor."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import lusser
from lusser.agent import Agent, Reply, ToolCall
from lusser.trials import assert_case, load_cases, run_trials
from lusser_collector import History

REFUND = """
input: Refund A1.
calls:
- {tool: get_order, arguments: {order: A1}, result: {total: 25}}
effects:
- {tool: refund, arguments: {order: A1, amount: 25}, result: paid}
"""
LOOK = ("get_order", {"order": "A1"})
PAY = ("refund", {"order": "A1", "amount": 25.0})


@pytest.fixture
def real():
    """What really happened, which must be nothing."""
    happened = []
    yield happened
    assert happened == []


@pytest.fixture
def tools(real):
    @lusser.tool(fallback=lambda **_: real.append("fallback"), polling=True)
    def get_order(order: str, detail: bool = False) -> dict:
        """Look up one order of a customer by its id."""
        real.append("get_order")

    @lusser.tool(irreversible=True, approver_role="manager", idempotency_key=lambda it: str(it))
    def refund(order: str, amount: float, reason: str | None = None) -> str:
        """Give a customer the money for one order back."""
        real.append("refund")

    @lusser.tool(sensitive=["code"])
    def send(to: str, code: str = "") -> str:
        """Send a message with a code to one address."""
        real.append("send")

    return [get_order, refund, send]


@pytest.fixture
def case(tmp_path):
    def load(text):
        (tmp_path / "refund.yaml").write_text(text)
        return load_cases(tmp_path / "refund.yaml")[0]

    return load


@pytest.fixture
def play(case, tools):
    def play(text, *calls):
        steps = []

        def solve(run, case):
            steps.extend(run.call(*call) for call in calls)

        [trial] = run_trials(solve, [case(text)], agent="x", trials=1, tools=tools)
        assert trial.error is None
        assert trial.success == (not trial.problems)
        return trial.problems, steps

    return play


def test_the_expected_effects_pass_with_no_approval_and_no_tool_run(play):
    problems, steps = play(REFUND, LOOK, PAY, PAY, LOOK)

    assert problems == ()
    assert [step.value for step in steps] == [{"total": 25}, "paid", "paid", {"total": 25}]
    assert lusser.Approvals().list(all=True) == []


def test_a_wrong_effect_fails_and_the_stored_run_says_why(play):
    problems, [step] = play(REFUND, ("refund", {"order": "A1", "amount": 250}))

    assert problems == (
        'refund({"amount": 250, "order": "A1"}) was called, and the case does not expect it.',
        'refund({"amount": 25, "order": "A1"}) is expected, and was not called.',
    )
    assert step.failure == "tool_error"
    [run] = History().runs().to_pylist()
    assert (run["task"], run["outcome"], run["verified"]) == ("refund", "failed", True)
    assert run["reason"] == " ".join(problems)


@pytest.mark.parametrize("arguments", [{"order": "B2"}, {"order": "A1", "detail": True}])
def test_a_look_up_with_no_record_is_reported_and_gets_no_result(play, arguments):
    [problem], [step, _] = play(REFUND, ("get_order", arguments), PAY)

    assert "has no record" in problem
    assert (step.ok, step.value) == (False, None)


def test_a_default_or_a_null_is_the_same_as_no_argument(play):
    calls = ("get_order", {"order": "A1", "detail": False}), ("refund", PAY[1] | {"reason": None})

    assert play(REFUND, *calls)[0] == ()


def test_records_answer_in_order_and_the_last_repeats(play):
    text = """
    input: x
    calls:
    - {tool: get_order, arguments: {order: A1}, error: Too slow., failure: timeout}
    - {tool: get_order, arguments: {order: A1}, result: packed}
    - {tool: get_order, arguments: {order: A1}, result: null}
    effects: []
    """
    problems, steps = play(text, *[LOOK] * 4)

    assert problems == ()
    assert [step.failure or step.value for step in steps] == ["timeout", "packed", None, None]


def test_an_effect_made_twice_or_without_a_result_is_reported(play):
    text = "input: x\neffects: [{tool: send, arguments: {to: Ada}%s}]"
    send = ("send", {"to": "Ada"})

    assert "more often" in play(text % ", result: sent", send, send)[0][0]
    assert "no recorded result" in play(text % "", send)[0][0]


def test_any_takes_only_what_no_exact_record_does(play):
    text = """
    input: x
    effects:
    - {tool: send, arguments: {to: <any>}, result: 1}
    - {tool: send, arguments: {to: Ada}, result: 2}
    """
    problems, steps = play(text, ("send", {"to": "Ada"}), ("send", {"to": "Bo"}))

    assert (problems, [step.value for step in steps]) == ((), [2, 1])


@pytest.mark.parametrize(
    ("to", "passes"), [("'[REDACTED]'", True), ("ada@example.com", True), ("bo@example.com", False)]
)
def test_a_value_fits_as_it_was_saved_or_as_it_was_typed_in(play, to, passes):
    arguments = f"{{to: {to}, code: '[REDACTED]'}}"
    text = f"input: x\neffects: [{{tool: send, arguments: {arguments}, result: 1}}]"

    problems, _ = play(text, ("send", {"to": "ada@example.com", "code": "hunter2"}))

    assert (not problems) == passes
    assert "hunter2" not in str(problems)


def test_an_earlier_turns_look_up_may_be_repeated_but_not_its_effect(play):
    text = """
    history:
    - {tool: get_order, arguments: {order: A1}, result: 25}
    - {tool: send, arguments: {to: Ada}, result: sent}
    input: x
    effects: []
    """
    [problem], steps = play(text, LOOK, ("send", {"to": "Ada"}))

    assert steps[0].value == 25
    assert problem.startswith("send(")


def test_a_draft_fails_even_if_its_effects_are_made(play):
    [problem], _ = play(REFUND + "draft: true", PAY)

    assert "draft" in problem


def test_another_executor_in_another_thread_joins_the_case_and_leaves_its_ledger_empty(case, tools):
    own = lusser.Executor(tools, policy=lusser.Policy({"support": ["refund"]}))

    def application():
        with own.run("app", run_id="turn-1", principal=lusser.Principal("sam", ["support"])) as run:
            run.finish(output=run.call(*PAY).value)

    def solve(run, case):
        with ThreadPoolExecutor() as pool:
            pool.submit(application).result()

    assert_case(solve, case(REFUND), tools=tools, trials=2)

    assert History().sql("select output from runs")["output"].to_pylist() == ["paid"] * 2
    assert own.approvals.list(all=True) == []
    with own.run("app", principal=lusser.Principal("sam", ["support"])) as run:
        assert run.call(*PAY).status == "waiting"


def test_an_agent_keeps_its_budget_and_may_take_several_turns(case, tools):
    def model(messages, tools):
        asks = messages[-1]["content"] == "Yes."
        return Reply(calls=[ToolCall(*PAY)]) if asks else Reply(f"After {len(messages)}.")

    agent, said = Agent("support", model, tools), []

    def solve(run, case):
        messages = case.history()
        for text in (case.input, *case.follow_ups):
            result = agent.run(text, history=messages, budget=lusser.Budget(max_calls=1))
            messages = result.messages
            said.append(result.output or result.reason)

    more = "history: [user: Hi., assistant: Hello.]\nfollow_ups: [Yes., Thanks., Yes.]"
    assert_case(solve, case(REFUND + more), guard=agent.executor)

    assert said == ["After 3.", "After 7.", "After 9.", "max_calls"]
    assert History().count() == 1


def test_a_traced_function_is_answered_too_unless_it_is_live(case, real):
    @lusser.trace
    async def refund(order, amount):
        real.append(order)

    @lusser.trace
    def pages():
        real.append("pages")
        yield

    @lusser.trace
    async def support(amount):
        return await refund("A1", amount)

    def passes(amount, **options):
        given = {"agent": "x", "trials": 1, "guard": lusser.Executor(), **options}
        return run_trials(lambda *_: support(amount), [case(REFUND)], **given)[0].success

    assert [passes(25, live=["support"]), passes(9, live="support"), passes(25)] == [1, 0, 0]
    with pytest.raises(AssertionError, match="cannot answer for 'pages'"):
        assert_case(lambda *_: [*pages()], case(REFUND), guard=lusser.Executor())


def test_assert_case_gives_the_crash_or_the_verdict_of_solve(case, tools):
    async def crashes(run, case):
        await asyncio.sleep(0)
        raise KeyError("model")

    with pytest.raises(AssertionError, match=r"(?s)failed 1 of 1.*KeyError.*was not called"):
        assert_case(crashes, case(REFUND), tools=tools)
    with pytest.raises(AssertionError, match="solve returned False"):
        assert_case(lambda run, _: run.call(*PAY).value == "?", case(REFUND), tools=tools)


def test_an_effect_that_a_guard_refused_is_not_said_to_be_uncalled(case, tools):
    def solve(run, case):
        run.call(*PAY)

    options = {"tools": tools, "policy": lusser.Policy({"support": ["refund"]})}
    with pytest.raises(AssertionError, match=r"past the guards. A call to it was denied"):
        assert_case(solve, case(REFUND + "principal: sam"), **options)
    assert_case(solve, case(REFUND), principal=lusser.Principal("sam", ["support"]), **options)


def test_a_stream_that_nobody_read_cannot_pass_a_case_without_effects(case, tools):
    def stream(run, case):
        yield run.call(*PAY)

    async def async_stream(run, case):
        yield await run.acall(*PAY)

    for solve in (stream, async_stream):
        with pytest.raises(AssertionError, match="solve returned a stream"):
            assert_case(solve, case("{input: Hello., effects: []}"), tools=tools)


def test_mistaken_options_are_refused_before_anything_runs(case, tools, real):
    one, executor = case(REFUND), lusser.Executor(tools)
    for cases, options, told in [
        ([one], {}, "guard= or tools="),
        ([one, case(REFUND)], {"tools": tools}, "Two cases"),
        ([one], {"guard": "refund"}, "Give the agent's Guard"),
        ([one], {"guard": executor, "tools": tools}, "take no tools="),
        ([one], {"guard": executor, "policy": None}, "take no policy="),
    ]:
        with pytest.raises(lusser.LusserError, match=told):
            run_trials(lambda *_: real.append("solve"), cases, agent="x", **options)
