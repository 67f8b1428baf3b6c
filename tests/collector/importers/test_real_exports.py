"""Public exports and logs, against figures that were added up from the files without Lusser."""

import pytest

from tests.collector.importers.importing import answers, load_twice

pytestmark = pytest.mark.slow

# Runs, steps, failed steps, model calls, and their input, cached and output tokens; then scores.
FILES = {
    "data/exports/langfuse/claude-agent-2025-12-22.trace.json": (1, 2, 0, 4, 34, 0, 232, 3),
    "data/exports/langfuse/google-adk-2025-08-28.trace.json": (1, 1, 0, 2, 67, 0, 9, 2),
    "data/exports/langfuse/langgraph-python-2025-08-22.trace.json": (1, 1, 0, 2, 168, 0, 66, 2),
    "data/exports/langfuse/openai-agents-2025-09-30.trace.json": (1, 1, 0, 2, 140, 0, 44, 2),
    # Two of the three files are one run. Its own total counts sub-agents whose files are not here.
    "data/exports/atif": (2, 2, 0, 9, 220 + 2252 + 4250, 0, 80 + 160 + 530, 0),
    "data/exports/inspect": (1, 5, 0, 6, None, 0, None, 1),
    "cases/claude-code-session/session.jsonl": (1, 1, 1, 2, 21_008, 19_000, 70, 0),
    "cases/claude-code-session/unwrapped.jsonl": (1, 1, 1, 2, 21_008, 19_000, 70, 0),
    "cases/codex-rollout/rollout.jsonl": (1, 1, 0, 2, None, 0, None, 0),
    "cases/langchain-dump/messages.json": (1, 1, 1, 2, 220, 0, 12, 0),
    "cases/langchain-dump/mixed.json": (1, 1, 1, 2, 220, 0, 12, 0),
    "cases/langchain-dump/run.json": (1, 1, 1, 2, 220, 0, 12, 0),
    "cases/unknown-role/chat.jsonl": (1, 1, 0, 2, 2500, 0, 25, 0),
    "cases/any-agent/saved.json": (1, 1, 0, 1, 300, 0, 20, 0),
    "cases/any-agent/as-otlp.json": (1, 1, 0, 1, 300, 0, 20, 0),
    "cases/claude-code-spans/trace.json": (1, 1, 1, 2, 20_012, 19_000, 100, 0),
    "cases/cache-outside-input/trace.json": (2, 0, 0, 2, 9012 + 9000, 9000 + 4000, 200, 0),
    "cases/error-in-result/trace.json": (1, 3, 3, 0, None, 0, None, 0),
}
TOTALS = """
    select (select count(*) from runs) as runs, (select count(*) from steps) as steps,
        (select count(failure) from steps) as failed, count(*), sum(input_tokens)::int,
        coalesce(sum(cached_input_tokens), 0)::int, sum(output_tokens)::int,
        (select count(*) from scores) as scores
    from model_calls
"""


@pytest.mark.parametrize("name", FILES)
def test_totals(name, shared_data):
    load_twice(shared_data.parent / name)
    assert answers(TOTALS) == [[FILES[name]]]


@pytest.mark.parametrize(
    ("name", "tools", "tokens"),
    [
        ("claude.jsonl", ["bash", "Bash", "[trimmed for fixture]"], [(10, 0, 5)]),
        (
            "codex.jsonl",
            ["shell", "tool_search", "[trimmed for fixture]"] * 2
            + ["web_search", "image_generation"],
            [(16_341, 3584, 81)],
        ),
    ],
)
def test_a_coding_agent_s_file_with_every_kind_of_line(name, tools, tokens, shared_data):
    load_twice(shared_data / "exports/coding-agents" / name)
    steps, calls = answers(
        "select tool from steps",
        "select input_tokens, coalesce(cached_input_tokens, 0), output_tokens from model_calls "
        "where input_tokens > 0",
    )
    assert sorted(tool for (tool,) in steps) == sorted(tools)
    assert calls == tokens
