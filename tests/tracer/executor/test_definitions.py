"""Tool definitions as OpenAI's and Anthropic's APIs require them."""

import re

import pytest

import lusser

pytestmark = pytest.mark.filterwarnings("ignore::lusser.ToolDesignWarning")


def from_schema(schema, name="look"):
    return lusser.Tool.from_schema(name, "Look.", schema, lambda **_: name)


def parameters(tool):
    return tool.definition()["function"]["parameters"]


def test_every_name_is_accepted_and_leads_back_to_its_tool():
    names = ["admin.tools.list", "admin/tools/list", "admin_tools_list", "查询", "x" * 70, "x" * 71]
    executor = lusser.Executor([from_schema({"type": "object"}, name) for name in names])
    offered = [it["function"]["name"] for it in executor.definitions()]

    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in offered)
    assert [it["name"] for it in executor.definitions("anthropic")] == offered
    assert [it["name"] for it in executor.definitions("mcp")] == names
    with executor.run("admin") as run:
        steps = [run.call(name, {}) for name in offered]
    assert [(step.tool, step.observation) for step in steps] == [(name, name) for name in names]


@pytest.mark.parametrize("schema", [{}, {"type": "object"}])
def test_a_schema_has_properties(schema):
    assert parameters(from_schema(schema)).items() >= {"type": "object", "properties": {}}.items()


def test_a_tuple_has_items_and_is_still_validated():
    @lusser.tool
    def move(to: tuple[int, str], path: list[tuple[int, int]] | None = None): ...

    properties = parameters(move)["properties"]
    assert properties["to"]["items"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert properties["path"]["anyOf"][0]["items"]["items"] == {"type": "integer"}
    with lusser.Executor([move]).run("mover") as run:
        assert [run.call("move", {"to": to}).ok for to in ([1, "a"], ["a", 1])] == [True, False]


def test_a_choice_at_the_top_becomes_one_object():
    by_id = {"properties": {"kind": {"const": "id"}, "id": {}}, "required": ["kind", "id"]}
    by_name = {"properties": {"kind": {"const": "name"}}, "required": ["kind"]}
    schema = {"oneOf": [{"$ref": "#/$defs/id"}, by_name], "$defs": {"id": by_id}}
    fitted = parameters(from_schema(schema))

    assert "oneOf" not in fitted
    assert fitted["required"] == ["kind"]
    assert fitted["properties"] == {
        "kind": {"anyOf": [{"const": "id"}, {"const": "name"}]},
        "id": {},
    }
