import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from lusser import Budget, Executor, Policy, RunStopped, ToolFailure
from lusser.testing import inject
from tests.tracer.executor.helpers import endings, spans_of


def echo(n: int = 0):
    return n


def answering(style, answers, **options):
    answers = iter(answers)

    def status():
        return next(answers)

    return Executor([style.tool(status, **options)])


def stop_reason(style, run, *proposal):
    with pytest.raises(RunStopped) as stopped:
        style.call(run, *proposal)
    return stopped.value.reason


def test_refused_calls_count_and_a_stop_is_final(style, captured):
    with Executor([style.tool(echo)]).run("agent", budget=Budget(max_calls=3)) as run:
        style.call(run, "echo")
        style.call(run, "nothing")
        style.call(run, "echo", "{")
        assert stop_reason(style, run, "nothing") == "max_calls"
        assert stop_reason(style, run, "echo") == "max_calls"

    failures = [step.failure for step in captured.steps]
    assert failures == [None, "unknown_tool", "invalid_arguments", "budget_exceeded"]
    assert captured.spans[-1].attributes["lusser.run.reason"] == "max_calls"
    assert endings(captured) == ["stopped"]
    assert stop_reason(style, run, "echo") == "max_calls"


def test_equal_calls_whose_answers_change_go_on_until_max_same_call(style):
    with answering(style, itertools.count()).run("agent", budget=Budget(max_same_call=5)) as run:
        assert [style.call(run, "status").value for _ in range(5)] == [0, 1, 2, 3, 4]
        assert stop_reason(style, run, "status") == "max_same_call"


@pytest.mark.parametrize("polling", [False, True])
def test_a_third_call_without_news_is_a_loop_unless_it_polls(style, polling):
    with answering(style, ["pending", "pending", "done"], polling=polling).run("agent") as run:
        third = [style.call(run, "status") for _ in range(3)][-1]

    assert (third.value, third.failure) == (("done", None) if polling else (None, "loop"))
    assert polling or "Try another way" in third.observation


def test_polling_is_exempt_from_max_same_call(style):
    with answering(style, itertools.repeat("pending"), polling=True).run("agent") as run:
        assert all(style.call(run, "status").ok for _ in range(15))


def test_a_cycle_with_unchanged_answers_is_a_loop(style):
    def read(): ...
    def edit(): ...
    def test(): ...

    with Executor(map(style.tool, [read, edit, test])).run("agent") as run:
        failures = [style.call(run, name).failure for name in ["read", "edit", "test"] * 3]

    assert failures == [None] * 8 + ["loop"]


def test_calls_that_differ_only_in_a_secret_are_different_calls(style):
    def log_in(password: str): ...

    with Executor([style.tool(log_in)]).run("agent") as run:
        assert all(style.call(run, "log_in", {"password": f"p{n}"}).ok for n in range(4))


def test_failures_in_a_row(style):
    budget = Budget(max_failures_in_a_row=2)
    with Executor([style.tool(echo)]).run("agent", budget=budget) as run:
        for name in ["a", "echo", "b", "c"]:
            style.call(run, name)
        assert stop_reason(style, run, "echo") == "max_failures_in_a_row"


def test_denials_in_a_row(style):
    executor = Executor([style.tool(echo)], policy=Policy({}))
    with executor.run("agent", budget=Budget(max_denials_in_a_row=2)) as run:
        style.call(run, "echo", {"n": 1})
        style.call(run, "echo", {"n": 2})
        assert stop_reason(style, run, "echo") == "max_denials_in_a_row"


@pytest.mark.parametrize(
    ("limit", "model", "tokens"),
    [
        ({"max_turns": 1}, "gpt-4o", 1),
        ({"max_tokens": 1500}, "gpt-4o", 1000),
        ({"max_cost_usd": 0.01}, "gpt-4o", 10_000),
        ({"max_cost_usd": 100}, "a-model-with-no-price", 1),
        ({"max_cost_usd": 100}, "gpt-4o", None),
    ],
)
def test_model_requests_are_charged(style, limit, model, tokens):
    with Executor([style.tool(echo)]).run("agent", budget=Budget(**limit)) as run:
        run.record_model("gpt-4o", input_tokens=500, output_tokens=100)
        run.record_model("gpt-4o", error="overloaded")
        assert style.call(run, "echo").ok
        run.record_model(model, input_tokens=tokens, output_tokens=0)
        assert [stop_reason(style, run, "echo")] == [*limit]


def test_time(style, clock):
    with Executor([style.tool(echo)]).run("agent", budget=Budget(timeout=10)) as run:
        clock.advance(9)
        assert style.call(run, "echo").ok
        clock.advance(2)
        assert stop_reason(style, run, "echo") == "timeout"


def test_waiting_for_a_person_takes_no_time(style, refund, clock):
    def slowly(request):
        clock.advance(3600)
        return request.arguments["order"] == "A" or None

    executor = Executor([refund()], approver=slowly)
    with executor.run("agent", budget=Budget(timeout=10)) as run:
        assert style.call(run, "refund", {"order": "A"}).ok
        first = style.call(run, "refund", {"order": "B"})
        clock.advance(3600)
        executor.approvals.approve(first.approval_id, by="maria")
        assert style.call(run, "refund", {"order": "B"}).ok
        second = style.call(run, "refund", {"order": "C"})
    clock.advance(3600)
    executor.approvals.approve(second.approval_id, by="maria")

    assert style.resume(executor, second.approval_id).ok


def test_asking_again_and_again_for_a_waiting_call_is_bounded(style, refund):
    with Executor([refund()]).run("agent", budget=Budget(max_calls=4)) as run:
        assert {style.call(run, "refund", {"order": "A"}).step for _ in range(4)} == {1}
        assert stop_reason(style, run, "refund", {"order": "A"}) == "max_calls"


def test_retries_are_counted_over_the_run(style, clock, captured):
    busy = ToolFailure("busy", retryable=True)
    flaky = inject(style.tool(echo, safe_to_retry=True), busy, busy, None, busy, busy)
    with Executor([flaky]).run("agent", budget=Budget(max_retries=3)) as run:
        assert style.call(run, "echo").attempts == 3
        assert stop_reason(style, run, "echo", {"n": 1}) == "max_retries"

    assert captured.steps[-1].attempts == 2


@pytest.mark.parametrize("run_id", [None, "kept"])
def test_parallel_calls_share_one_budget(style, captured, run_id):
    with Executor([style.tool(echo)]).run("a", run_id=run_id, budget=Budget(max_calls=20)) as run:
        if style.runner:

            async def all_at_once():
                calls = (run.acall("echo", {"n": n}) for n in range(40))
                await asyncio.gather(*calls, return_exceptions=True)

            style.runner.run(all_at_once())
        else:
            with ThreadPoolExecutor(8) as pool:
                for n in range(40):
                    pool.submit(run.call, "echo", {"n": n})

    assert sorted(step.step for step in captured.steps if step.ok) == [*range(1, 21)]
    parents = {span.parent.span_id for span in spans_of(captured, "execute_tool")}
    assert parents == {captured.spans[-1].context.span_id}
