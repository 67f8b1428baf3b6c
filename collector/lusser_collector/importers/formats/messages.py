"""OpenAI and Anthropic message lists: bare, or under `messages` beside what describes the run."""

from collections.abc import Iterator, Mapping
from typing import Any

from lusser_collector.importers.conversations import add_messages, is_message, text_of
from lusser_collector.importers.formats.tau_bench import judge
from lusser_collector.importers.items import Format, Item, Part, Record
from lusser_collector.importers.json_values import dig, first, listed
from lusser_collector.importers.runs import ImportedRun
from lusser_collector.importers.value_parsing import ValueParser, label, truth

_LISTS = ("messages", "conversation", "input")
_OWNERS = ("run_id", "conversation_id", "session_id")  # of a message that comes by itself


def _recognises(value: Mapping[str, Any]) -> bool:
    return is_message(value) or _messages(value) is not None


def _messages(value: Mapping[str, Any]) -> list[Any] | None:
    lists = (value[key] for key in _LISTS if isinstance(value.get(key), list))
    found = next((items for items in lists if any(map(is_message, items))), None)
    return None if "tool" in value else found  # a step whose input happens to be messages


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    about = record.value
    if (messages := _messages(about)) is None:
        yield Part(_assemble, f"{record.array} {label(first(about, *_OWNERS))}", record)
        return
    model, trial = label(about.get("model")), about.get("trial")
    own_id = label(first(about, "run_id", "id", "conversation_id", "session_id"))
    metadata = about.get("metadata") if isinstance(about.get("metadata"), dict) else {}
    expected = about.get("expected_tools")
    run = ImportedRun(
        agent=label(about.get("agent")) or "imported",
        run_id=label(about.get("run_id")),
        version=label(about.get("version")) or model,
        task=label(first(about, "task", "task_id")),
        identity=None if trial is None and own_id is None else [label(trial), own_id],
        attributes={**metadata, "trial": trial, "id": label(about.get("id"))},
        expected_tools=list(filter(None, map(label, expected)))
        if isinstance(expected, list)
        else None,
        success=truth(about.get("success"), "success"),
        judged_by="transcript",
        tools=list(listed(first(about, "tools", "functions"))),
    )
    if run.success is None:
        judge(run, parser.number(about.get("reward"), "reward"), "transcript")
    system = text_of(first(about, "system", "instructions"))
    prompt = [("system", system)] if system else []
    yield add_messages(run, [*messages, *_answer(about)], parser, model=model, prompt=prompt)


def _answer(about: Mapping[str, Any]) -> list[Any]:
    """A logged request has the API's answer beside its messages."""
    response = about["response"] if isinstance(about.get("response"), dict) else about
    usage = {"usage": response.get("usage")}
    for choice in listed(response.get("choices")):
        if is_message(message := dig(choice, "message")):
            return [{**usage, **choice, **message}]
    if response is not about and is_message(response):
        return [response]
    return [{**usage, **item} for item in listed(response.get("output")) if is_message(item)]


def _assemble(records: list[Record], parser: ValueParser) -> Iterator[Item]:
    messages = [record.value for record in records]
    run = ImportedRun(agent="imported", run_id=label(messages[0].get("run_id")))
    run.identity = label(first(messages[0], *_OWNERS))
    yield add_messages(run, messages, parser)


FORMAT = Format(_recognises, _read)
