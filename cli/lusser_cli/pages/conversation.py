"""`lusser show --conversation`."""

from collections.abc import Iterable

from lusser_cli.output import heading, paragraph
from lusser_cli.pages.runs import print_text
from lusser_collector.analysis.conversations import LABELS, MOST_STEPS, Conversation
from lusser_collector.analysis.words import counted, score_value
from lusser_collector.common.rendering import Row, to_json


def print_conversation(found: Conversation, turns: Iterable[Row], *, full: bool) -> None:
    heading(f"Conversation {found.id}: {counted(found.turns, 'turn')}")
    for name, value in found.labels.items():
        paragraph(value, _lead(name.title()))
    for turn in turns:
        about = [
            turn["outcome"],
            turn["started_at"] and f"{turn['started_at']:%Y-%m-%d %H:%M:%S %Z}",
            *(turn[name] for name in LABELS if name not in found.labels),
        ]
        heading(f"Turn {turn['turn']}, run {turn['run_id']}: {', '.join(filter(None, about))}")
        for entry in turn["entries"]:
            if entry["role"] == "tool":
                _step(entry, full)
            else:
                print_text(entry["text"].strip(), _lead(entry["role"]), True)
        if not turn["entries"]:
            paragraph("Nothing that was said is recorded.")
        if (more := turn["total_steps"] - MOST_STEPS) > 0:
            paragraph(f"The run has {counted(more, 'more step')}.")
        for score in turn["scores"]:
            comment = f": {score['comment']}" if score["comment"] else ""
            print_text(f"{score['name']} = {score_value(score)}{comment}", _lead("score"), full)


def _step(step: Row, full: bool) -> None:
    call = step["tool"] + ("" if step["arguments"] is None else f" {to_json(step['arguments'])}")
    print_text(call, _lead(f"step {step['step']}", "!" if step["flags"] else " "), full)
    status = step["status"] != "ok" and (step["failure"] or step["status"])
    if result := ": ".join(filter(None, (status, step["error"] or step["result_preview"]))):
        print_text(result, _lead("") + "-> ", full)


def _lead(label: str, mark: str = " ") -> str:
    return f"{mark} {label:13}"
