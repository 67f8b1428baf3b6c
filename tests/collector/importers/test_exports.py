"""Other tools' exports. Each holds the run that scripts/make_export_samples.py simulates."""

import csv
import io
import json
import re
import zipfile
from pathlib import Path

import pytest

from lusser_collector.derive import derive
from lusser_collector.importers.batches import ImportOptions, read_batches
from lusser_collector.otlp.decode import decode
from tests.collector.importers import samples
from tests.collector.importers.importing import FIGURES, answers, load, load_twice, rows, write
from tests.collector.importers.reading import read
from tests.collector.store.traces import expanded

EXPORTS = Path(__file__).parent / "exports"
RUN = ("completed", 2, 1, 3, 450, 75)
STEPS = [("look_up", '{"order":7}', "ok"), ("refund", '{"order":7}', "failed")]
ROLES = ["user", "assistant", "tool", "assistant", "tool", "assistant"]
SCORE = ("helpful", 0.25, "No refund was made.")


def sample(name):
    return json.loads((EXPORTS / name).read_text())


def derived(content):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    return derive(expanded(decode(list(read_batches(io.BytesIO(content), ImportOptions())))))


def picked(table, names):
    return [tuple(row[name] for name in names.split(", ")) for row in table]


def assert_is_the_run(found, user="ada"):
    assert picked(found.runs, FIGURES) == [RUN]
    assert picked(found.runs, "agent, principal, conversation, input, output, model") == [
        ("support", user, "chat-1", "Refund order 7.", "The card was declined.", "gpt-4o")
    ]
    assert picked(found.steps, "tool, arguments, status") == STEPS
    assert found.steps[0]["result"] == "Order 7 is paid."
    assert "card declined" in found.steps[1]["error"]
    assert [call["cached_input_tokens"] or 0 for call in found.model_calls] == [0, 64, 128]
    assert [message["role"] for message in found.messages] == ROLES


@pytest.mark.parametrize(
    "name",
    [
        *("console.txt", "langsmith.jsonl", "mlflow.json", "mlflow-table.csv", "atif.json"),
        *("phoenix.jsonl", "phoenix-table.jsonl", "phoenix-table.csv"),
    ],
)
def test_every_tool_s_record_gives_the_same_run(name):
    found = derived((EXPORTS / name).read_bytes())
    assert_is_the_run(found, user=None if name == "atif.json" else "ada")


def test_langfuse_as_a_download_and_as_rows():
    download = samples.langfuse()
    assert_is_the_run(derived(download))
    assert_is_the_run(derived([download["trace"] | {"observations": download["observations"]}]))
    assert_is_the_run(derived(samples.langfuse_table().encode()))


@pytest.mark.parametrize(
    "save",
    [
        lambda table: [[name.upper() for name in table[0]], *table[1:]],
        lambda table: [[f"{name.replace('_', ' ').title()} " for name in table[0]], *table[1:]],
        lambda table: [row[::-1] for row in table],
        lambda table: [[re.sub(r"^(\d+)\.0$", r"\1,0", cell) for cell in row] for row in table],
        lambda table: [*table[:3], table[0], *table[3:]],
    ],
    ids=["capitals", "words", "reversed", "decimal comma", "header again"],
)
def test_phoenix_s_table_as_a_spreadsheet_saves_it(save):
    table = list(csv.reader(io.StringIO((EXPORTS / "phoenix-table.csv").read_text())))
    csv.writer(saved := io.StringIO(), delimiter=";").writerows(save(table))
    assert_is_the_run(derived(saved.getvalue().encode()))


@pytest.mark.slow
def test_the_folder_of_samples_twice(tmp_path):
    load_twice(EXPORTS, write(tmp_path / "langfuse.json", [samples.langfuse()]))
    runs, scores = answers(
        f"select {FIGURES}, count(*) from runs group by all order by all",
        "select name, value, comment, count(*) from scores join runs using (run_id) "
        "where name = 'helpful' and step is null group by all",
    )
    # Six tools have one run each, and Inspect's two logs have a failed and a completed one each.
    assert runs == [(*RUN, 8), ("failed", *RUN[1:], 2)]
    assert scores == [(*SCORE, 4)]


@pytest.mark.parametrize("name", ["inspect.eval", "inspect.json"])
def test_inspect(name):
    load(EXPORTS / name)
    runs, scores, steps, roles = answers(
        "select agent, version, task, verified, outcome, input from runs order by started_at",
        "select name, value, label, comment from scores order by scored_at",
        "select distinct tool, arguments, status from steps order by all",
        "select distinct list(role order by position) from messages group by run_id",
    )
    about = ("support", "mockllm/model", "order-7", True)
    assert runs == [(*about, outcome, "Refund order 7.") for outcome in ("failed", "completed")]
    assert scores == [
        ("model_graded_qa", 0, "I", "GRADE: I"),
        ("model_graded_qa", 1, "C", "GRADE: C"),
    ]
    assert (steps, roles) == (STEPS, [(ROLES,)])


def test_inspect_s_attachments_limits_and_tool_errors():
    log = sample("inspect.json")
    [one] = log["samples"] = log["samples"][:1]
    one |= {"scores": {"distance": {"value": 17}}, "limit": {"type": "token"}}
    one["attachments"]["long"] = "the whole result"
    found, refused = (event for event in one["events"] if event["event"] == "tool")
    found["result"], refused["error"]["type"] = "attachment://long", "approval"
    result = derived(log)
    assert picked(result.runs, "outcome, reason") == [("stopped", "token limit")]
    assert picked(result.steps, "result, failure") == [
        ("the whole result", None),
        ("", "approval_rejected"),
    ]
    assert not read(log).named("lusser.verdict")


