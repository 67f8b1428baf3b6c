"""Run an agent over tasks or saved cases, for `lusser check` and `lusser compare` to judge."""

import asyncio
import inspect
import logging
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

from lusser.budget import Budget
from lusser.cases.files import Case, load_cases
from lusser.cases.replay import CaseReplay
from lusser.context.trial import one_at_a_time, under_way
from lusser.errors import UsageError
from lusser.executor import Executor, using_ledger
from lusser.ledger import Database, open_ledger
from lusser.policy import Principal, names
from lusser.rules import conventions
from lusser.runs import Run, context_of
from lusser.tools import Tool

__all__ = ["Case", "Trial", "assert_case", "load_cases", "run_trials"]

_log = logging.getLogger("lusser")
_OVER_A_GUARD = ("approver", "on_step", "on_run_end", "on_request")
_CRASHES = (Exception, SystemExit, asyncio.CancelledError)

Solve = Callable[[Run, Any], Any]


class _Guard(Protocol):
    _executor: Executor


@dataclass(frozen=True)
class Trial:
    task: str
    number: int  # from 1
    run_id: str
    success: bool | None  # None when `solve` returned no verdict
    error: BaseException | None
    problems: tuple[str, ...] = ()  # how the agent departed from a case, in sentences


def run_trials(
    solve: Solve,
    tasks: Mapping[str, Any] | Iterable[str | Case],
    *,
    agent: str,
    version: str | None = None,
    trials: int = 4,
    tools: Iterable[Tool | Callable[..., Any]] = (),
    principal: Principal | str | None = None,
    budget: Budget | None = None,
    guard: _Guard | Executor | None = None,
    live: Iterable[str] = (),
    **executor_options: Any,
) -> list[Trial]:
    """Call `solve(run, input)`, sync or async, `trials` times for each task, one after another.

    `tasks` maps a name to its input; a bare name or a `Case` is its own input. `solve` returns
    whether the task got done, or None to leave that to `run.finish` or a later verdict. Each trial
    has an empty ledger, so none is answered from another's results. A crash is one failed trial.

    With a `guard`, a trial is one run of it, which any `guard.run` inside joins. A case answers
    for all tools but the `live` ones, and passes if its effects are made and `solve` is not False.

    A hard stop is one failed trial too. Tools really run in each trial, so give test tools. The
    other keywords are those of `Executor`. With a `guard`, only `approver`, `on_step`, `on_run_end`
    and `on_request` are allowed, and they replace the guard's own until the trials end. The guard
    must serve nobody else meanwhile. A `guard.run` inside `solve` gives the trial its principal,
    and its budget unless `budget` is given. For a `lusser.agent.Agent`, give
    `guard=agent.executor`.

    A case's trial is a verified run whose task is the case's name. While it runs, every run that
    the process opens joins it, in any thread. No guarded tool, fallback or `@lusser.trace` function
    runs, and nobody is asked for approval. A `live` tool does run, and its calls are not judged. A
    live sub-agent's own tools are answered from the case. Tools that a framework's guard cannot
    guard, and Pydantic AI's external tools, fail the trial unless they are live.
    """
    if isinstance(tasks, str | Case) or trials < 1 or "ledger" in executor_options:
        raise UsageError("Give a collection of tasks, 1 or more trials, and no ledger.")
    inputs, tools, live, results = _by_name(tasks), list(tools), names(live), []
    shared = None if guard is None else _executor_of(guard, tools, executor_options)
    if not (shared or tools) and any(isinstance(input, Case) for input in inputs.values()):
        raise UsageError(
            "A case can keep only guarded tools from running. Give the agent's guard= or tools=."
        )
    # One event loop for all, since a model's async client is tied to the first that it meets.
    with closing(asyncio.Runner()) as loop:
        for number in range(1, trials + 1):
            for task, input in inputs.items():
                case = input if isinstance(input, Case) else None
                executor = shared or Executor(tools, **executor_options)
                takes_in_runs = bool(shared or case)
                with (
                    one_at_a_time if takes_in_runs else nullcontext(),
                    _empty_ledger() as ledger,
                    using_ledger(executor, ledger),
                    _overriding(executor, executor_options if shared else {}),
                ):
                    run = executor.run(
                        agent,
                        task=task,
                        version=version,
                        input=case.input if case else input,
                        attributes={"trial": number},
                        principal=principal or (case.principal if case else None),
                        budget=budget,
                    )
                    replay = CaseReplay(case._record, live) if case else None
                    context_of(run).state.replay = replay
                    with under_way(context_of(run)) if takes_in_runs else nullcontext():
                        success, error = _attempt(solve, run, input, loop, replay)
                problems = tuple(replay.problems() if replay else ())
                results.append(Trial(str(task), number, run.run_id, success, error, problems))
    return results


