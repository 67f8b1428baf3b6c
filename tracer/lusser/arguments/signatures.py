"""A function's parameters as JSON Schema, and JSON arguments as the types that it declares."""

import inspect
import typing
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from lusser.arguments.schemas import Fault
from lusser.arguments.tool_context import ToolContext
from lusser.errors import UsageError


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, [function, type(function).__call__]))


def layers(function: Any) -> Iterator[Any]:
    """A function, and then each that it wraps, as a decorator or as a `partial`."""
    yield function
    inner = function.func if isinstance(function, partial) else None
    if (inner := inner or getattr(function, "__wrapped__", None)) is not None:
        yield from layers(inner)


def context_parameter(function: Callable[..., Any]) -> str | None:
    """The parameter that asks for a ToolContext, which may be imported for type checkers alone."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-ins have no signature.
        return None
    for parameter in parameters:
        annotation = parameter.annotation
        if isinstance(annotation, str):
            spelled = annotation.strip("'\"").removesuffix(" | None").removeprefix("lusser.")
            if spelled == ToolContext.__name__:
                return parameter.name
            try:
                annotation = _resolved(function, parameter)
            except UsageError:
                continue
        if annotation in (ToolContext, ToolContext | None):
            return parameter.name
    return None


class Signature:
    def __init__(self, name: str, function: Callable[..., Any], hidden: str | None) -> None:
        import pydantic

        # The model may not set arguments that the application bound, such as an account.
        bound = {n for it in layers(function) if isinstance(it, partial) for n in it.keywords}
        parameters = [
            _by_keyword(name, parameter).replace(annotation=_resolved(function, parameter))
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name != hidden and parameter.name not in bound
        ]

        def collect(**arguments: Any) -> dict[str, Any]:
            return arguments

        collect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        collect.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        try:
            adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(typing.cast(Any, collect))
            self.schema = adapter.json_schema()
        except pydantic.PydanticUserError as error:
            raise UsageError(
                f"Tool {name!r} takes a type that JSON cannot carry "
                f"({error.message.splitlines()[0].split('. ')[0]}). "
                "Use plain types, dataclasses or pydantic models."
            ) from None
        for parameter in self.schema["properties"].values():
            parameter.pop("title", None)  # It repeats the name, at the cost of tokens.
        if bound and self.schema.get("additionalProperties", False) is not False:  # **keywords
            self.schema["propertyNames"] = {"not": {"enum": sorted(bound)}}
        self._validate = adapter.validator.validate_python
        self._invalid = pydantic.ValidationError

    def convert(self, arguments: dict[str, Any]) -> dict[str, Any] | list[Fault]:
        """The function's keyword arguments, defaults included, or what is wrong with them."""
        try:
            return self._validate(arguments, strict=False)  # type: ignore[no-any-return]
        except self._invalid as error:
            return [Fault(found["loc"], found["msg"]) for found in error.errors()]


def _by_keyword(name: str, parameter: inspect.Parameter) -> inspect.Parameter:
    if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
        raise UsageError(
            f"Tool {name!r} takes {parameter.name!r} by position only, and a model passes "
            "arguments by name. Make it an ordinary parameter."
        )
    if parameter.kind is parameter.VAR_KEYWORD:
        return parameter
    return parameter.replace(kind=parameter.KEYWORD_ONLY)


def _resolved(function: Any, parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    *_, function = layers(function)
    namespace = getattr(function, "__globals__", None) or vars(
        inspect.getmodule(function) or typing
    )
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["it"]
    except Exception as error:
        raise UsageError(
            f"The type of parameter {parameter.name!r} cannot be read ({error}). "
            "Define or import it at the top of the tool's module."
        ) from None
