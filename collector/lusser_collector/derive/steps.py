"""The rows of `steps`."""

from typing import TypedDict

from lusser import redaction
from lusser.rules import conventions
from lusser.rules.flags import StepFacts, flags_of
from lusser.rules.read_only import looks_read_only
from lusser_collector.derive.loops import Repetition
from lusser_collector.derive.merge_tools import number_of
from lusser_collector.derive.outcome import own_nodes, read_ending
from lusser_collector.derive.run import AssembledRun
from lusser_collector.derive.tree import ToolNode, duration_ms, started_at
from lusser_collector.dialects.values import boolean, count, names, number, parsed, text

# In characters. A single string over this length is cut to its first 10,240. The span has it whole.
MAX_ARGUMENTS = 32_768
MAX_PREVIEW = 500


class StepRow(TypedDict):
    run_id: str
    step: int
    trace_id: str
    span_id: str
    started_at: int | None
    tool: str
    arguments: str | None
    result: str | None
    result_preview: str | None
    latency_ms: float | None
    confidence: float | None
    low_confidence: bool
    status: str
    failure: str | None
    error: str | None
    attempts: int
    flags: list[str]
    confidence_source: str | None
    confidence_threshold: float | None
    invalid_arguments: list[str] | None
    repairs: int | None
    same_call: int | None
    read_only: bool
    replayed: bool
    fallback: bool
    approval_id: str | None
    signals: list[str]


def expected_tools(run: AssembledRun) -> list[str] | None:
    stated = (node.span.attributes.get(conventions.EXPECTED_TOOLS) for node in run.nodes)
    return names(next((tools for tools in stated if tools is not None), None))


def step_rows(run: AssembledRun) -> list[StepRow]:
    rows = [_row(run.run_id, place, step) for place, step in enumerate(run.steps, 1)]
    loops = _find_loops(run.steps, rows)
    _link_repairs(run.steps, rows)
    _fail_abandoned_steps(run, rows)
    expected = expected_tools(run)
    for row, is_loop in zip(rows, loops, strict=True):
        row["flags"] = flags_of(_facts(row, is_loop, expected))
        if row["arguments"] and len(row["arguments"]) > MAX_ARGUMENTS:
            row["arguments"] = redaction.current().json(parsed(row["arguments"]), MAX_ARGUMENTS)
    return rows


def _facts(row: StepRow, is_loop: bool, expected: list[str] | None) -> StepFacts:
    return StepFacts(
        tool=row["tool"],
        status=row["status"],
        failure=row["failure"],
        attempts=row["attempts"],
        latency_ms=row["latency_ms"],
        low_confidence=row["low_confidence"],
        read_only=row["read_only"],
        is_loop=is_loop,
        expected_tools=expected,
    )


def cut(value: str | None, limit: int) -> str | None:
    return value if value is None or len(value) <= limit else value[: limit - 1] + "…"


def _row(run_id: str, place: int, step: ToolNode) -> StepRow:
    span, call, attrs = step.span, step.meaning, step.span.attributes
    waiting = call.waiting or bool(call.fault and call.fault.is_pause)
    fault = None if waiting else call.fault
    failure = fault.kind(call.tool) if fault else None
    confidence = number(attrs.get(conventions.CONFIDENCE))
    threshold, low = None, False
    if confidence is not None and confidence <= 1:
        threshold = number(attrs.get(conventions.CONFIDENCE_THRESHOLD))
        threshold = conventions.LOW_CONFIDENCE_THRESHOLD if threshold is None else threshold
        stated = boolean(attrs.get(conventions.LOW_CONFIDENCE))
        low = confidence < threshold if stated is None else stated
    else:
        confidence = None
    attempts = count(attrs.get(conventions.ATTEMPTS))
    if attempts is None:
        attempts = 0 if waiting or failure in ("unknown_tool", "invalid_arguments") else 1
    read_only = boolean(attrs.get(conventions.READ_ONLY))
    return {
        "run_id": run_id,
        "step": place,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "started_at": started_at(span),
        "tool": cut(call.tool, MAX_PREVIEW) or "",
        "arguments": call.identity,
        "result": call.result,
        "result_preview": cut(call.result, MAX_PREVIEW),
        "latency_ms": duration_ms(span),
        "confidence": confidence,
        "low_confidence": low,
        "status": "waiting" if waiting else "failed" if fault else "ok",
        "failure": failure,
        "error": str(fault) if fault else None,
        "attempts": attempts,
        "flags": [],
        "confidence_source": text(attrs.get(conventions.CONFIDENCE_SOURCE)),
        "confidence_threshold": threshold,
        "invalid_arguments": _arguments_at_fault(step, failure) if fault else None,
        "repairs": None,
        "same_call": None,
        "read_only": looks_read_only(call.tool) if read_only is None else read_only,
        "replayed": bool(boolean(attrs.get(conventions.REPLAYED))),
        "fallback": bool(boolean(attrs.get(conventions.FALLBACK))),
        "approval_id": text(attrs.get(conventions.APPROVAL_ID)),
        "signals": [],
    }