def assert_case(solve: Solve, case: Case, *, trials: int = 1, **options: Any) -> None:
    """For pytest: raise AssertionError unless each trial passes. Options are as `run_trials`."""
    __tracebackhide__ = True
    if not isinstance(case, Case):
        raise UsageError(f"{case!r:.60} is not a case. Give one of those from `load_cases`.")
    options.setdefault("agent", case.agent)
    done = run_trials(solve, [case], trials=trials, **options)
    if failed := [trial for trial in done if not trial.success]:
        first = failed[0]
        crash = [f"solve raised {first.error!r}."] if first.error else []
        reasons = [*crash, *first.problems] or ["solve returned False."]
        title = f"{case.name} failed {len(failed)} of {trials}, first in run {first.run_id}:"
        raise AssertionError("\n- ".join([title, *reasons])) from first.error


def _by_name(tasks: Mapping[str, Any] | Iterable[str | Case]) -> dict[str, Any]:
    if isinstance(tasks, Mapping):
        return dict(tasks)
    inputs: dict[str, Any] = {}
    for task in tasks:
        if not isinstance(task, Case):
            inputs[task] = task
        elif inputs.setdefault(task.name, task) is not task:
            raise UsageError(f"Two cases are named {task.name!r}. Rename one of the files.")
    return inputs


def _executor_of(guard: _Guard | Executor, tools: list[Any], options: dict[str, Any]) -> Executor:
    executor = getattr(guard, "_executor", guard)
    if not isinstance(executor, Executor):
        raise UsageError(f"guard is {guard!r:.40}. Give the agent's Guard, or its Executor.")
    if own := ["tools"] * bool(tools) + [name for name in options if name not in _OVER_A_GUARD]:
        raise UsageError(f"A guard's trials take no {own[0]}=. Set that on the agent or its guard.")
    Executor(**options)  # to refuse bad values
    return executor


def _overriding(executor: Executor, settings: dict[str, Any]) -> AbstractContextManager[object]:
    return mock.patch.multiple(executor, **settings) if settings else nullcontext()


@contextmanager
def _empty_ledger() -> Iterator[Database]:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(open_ledger(Path(folder, "ledger.sqlite"))) as ledger,
    ):
        yield ledger


def _attempt(
    solve: Solve, run: Run, input: Any, loop: asyncio.Runner, replay: CaseReplay | None
) -> tuple[bool | None, BaseException | None]:
    try:
        with run:
            try:
                answer = solve(run, input)
                if inspect.iscoroutine(answer):
                    answer = loop.run(answer, context=copy_context())
                success = _judged_by_case(run, answer, replay) if replay else _judged(run, answer)
                return success, None
            except _CRASHES:
                run.finish(success=False)  # without a verdict, pass^k would leave the crash out
                raise
    except _CRASHES as error:
        _log.warning("Trial %s failed with %s.", run.run_id, type(error).__name__)
        return False, error


def _judged(run: Run, answer: Any) -> bool | None:
    if answer is None:
        return None
    if answer not in (True, False):  # any answer's text would otherwise count as a success
        raise UsageError(f"solve returned a {type(answer).__name__}. Return True, False or None.")
    run.finish(success=bool(answer))
    return bool(answer)


def _judged_by_case(run: Run, answer: Any, replay: CaseReplay) -> bool:
    """The effects decide, so `solve` may return whatever its framework does."""
    if isinstance(answer, Iterator | AsyncIterator):  # A case with no effects would pass untried.
        raise UsageError("solve returned a stream. Read it to its end inside solve.")
    problems, recorder = replay.problems(), context_of(run).recorder
    if problems and (reason := recorder.content(" ".join(problems), recorder.redactor)):
        recorder.span.set_attribute(conventions.REASON, reason)
    success = not problems and answer not in (False,)  # NumPy's False is another object.
    run.finish(success=success, output=answer if isinstance(answer, str) else None)
    return success
