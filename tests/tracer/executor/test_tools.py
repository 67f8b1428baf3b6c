import asyncio
import functools
import subprocess
import sys
import warnings

import pytest
from pydantic import BaseModel

import lusser
from lusser import Executor, LusserError, Tool, ToolContext, ToolDesignWarning


@lusser.tool(irreversible=True)
def cancel(order: str, context: "ToolContext | None" = None) -> str:
    """Cancel one order for good."""
    return order


def test_a_tool_stays_callable_and_unguarded():
    assert (cancel("A"), cancel.__name__) == ("A", "cancel")


def test_definitions_in_three_styles_hide_the_context():
    schema = {
        "type": "object",
        "properties": {"order": {"type": "string"}},
        "required": ["order"],
        "additionalProperties": False,
    }
    named = {"name": "cancel", "description": "Cancel one order for good."}

    assert cancel.definition() == {"type": "function", "function": named | {"parameters": schema}}
    assert cancel.definition("anthropic") == named | {"input_schema": schema}
    hints = {"readOnlyHint": False, "destructiveHint": True}
    assert cancel.definition("mcp") == named | {"inputSchema": schema, "annotations": hints}


def test_a_method_is_a_tool_of_its_object():
    class Shop:
        def __init__(self, stock):
            self.stock = stock

        @lusser.tool
        def count(self, item: str) -> int:
            """Count one item in stock."""
            return self.stock

    for stock in (1, 2):
        with Executor([Shop(stock).count]).run("agent") as run:
            assert run.call("count", {"item": "tea"}).value == stock


def balance(currency: str, account: str) -> str:
    """Give the balance of the customer's account."""
    return account


def lenient_balance(currency: str, account: str, **more: str) -> str:
    """Give the balance of the customer's account."""
    return account


@pytest.mark.parametrize("function", [balance, lenient_balance])
def test_a_model_cannot_replace_a_bound_keyword(function):
    executor, name = Executor([functools.partial(function, account="mine")]), function.__name__
    with executor.run("agent") as run:
        assert run.call(name, {"currency": "EUR"}).value == "mine"
        assert run.call(name, {"currency": "EUR", "account": "hers"}).failure == "invalid_arguments"

    assert executor.tools[name].description == function.__doc__
    assert [*executor.tools[name].schema["properties"]] == ["currency"]


def generator():
    yield


def positional(order: str, /): ...
def opaque(thing: Executor): ...
def misspelt(thing: "Nothing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Executor([cancel, cancel]), "Two tools"),
        (lambda: Executor([functools.wraps(cancel)(lambda: None)]), "outermost"),
        (lambda: Executor([functools.partial(cancel, "A")]), "outermost"),
        (lambda: lusser.tool(timeout=5)(cancel), "outermost"),
        (lambda: lusser.tool(fallback=cancel)(misspelt), "unguarded"),
        (lambda: Executor(cancel), "not a list"),
        (lambda: Executor(approver=True), "Give a function"),
        (lambda: lusser.trace("name"), "name="),
        (lambda: lusser.run("agent", budget={"max_calls": 1}), "not a Budget"),
        (lambda: lusser.run("agent").finish(success="no"), "True, False or None"),
        (lambda: lusser.Policy({}, roles=asyncio.sleep), "sync function"),
        (lambda: Executor([generator]), "generator"),
        (lambda: Executor([positional]), "position"),
        (lambda: Executor([opaque]), "JSON cannot carry"),
        (lambda: Executor([misspelt]), "Nothing"),
        (lambda: Executor(ledger="mysql://db"), "postgresql://"),
        (lambda: Executor(confidence_threshold=70), "from 0 to 1"),
        (lambda: lusser.tool(timeout=0)(positional), "above 0"),
        (lambda: lusser.tool(approver_role="manager")(positional), "never needs approval"),
        (lambda: lusser.Budget(max_calls=-1), "0 or more"),
        (lambda: Tool.from_schema("a", "", {"type": "thing"}, dict), "cannot be used"),
        (lambda: Tool.from_schema("a", "", {"$ref": "elsewhere.json"}, dict), r"\$ref inside"),
    ],
)
def test_a_programmers_mistake_is_one_line_at_construction(make, cause):
    with pytest.raises(LusserError, match=cause) as raised:
        make()

    assert "\n" not in str(raised.value)


class Tree(BaseModel):
    children: list["Tree"]


def described(description, name="a", properties=None):
    return Tool.from_schema(name, description, {"properties": properties or {}}, dict)


def plant(tree: Tree):
    """Plant a tree in the garden."""


def nested(depth):
    return {"x": {"type": "object", "properties": nested(depth - 1) if depth > 1 else {}}}


@pytest.mark.parametrize(
    ("tools", "advice"),
    [
        ([described(f"a{n} b{n} c{n} d{n}", f"t{n}") for n in range(21)], "21 tools"),
        ([described("")], "no description"),
        ([described("Gets data.")], "too thin"),
        (
            [described("Find an order by id"), described("Find an order by its id", "b")],
            "identical",
        ),
        ([described("Find an order by id", properties={"id": {}})], "untyped argument, 'id'"),
        ([described("Find an order by id", properties=nested(3))], "Flatten"),
        ([plant], "Flatten"),
        ([lusser.tool(cancel.handler, sensitive=["odrer"])], "no such argument"),
    ],
)
def test_design_faults_draw_one_warning_with_the_fix(tools, advice):
    with pytest.warns(ToolDesignWarning, match=advice) as caught:
        Executor(tools)

    assert [warning.filename for warning in caught] == [__file__]


def test_sound_tools_draw_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Executor([cancel, described("按编号查找订单", properties=nested(2))])

    assert caught == []


@pytest.mark.parametrize(
    ("accuracy", "steps", "percent"),
    [(0.95, 10, 59.9), (0.90, 10, 34.9), (0.85, 10, 19.7), (0.85, 3, 61.4), (0.5, 0, 100)],
)
def test_lussers_law(accuracy, steps, percent):
    assert round(100 * lusser.compound_success_rate(accuracy, steps), 1) == percent


def test_importing_lusser_loads_nothing_heavy():
    heavy = "{'pydantic', 'jsonschema_rs', 'genai_prices', 'psycopg', 'duckdb', 'grpc'}"
    program = f"import sys, lusser; print({heavy} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.filterwarnings("error")
def test_going_round_the_guards_inside_a_run_draws_a_warning():
    @lusser.tool(irreversible=True, needs_approval=False)
    def refund(parts: int) -> str:
        """Pay an order back, part by part."""
        return refund(parts - 1) if parts else "paid"

    assert refund(1) == "paid"
    with Executor([refund]).run("agent") as run:
        assert run.call("refund", {"parts": 1}).value == "paid"
        with pytest.warns(RuntimeWarning, match="refund was called directly"):
            assert refund(0) == "paid"
        with pytest.raises(LusserError, match="Give its name"):
            run.call(refund, {"parts": 0})
