"""A function that a model may ask for, and the rules that go with it."""

from __future__ import annotations

import copy
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

from lusser.arguments.definitions import api_name, as_object_schema, with_items
from lusser.arguments.schemas import Fault, Schema, passwords
from lusser.arguments.signatures import Signature, context_parameter, is_async, layers
from lusser.errors import UsageError, checked_number
from lusser.policy import names
from lusser.runtime.scope import current_scope

Arguments = dict[str, Any]
Style = Literal["openai", "anthropic", "mcp"]
A_DAY = 24 * 60 * 60.0


class Options(TypedDict, total=False):
    irreversible: bool
    needs_approval: bool | Callable[[Arguments], Any] | None
    safe_to_retry: bool
    timeout: float | None
    fallback: Any
    polling: bool
    idempotency_key: Callable[[Arguments], Any] | None
    validate: Callable[[Arguments], Any] | None
    sensitive: Iterable[str]
    read_only: bool | None
    max_attempts: int
    confidence_threshold: float | None
    approve_low_confidence: bool
    approver_role: str | None
    approval_timeout: float


class Tool:
    """Made by `@tool` or `Tool.from_schema`. Calling it directly calls the function, unguarded.

    The function gets the types that it declares, such as dates, enums, dataclasses and pydantic
    models. Validation is strict, so `True` and `"5"` are not integers. Keywords bound with
    `functools.partial` are hidden from the model, which cannot replace them. `@lusser.tool` must be
    the outermost decorator.

    Some options take a function of the arguments. It may be async, and gets its own dict of the
    validated arguments with their defaults.

    Args:
        irreversible: The call runs at most once, and by default only with approval.
        needs_approval: A bool, or a function of the arguments. The default is `irreversible`.
        safe_to_retry: Allows a retry after a timeout or a retryable `ToolFailure`. The wait starts
            at 0.05 to 0.1 s and doubles up to 5 s, within the deadline. No retry starts while the
            earlier attempt still runs. A timeout of any other tool is `outcome_unknown`.
        timeout: Seconds for each attempt. The nearer of this and the run's deadline applies to
            everything that the tool calls, including other runs.
        fallback: A value, or a function that takes the tool's arguments and runs under this tool's
            guards. It is used after `tool_error` or `timeout`, and never after an unknown outcome.
        polling: Exempts the tool from the loop rule and from `Budget.max_same_call`.
        idempotency_key: A function of the arguments. Each key has one effect, across runs.
        validate: A function of the arguments. It refuses the call if it returns False, a message
            or a list of messages, or if it raises `ValueError` or `ToolFailure`.
        sensitive: The names of arguments to redact. A pydantic `SecretStr` is redacted too.
        read_only: Whether the tool only looks things up. By default it is guessed from the name.
        max_attempts: The most times that one call runs, if the tool is `safe_to_retry`.
        confidence_threshold: Replaces the executor's threshold for this tool.
        approve_low_confidence: A call below the threshold waits for approval.
        approver_role: The role that an approver must have. By default anyone may approve.
        approval_timeout: The seconds until a request for approval expires.
    """

    def __init__(
        self,
        handler: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        irreversible: bool = False,
        needs_approval: bool | Callable[[Arguments], Any] | None = None,
        safe_to_retry: bool = False,
        timeout: float | None = None,
        fallback: Any = None,
        polling: bool = False,
        idempotency_key: Callable[[Arguments], Any] | None = None,
        validate: Callable[[Arguments], Any] | None = None,
        sensitive: Iterable[str] = (),
        read_only: bool | None = None,
        max_attempts: int = 3,
        confidence_threshold: float | None = None,
        approve_low_confidence: bool = False,
        approver_role: str | None = None,
        approval_timeout: float = A_DAY,
    ) -> None:
        if not callable(handler):
            raise UsageError(f"{handler!r:.60} is not a function, so it cannot be a tool.")
        if hidden := _tool_inside(handler):
            raise UsageError(
                f"Wrapping tool {hidden.name!r} hides its rules. "
                "Wrap its function instead, and put @lusser.tool outermost."
            )
        functools.update_wrapper(self, handler, updated=())
        self.handler = handler
        named = next(layer for layer in layers(handler) if type(layer) is not functools.partial)
        self.name: str = name or getattr(named, "__name__", type(named).__name__)
        self.description = (inspect.getdoc(named) or "") if description is None else description
        self.irreversible = irreversible
        self.needs_approval = irreversible if needs_approval is None else needs_approval
        self.safe_to_retry = safe_to_retry
        self.timeout = checked_number("timeout", timeout)
        self.fallback = fallback
        self.polling = polling
        self.idempotency_key = idempotency_key
        self.validate = validate
        self.sensitive = names(sensitive)
        self.max_attempts = int(checked_number("max_attempts", max_attempts) or 1)
        self.confidence_threshold = checked_number(
            "confidence_threshold", confidence_threshold, most=1
        )
        self.approve_low_confidence = approve_low_confidence
        self.approver_role = approver_role
        self.approval_timeout = checked_number("approval_timeout", approval_timeout) or 0.0
        self._once = irreversible or idempotency_key is not None
        self.read_only = False if read_only is None and self._once else read_only
        self._may_wait = bool(self.needs_approval) or approve_low_confidence
        self._uses_ledger = self._once or self._may_wait
        self._is_async = is_async(handler)
        self._context = context_parameter(handler)
        self._given_schema: Mapping[str, Any] | None = None
        self._reaches: Mapping[str, Tool] = {}  # a sub-agent's tools
        self._check_options()

    @classmethod
    def from_schema(
        cls,
        name: str,
        description: str,
        schema: Mapping[str, Any],
        handler: Callable[..., Any],
        **options: Unpack[Options],
    ) -> Tool:
        """A tool whose arguments follow a JSON Schema. The handler takes them as keywords.

        Unknown arguments are refused unless the schema makes room for them. Nested objects follow
        their own schema. A `$ref` must point inside the schema.
        """
        made = cls(handler, name=name, description=description or "", **options)
        made._given_schema = schema
        made._prepare()
        return made

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        return copy.deepcopy(self._schema.json)

    def definition(self, style: Style = "openai") -> dict[str, Any]:
        """The tool as a model's API, or an MCP client, is told of it.

        The "openai" and "anthropic" styles are fitted to what those APIs accept. A name such as
        `admin.tools.list` gets underscores and a checksum, and `Run.call` takes either form. The
        schema's top becomes one object with `properties`, and for OpenAI every array gets `items`.
        Arguments are still validated against the original schema.
        """
        named = {"name": self.name, "description": self.description}
        if style in ("openai", "anthropic"):
            named["name"] = api_name(self.name)
        if style == "openai":
            parameters = with_items(as_object_schema(self.schema))
            return {"type": "function", "function": {**named, "parameters": parameters}}
        if style == "anthropic":
            return {**named, "input_schema": as_object_schema(self.schema)}
        if style == "mcp":
            hints = {
                "readOnlyHint": self.read_only,
                "destructiveHint": self.irreversible or None,
                "idempotentHint": self.safe_to_retry or None,
            }
            known = {hint: value for hint, value in hints.items() if value is not None}
            return {**named, "inputSchema": self.schema, "annotations": known}
        raise UsageError(f"There is no style {style!r}. Use 'openai', 'anthropic' or 'mcp'.")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._uses_ledger and self._bypasses_current_run():
            told = f"{self.name} was called directly, so no guard applied. Use run.call()."
            warnings.warn(told, RuntimeWarning, stacklevel=2)
        return self.handler(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """On a method, the tool of that one object."""
        first = next(iter(inspect.signature(self.handler).parameters), None)
        if instance is None or first != "self":
            return self
        bound = copy.copy(self)
        bound.handler = self.handler.__get__(instance, owner)
        vars(bound)["__wrapped__"] = bound.handler
        return bound

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    @functools.cached_property
    def _signature(self) -> Signature:
        return Signature(self.name, self.handler, hidden=self._context)

    @functools.cached_property
    def _schema(self) -> Schema:
        given = self._given_schema
        schema = Schema(self.name, self._signature.schema if given is None else given)
        schema.allows_unicode = given is None  # Pydantic has the last word on a signature.
        return schema

    @functools.cached_property
    def _defaults(self) -> Arguments:
        """A given schema's defaults. Conversion leaves them out, as the handler has its own."""
        return {} if self._given_schema is None else self._schema.defaults

    def _prepare(self) -> None:
        """Build the schema. This waits for an executor, when the types named in it all exist."""
        self.sensitive = tuple(dict.fromkeys([*self.sensitive, *passwords(self._schema.json)]))

    def _convert(self, arguments: Arguments) -> Arguments | list[Fault]:
        """JSON arguments as the handler's keyword arguments, or all that is wrong with them."""
        if faults := self._schema.faults(arguments):
            return faults
        if self._given_schema is None:
            return self._signature.convert(arguments)
        return self._schema.convert(arguments)

    def _bypasses_current_run(self) -> bool:
        scope = current_scope()
        if scope is None or (scope.call and scope.call.name == self.name):
            return False
        return self.name in scope.run.tools

    def _check_options(self) -> None:
        if inspect.isgeneratorfunction(self.handler) or inspect.isasyncgenfunction(self.handler):
            problem = "is a generator, so its work would happen after the guards. Return a list"
        elif self.timeout == 0 or self.approval_timeout == 0:
            problem = "has a timeout of no time at all. Give a number of seconds above 0"
        elif not (isinstance(self.needs_approval, bool) or callable(self.needs_approval)):
            problem = "has a needs_approval that is not a bool or a function. Give one of those"
        elif not all(
            rule is None or callable(rule) for rule in [self.idempotency_key, self.validate]
        ):
            problem = "needs a function of the arguments as its idempotency_key or validate"
        elif self.approver_role and not self._may_wait:
            problem = "has an approver_role but never needs approval. Add needs_approval=True"
        elif (other := _tool_inside(self.fallback)) and other._uses_ledger:
            problem = f"falls back on {other.name!r}, which would run unguarded. List it as a tool"
        else:
            return
        raise UsageError(f"Tool {self.name!r} {problem}.")


def _tool_inside(function: Any) -> Tool | None:
    return next((layer for layer in layers(function) if isinstance(layer, Tool)), None)


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[Options]) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a tool. Its signature is the schema, and its docstring the description.

    `Tool` describes the options.
    """
    return functools.partial(Tool, **options) if function is None else Tool(function, **options)
