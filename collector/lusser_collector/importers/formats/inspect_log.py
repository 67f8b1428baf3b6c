"""Inspect's logs: JSON, or an `.eval` file, which is a zip archive. A sample's epoch is a run.

The agent is the task, the version is the model, and the run's task is the sample's id. Scorers'
model calls are left out. Every scorer gives a score. The first scorer also gives the verdict, if
its value is a grade or a number from 0 to 1. Only `C` or 1 is a success.
"""

import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from lusser.rules import conventions as names
from lusser_collector.common.records import Json
from lusser_collector.dialects.values import count, finite_float
from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import text_of
from lusser_collector.importers.files import MAX_RECORD, TOO_LARGE, FileContent
from lusser_collector.importers.formats.tau_bench import judge
from lusser_collector.importers.items import Format, Item, Problem, Record, each
from lusser_collector.importers.json_values import dig, first, listed
from lusser_collector.importers.observations import fields, model_attributes, scores, token_usage
from lusser_collector.importers.runs import ImportedRun, digest
from lusser_collector.importers.turns import Turn, time_of
from lusser_collector.importers.value_parsing import ValueParser, label

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_HEADERS = ("header.json", "_journal/start.json")  # A log that is being written has the second.
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0, "yes": 1.0, "no": 0.0}
_FAILURES = {
    "parsing": "invalid_arguments",
    "timeout": "timeout",
    "permission": "permission_denied",
    "approval": "approval_rejected",
    "limit": "budget_exceeded",
    "cancelled": "outcome_unknown",
}
_DAMAGE = (zipfile.BadZipFile, ZstdError, zlib.error, OSError, EOFError, ValueError, RuntimeError)


def read_archive(content: FileContent) -> Iterator[Record | Problem] | None:
    head = content.head
    is_log = head.startswith(b"PK\3\4") and head[30:].startswith((b"_journal/", b"header.json"))
    return _members(content) if is_log else None


def _members(content: FileContent) -> Iterator[Record | Problem]:
    with tempfile.TemporaryFile() as file:  # its index is at the end, and a pipe cannot seek
        shutil.copyfileobj(content, file)
        try:
            archive = zipfile.ZipFile(file)
            members = dict.fromkeys(archive.namelist())
            header = _member(archive, next((one for one in _HEADERS if one in members), None))
        except _DAMAGE:
            raise BadInput("The Inspect log is damaged or cut short. Copy it again.") from None
        for name in (name for name in members if name.startswith("samples/") and name[-1] != "/"):
            try:
                sample = _member(archive, name)
            except (*_DAMAGE, BadInput) as error:
                damage = "This sample is damaged. Copy the log again."
                yield Problem(name, TOO_LARGE if str(error) == TOO_LARGE else damage)
            else:
                yield Record(name, {"eval": fields(header.get("eval")), "samples": [sample]})


def _member(archive: zipfile.ZipFile, name: str | None) -> Json:
    if name is None:
        return {}
    with io.TextIOWrapper(archive.open(name), "utf-8", "replace") as member:
        if len(text := member.read(MAX_RECORD + 1)) > MAX_RECORD:
            raise BadInput(TOO_LARGE)
    if not (value := fields(text)):
        raise ValueError(name)
    return value


def _recognises(value: Mapping[str, Any]) -> bool:
    return isinstance(value.get("eval"), dict) and "samples" in value


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    samples = record.within("sample", listed(record.value["samples"]))
    return each(samples, partial(_sample, record.value["eval"], parser))


def _sample(about: Json, parser: ValueParser, record: Record) -> Iterator[Item]:
    sample = fields(record.value)
    if "id" not in sample:
        raise BadInput("This sample has no id. Mend it or take it out.")
    sample = _resolved(sample, fields(sample.pop("attachments", None)))
    epoch = count(sample.get("epoch"))
    run = ImportedRun(
        agent=label(about.get("task")) or "inspect",
        version=label(about.get("model")),
        task=label(sample["id"]),
        # A log that is scored again, or that a retry copies, has the same runs.
        trace_id=digest(
            sample.get("uuid") or first(about, "eval_id", "run_id"), sample["id"], epoch
        ),
        attributes={"trial": epoch, "eval_id": label(about.get("eval_id"))},
    )
    events = list(_before_scoring(sample.get("events")))
    began = first(sample, "started_at") or (events[0].get("timestamp") if events else None)
    turn = Turn(run, time_of(began, parser))
    _Events(turn, sample, parser).add(events)
    ended = time_of(sample.get("completed_at"), parser)
    if error := sample.get("error"):
        turn.end("failed", dig(error, "message") or error, ended)
    elif limit := sample.get("limit"):
        turn.end("stopped", f"{label(dig(limit, 'type'))} limit", ended)
    else:
        turn.end("completed", None, ended)
    turn.finish(is_last=False)
    for place, (name, score) in enumerate(fields(sample.get("scores")).items()):
        value, why = dig(score, "value"), label(dig(score, "explanation"))
        word = value if isinstance(value, str) and value in _GRADES else None
        value = _GRADES[word] if word else value
        run.scores += scores(name, value, word=word, comment=why, at_ns=ended or run.start_ns)
        # The first scorer is the task's main one. A value on another scale is only a score.
        if place == 0 and (reward := finite_float(value)) is not None and 0 <= reward <= 1:
            judge(run, reward, name, filter(None, [why]))
    yield run


