"""LlamaIndex, Google ADK and CrewAI, run unmodified against the scripted model.

They need older libraries than Lusser's other tests, so `make .venv-frameworks` installs them apart.
"""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from lusser_collector import History
from lusser_collector.store.reading.unread import unread
from tests.collector.server.harness import in_thread
from tests.tracer.integrations.model_server import ModelServer, calls, says, together

pytestmark = pytest.mark.slow
PYTHON = Path(__file__).parents[4] / ".venv-frameworks" / "bin" / "python"

# Each script, with the tool and the failure of each step that it leads to.
STOCK = (
    [
        together(*(calls("check_stock", item="mug", quantity=n) for n in (2, 3))),
        calls("check_stock", item="broken", quantity=1),
        says("Sorry."),
    ],
    [("check_stock", None), ("check_stock", None), ("check_stock", "tool_error")],
)
# LlamaIndex runs only the first of the calls in one streamed chunk.
IN_TURN = ([calls("check_stock", item="mug", quantity=2), *STOCK[0][1:]], STOCK[1][1:])
UNKNOWN = ([calls("cancel_all"), says("Sorry.")], [("cancel_all", "unknown_tool")])
OUTAGE = ([calls("check_stock", item="mug", quantity=2)], [("check_stock", None)])
REACT = (
    [
        says('Thought: Look.\nAction: check_stock\nAction Input: {"item": "mug", "quantity": 2}'),
        says('Thought: Stop.\nAction: cancel_all\nAction Input: {"really": true}'),
        says("Thought: Done.\nAnswer: Sorry."),
    ],
    [("check_stock", None), ("cancel_all", "unknown_tool")],
)
COMMON = {
    "plain": (STOCK, {}),
    "stream": (STOCK, {"stream": True}),
    "unknown": (UNKNOWN, {}),
    "outage": (OUTAGE, {}),
}
EVENTS = {"use_event_listener": True}
SET_UPS = {
    "llama-index": COMMON
    | {"stream": (IN_TURN, {"stream": True}), "react": (REACT, {"react": True})},
    "google-adk": COMMON,
    "crewai": COMMON
    | {
        "alone": (STOCK, {"alone": True}),
        "events": (STOCK, EVENTS),
        "events-unknown": (UNKNOWN, EVENTS),
    },
}


@pytest.mark.parametrize("framework", SET_UPS)
def test_history_has_what_the_model_and_the_framework_saw(framework, tmp_path):
    if not PYTHON.exists():
        pytest.skip("needs `make .venv-frameworks`")
    set_ups = SET_UPS[framework]
    with in_thread(tmp_path / "collector") as collector, ExitStack() as stack:
        models = {name: stack.enter_context(ModelServer(it[0][0])) for name, it in set_ups.items()}
        jobs = [{"url": models[it].url, "conversation": it} | set_ups[it][1] for it in set_ups]
        done = subprocess.run(
            [PYTHON, Path(__file__).with_name("agents.py"), framework, json.dumps(jobs)],
            env={
                "HOME": str(tmp_path),
                "PATH": os.environ["PATH"],
                "OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url,
            },
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        history = History(url=collector.http_url)
        runs = history.sql("from runs").to_pylist()
        steps = history.sql("from steps order by step").to_pylist()
        assert unread(history.sql) == []

    ended = dict(line.split()[1:] for line in done.stdout.splitlines() if line.startswith("ended"))
    assert sorted(run["conversation"] for run in runs) == sorted(set_ups)
    for run in runs:
        name = run["conversation"]
        model, own = models[name], [step for step in steps if step["run_id"] == run["run_id"]]
        wanted = {
            "agent": "support",
            "outcome": ended[name],
            "total_model_calls": len(model.requests),
            "input_tokens": model.input_tokens,
            "output_tokens": model.output_tokens,
        }
        assert {key: run[key] for key in wanted} == wanted, name
        assert [(step["tool"], step["failure"]) for step in own] == set_ups[name][0][1], name
        assert run["cost_usd"] > 0 and "Two mugs?" in run["input"], name
        assert (run["output"] or "").endswith("Sorry.") == (ended[name] == "completed"), name
        if own[0]["tool"] == "check_stock":
            assert json.loads(own[0]["arguments"]) == {"item": "mug", "quantity": 2}, name
            assert "2 in stock" in own[0]["result"], name
