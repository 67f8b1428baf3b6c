"""`lusser runs` and `lusser show`."""

import json
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
from rich.cells import cell_len

from lusser_cli.output import brief, heading, paragraph, print_rows, say
from lusser_cli.pages.scores import print_scores_of_run
from lusser_collector.analysis.decisions import in_words
from lusser_collector.analysis.words import counted, dollars, duration, shorten
from lusser_collector.common.rendering import Row, to_json

_SHORT = 240
_LIKELY = 0.5


def print_runs(
    runs: Sequence[Row],
    first_flagged: Sequence[Row],
    total: int,
    offset: int,
    *,
    risky: bool = False,
) -> None:
    firsts = {
        step["run_id"]: f"{step['step']} {shorten(step['tool'], 40)}" for step in first_flagged
    }
    rows = [
        {
            "run": brief(run["run_id"]) if sys.stdout.isatty() else run["run_id"],
            "started (UTC)": run["started_at"] and _started(run["started_at"]),
            **{name: run[name] for name in ("agent", "version", "task")},
            **(_risk_columns(run) if risky else _flag_columns(run, firsts)),
        }
        for run in runs
    ]
    # A column that says the same on every row is said once, to leave room for the reasons.
    same = [name for name in ("agent", "version") if len({row[name] for row in rows}) == 1]
    columns = [name for name in rows[0] if name not in same]
    print_rows([name for name in columns if any(row[name] not in (None, "") for row in rows)], rows)
    labels = " and ".join(f"{name} {rows[0][name]}" for name in same if rows[0][name])
    shown = offset + len(rows)
    more = f" For more: --offset {shown}." if shown < total else ""
    say()
    common = f" Those shown have {labels}." if labels else ""
    paragraph(f"{len(rows):,} of {counted(total, 'run')}.{common}", "")
    say(f"For one: lusser show RUN.{more}")


def _flag_columns(run: Row, firsts: Mapping[str, str]) -> Row:
    return {
        "outcome": run["outcome"],
        "steps": run["total_steps"],
        "first flagged": firsts.get(run["run_id"], ""),
        "why": run["why"] or "",
    }


def _risk_columns(run: Row) -> Row:
    return {
        "risk": None if run["risk"] is None else _chance(run["risk"]),
        "step": run["suspect_step"],
        "why": next(iter(run["risk_reasons"] or ()), ""),
    }


def _chance(risk: float) -> str:
    """Never 0% or 100%, which would claim certainty."""
    return f"{min(max(risk, 0.01), 0.99):.0%}"


def _started(at: datetime) -> str:
    year = "" if at.year == datetime.now(UTC).year else f"{at.year}-"
    return f"{year}{at:%m-%d %H:%M:%S}"


def run_document(run: pa.Table, parts: Mapping[str, pa.Table]) -> dict[str, Any]:
    document: dict[str, Any] = run.to_pylist()[0]
    document |= {name: table.to_pylist() for name, table in parts.items()}
    document["attributes"] = json.loads(document["attributes"] or "null")
    for step in document["steps"]:
        step["arguments"] = json.loads(step["arguments"] or "null")
    document["good_run"] = next(iter(document["good_run"]), None)
    return document


def print_run(run: Row, *, full: bool) -> None:
    most = sys.maxsize if full else _SHORT
    heading(f"Run {run['run_id']}: {run['outcome']}{'' if run['verified'] else ', not verified'}")
    for name, value in _facts(run).items():
        if value:
            paragraph(shorten(str(value), most), f"  {name:13}")
    print_scores_of_run(run["scores"])
    _suspicion(run)
    steps = {step["step"]: step for step in run["steps"]}
    if steps or run["timeline"]:
        heading("Timeline" + (" (! marks a flagged step)" if run["flagged"] else ""))
    for entry in run["timeline"]:
        if entry["kind"] == "step" and entry["step"] in steps:
            _step(steps.pop(entry["step"]), entry["text"], full)
        else:
            _entry(entry, full)
    for step in steps.values():  # the timeline is bounded, and the steps are not
        _step(step, step["result_preview"], full)
    _decisions(run, full)
    good = run["good_run"]
    if good and run["outcome"] != "completed":
        heading(f"A good run of this task: {good['run_id']}")
        place = f"They part at step {good['parts_at']}. " if good["parts_at"] else ""
        paragraph(place + good["difference"])


def _suspicion(run: Row) -> None:
    """Every run has reasons and a suspect step, but they mean little for a run that looks good."""
    has_failed = run["outcome"] in ("failed", "stopped", "abandoned")
    if run["risk"] is None or not (has_failed or run["risk"] >= _LIKELY):
        return
    heading("What is suspect")
    for reason in run["risk_reasons"]:
        paragraph(reason, "  - ")
    if run["suspect_step"]:
        paragraph(f"Look at step {run['suspect_step']} first.")


def _decisions(run: Row, full: bool) -> None:
    if run["decisions"] is None and any(step["approval_id"] for step in run["steps"]):
        heading("Decisions")
        paragraph("The ledger cannot be read from here. See `lusser approvals --all`.")
    elif run["decisions"]:
        heading("Decisions")
    for each in run["decisions"] or ():
        when = f"{each['at']:%Y-%m-%d %H:%M:%S %Z}"
        lead = f"  step {each['step']}"
        paragraph(f"{each['tool']}: {in_words(each)}, {when}", f"{lead:14} ")
        for label, name in (("Reason", "reason"), ("First error", "first_error")):
            if each[name]:
                print_text(f"{label}: {each[name]}", " " * 15, full)


