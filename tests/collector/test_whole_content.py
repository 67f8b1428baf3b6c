"""Whole prompts, results and documents, from `History` and from `lusser show --full`."""

import json

import pytest

from lusser_cli.commands import show
from lusser_collector import History
from lusser_collector.analysis import timeline_rows as builder
from lusser_collector.errors import BadInput
from lusser_collector.store.store import Store
from tests.collector.derive.test_messages import PNG, asks, call, replies
from tests.collector.store.traces import agent, encode, span, tool, trace_id

RUN = trace_id(1)
LONG = "A line of the report.\n" * 3000 + "The end."
TOOLS = [{"type": "function", "function": {"name": "search", "description": "Finds things."}}]
DOCUMENTS = [{"id": "faq", "score": 0.91, "content": LONG}, {"id": "terms", "score": -2}]


def researched():
    ask = asks(("x", "search", {"for": "it"}))
    photo = {"type": "blob", "mime_type": "image/png", "content": PNG * 50}
    hello = {"role": "user", "parts": [{"type": "text", "content": "\x1b[2J<b>hi"}, photo]}
    calls = [
        call(1, [hello], ask, system="Be kind.\nBe brief."),
        call(2, [hello, ask, replies(x=LONG)], "a:Found.", system="Be kind.\nBe brief."),
    ]
    for made in calls:
        made.attributes["gen_ai.tool.definitions"] = json.dumps(TOOLS)
    search = {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.retrieval.query.text": "refund terms",
        "gen_ai.retrieval.documents": json.dumps(DOCUMENTS),
    }
    step = tool(2, 1, 12, result=LONG, more={"gen_ai.tool.call.id": "x"}, lasts=5)
    return [agent(1, None, 0), *calls, step, span(3, 2, 13, search, name="retrieval faq")]


@pytest.fixture
def keep(home):
    def keep(*spans):
        with Store(home, "test") as store:
            store.ingest([encode(*spans)])
        return History(home)

    return keep


def cells(table, *columns):
    return [tuple(row[name] for name in columns) for row in table.to_pylist()]


def test_one_call_step_or_search_is_whole(keep):
    history = keep(*researched())

    assert cells(history.content(RUN, f"{102:016x}"), "kind", "role", "text") == [
        ("prompt", "system", "Be kind.\nBe brief."),
        ("prompt", "user", "\x1b[2J<b>hi\n[image/png]"),
        ("prompt", "assistant", 'search({"for": "it"})'),
        ("prompt", "tool", LONG),
        ("tool", None, json.dumps(TOOLS[0], separators=(",", ":"))),
        ("answer", "assistant", "Found."),
    ]
    assert cells(history.content(RUN, 1), "kind", "text") == [("result", LONG)]
    assert cells(history.content(RUN, f"{3:016x}"), "name", "score", "text") == [
        ("faq", 0.91, LONG),
        ("terms", -2, None),
    ]
    said = [row for row in cells(history.timeline(RUN), "role", "text") if row[0]]
    assert [role for role, _ in said] == ["system", "user", "assistant"]
    for wrong in (0, 2, "f"):
        with pytest.raises(BadInput, match=r"step|span"):
            history.content(RUN, wrong)


def test_show_full_prints_each_thing_once(keep, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    keep(*researched())
    show.command(RUN, full=True)
    page = capsys.readouterr().out.partition("Timeline")[2]

    assert "  system       Be kind.\n               Be brief.\n" in page
    for once in ("Be kind.", "Finds things.", "\\x1b[2J<b>hi", "[image/png]", "faq, score 0.91"):
        assert page.count(once) == 1
    assert page.count("The end.") == 2  # the step's result, and the document
    assert "\x1b" not in page
    assert PNG[:100] not in page


def test_a_full_timeline_is_bounded(home, monkeypatch):
    monkeypatch.setattr(builder, "MAX_FULL_TEXT", 70_000)
    with Store(home, "test") as store:
        store.ingest([encode(*researched())])
    rows = History(home).timeline(RUN, full=True).to_pylist()

    assert "long texts are cut" in next(row["text"] for row in rows if row["kind"] == "gap")
    assert [len(row["text"]) for row in rows if row["name"] == "faq"] == [builder.MAX_TEXT]


@pytest.mark.parametrize(
    ("given", "events"),
    [
        ({"openinference.span.kind": "RETRIEVER", "": "retrieval.documents.0.document."}, {}),
        ({"openinference.span.kind": "RERANKER", "": "reranker.output_documents.0.document."}, {}),
        ({}, {"db.query.result": {"db.query.result.document": "Yes.", "score": 0.5}}),
        (
            {
                "ai.operationId": "ai.rerank.doRerank",
                "ai.documents": ['"No."', '"Yes."'],
                "ai.ranking": ['{"index": 1, "relevanceScore": 0.5}'],
            },
            {},
        ),
    ],
)
def test_documents_in_other_dialects(home, given, events):
    if prefix := given.get(""):
        given = given | {"": None, f"{prefix}content": "Yes.", f"{prefix}score": 0.5}
    with Store(home, "test") as store:
        store.ingest([encode(agent(1, None, 0), span(2, 1, 1, given, events=events))])
    rows = cells(History(home).timeline(RUN, full=True), "kind", "text", "score")

    assert rows[1:] == [("retrieval", None, None), ("document", "Yes.", 0.5)]
