import asyncio
import json
import os
import sys

import pytest

pytest.importorskip("mcp")

from mcp import Client, StdioServerParameters

import lusser
from lusser_cli.bounded import MOST_CHARACTERS, bounded_json
from lusser_cli.history_server import make_server
from lusser_collector import History


def ask(*calls, server=None):
    """Each answer as JSON, or an error's text."""

    async def session():
        async with Client(server or make_server(History())) as client:
            return [await client.call_tool(*call) for call in calls]

    results = asyncio.run(session())
    assert all(len(result.content[0].text) <= MOST_CHARACTERS for result in results)
    return [it.content[0].text if it.is_error else json.loads(it.content[0].text) for it in results]


def test_it_offers_only_tools_that_read():
    tools = asyncio.run(make_server(History()).list_tools())

    assert [tool.name for tool in tools] == ["schema", "sql", "runs", "run", "report"]
    assert all(tool.annotations.read_only_hint and tool.description for tool in tools)


def test_it_answers_about_runs_within_its_limit():
    with lusser.run("shop", run_id="long") as run:
        for number in range(150):
            run.record("search", {"page": number}, "word " * 500)
        run.finish(success=False)
    with lusser.run("shop", run_id="short") as run:
        run.record("refund", {"order": "A-1"}, "paid")
        run.score("polite", True)
        run.finish(success=True)

    schema, runs, short, long, report, rows, many, write, missing = ask(
        ("schema", {"table": "runs"}),
        ("runs", {"outcome": "failed"}),
        ("run", {"run_id": "short"}),
        ("run", {"run_id": "long"}),
        ("report", {"agent": "shop"}),
        ("sql", {"query": "select tool, count(*) as n from steps group by 1 order by 1"}),
        ("sql", {"query": "from range(500)"}),
        ("sql", {"query": "delete from verdicts"}),
        ("run", {"run_id": "nothing"}),
    )

    assert "outcome" in schema["runs"]["columns"]
    assert (runs["total"], runs["runs"][0]["run_id"]) == (1, "long")
    assert short["steps"][0]["arguments"] == {"order": "A-1"} and "cut" not in short
    assert [(score["name"], score["value"]) for score in short["scores"]] == [("polite", 1)]
    assert long["cut"] and long["steps"][-1].endswith("more items]")
    assert (report["runs"], report["completion_rate"]) == (2, 0.5)
    assert rows["rows"] == [{"tool": "refund", "n": 1}, {"tool": "search", "n": 150}]
    assert (many["row_count"], len(many["rows"]), "cut" in many) == (500, 200, True)
    assert "read-only" in write and "nothing" in missing


def test_a_long_text_is_cut_before_any_row_is_dropped():
    answer = json.loads(bounded_json({"rows": [{"text": "x" * 100_000}] * 10}))

    assert [row["text"][-24:] for row in answer["rows"]] == ["[98,000 more characters]"] * 10


@pytest.mark.slow
def test_the_command_serves_an_empty_history():
    arguments = ["-m", "lusser_cli", "mcp"]
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))

    schema, report = ask(("schema",), ("report",), server=server)

    assert "steps" in schema and "cut" not in schema
    assert report["runs"] == 0 and report["why_empty"]
