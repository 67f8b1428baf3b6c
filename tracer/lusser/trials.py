"""Run an agent over tasks and trials, for `lusser check` and `lusser compare` to judge."""

import asyncio
import inspect
import logging
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lusser.budget import Budget
from lusser.errors import UsageError
from lusser.executor import Executor
from lusser.ledger import open_ledger
from lusser.policy import Principal
from lusser.runs import Run
from lusser.tools import Tool

__all__ = ["Trial", "run_trials"]

_log = logging.getLogger("lusser")


@dataclass(frozen=True)
class Trial:
    task: str
    number: int  # from 1
    run_id: str
    success: bool | None  # None when `solve` returned no verdict
    error: BaseException | None


def run_trials(
    solve: Callable[[Run, Any], Any],
    tasks: Mapping[str, Any] | Iterable[str],
    *,
    agent: str,
    version: str | None = None,
    trials: int = 4,
    tools: Iterable[Tool | Callable[..., Any]] = (),
    principal: Principal | str | None = None,
    budget: Budget | None = None,
    **executor_options: Any,
) -> list[Trial]:
    """Call `solve(run, input)`, sync or async, `trials` times for each task, one after another.

    `tasks` maps a name to its input; a bare name is its own input. `solve` returns whether the
    task got done, or None to leave that to `run.finish` or a later verdict. Each trial has an
    empty ledger, so none is answered from another's results. A crash is one failed trial.
    """
    if isinstance(tasks, str) or trials < 1 or "ledger" in executor_options:
        raise UsageError("Give a collection of tasks, 1 or more trials, and no ledger.")
    inputs = dict(tasks) if isinstance(tasks, Mapping) else {name: name for name in tasks}
    tools, results = list(tools), []
    # One event loop for all, since a model's async client is tied to the first that it meets.
    with closing(asyncio.Runner()) as loop:
        for number in range(1, trials + 1):
            for task, input in inputs.items():
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                    ledger = Path(folder, "ledger.sqlite")
                    run = Executor(tools, ledger=ledger, **executor_options).run(
                        agent,
                        task=task,
                        version=version,
                        input=input,
                        attributes={"trial": number},
                        principal=principal,
                        budget=budget,
                    )
                    success, error = _attempt(solve, run, input, loop)
                    open_ledger(ledger).close()
                results.append(Trial(str(task), number, run.run_id, success, error))
    return results


def _attempt(
    solve: Callable[[Run, Any], Any], run: Run, input: Any, loop: asyncio.Runner
) -> tuple[bool | None, BaseException | None]:
    try:
        with run:
            try:
                return _judged(run, solve(run, input), loop), None
            except (Exception, SystemExit, asyncio.CancelledError):
                run.finish(success=False)  # without a verdict, pass^k would leave the crash out
                raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        _log.warning("Trial %s failed with %s.", run.run_id, type(error).__name__)
        return False, error


def _judged(run: Run, answer: Any, loop: asyncio.Runner) -> bool | None:
    if inspect.iscoroutine(answer):
        answer = loop.run(answer, context=copy_context())
    if answer is None:
        return None
    if answer not in (True, False):  # any answer's text would otherwise count as a success
        raise UsageError(f"solve returned a {type(answer).__name__}. Return True, False or None.")
    run.finish(success=bool(answer))
    return bool(answer)
