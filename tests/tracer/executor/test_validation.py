import gzip
import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field

import lusser
from lusser import Executor, Tool, ToolFailure
from tests.tracer.executor.helpers import spans_of, told


class Address(BaseModel):
    model_config = ConfigDict(extra="forbid")
    city: str


def search(
    status: Literal["pending", "shipped"],
    limit: Annotated[int, Field(ge=1, le=50)] = 10,
    near: Address | None = None,
):
    return [status, limit, near]


def call(style, tool, arguments, name=None):
    with Executor([tool]).run("agent") as run:
        return style.call(run, name or tool.name, arguments)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("{status: pending", "not valid JSON"),
        ('["pending"]', "must be a JSON object"),
        ("null", "required, but missing"),
        ('{"status": "pending", "limit": NaN}', "not valid JSON"),
        ('{"status": "pending", "limit": 1e999}', "not valid JSON"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        ({"status": "\ud800"}, "Unicode"),
        ({}, '"enum": ["pending", "shipped"]'),
        ({"status": "lost"}, 'one of ["pending", "shipped"]'),
        ({"status": "pending", "limt": 1}, "limt - unknown argument; the arguments are: status"),
        ({"status": "pending", "limit": True}, '"integer"'),
        ({"status": "pending", "limit": "5"}, '"integer"'),
        ({"status": "pending", "limit": 51}, "maximum of 50"),
        ({"status": "pending", "near": {"town": "Ely"}}, "city - required"),
    ],
)
def test_bad_arguments_run_nothing_and_say_what_is_right(style, arguments, advice):
    step = call(style, style.tool(search), arguments)

    assert (step.failure, step.attempts) == ("invalid_arguments", 0)
    assert told(step)["retryable"] is False
    assert advice in " ".join(told(step)["faults"])


def test_every_fault_is_given_at_once_and_named_on_the_span(style, captured):
    step = call(style, style.tool(search), {"limit": 0, "colour": "red"})

    assert len(told(step)["faults"]) == 3
    at_fault = captured.spans[0].attributes["lusser.invalid_arguments"]
    assert at_fault == ("colour", "limit", "status")


def test_an_unknown_tool_is_answered_with_the_nearest(style):
    names = ["get_user", "send_mail", "search_orders", "cancel", "think"]
    tools = [style.tool(search, name=name, read_only=True) for name in names]
    with pytest.warns(lusser.ToolDesignWarning), Executor(tools).run("agent") as run:
        step = style.call(run, "search_order", {})

    assert (step.failure, step.flags) == ("unknown_tool", ["failed_step", "wrong_tool"])
    assert "nearest are: search_orders," in step.observation


class Colour(Enum):
    RED = "red"


@dataclass
class Box:
    size: int


def test_a_tool_gets_the_types_that_it_declares(style):
    def ship(
        on: date, colour: Colour, price: Decimal, box: Box, json: tuple[int, int], _x: int = 1
    ):
        return on, colour, price, box, json, _x

    given = {"on": "2026-01-02", "colour": "red", "price": "1.10", "box": {"size": 2}}
    step = call(style, style.tool(ship), given | {"json": [1, 2]})

    assert step.value == (date(2026, 1, 2), Colour.RED, Decimal("1.10"), Box(2), (1, 2), 1)
    assert call(style, style.tool(ship), given | {"json": [1, 2], "on": "May"}).status == "failed"


def fails(error):
    def check(arguments):
        raise error

    return check


@pytest.mark.parametrize(
    ("check", "failure"),
    [
        (lambda arguments: None, None),
        (lambda arguments: arguments["limit"] == 10, None),
        (lambda arguments: False, "invalid_arguments"),
        (lambda arguments: "too late", "invalid_arguments"),
        (fails(ValueError("too late")), "invalid_arguments"),
        (fails(ToolFailure("too late")), "invalid_arguments"),
        (fails(KeyError("a bug")), "internal_error"),
        (lambda arguments: 0, "internal_error"),
    ],
)
def test_the_tools_own_check(style, check, failure):
    step = call(style, style.tool(search, validate=check), {"status": "pending"})

    assert (step.failure, step.attempts) == (failure, 0 if failure else 1)


def test_nested_objects_follow_their_own_schema(style):
    schema = {
        "type": "object",
        "properties": {"tags": {"type": "object"}, "n": {"type": "integer"}},
    }
    tool = Tool.from_schema("tag", "Put tags on a thing.", schema, lambda **given: given)

    assert (
        repr(call(style, tool, {"tags": {"a": 1}, "n": 3.0}).value) == "{'tags': {'a': 1}, 'n': 3}"
    )
    assert call(style, tool, {"any": 1}).failure == "invalid_arguments"
    assert tool.schema == schema


@pytest.mark.filterwarnings("ignore::lusser.ToolDesignWarning")
def test_real_calls_validate_and_come_through_redaction_unchanged(shared_data, captured):
    folder = shared_data / "runs" / "tau-bench"
    described = [
        tool["function"] for tool in json.loads((folder / "tools-airline.json").read_text())
    ]
    executor = Executor(
        Tool.from_schema(tool["name"], tool["description"], tool["parameters"], dict, polling=True)
        for tool in described
    )
    calls = [
        call["function"]
        for trial in json.loads(gzip.decompress((folder / "gpt-4o-airline.json.gz").read_bytes()))
        for message in trial["traj"]
        for call in message.get("tool_calls") or ()
    ]

    with executor.run("airline", budget=lusser.Budget(max_calls=None)) as run:
        steps = [run.call(call["name"], call["arguments"]) for call in calls]

    assert [step.failure for step in steps] == [None] * 1164
    spans = spans_of(captured, "execute_tool")
    recorded = [json.loads(span.attributes["gen_ai.tool.call.arguments"]) for span in spans]
    assert recorded == [json.loads(call["arguments"]) for call in calls]


@pytest.mark.parametrize("pattern", [r"^\w+$", r"^[\w\s-]+$", r"^[^\W\d]+$"])
def test_a_signatures_pattern_is_pythons_and_a_schemas_is_javascripts(pattern):
    def greet(name: Annotated[str, Field(pattern=pattern)]):
        """Greet one customer by name."""

    own = lusser.tool(greet)
    given = lusser.Tool.from_schema("wave", "Wave at a passing visitor.", own.schema, greet)

    with lusser.Executor([own, given]).run("agent") as run:
        calls = [("greet", "José"), ("greet", "J!"), ("wave", "José")]
        assert [run.call(tool, {"name": name}).ok for tool, name in calls] == [True, False, False]
