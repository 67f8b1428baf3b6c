"""An import keeps all that was said, and why a benchmark gave its reward."""

import io
import json

from lusser_collector import History
from lusser_collector.derive import derive
from lusser_collector.importers.batches import ImportOptions, read_batches
from lusser_collector.otlp.decode import decode
from lusser_collector.store.store import Store
from tests.collector.store.traces import expanded

LONG = "word " * 20_000
CALL = {"id": "1", "function": {"name": "refund", "arguments": '{"order":"A-1"}'}}
MESSAGES = [
    {"role": "user", "content": "yes"},
    {"role": "assistant", "content": "Sure?"},
    {"role": "user", "content": "yes"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": LONG},
    {"role": "assistant", "content": LONG},
    {"role": "user", "content": "yes"},
]
CONVERSATION = [
    ("system", "Be kind."),
    *[(m["role"], m["content"] or 'refund({"order": "A-1"})') for m in MESSAGES],
]


def requests(content):
    return list(read_batches(io.BytesIO(json.dumps(content).encode()), ImportOptions()))


def imported(content):
    batch = decode(requests(content))
    rows = derive(expanded(batch)).messages
    return [(row["role"], row["content"]) for row in rows], [v.note for v in batch.verdicts]


def test_tau_bench():
    checks = {"r_actions": 0.0, "outputs": {"327": False, "4": True}}
    info = {
        "task": {"actions": [{"name": "cancel", "kwargs": {}}]},
        "reward_info": {"info": checks},
    }
    traj = [{"role": "system", "content": "Be kind."}, *MESSAGES]

    assert imported([{"task_id": 1, "reward": 0, "info": info, "traj": traj}]) == (
        CONVERSATION,
        [
            "reward 0: the database did not end as expected; expected calls: cancel({}); "
            "the user was not told 327"
        ],
    )


def test_tau2_bench():
    checks = {
        "reward": 0,
        "reward_basis": ["COMMUNICATE", "ACTION"],
        "db_check": {"db_match": True},
        "communicate_checks": [{"info": "327", "met": False}, {"info": "4", "met": True}],
        "action_checks": [{"action": {"name": "cancel"}, "action_match": False}],
        "nl_assertions": [{"nl_assertion": "Is polite.", "met": False, "justification": "Curt."}],
    }
    results = {
        "info": {"environment_info": {"policy": "Be kind."}},
        "simulations": [{"task_id": 1, "reward_info": checks, "messages": MESSAGES}],
    }

    assert imported(results) == (
        CONVERSATION,
        [
            "reward 0: the user was not told 327; the agent did not call cancel({}); "
            'not scored: "Is polite." was not met (Curt.)'
        ],
    )


def test_a_result_whose_call_came_before_the_transcript_is_kept():
    assert imported(MESSAGES[4:])[0] == CONVERSATION[5:]


def test_a_calls_prompt_is_all_that_came_before_it(home):
    record = {"run_id": "r", "system": "Be kind.", "tools": [CALL], "messages": MESSAGES}
    with Store(home, "test") as store:
        store.ingest(requests(record))
    rows = History(home).timeline("r", full=True).to_pylist()
    last = [row["span_id"] for row in rows if row["kind"] == "model"][-1]
    content = History(home).content("r", last).to_pylist()

    assert [(row["role"], row["text"]) for row in content if row["role"]] == CONVERSATION[:-1]
    assert [row["name"] for row in content if row["kind"] == "tool"] == ["refund"]
    assert [row["text"] for row in rows if row["role"] == "user"] == ["yes"] * 3
