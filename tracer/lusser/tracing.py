"""`@lusser.trace`: records a function's calls as steps, and changes nothing else."""

import copy
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, overload

from lusser import executor
from lusser.arguments.signatures import is_async
from lusser.context.call import Call, Proposal
from lusser.context.outcomes import Outcome, outcome_of
from lusser.context.recorder import traced_secrets
from lusser.context.run import RunContext, current_run
from lusser.context.state import Replay
from lusser.errors import ToolFailure, UsageError
from lusser.execution import pipeline, step_spans
from lusser.execution.concluding import conclude
from lusser.policy import names
from lusser.runs import context_of
from lusser.runtime.callbacks import log_failure
from lusser.runtime.drivers import AWAITING, BLOCKING, Driver, run_blocking
from lusser.runtime.scope import Scope, current_scope
from lusser.tools import Tool

F = TypeVar("F", bound=Callable[..., Any])


@overload
def trace(function: F, /) -> F: ...
@overload
def trace(*, name: str | None = None, sensitive: Iterable[str] = ()) -> Callable[[F], F]: ...
def trace(
    function: Any = None, /, *, name: str | None = None, sensitive: Iterable[str] = ()
) -> Any:
    """Record each call as a step of the current run, or else as a run of its own.

    The result and any exception are the function's own, and no guard applies.

    It works on functions, methods, coroutines and generators. `sensitive` names arguments to
    redact.

    Another process is outside the current run. So is a thread that you start, unless you give it
    your context with `contextvars.copy_context().run`.
    """
    sensitive = names(sensitive)
    if function is None:
        return functools.partial(trace, name=name, sensitive=sensitive)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(trace(name=name, sensitive=sensitive)(function.__func__))
    if not callable(function):
        raise UsageError(f"{function!r:.60} is not a function. To name a step, use name=.")
    if isinstance(function, Tool):  # It must stay a tool, or its rules would be lost.
        traced = copy.copy(function)
        traced.sensitive = (*function.sensitive, *sensitive)
        traced.handler = trace(name=function.name, sensitive=traced.sensitive)(function.handler)
        return traced
    name = name or getattr(function, "__name__", type(function).__name__)
    if sensitive:
        traced_secrets[name] = tuple({*traced_secrets.get(name, ()), *sensitive})
    return functools.wraps(function)(_Traced(function, name, sensitive).wrapper)


class _Traced:
    def __init__(self, function: Callable[..., Any], name: str, sensitive: tuple[str, ...]) -> None:
        self.function, self.name, self.sensitive = function, name, sensitive
        try:
            self.signature: inspect.Signature | None = inspect.signature(function)
        except ValueError:
            self.signature = None
        self.is_generator = inspect.isgeneratorfunction(function) or (
            inspect.isasyncgenfunction(function)
        )
        if inspect.isasyncgenfunction(function):
            self.wrapper = _wrap_async_generator(self)
        elif inspect.isgeneratorfunction(function):
            self.wrapper = _wrap_generator(self)
        else:
            self.wrapper = _wrap_async(self) if is_async(function) else _wrap(self)

    def name_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            named = (
                self.signature.bind_partial(*args, **kwargs).arguments if self.signature else None
            )
        except TypeError:  # The arguments do not fit, and the call itself will raise.
            named = None
        if named is None or self.signature is None:
            return [*args, kwargs]
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                named |= named.pop(name, {})
        return {name: value for name, value in named.items() if name not in ("self", "cls")}


class _Step:
    """One traced call. A failure to record it is logged, and does not affect the function."""

    def __init__(self, traced: _Traced, driver: Driver) -> None:
        self._traced, self._driver = traced, driver
        self._call: Call | None = None
        self._own_run: RunContext | None = None
        self._replay: Replay | None = None

    async def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        traced, scope = self._traced, current_scope()
        if scope and getattr(scope.handler, "__func__", scope.handler) is traced.wrapper:
            return  # The executor is calling it, and records the step itself.
        try:
            run = current_run()
            if run is None or run.state.left or run.recorder.inherited:
                run = self._own_run = context_of(executor.run(traced.name))
                await run.open(self._driver)
            self._replay = run.state.replay
            proposal = Proposal(traced.name, traced.name_arguments(args, kwargs), traced=True)
            call = await pipeline.begin_unguarded(run, self._driver, proposal)
            call.arguments.sensitive = traced.sensitive
            step_spans.start_step(call)
            self._call = call
        except Exception as error:
            log_failure(f"A call to {traced.name} was not recorded", error)

    def recorded(self) -> Outcome | None:
        """In the trial of a case, the answer that replaces the call. A failure is raised."""
        if self._replay is None or self._traced.name in self._replay.live:
            return None
        if self._call is None or self._traced.is_generator:
            raise UsageError(
                f"A case cannot answer for {self._traced.name!r}. "
                "List it in live= if it is harmless."
            )
        self._call.attempts, outcome = 0, self._replay.answer(self._call)
        if outcome and outcome.failure:
            raise ToolFailure(outcome.message)
        return outcome

    def inside(self) -> AbstractContextManager[object]:
        if self._call is None or self._call.span is None:
            return nullcontext()
        call = self._call
        return Scope(call.run, self._call.span, call=call, handler=self._traced.function)

    async def end(self, result: Any, error: BaseException | None = None) -> None:
        # The caller closed the generator early, which is no failure.
        if isinstance(error, GeneratorExit):
            error = None
        try:
            if self._call:
                if error:
                    step_spans.note_escape(self._call)
                await conclude(self._call, outcome_of(result, error), self._driver)
            if self._own_run:
                await self._own_run.close(self._driver, error)
        except Exception as failure:
            log_failure(f"A call to {self._traced.name} was not recorded", failure)


def _wrap(traced: _Traced) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = _Step(traced, BLOCKING)
        run_blocking(step.begin(args, kwargs))
        try:
            with step.inside():
                recorded = step.recorded()
                result = recorded.value if recorded else traced.function(*args, **kwargs)
        except BaseException as error:
            run_blocking(step.end(None, error))
            raise
        run_blocking(step.end(result))
        return result

    return wrapper


def _wrap_async(traced: _Traced) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        step = _Step(traced, AWAITING)
        await step.begin(args, kwargs)
        try:
            with step.inside():
                recorded = step.recorded()
                result = recorded.value if recorded else await traced.function(*args, **kwargs)
        except BaseException as error:
            await step.end(None, error)
            raise
        await step.end(result)
        return result

    return wrapper


# A generator's step lasts until it is used up. Its span is not made current, because the
# reader's code runs between its items.


def _wrap_generator(traced: _Traced) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        step = _Step(traced, BLOCKING)
        run_blocking(step.begin(args, kwargs))
        try:
            step.recorded()
            result = yield from traced.function(*args, **kwargs)
        except BaseException as error:
            run_blocking(step.end(None, error))
            raise
        run_blocking(step.end(result))
        return result

    return wrapper


def _wrap_async_generator(traced: _Traced) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        step = _Step(traced, AWAITING)
        await step.begin(args, kwargs)
        try:  # `yield from`, which async generators lack
            step.recorded()
            items = traced.function(*args, **kwargs)
            advance = items.asend(None)
            while True:
                item = await advance
                try:
                    advance = items.asend((yield item))
                except GeneratorExit:
                    await items.aclose()
                    raise
                except BaseException as thrown:
                    advance = items.athrow(thrown)
        except StopAsyncIteration:
            await step.end(None)
        except BaseException as error:
            await step.end(None, error)
            raise

    return wrapper