def _resolved(value: Any, attachments: Json) -> Any:
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    if isinstance(value, dict):
        return {key: _resolved(item, attachments) for key, item in value.items()}
    return [_resolved(item, attachments) for item in value] if isinstance(value, list) else value


def _before_scoring(events: Any) -> Iterator[Json]:
    """A grader's model calls are not the agent's. Older logs nest a sub-agent's events."""
    for event in map(fields, listed(events)):
        if event.get("event") in ("span_begin", "step") and event.get("type") in (
            "scorers",
            "scorer",
        ):
            return
        yield event
        yield from _before_scoring(event.get("events"))


class _Events:
    """The events have times, usage and sub-agents' calls. The messages have what they lack."""

    def __init__(self, turn: Turn, sample: Json, parser: ValueParser) -> None:
        self._turn, self._sample, self._parser = turn, sample, parser
        pool = dig(sample, "events_data", "messages") or sample.get("message_pool")  # its old name
        self._pool = list(listed(pool))
        self._seen: set[str] = set()

    def add(self, events: list[Json]) -> None:
        for event in events:
            start, end = (
                time_of(event.get(key), self._parser) for key in ("timestamp", "completed")
            )
            if event.get("event") == "model":
                self._model(event, start, end)
            elif event.get("event") == "tool":
                if step := self._turn.steps.get(label(event.get("id"))):
                    step.start_ns = start if step.result is None else step.start_ns
                if not step or step.result is not None:
                    self._turn.call(
                        event.get("function"), event.get("arguments"), event.get("id"), start
                    )
                self._result(event.get("id"), event.get("result"), event.get("error"), end)
        has_models = any(event.get("event") == "model" for event in events)
        for message in map(fields, listed(self._sample.get("messages"))):
            if message.get("role") == "assistant" and not has_models:
                self._answer(message, {}, None)
            elif message.get("role") == "tool" or not has_models:
                self._input(message)

    def _model(self, event: Json, start: int | None, end: int | None) -> None:
        ranges = (ref for ref in listed(event.get("input_refs")) if _is_range(ref))
        pooled = (one for low, high in ranges for one in self._pool[count(low) : count(high)])
        for message in map(fields, [*listed(event.get("input")), *pooled]):
            self._input(message)
        run, output = self._turn.run, fields(event.get("output"))
        run.tools = run.tools or list(listed(event.get("tools")))
        choice = fields(next(iter(listed(output.get("choices"))), None))
        details = model_attributes(
            output.get("model") or event.get("model"),
            _usage(fields(output.get("usage"))),
            cost=dig(output, "usage", "total_cost"),
        )
        details[names.FINISH_REASONS] = label(choice.get("stop_reason"))
        self._turn.say("user", "", start)
        self._answer(fields(choice.get("message")), details, end, label(event.get("error")))

    def _answer(
        self, message: Json, details: Json, end: int | None, error: str | None = None
    ) -> None:
        call = self._turn.answer(object(), text_of(_spoken(message.get("content"))), details, end)
        call.error = error
        for asked in map(fields, listed(message.get("tool_calls"))):
            self._turn.call(asked.get("function"), asked.get("arguments"), asked.get("id"), end)

    def _input(self, message: Json) -> None:
        role, key = label(message.get("role")) or "user", digest(message.get("id") or message)
        if role == "assistant" or key in self._seen:
            return
        self._seen.add(key)
        if role != "tool":
            self._turn.say(role, text := text_of(message.get("content")), None)
            self._turn.run.input = self._turn.run.input or (text if role == "user" else None)
        elif (
            step := self._turn.steps.get(label(message.get("tool_call_id")))
        ) and step.result is None:
            self._result(step.call_id, message.get("content"), message.get("error"), None)

    def _result(self, call_id: Any, result: Any, error: Any, end: int | None) -> None:
        step = self._turn.result(call_id, text_of(result), bool(error), end)
        if step and error:
            step.failure = _FAILURES.get(label(dig(error, "type")) or "", "tool_error")
            step.error = label(dig(error, "message") or error)
            if step.failure == "invalid_arguments" and (step.error or "").endswith(" not found"):
                step.failure = "unknown_tool"


def _is_range(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2


def _spoken(content: Any) -> Any:
    is_list = isinstance(content, list)
    return [part for part in content if dig(part, "type") != "reasoning"] if is_list else content


def _usage(usage: Json) -> Json:
    """Inspect counts cached tokens apart from the input. For some providers it once did not."""
    kinds = ("input_tokens", "output_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
    read, written, *cached = (count(usage.get(kind)) for kind in kinds)
    if read is not None and read + (written or 0) != count(usage.get("total_tokens")):
        read += sum(filter(None, cached))
    return token_usage(read, written, *cached)


FORMAT = Format(_recognises, _read, frozenset({"samples"}))
