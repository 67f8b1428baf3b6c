"""Writes a stored run as a test case, which `lusser.trials` reads."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lusser.cases.records import ANY, FORMAT
from lusser.cases.yaml_text import write_yaml
from lusser.redaction import MARK
from lusser.redaction.values import CUT
from lusser.util.values import canonical
from lusser_collector.analysis import good_runs
from lusser_collector.analysis.hints import Selector
from lusser_collector.analysis.selection import Row, Selection
from lusser_collector.analysis.words import listed, shorten

if TYPE_CHECKING:
    from lusser_collector.analysis.case_content import StoredRun

_WORDS_IN_NAME = 5
_MOST_SCORES = 10
_COMMENTS = {
    "draft": "Nobody has vouched for the effects below. Correct them, and then delete this line.",
    "history": "The conversation so far.",
    "follow_ups": "What the user went on to write.",
    "calls": "Calls that the agent may make, and what each answers. Any other call fails the case.",
    "effects": f"Calls that the agent must make, each once, in any order. {ANY} takes any value.",
}


@dataclass(frozen=True)
class CaseFile:
    run_id: str
    name: str  # of the file
    text: str
    notes: list[str]  # what a person should check or add, in sentences


def case_of(history: Selector, run: str, good: str | None = None) -> CaseFile:
    """The effects are those of `good`, or of a run of the same task that was judged a success."""
    from lusser_collector.analysis.case_content import StoredRun  # loads every dialect

    with history._select() as everything:
        saved = StoredRun(everything, run)
        good = good or _judged_good(everything, saved.row)
        model = StoredRun(everything, good) if good else saved
        case: Row = {
            "format": FORMAT,
            "draft": not good or _lacks_arguments(model),
            "agent": saved.row["agent"],
            "principal": saved.row["principal"],
            "history": saved.history(),
            "input": saved.input(),
            "follow_ups": saved.follow_ups(),
            "calls": _calls(saved, model),
            "effects": _effects(model),
        }
        text = _text(case, saved, model, _scores(everything, saved.run_id))
    return CaseFile(saved.run_id, _file_name(saved.row), text, [*_notes(case, saved, model)])


def _judged_good(everything: Selection, run: Row) -> str | None:
    """A run that merely ended is no model: most failures have no error."""
    if run["verified"] and run["outcome"] == "completed":
        return str(run["run_id"])
    others = good_runs.good_run(everything, run["run_id"]).to_pylist()
    return next((other["run_id"] for other in others if other["verified"]), None)


def _lacks_arguments(run: "StoredRun") -> bool:
    return any(step.is_effect and step.entry["arguments"] == ANY for step in run.steps)


def _calls(saved: "StoredRun", model: "StoredRun") -> list[Row]:
    """The run's own look-ups and failures, and the look-ups that only the good run made."""
    own = [step.entry for step in saved.steps if not step.is_effect]
    asked = {*map(_call, own)}
    more = (step.entry for step in model.steps if not step.is_effect and "error" not in step.entry)
    # A repeat of an effect is answered by the ledger.
    effects = {_call(step.entry) for step in (*saved.steps, *model.steps) if step.is_effect}
    entries = [
        {key: value for key, value in entry.items() if key != "inside"}
        for entry in (*own, *(entry for entry in more if _call(entry) not in asked))
        if "error" in entry or _call(entry) not in effects
    ]
    # A call's last record answers all later repeats, so equal records at the end are left out.
    kept: list[Row] = []
    last: dict[str, Row] = {}
    changed: set[str] = set()
    for entry in reversed(entries):
        call = _call(entry)
        if last.setdefault(call, entry) != entry:
            changed.add(call)
        if last[call] is entry or call in changed or call in effects:
            kept.append(entry)
    return kept[::-1]


def _call(entry: Row) -> str:
    return canonical([entry["tool"], entry["arguments"]])


