"""LangSmith: its runs, which are spans, and their feedback.

The agent is the root's name. The version is `version` or `revision_id` in its metadata.
"""

from collections.abc import Collection, Iterator
from typing import Any

from lusser_collector.common.records import Json
from lusser_collector.dialects.results import says_failure
from lusser_collector.dialects.usage import usage_in
from lusser_collector.importers.items import Format, Item, Record, each
from lusser_collector.importers.json_values import dig, first, listed, to_text
from lusser_collector.importers.observations import (
    Kind,
    Observation,
    fields,
    hex_id,
    label_attributes,
    model_attributes,
    only,
    scores,
    structure,
    token_usage,
)
from lusser_collector.importers.value_parsing import ValueParser, label

_KINDS: dict[str | None, Kind] = {"llm": "model", "tool": "tool"}
_RUN = {"id", "run_type"}
_FEEDBACK = {"run_id", "key", "score", "feedback_source"}


def _fits(columns: Collection[str]) -> bool:
    return _RUN.issubset(columns) or _FEEDBACK.issubset(columns)


def _read(record: Record, parser: ValueParser, parent: Json | None = None) -> Iterator[Item]:
    run = fields(record.value)
    if "run_type" not in run:
        yield from _feedback(run, parser)
        return
    run = (parent or {}) | {key: value for key, value in run.items() if value not in (None, "")}
    one = _observation(run, parser)
    yield one.spans(record.place, "langsmith")
    for name, stats in fields(run.get("feedback_stats")).items():
        labels = fields(dig(stats, "values"))
        yield from scores(
            name,
            dig(stats, "avg"),
            word=next(iter(labels)) if len(labels) == 1 else None,
            comment="\n".join(filter(None, map(to_text, listed(dig(stats, "comments"))))),
            trace_id=one.trace_id,
            span_id=one.span_id if one.parent_id else None,
            at_ns=one.end_ns,
        )
    above = {"trace_id": one.trace_id, "parent_run_id": run["id"]}
    children = record.within("child run", listed(run.get("child_runs")))
    yield from each(children, lambda child: _read(child, parser, above))


def _observation(run: Json, parser: ValueParser) -> Observation:
    parent, extra = label(run.get("parent_run_id")), fields(run.get("extra"))
    metadata = fields(extra.get("metadata") or first(run, "metadata", "custom_metadata"))
    # The dotted order begins with the root's start time and id.
    root = (label(run.get("dotted_order")) or "").partition(".")[0].partition("Z")[2]
    one = Observation(
        trace_id=hex_id(run.get("trace_id") or root or parent or run.get("id"), 32),
        span_id=hex_id(run.get("id"), 16),
        parent_id=parent and hex_id(parent, 16),
        name=label(run.get("name")),
        kind=_KINDS.get((label(run.get("run_type")) or "").lower()),
        start_ns=parser.time_ns(run.get("start_time"), "start_time"),
        end_ns=parser.time_ns(run.get("end_time"), "end_time"),
        input=structure(run.get("inputs")),
        output=only(structure(run.get("outputs")), "output"),
        error=label(run.get("error")) or ("error" if says_failure(run.get("status")) else None),
        call_id=label(extra.get("tool_call_id")),
        labels=label_attributes(
            user=metadata.get("user_id"),
            # The run's own `session_id` names its project.
            conversation=first(metadata, "thread_id", "session_id", "conversation_id"),
            version=first(metadata, "version", "revision_id"),
            environment=metadata.get("environment"),
            metadata={} if parent else metadata,
        ),
    )
    if one.kind == "model":  # Other runs have tokens too, which are the sums of their children.
        one.model = model_attributes(
            metadata.get("ls_model_name")
            or first(fields(extra.get("invocation_params")), "model", "model_name")
            or dig(one.output, "model"),
            _usage(run, metadata, one.output),
            cost=run.get("total_cost"),
            provider=metadata.get("ls_provider"),
        )
    return one


def _usage(run: Json, metadata: Json, output: Any) -> Any:
    """The answer's own usage has the cached tokens, which the run's columns may lack."""
    answer = dig(output, "generations") or output
    while isinstance(answer, list) and answer:
        answer = answer[0]
    message = dig(answer, "message", "kwargs") or dig(answer, "message") or answer
    details = fields(run.get("prompt_token_details"))
    return (
        usage_in(fields(message))
        or usage_in(metadata)
        or token_usage(
            run.get("prompt_tokens"),
            run.get("completion_tokens"),
            details.get("cache_read"),
            details.get("cache_creation"),
        )
    )


def _feedback(row: Json, parser: ValueParser) -> Iterator[Item]:
    source = fields(row.get("feedback_source"))
    score, trace = row.get("score"), label(row.get("trace_id"))
    yield from scores(
        row.get("key"),
        row.get("value") if score in (None, "") else score,
        comment=row.get("comment"),
        trace_id=hex_id(trace, 32) if trace else "",
        span_id=None if trace == row.get("run_id") else hex_id(row.get("run_id"), 16),
        source="person" if source.get("type") == "app" else "program",
        scored_by=first(source, "user_name", "user_id"),
        at_ns=parser.time_ns(first(row, "modified_at", "created_at"), "created_at"),
    )


FORMAT = Format(_fits, _read, fits_header=_fits)