def _facts(run: Row) -> dict[str, Any]:
    steps = counted(run["total_steps"], "step") + f", {run['flagged_steps']:,} flagged"
    if run["total_steps"] and run["total_latency_ms"] is not None:
        steps += f", {duration(run['total_latency_ms'])} in tools"
    usage = [counted(run["total_model_calls"], "call"), run["model"], *_usage(run)]
    expected = run["expected_tools"]
    blind = ", without knowing its verdict" if run["verified"] else ""
    return {
        "Why": run["why"],
        "Risk": run["risk"] is not None and f"{_chance(run['risk'])} that it failed{blind}",
        "Signals": ", ".join(run["signals"] or ()),
        "Agent": " ".join(filter(None, (run["agent"], run["version"]))),
        "Environment": run["environment"],
        "Task": run["task"],
        "Conversation": run["conversation"] and f"{run['conversation']} (--conversation reads it)",
        "Principal": run["principal"],
        "Attributes": run["attributes"] and to_json(run["attributes"]),
        "Started": run["started_at"] and f"{run['started_at']:%Y-%m-%d %H:%M:%S %Z}",
        "Took": run["duration_ms"] is not None and duration(run["duration_ms"]),
        "Steps": steps,
        "Model": run["total_model_calls"] and ", ".join(filter(None, usage)),
        "Expected": expected is not None and (", ".join(expected) or "no change"),
        "Verdict": run["verdicts"] and _verdict(run["verdicts"][0]),
        "Asked": run["input"],
        "Answered": run["output"],
    }


def _usage(row: Row) -> list[str]:
    parts = []
    if row["input_tokens"] is not None and row["output_tokens"] is not None:
        parts.append(f"{row['input_tokens']:,} tokens in, {row['output_tokens']:,} out")
    if row["cost_usd"] is not None:
        parts.append(dollars(row["cost_usd"]))
    return parts


def _verdict(verdict: Row) -> str:
    word = "success" if verdict["success"] else "failure"
    note = f": {verdict['note']}" if verdict["note"] else ""
    return f"{word}, by {verdict['judged_by'] or 'a ' + verdict['source']}{note}"


def _step(step: Row, result: str | None, full: bool) -> None:
    facts: list[Any] = [
        step["failure"] or step["status"],
        step["latency_ms"] is not None and duration(step["latency_ms"]),
        step["confidence"] is not None and f"confidence {step['confidence']:.2f}",
        (step["attempts"] or 0) > 1 and f"{step['attempts']} attempts",
        step["repairs"] and f"repairs step {step['repairs']}",
        *(step["signals"] or ()),
        step["replayed"] and "replayed",
        step["fallback"] and "fallback",
        step["status"] == "waiting" and step["approval_id"] and f"approval {step['approval_id']}",
    ]
    flags = f" [{', '.join(step['flags'])}]" if step["flags"] else ""
    lead = f"{'!' if flags else ' '} step {step['step']}"
    paragraph(f"{step['tool']}: {', '.join(filter(None, facts))}{flags}", f"{lead:14} ")
    if step["arguments"] is not None:
        print_text(to_json(step["arguments"]), " " * 15, full)
    if step["error"]:
        print_text(step["error"], " " * 15 + "-> ", full)
    if result and (not step["error"] or (full and result not in step["error"])):
        print_text(result, " " * 15 + "-> ", full)


def print_text(text: str | None, lead: str, full: bool) -> None:
    """Whole text keeps its lines. They are indented, so that none can pass for an entry."""
    if not full:
        paragraph(shorten(text, _SHORT), lead)
        return
    for line in (text or "").replace("\r\n", "\n").split("\n"):
        paragraph(line.expandtabs(4), lead)
        lead = " " * cell_len(lead)


def _entry(entry: Row, full: bool) -> None:
    kind = entry["kind"]
    if kind in ("message", "tools"):
        print_text(entry["text"], f"  {shorten(entry['role'] or kind, 12):13}", full)
        return
    if kind in ("tool", "document"):
        score = None if entry["score"] is None else f"score {entry['score']:.4g}"
        label = "definition" if kind == "tool" else kind  # "tool" is the role of a result
        paragraph(", ".join(filter(None, [entry["name"], score])), f"  {label:13}")
        if entry["text"]:
            print_text(entry["text"], " " * 15, full)
        return
    facts = [entry["name"], entry["duration_ms"] and duration(entry["duration_ms"])]
    remark = None if entry["text"] in ("stop", "tool_calls") else entry["text"]
    facts += [*_usage(entry), remark, entry["error"] and f"failed: {entry['error']}"]
    is_own_agent = entry["kind"] == "agent" and not entry["depth"] and not entry["error"]
    # Otherwise the entry adds nothing.
    if not is_own_agent and (entry["kind"] != "model" or any(facts[1:])):
        print_text(", ".join(filter(None, facts)), f"  {kind:13}", full)
