"""Coding agents' files and log events. The figures are added up in `agent_logs.py`."""

import io
import json

import pytest

from lusser_collector.derive import derive
from lusser_collector.dialects.agent_events import exit_error
from lusser_collector.importers.batches import ImportOptions, read_batches
from lusser_collector.otlp.decode import decode
from tests.collector.importers import agent_logs as logs
from tests.collector.importers.importing import FIGURES, answers, load, load_twice, rows, write
from tests.collector.importers.samples import lines
from tests.collector.store.traces import expanded

RUNS = f"select {FIGURES} from runs order by started_at"
STEPS = "select tool, failure, latency_ms from steps order by started_at"
CLAUDE_RUNS = [("completed", 3, 1, 4, 2529, 81), ("cancelled", 1, 1, 1, 10, 7)]


def derived(records):
    batches = list(read_batches(io.BytesIO(lines(records).encode()), ImportOptions()))
    return derive(expanded(decode(batches)))


def figures(records):
    runs = sorted(derived(records).runs, key=lambda run: run["started_at"])
    return [tuple(run[name] for name in FIGURES.split(", ")) for run in runs]


def test_claude_code(tmp_path):
    write(tmp_path / "project/s1.jsonl", logs.claude_session())
    write(tmp_path / "project/s1/subagents/agent-a1.jsonl", logs.claude_sub_agent())
    load_twice(tmp_path / "project")

    runs, steps, about, cached, said = answers(
        RUNS,
        STEPS,
        "select agent, version, conversation, input, output, duration_ms from runs "
        "order by started_at limit 1",
        "select sum(cached_input_tokens)::int from model_calls",
        f"select role from messages where run_id = '{logs.NEXT_TURN.replace('-', '')}' "
        "order by position",
    )
    assert runs == CLAUDE_RUNS
    assert steps == [
        ("Read", None, 1000),
        ("Task", None, 16_000),
        ("Bash", "tool_error", 3000),
        ("Bash", "approval_rejected", 4000),
    ]
    assert about == [("claude-code", "2.1.0", "s1", "Fix the test.", "One test fails.", 21_000)]
    assert cached == [(2159,)]
    assert said == [("user",), ("assistant",), ("tool",)]


def test_a_result_that_claude_code_saved_apart_is_not_a_run(tmp_path):
    write(tmp_path / "project/s1.jsonl", logs.claude_session())
    write(tmp_path / "project/s1/subagents/agent-a1.jsonl", logs.claude_sub_agent())
    write(tmp_path / "project/s1/tool-results/t1.txt", [{"run_id": "r", "tool": "search"}])
    load(tmp_path / "project")
    assert rows(RUNS) == CLAUDE_RUNS


def test_a_sub_agent_that_came_alone_joins_its_turn_later(tmp_path):
    load(write(tmp_path / "project/s1/subagents/agent-a1.jsonl", logs.claude_sub_agent()))
    assert rows(RUNS) == [("completed", 1, 1, 2, 120, 11)]
    write(tmp_path / "project/s1.jsonl", logs.claude_session())
    load(tmp_path / "project")
    assert rows(RUNS) == CLAUDE_RUNS


@pytest.mark.slow
@pytest.mark.parametrize("log", [logs.claude_session, logs.codex_session, logs.gemini_session])
def test_a_log_that_grows_ends_as_if_it_had_been_imported_once(log, tmp_path, monkeypatch):
    whole, tables = log(), [f"from {view} order by all" for view in ("runs", "steps", "messages")]
    load(write(tmp_path / "whole", whole))
    once = answers(*tables)
    monkeypatch.setenv("LUSSER_HOME", str(tmp_path / "other"))
    load(*(write(tmp_path / f"{size}", whole[:size]) for size in range(2, len(whole) + 1)))
    assert answers(*tables) == once


def test_a_turn_with_no_end_is_not_completed():
    assert figures(logs.claude_session()[:6]) == [("running", 2, 0, 1, 1104, 60)]
    cut_off = [*logs.claude_session()[:6], *logs.claude_session()[10:]]
    assert figures(cut_off)[0] == ("cancelled", 2, 1, 1, 1104, 60)


def test_an_api_error_fails_the_turn_and_is_no_model_call():
    error = logs.claude_line(1, "assistant", "API Error: 529", isApiErrorMessage=True)
    [run] = derived([logs.claude_line(0, "user", "Hello"), error]).runs
    assert (run["outcome"], run["reason"]) == ("failed", "API Error: 529")
    assert run["total_model_calls"] == 0


def test_codex(tmp_path):
    write(tmp_path / "sessions/rollout-1.jsonl", logs.codex_session())
    write(tmp_path / "sessions/rollout-2.jsonl", logs.codex_sub_agent())
    load_twice(tmp_path / "sessions")

    runs, steps, about = answers(
        RUNS, STEPS, "select conversation, input, output, model from runs order by started_at"
    )
    assert runs == [("completed", 1, 1, 2, 300, 30), ("completed", 2, 0, 4, 600, 60)]
    assert steps == [("shell", "tool_error", 5000), ("shell", None, 5000), ("shell", None, 5000)]
    assert about == [("s2", prompt, "Done.", "gpt-5") for prompt in ("Run the tests.", "Again.")]