def _effects(run: "StoredRun") -> list[Row]:
    entries = (step.entry for step in run.steps if step.is_effect)
    return [entry | {"arguments": _without_prose(entry["arguments"])} for entry in entries]


def _without_prose(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_prose(item) for name, item in value.items()}
    if isinstance(value, list):
        return [*map(_without_prose, value)]
    return ANY if good_runs.is_prose(value) else value


def _scores(everything: Selection, run_id: str) -> list[Row]:
    """A user's or an evaluator's comment often says what the right effects were."""
    sql = """select name, value, label, comment from scores
        where run_id = $run and latest and comment <> '' order by name, step limit $most"""
    return [
        {f"{row['name']} = {row['label'] or format(row['value'], 'g')}": row["comment"]}
        for row in everything.rows(sql, run=run_id, most=_MOST_SCORES)
    ]


def _text(case: Row, saved: "StoredRun", model: "StoredRun", scores: list[Row]) -> str:
    about: Row = {"Saved from run": saved.run_id}
    if saved.row["why"]:
        about["What was wrong"] = saved.row["why"]
    if scores:
        about["Scores"] = scores
    if model.run_id != saved.run_id:
        about["Effects from run"] = model.run_id
    parts = [_comment(write_yaml(about))]
    for key, value in case.items():
        if value or key in ("input", "calls", "effects"):
            comment = f"\n# {_COMMENTS[key]}\n" if key in _COMMENTS else ""
            gap = "\n" if key in ("input", "agent") else ""
            parts.append(gap + comment + write_yaml({key: value}))
    expected = {*map(_call, case["effects"])}
    if wrong := [entry for entry in _effects(saved) if _call(entry) not in expected]:
        parts.append("\n" + _comment(write_yaml({"The saved run did this instead": wrong})))
    return "".join(parts)


def _comment(text: str) -> str:
    return "".join(f"# {line}".rstrip() + "\n" for line in text.splitlines())


def _notes(case: Row, saved: "StoredRun", model: "StoredRun") -> Iterator[str]:
    records = [*case["calls"], *case["effects"]]
    if case["draft"]:
        yield (
            "It is a draft, which fails: no run is known to show the right effects. "
            "Correct its `effects`, and then delete its line `draft: true`."
        )
    elif model.run_id != saved.run_id and sorted(map(_call, case["effects"])) == sorted(
        map(_call, _effects(saved))
    ):
        yield "The good run had the same effects, so check the answer in your `solve`."
    rejected = {it["tool"] for it in case["calls"] if it.get("failure") == "approval_rejected"}
    if rejected:
        yield (
            f"A call to {listed([shorten(it, 60) for it in sorted(rejected)])} was rejected, "
            "and the case lets the agent ask again. If it must not, delete that call from `calls`."
        )
    if case["input"] is None:
        yield "The run's input was not recorded. Write it in."
    if bare := sorted({it["tool"] for it in records if not it.keys() & {"result", "error"}}):
        yield f"No result was recorded for {listed([shorten(it, 60) for it in bare])}. Add one."
    if tools := sorted({it["inside"] for it in case["effects"] if "inside" in it}):
        yield f"Effects were made inside {listed([shorten(it, 60) for it in tools])}: see `live=`."
    written = canonical([case["input"], case["history"], case["follow_ups"], records])
    if MARK in written:
        yield f"Some values read {MARK}. If the agent needs them, write in made-up ones."
    if canonical(CUT).strip('"') in written:
        yield f"Some values were too long to record whole, and end in {CUT}."


def _file_name(run: Row) -> str:
    """The same for each save of a run, and safe on any file system."""
    words = re.findall(r"[a-z0-9]+", str(run["task"] or run["input"] or "").lower())
    is_random = re.fullmatch("[0-9a-f]{32}", run["run_id"])
    id = run["run_id"] if is_random else hashlib.sha256(run["run_id"].encode()).hexdigest()
    return f"{'-'.join(words[:_WORDS_IN_NAME])[:40].strip('-') or 'case'}-{id[-8:]}.yaml"
