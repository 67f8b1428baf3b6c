"""Plain step logs: a JSON object or a table's row for each tool call, in any order.

Without a `step` column, steps go by time, or else as written. In JSON, a run can also be {"run_id":
..., "steps": [...]}, where a `success` beside `steps` is a program's verdict.

Rows with one run id, agent and version are one run, even across files, so a log that has grown can
be imported again. If another agent or version already has that id, the new run's id gets a suffix.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from lusser_collector.dialects.results import reported_error
from lusser_collector.errors import BadInput
from lusser_collector.importers.conversations import fail, parse_arguments, set_result
from lusser_collector.importers.disk_list import DiskList
from lusser_collector.importers.items import Format, Item, Part, Problem, Record, each
from lusser_collector.importers.json_values import first, parse_literal, to_text
from lusser_collector.importers.runs import ImportedRun, ImportedStep, digest
from lusser_collector.importers.value_parsing import (
    ValueParser,
    column_name,
    is_nothing,
    label,
    refusal,
    truth,
)

_RUN = ("run_id", "runid", "run")
_TOOL = ("tool", "tool_name")
_STEP = ("step", "step_number", "step_index")
_LATENCY = ("latency_ms", "duration_ms")
_TIME = ("timestamp", "started_at", "time")
_ABOUT_RUN = ("agent", "version", "task")
_ARGUMENTS = ("args", "arguments", "tool_args")
_NOT_DONE = ("false", "denied", "rejected", "refused", "cancelled", "canceled", "aborted")
_RESULT = ("result", "result_preview")
_VERDICT = "the run's success"  # a key that no column can have
_READ = {
    *(*_RUN, *_TOOL, *_STEP, *_LATENCY, *_TIME, *_ABOUT_RUN, *_ARGUMENTS, *_RESULT),
    *(_VERDICT, "confidence", "success", "error", "status"),
}
_MOST_UNREAD = 100


def _recognises(value: Mapping[str, Any]) -> bool:
    if isinstance(steps := _named(value).get("steps"), list | DiskList):
        return any(isinstance(step, dict) and _is_step([*value, *step]) for step in steps)
    return _is_step(value)


def _is_step(keys: Collection[str]) -> bool:
    """Two of run, tool and step are enough, so that an error can name the missing one."""
    columns = set(map(column_name, keys))
    return sum(not columns.isdisjoint(group) for group in (_RUN, _TOOL, _STEP)) >= 2


def _fits_header(columns: Collection[str]) -> bool:
    return _is_step(columns) and any(name in columns for name in _TOOL)


def _read(record: Record, parser: ValueParser) -> Iterator[Item]:
    row = _named(record.value)
    if isinstance(steps := row.get("steps"), list | DiskList):
        shared = {key: row[key] for key in (*_RUN, *_ABOUT_RUN) if key in row}
        shared[_VERDICT] = truth(row.get("success"), "success")
        return each(
            record.within("step", steps),
            lambda step: _part(step.place, {**shared, **_named(step.value)}, parser),
        )
    if all(isinstance(column, dict | list) for column in row.values()):
        rows = record.within("row", _transposed(row))
        return each(rows, lambda step: _part(step.place, step.value, parser))
    return _part(record.place, row, parser)


def _transposed(columns: dict[str, Any]) -> Iterable[dict[str, Any]]:
    """Unless told otherwise, pandas writes JSON a column at a time."""
    rows: dict[Any, dict[str, Any]] = {}
    for name, column in columns.items():
        for index, cell in column.items() if isinstance(column, dict) else enumerate(column):
            rows.setdefault(index, {})[name] = cell
    return rows.values()


def _named(row: Any) -> dict[str, Any]:
    return {column_name(key): value for key, value in row.items()} if isinstance(row, dict) else {}


def _part(place: str, row: dict[str, Any], parser: ValueParser) -> Iterator[Item]:
    for keys in (_RUN, _TOOL):
        if not label(first(row, *keys)):
            raise BadInput(f"This step has no {keys[0]}. Give it one, or take it out.")
    if len(parser.unread_columns) < _MOST_UNREAD:
        parser.unread_columns.update(
            name for name in row.keys() - _READ if name and not is_nothing(row[name])
        )
    parser.notice_number(first(row, *_LATENCY))
    parser.notice_number(row.get("confidence"))
    parser.notice_time(first(row, *_TIME))
    yield Part(_assemble, str(label(first(row, *_RUN))), Record(place, row))


def _assemble(records: list[Record], parser: ValueParser) -> Iterator[Item]:
    """The rows of one run id, as one run for each agent and version that used the id."""
    rows = [record.value for record in records]
    usual = {
        key: next(filter(None, (label(row.get(key)) for row in rows)), None) for key in _ABOUT_RUN
    }
    runs: dict[tuple[str | None, ...], list[tuple[float | None, ImportedStep]]] = {}
    for record in records:
        about = tuple(label(record.value.get(key)) or usual[key] for key in _ABOUT_RUN[:2])
        try:
            number = parser.number(first(record.value, *_STEP), "step")
            step = _step(record.value, parser)
            runs.setdefault(about, []).append((number, step))
        except BadInput as error:
            yield Problem(record.place, str(error))
    for (agent, version), steps in runs.items():
        run_id = label(first(rows[0], *_RUN))
        run = ImportedRun(
            agent=agent or "imported", run_id=run_id, version=version, task=usual["task"]
        )
        run.open_ended = True
        run.success, run.judged_by = rows[-1].get(_VERDICT), "step log"
        run.events.extend(_in_order(steps))
        yield run


def _step(row: dict[str, Any], parser: ValueParser) -> ImportedStep:
    latency = parser.number(first(row, *_LATENCY), "latency_ms")
    if latency is not None and not 0 <= latency < 1e11:
        raise refusal("latency_ms", first(row, *_LATENCY), "is out of range. Write milliseconds")
    confidence = parser.number(row.get("confidence"), "confidence")
    if confidence is not None and not 0 <= confidence <= 1:
        raise refusal("confidence", row["confidence"], "is out of range. Write it from 0 to 1")
    step = ImportedStep(
        tool=str(label(first(row, *_TOOL))),
        arguments=parse_literal(parse_arguments(first(row, *_ARGUMENTS))),
        result=to_text(first(row, *_RESULT)),
        confidence=confidence,
        start_ns=parser.time_ns(first(row, *_TIME), "timestamp"),
        duration_ns=None if latency is None else round(latency * 1e6),
    )
    error = None if is_nothing(row.get("error")) else row["error"]
    if str(error).lower() in ("false", "0", "{}", "[]"):
        error = None
    success = truth(row.get("success"), "success")
    if success is None and (error or _is_failed(row.get("status"))):
        success = False
    if success is None:
        set_result(step, step.result)
    elif not success:
        fail(step, to_text(error))
    return step


def _is_failed(status: Any) -> bool:
    """This status is the call's own. In a result, "cancelled" may be what the call was to do."""
    return str(status).strip().lower() in _NOT_DONE or bool(reported_error({"status": status}))


def _in_order(steps: list[tuple[float | None, ImportedStep]]) -> list[ImportedStep]:
    """By number, or else by time, or else as written. The log's numbers are kept if they can be."""
    if all(number is not None for number, _ in steps):
        unique = {digest(number, vars(step)): (number, step) for number, step in steps}
        steps = sorted(unique.values(), key=lambda entry: entry[0] or 0)
    elif all(step.start_ns is not None for _, step in steps):
        steps = sorted(steps, key=lambda entry: entry[1].start_ns or 0)
    numbers = [int(number or 0) for number, _ in steps]
    usable = len(set(numbers)) == len(numbers) and min(numbers) >= 1 and max(numbers) < 2**31
    for place, (_, step) in enumerate(steps):
        step.number = numbers[place] if usable else place + 1
    return [step for _, step in steps]


FORMAT = Format(_recognises, _read, frozenset({"steps"}), _fits_header)