def _arguments_at_fault(step: ToolNode, failure: str | None) -> list[str] | None:
    stated = names(step.span.attributes.get(conventions.INVALID_ARGUMENTS))
    fault = step.meaning.fault
    return stated or (fault.arguments() if fault and failure == "invalid_arguments" else None)


def _fail_abandoned_steps(run: AssembledRun, rows: list[StepRow]) -> None:
    """A guarded call that still waits when its run is over has failed, even if approved."""
    waiting = [
        row
        for step, row in zip(run.steps, rows, strict=True)
        if row["status"] == "waiting" and conventions.GUARDS in step.span.attributes
    ]
    ending = read_ending(run, own_nodes(run), step_waits=True) if waiting else None
    if ending and ending.outcome in ("completed", "stopped"):
        for row in waiting:
            fate = "never finished" if row["attempts"] else "never ran"
            row["status"] = "failed"
            row["failure"] = "approval_expired" if row["approval_id"] else "timeout"
            row["error"] = f"This call {fate}. It was still waiting when the run ended."


def _find_loops(steps: list[ToolNode], rows: list[StepRow]) -> list[bool]:
    """Whether each step is a loop. Also fills `same_call`."""
    repetition, loops = Repetition(), []
    for step, row in zip(steps, rows, strict=True):
        span, attrs = step.span, step.span.attributes
        exact = span.call_fingerprint or text(attrs.get(conventions.CALL_FINGERPRINT))
        # Where the arguments were not recorded whole, nothing says that two calls are the same.
        is_whole = not step.meaning.is_partial and "REDACTED" not in (row["arguments"] or "")
        if not exact and is_whole:
            exact = row["arguments"]
        call = (row["tool"], exact or row["step"])
        # Steps that were numbered but not guarded were recorded one after another, whatever
        # their times say.
        sequential = conventions.STEP in attrs and conventions.GUARDS not in attrs
        repeats = repetition.begin(call, float("inf") if sequential else span.start_ns)
        polling = boolean(attrs.get(conventions.POLLING))
        row["same_call"] = None if polling else repetition.times[call]
        refused, waiting = row["failure"] == "loop", row["status"] == "waiting"
        loops.append(repeats and not polling and not waiting)
        if not refused and not waiting:
            result = span.result_fingerprint or text(attrs.get(conventions.RESULT_FINGERPRINT))
            outcome = result or (step.meaning.result, row["error"])
            repetition.end(call, outcome, 0 if sequential else span.end_ns)
    return loops


def _link_repairs(steps: list[ToolNode], rows: list[StepRow]) -> None:
    """Fills `repairs`: from the span, or else with the tool's previous call, if that failed."""
    if not any(row["failure"] for row in rows):
        return
    places = {number_of(step): place for place, step in enumerate(steps, 1)}
    failed_at: dict[str, int | None] = {}
    for step, row in zip(steps, rows, strict=True):
        stated = count(step.span.attributes.get(conventions.REPAIRS))
        row["repairs"] = places.get(stated) if stated else failed_at.get(row["tool"])
        failed_at[row["tool"]] = row["step"] if row["failure"] else None