def test_an_inspect_sample_without_events_is_read_from_its_messages():
    log = sample("inspect.json")
    log["samples"] = [log["samples"][0] | {"events": []}]
    assert picked(derived(log).steps, "tool, arguments, status") == STEPS


def test_an_older_inspect_log_has_its_messages_under_another_key():
    log = sample("inspect.json")
    [one] = log["samples"] = log["samples"][:1]
    one["message_pool"] = one.pop("events_data")["messages"]
    found = derived(log)
    assert found.runs[0]["input"] == "Refund order 7."
    assert [message["role"] for message in found.messages] == ROLES


def test_a_damaged_inspect_log():
    whole = (EXPORTS / "inspect.eval").read_bytes()
    [cut] = read(whole[:-200]).problems
    assert "damaged or cut short" in cut.reason

    name = "samples/order-7_epoch_1.json"
    start = zipfile.ZipFile(io.BytesIO(whole)).getinfo(name).header_offset + 200
    rest = read(whole[:start] + bytes(50) + whole[start + 50 :])
    assert (rest.places, len(rest.named("invoke_agent"))) == ([name], 1)


def trial(folder, name, **result):
    about = {"task_name": "refund", "trial_name": name, "verifier_result": None}
    write(folder / name / "result.json", [about | {"agent_info": {"name": "support"}} | result])
    return folder / name / "agent"


def test_a_harbor_job(tmp_path):
    job, run = tmp_path / "job", sample("atif.json")
    for name, reward in (("a", 1), ("b", 0)):
        rewards = {"rewards": {"reward": reward, "style": 0.5}}
        write(trial(job, name, verifier_result=rewards) / "trajectory.json", [run])
    trial(job, "c", exception_info={"exception_type": "BuildError", "exception_message": "no"})
    load_twice(job)
    runs, scores = answers(
        "select task, outcome, verified, total_steps, reason from runs "
        "order by attributes->>'trial'",
        "select name, value from scores order by all",
    )
    assert runs == [
        ("refund", "completed", True, 2, None),
        ("refund", "failed", True, 2, "reward 0"),
        ("refund", "failed", False, 0, "BuildError: no"),
    ]
    assert scores == [("reward", 0), ("reward", 1), ("style", 0.5), ("style", 0.5)]


def test_a_trajectory_s_continuation_and_sub_agents_are_part_of_its_run(tmp_path):
    run = sample("atif.json")
    asked, first, second, last = ({**step, "timestamp": None} for step in run["steps"])
    inner = run | {"session_id": "inner", "steps": [last]}
    first["observation"]["results"][0]["subagent_trajectory_ref"] = [{"trajectory_path": "b.json"}]
    opening = {"steps": [asked, first], "continued_trajectory_ref": "c.json"}
    folder = trial(tmp_path / "job", "a", verifier_result={"rewards": {"passed": 1}})
    write(folder / "trajectory.json", [run | opening | {"subagent_trajectories": [inner]}])
    write(folder / "b.json", [inner | {"session_id": "other"}])
    agent = run["agent"] | {"extra": {"continuation_index": 1}}
    steps = [first | {"is_copied_context": True}, second, last]
    write(folder / "c.json", [run | {"session_id": "more", "agent": agent, "steps": steps}])
    load(tmp_path / "job")
    runs, tools = answers(
        f"select {FIGURES}, verified from runs", "select tool from steps order by step"
    )
    assert runs == [("completed", 2, 1, 5, 850, 135, True)]
    assert tools == [("look_up",), ("refund",)]


def test_annotations_find_their_span_in_another_file(tmp_path):
    *spans, annotation = map(json.loads, (EXPORTS / "phoenix.jsonl").read_text().splitlines())
    [refund] = [span["context"]["span_id"] for span in spans if span["name"] == "refund"]
    notes = write(tmp_path / "a.jsonl", [annotation | {"span_id": refund}])
    load(notes, problems=["which is not stored"])
    load(notes, write(tmp_path / "b.jsonl", spans))
    assert rows("select step, name, value, source from scores") == [(2, "helpful", 0.25, "person")]


def test_langsmith_s_nested_runs_and_langchain_s_wrappers():
    root, *children = map(json.loads, (EXPORTS / "langsmith.jsonl").read_text().splitlines())
    for child in children:
        del child["trace_id"], child["parent_run_id"], child["dotted_order"]
        if child["run_type"] == "tool":
            message = {"type": "tool", "tool_call_id": f"call_{child['name']}"}
            message["content"] = "card declined" if child["error"] else "Order 7 is paid."
            message["status"] = child.pop("status")
            child |= {"inputs": {"input": "{'order': 7}"}, "outputs": {"output": message}}
            del child["error"]
    assert_is_the_run(derived({"runs": [root | {"child_runs": children}]}))


def test_spans_with_the_sdk_s_integer_ids():
    span = {"name": "a", "context": {"trace_id": 7, "span_id": 255}, "start_time": 10**18}
    found = read(
        {"spans": [span | {"parent": {"span_id": 1}}, span | {"parent": {"span_id": None}}]}
    )
    ids = ("7".zfill(32), "ff".zfill(16))
    assert [span["ids"] for span in found.spans] == [(*ids, "1".zfill(16)), (*ids, "")]


def test_a_bad_observation_is_named_and_the_rest_are_kept():
    download = samples.langfuse()
    download["observations"][1]["startTime"] = "soon"
    found = read(download)
    assert found.places == ["line 1, observation 2"]
    assert len(found.named("chat")) == 2
