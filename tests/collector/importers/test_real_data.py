"""Public runs and traces, against figures that were computed without Lusser."""

import json
from collections import Counter
from math import comb
from statistics import mean

import pytest

from lusser_collector.client import connect
from lusser_collector.importers.batches import ImportOptions
from lusser_collector.importers.importing import find_sources, import_sources
from lusser_collector.importers.tool_schemas import ToolSchemas

RUNS = [
    "tau-bench/gpt-4o-airline.json.gz",
    "anthropic-messages/bashkit-haiku.jsonl.gz",
    "tau2-bench/qwen2.5-7b_airline.json.gz",
    *(
        pytest.param(f"tau2-bench/{name}.json.gz", marks=pytest.mark.slow)
        for name in ("claude-sonnet-4-5_airline", "toolorchestra_airline", "gpt-4.1_telecom")
    ),
]
TRACES = {  # runs, model calls, input tokens, output tokens
    "agentevals/helm.json.gz": (1, 2, 3776, 130),
    "agentevals/k8s.json.gz": (1, 1, 2203, 139),
    "agentevals/tempo_export_with_batches.json.gz": (1, 2, 4648, 129),
    "agent-prism/rag_earnings_agent.json": (1, 1, 629, 19),
    "jaeger-ui/otlp2jaeger-in.json": (0, 0, None, None),
    "jaeger-ui/otlp2jaeger-out.json": (0, 0, None, None),
    "jaeger-ui/otlp2jaeger-multi-in-combined.json": (0, 0, None, None),
    "jaeger-ui/oltp2jaeger-multi-out.json": (0, 0, None, None),
    "otlp-official/trace.json": (0, 0, None, None),
}


def load(path, **options):
    """What expected.json says of the file, and the problems of importing it."""
    problems = []
    import_sources(find_sources([path]), ImportOptions(**options), problems.append)
    return json.loads((path.parent / "expected.json").read_text())["files"][path.name], problems


def rows(sql):
    with connect() as connection:
        return [tuple(row.values()) for row in connection.query(sql).to_pylist()]


@pytest.mark.parametrize("name", RUNS)
def test_runs(name, shared_data):
    path = shared_data / "runs" / name
    tools = ToolSchemas(path.parent / "tools-airline.json") if "airline" in name else None
    expected, problems = load(path, tools=tools)
    runs = rows("select task, outcome = 'completed', total_steps, failed_steps, verified from runs")
    tasks, successes, steps, failed, verified = zip(*runs, strict=True)
    assert not problems
    assert all(verified)
    assert [len(runs), sum(successes), sum(steps), sum(failed)] == [
        expected[key] for key in ("runs", "successes", "tool_calls", "error_results")
    ]
    won = Counter(task for task, success, *_ in runs if success)
    for k, rate in expected.get("pass_hat_k", {}).items():
        chances = [comb(won[task], int(k)) / comb(n, int(k)) for task, n in Counter(tasks).items()]
        assert mean(chances) == pytest.approx(rate, abs=1e-6)
    if "per_run" in expected:
        assert Counter(run[:4] for run in runs) == Counter(
            (str(run["task"]), run["success"], run["tool_calls"], run["error_results"])
            for run in expected["per_run"]
        )


@pytest.mark.parametrize("name", TRACES)
def test_traces(name, shared_data):
    expected, problems = load(shared_data / "traces" / name)
    [(spans, tools, *figures)] = rows(
        """select (select count(*) from spans) as spans, (select list(tool) from steps) as tools,
            (select count(*) from runs) as runs, count(*), sum(input_tokens), sum(output_tokens)
        from model_calls"""
    )
    assert not problems
    assert (spans, Counter(tools)) == (expected["distinct_span_ids"], expected["tools"])
    assert tuple(figures) == TRACES[name]


def test_spans_with_empty_ids_are_refused_with_that_reason(shared_data):
    _, problems = load(shared_data / "traces/otlp-official/file-exporter-spec-example.jsonl")
    assert ["trace id is empty" in problem for problem in problems] == [True] * 8
    assert rows("select count(*) from spans") == [(0,)]
