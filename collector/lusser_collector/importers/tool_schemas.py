"""Checking a transcript's calls as the executor would have."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lusser.arguments.schemas import Schema
from lusser_collector.errors import BadInput
from lusser_collector.importers.files import unpack
from lusser_collector.importers.items import Problem
from lusser_collector.importers.json_records import read_records
from lusser_collector.importers.json_values import dig, first, listed
from lusser_collector.importers.runs import ImportedStep
from lusser_collector.importers.value_parsing import label

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


class ToolSchemas:
    """The tool definitions in a file, in OpenAI's shape, Anthropic's or MCP's."""

    def __init__(self, path: Path) -> None:
        self._schemas: dict[str, Schema] = {}
        self._read_only: dict[str, bool] = {}
        for definition in _definitions(path):
            body = dig(definition, "function") or definition
            if not (name := label(dig(body, "name") or dig(body, "type"))):
                raise BadInput(f"{path} has a tool with no name. Give --tools a list of tools.")
            self._schemas[name] = Schema(name, first(body, *_SCHEMA_KEYS) or {})
            if isinstance(hint := dig(body, "annotations", "readOnlyHint"), bool):
                self._read_only[name] = hint
        if not self._schemas:
            raise BadInput(f"{path} defines no tool. Give --tools a list of tools.")

    def check(self, step: ImportedStep) -> None:
        """A call that breaks its schema fails, even if the tool let it pass."""
        step.read_only = self._read_only.get(step.tool)
        if step.tool not in self._schemas:
            step.failure = "unknown_tool"
            step.error = step.error or f"There is no tool named {step.tool}."
        elif isinstance(step.arguments, dict):
            if faults := self._schemas[step.tool].faults(step.arguments):
                step.failure, step.error = "invalid_arguments", "; ".join(map(str, faults))
                step.invalid_arguments = sorted({str(one.path[0]) for one in faults if one.path})
        elif step.arguments is not None:  # which a step log may leave out
            step.failure, step.error = "invalid_arguments", "The arguments are not a JSON object."


def _definitions(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        for record in read_records(unpack(file).text(), ()):
            if isinstance(record, Problem):
                raise BadInput(f"{path}, {record.place}: {record.reason}")
            tools = dig(record.value, "tools") or dig(record.value, "result", "tools")
            yield from listed(tools) or [record.value]
