"""The rows of `steps`."""

from lusser import redaction
from lusser.rules import conventions
from lusser.rules.read_only import looks_read_only
from lusser_collector.common.records import Json
from lusser_collector.derive.flags import Repetition
from lusser_collector.derive.merge_tools import number_of
from lusser_collector.derive.outcome import own_nodes, read_ending
from lusser_collector.derive.run import Run
from lusser_collector.derive.tree import Node, duration_ms, started_at
from lusser_collector.dialects import ToolCall
from lusser_collector.dialects.values import count, flag, names, number, parsed, text

MAX_ARGUMENTS = 32_768
MAX_PREVIEW = 500


def expected_tools(run: Run) -> list[str] | None:
    given = (node.span.attributes.get(conventions.EXPECTED_TOOLS) for node in run.nodes)
    return names(next((tools for tools in given if tools is not None), None))


def step_rows(run: Run) -> list[Json]:
    rows = [_row(run.run_id, place, step) for place, step in enumerate(run.steps, 1)]
    _flag_loops(run.steps, rows)
    _link_repairs(run.steps, rows)
    _fail_abandoned_steps(run, rows)
    expected = expected_tools(run)
    for row in rows:
        unexpected = expected is not None and row["tool"] not in expected and not row["read_only"]
        if unexpected or row["failure"] == "unknown_tool":
            row["flags"].append("wrong_tool")
        if row["arguments"] and len(row["arguments"]) > MAX_ARGUMENTS:
            row["arguments"] = redaction.current().json(parsed(row["arguments"]), MAX_ARGUMENTS)
    return rows


def cut(value: str | None, limit: int) -> str | None:
    return value if value is None or len(value) <= limit else value[: limit - 1] + "…"


def _row(run_id: str, place: int, step: Node[ToolCall]) -> Json:
    span, call, given = step.span, step.meaning, step.span.attributes
    waiting = call.waiting or bool(call.fault and call.fault.is_pause)
    fault = None if waiting else call.fault
    failure = fault.kind(call.tool) if fault else None
    confidence = number(given.get(conventions.CONFIDENCE))
    threshold, low = None, False
    if confidence is not None and confidence <= 1:
        threshold = number(given.get(conventions.CONFIDENCE_THRESHOLD))
        threshold = conventions.LOW_CONFIDENCE_THRESHOLD if threshold is None else threshold
        said = flag(given.get(conventions.LOW_CONFIDENCE))
        low = confidence < threshold if said is None else said
    else:
        confidence = None
    attempts = count(given.get(conventions.ATTEMPTS))
    if attempts is None:
        attempts = 0 if waiting or failure in ("unknown_tool", "invalid_arguments") else 1
    read_only = flag(given.get(conventions.READ_ONLY))
    return {
        "run_id": run_id,
        "step": place,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "started_at": started_at(span),
        "tool": cut(call.tool, MAX_PREVIEW),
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
        "flags": ["low_confidence"] * low + ["failed_step"] * bool(fault),
        "confidence_source": text(given.get(conventions.CONFIDENCE_SOURCE)),
        "confidence_threshold": threshold,
        "invalid_arguments": fault and _arguments_at_fault(step, failure),
        "read_only": looks_read_only(call.tool) if read_only is None else read_only,
        "replayed": bool(flag(given.get(conventions.REPLAYED))),
        "fallback": bool(flag(given.get(conventions.FALLBACK))),
        "approval_id": text(given.get(conventions.APPROVAL_ID)),
    }


def _arguments_at_fault(step: Node[ToolCall], failure: str | None) -> list[str] | None:
    stated = names(step.span.attributes.get(conventions.INVALID_ARGUMENTS))
    fault = step.meaning.fault
    return stated or (fault.arguments() if fault and failure == "invalid_arguments" else None)


def _fail_abandoned_steps(run: Run, rows: list[Json]) -> None:
    """A guarded call that still waits when its run is over is lost, even if it was approved."""
    waiting = [
        row
        for step, row in zip(run.steps, rows, strict=True)
        if row["status"] == "waiting" and conventions.GUARDS in step.span.attributes
    ]
    if waiting and read_ending(run, own_nodes(run), rows).outcome in ("completed", "stopped"):
        for row in waiting:
            fate = "never finished" if row["attempts"] else "never ran"
            row["status"] = "failed"
            row["failure"] = "approval_expired" if row["approval_id"] else "timeout"
            row["error"] = f"This call {fate}. It was still waiting when the run ended."
            row["flags"].insert(row["low_confidence"], "failed_step")


def _flag_loops(steps: list[Node[ToolCall]], rows: list[Json]) -> None:
    repetition = Repetition()
    for step, row in zip(steps, rows, strict=True):
        span, given = step.span, step.span.attributes
        exact = span.call_fingerprint or text(given.get(conventions.CALL_FINGERPRINT))
        # Where the arguments were not recorded whole, nothing says that two calls are the same.
        if not exact and row["arguments"] and "REDACTED" not in row["arguments"]:
            exact = row["arguments"]
        call = (row["tool"], exact or row["step"])
        # Steps that were numbered but not guarded were recorded one after another, whatever
        # their times say.
        in_turn = conventions.STEP in given and conventions.GUARDS not in given
        repeats = repetition.begin(call, float("inf") if in_turn else span.start_ns)
        polling = flag(given.get(conventions.POLLING))
        row["same_call"] = None if polling else repetition.times[call]
        refused, waiting = row["failure"] == "loop", row["status"] == "waiting"
        if refused or (repeats and not polling and not waiting):
            row["flags"].append("loop")
        if not refused and not waiting:
            result = span.result_fingerprint or text(given.get(conventions.RESULT_FINGERPRINT))
            outcome = result or (step.meaning.result, row["error"])
            repetition.end(call, outcome, 0 if in_turn else span.end_ns)


def _link_repairs(steps: list[Node[ToolCall]], rows: list[Json]) -> None:
    """As the span says; otherwise a tool's next call after its failure is the second try."""
    if not any(row["failure"] for row in rows):
        return
    places = {number_of(step): place for place, step in enumerate(steps, 1)}
    failed_at: dict[str, int | None] = {}
    for step, row in zip(steps, rows, strict=True):
        stated = count(step.span.attributes.get(conventions.REPAIRS))
        row["repairs"] = places.get(stated) if stated else failed_at.get(row["tool"])
        failed_at[row["tool"]] = row["step"] if row["failure"] else None