def test_a_codex_turn_whose_id_comes_again_is_one_run():
    again = logs.codex_turn(40, logs.TURN, "Go on.", output="3 passed")
    assert figures(logs.codex_session() + again) == [
        ("completed", 2, 1, 4, 600, 60),
        ("completed", 1, 0, 2, 300, 30),
    ]


def test_a_codex_file_without_turn_ids_or_counts_is_split_at_prompts_and_results():
    old = [
        line for line in logs.codex_session() if line["type"] in ("session_meta", "response_item")
    ]
    assert figures(old) == [("completed", 1, 1, 2, None, None), ("completed", 1, 0, 2, None, None)]


@pytest.mark.parametrize(
    ("kind", "outcome"),
    [
        ("exec_command_end", {"call_id": "c0", "exit_code": 3}),
        ("patch_apply_end", {"call_id": "c0", "success": False}),
        ("mcp_tool_call_end", {"call_id": "c0", "result": {"Err": "closed"}}),
        ("mcp_tool_call_end", {"call_id": "c0", "result": {"Ok": {"isError": True}}}),
        ("item_completed", {"item": {"id": "c0", "status": "failed"}}),
    ],
)
def test_a_codex_event_says_that_a_call_failed(kind, outcome):
    turn = logs.codex_turn(0, logs.TURN, "Go.", output="no sign of it")
    turn.insert(7, logs.codex_line(6, "event_msg", kind, **outcome))
    assert [step["failure"] for step in derived(turn).steps] == ["tool_error"]


@pytest.mark.parametrize(
    ("output", "error"),
    [
        ("Wall time: 1 s\nProcess exited with code 2\nOutput:\n", "exit code 2"),
        ('{"output":"x","metadata":{"exit_code":1,"duration_seconds":0.1}}', "exit code 1"),
        ("Exit code: 0\nOutput:\nExit code: 1", None),
        ("Wall time: 1 s\nOutput:\nExit code: 1", None),
    ],
)
def test_only_a_command_s_own_exit_code_counts(output, error):
    assert exit_error(output) == error


def test_gemini_cli(tmp_path):
    header, *_ = session = logs.gemini_session()
    inner = {"id": "x", "type": "gemini", "timestamp": logs.at(2), "content": "Found."}
    inner["tokens"] = {"input": 7, "output": 1}
    write(tmp_path / "chats/session-1.jsonl", session)
    write(tmp_path / "chats/inner.jsonl", [header | {"sessionId": "s5", "kind": "subagent"}, inner])
    load_twice(tmp_path / "chats")

    runs, steps = answers(RUNS, STEPS)
    assert runs == [("completed", 2, 1, 3, 310, 36), ("failed", 0, 0, 0, None, None)]
    assert steps == [("read_file", None, 3000), ("replace", "tool_error", 3000)]


def test_an_older_gemini_file_is_one_object():
    header, _, _, patch, _, answer, *_ = logs.gemini_session()
    whole = header | {"messages": [*patch["$set"]["messages"], answer]}
    assert figures([whole]) == [("completed", 2, 1, 2, 303, 35)]


def test_logs_that_were_joined_end_to_end():
    sessions = [logs.claude_session(), logs.codex_session(), logs.gemini_session()]
    sessions[1] = json.loads(json.dumps(sessions[1]).replace("6f1c", "7f1c"))
    apart = [run for session in sessions for run in figures(session)]
    together = figures([line for session in sessions for line in session])
    assert sorted(together, key=str) == sorted(apart, key=str)


EVENTS = {
    logs.claude_events: [("completed", 2, 0, 2, 2409, 70)],
    logs.codex_events: [("completed", 1, 1, 2, 300, 30), ("failed", 0, 0, 1, None, None)],
    logs.gemini_events: [("cancelled", 2, 2, 1, 100, 15)],
}


@pytest.mark.parametrize("events", EVENTS)
def test_log_events_in_a_file(events):
    assert figures([logs.logs([one]) for one in events()]) == EVENTS[events]
    assert figures([logs.logs(events()[::-1])]) == EVENTS[events]


def test_claude_code_s_events_and_files_are_counted_once(tmp_path):
    write(tmp_path / "all/events.json", [logs.logs(logs.claude_events())])
    write(tmp_path / "all/s1.jsonl", logs.claude_session())
    write(tmp_path / "all/agent-a1.jsonl", logs.claude_sub_agent())
    load(tmp_path / "all")
    runs, results = answers(RUNS, "select result from steps where tool = 'Task'")
    assert (runs, results) == (CLAUDE_RUNS, [("It fails.",)])


@pytest.mark.parametrize(("size", "flags"), [(20, ["loop"]), (600, [])])
def test_arguments_that_may_have_been_cut_make_no_loop(size, flags):
    given = {"tool_name": "Write", "tool_input": json.dumps({"text": "a " * size})}
    shared = {"session.id": "s1", "prompt.id": logs.TURN, "duration_ms": 5}
    calls = [
        logs.event(second, "claude_code.tool_result", shared, tool_use_id=second, **given)
        for second in range(3)
    ]
    assert derived([logs.logs(calls)]).runs[0]["flags"] == flags
