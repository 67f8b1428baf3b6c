"""Long texts are stored once, read whole, found by a search, and erased with their last run."""

import base64
import json
import random

import duckdb
import pytest

from lusser_collector import Filter, History
from lusser_collector.common.records import Verdict
from lusser_collector.content.packing import CHUNK
from lusser_collector.store.maintenance.tasks import perform
from lusser_collector.store.querying.statements import check
from lusser_collector.store.store import Store
from tests.collector.store.homes import archive, files_with, prune, put
from tests.collector.store.traces import agent, chat, encode, everything, rows, span, tool, trace_id

POLICY = "Be kind to the café's guests. " * 40


def words(seed, count):
    rng = random.Random(seed)
    return " ".join(f"w{rng.randrange(10**6)}" for _ in range(count))


def said(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def conversation(trace, turns=3, result_words=200, user="ann"):
    spans, history = [agent(1, None, 0, {"user.id": user}, trace=trace)], []
    for turn in range(turns):
        history.append(said("user", words((trace, turn).__repr__(), 60)))
        call = {"type": "tool_call", "id": f"c{turn}", "name": "search", "arguments": {}}
        answer = {"role": "assistant", "parts": [call]}
        content = {
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": POLICY}]),
            "gen_ai.input.messages": json.dumps(history),
            "gen_ai.output.messages": json.dumps([answer]),
        }
        result = json.dumps({"found": words(f"result {trace} {turn}", result_words)})
        more = {"gen_ai.tool.call.id": f"c{turn}"}
        spans.append(chat(10 + 2 * turn, 1, 10 * turn, more=content, trace=trace))
        spans.append(tool(11 + 2 * turn, 1, 10 * turn + 5, result=result, more=more, trace=trace))
        reply = {"type": "tool_call_response", "id": f"c{turn}", "response": result}
        history += [answer, {"role": "tool", "parts": [reply]}]
    return spans


def odd_spans(trace):
    image = base64.b64encode(random.Random(1).randbytes(90_000)).decode()
    messages = [said("user", "é→ " * 200), {"role": "user", "image": image}]
    return [
        span(1, None, 0, {"embedding": [n / 7 for n in range(1536)]}, trace=trace),
        span(2, None, 0, {"structured": messages, "map": {"in": messages}}, trace=trace),
        span(
            3, None, 0, {f"flat.{n}": words(n, 20) for n in range(400)} | {"a": POLICY}, trace=trace
        ),
        span(
            4, None, 0, {"ascii": json.dumps(messages)}, events={"said": {"a": POLICY}}, trace=trace
        ),
    ]


@pytest.fixture(params=["stored", "archived"])
def settle(request, store):
    return lambda: request.param == "archived" and archive(store, 0)


def attributes(store):
    found = rows(store, "select attributes from spans order by trace_id, span_id")
    return [json.loads(each) for (each,) in found]


def sent(spans):
    return [{k: v for k, v in made.attributes.items() if v is not None} for made in spans]


def test_spans_steps_and_messages_are_whole(store, settle):
    spans = [*conversation(1, result_words=9000), *odd_spans(2)]
    for made in spans:
        put(store, [made])
    settle()

    assert attributes(store) == sent(spans)
    results = [made.attributes["gen_ai.tool.call.result"] for made in spans[2:7:2]]
    assert rows(store, "select result from steps order by step") == [(it,) for it in results]
    messages = rows(store, "select role, content from messages order by position")
    assert [role for role, _ in messages] == ["system", *["user", "assistant", "tool"] * 3]
    assert messages[0][1] == POLICY and [text for _, text in messages[3::3]] == results


def test_a_text_is_stored_once_for_all_the_spans_steps_messages_and_runs_that_hold_it(store):
    for made in [*conversation(1, turns=8), *conversation(2, turns=8)]:
        put(store, [made])

    for text in (POLICY, words("result 1 0", 200), words("(2, 0)", 60)):
        sql = "select count(*) from store.contents where contains(body, ?)"
        assert store.query(sql, [text[:100]])[0][0].as_py() == 1
    assert rows(store, "select max(len(attributes)) < 1000 from store.spans") == [(True,)]


def test_duckdb_alone_reads_the_same_from_the_file(home):
    queries = [
        "select attributes, events from spans order by trace_id, span_id",
        "select result from steps order by step",
        "select content from messages order by position",
    ]

    def parsed(value):
        """SQL does not repeat a sender's choice to escape what is not ASCII."""
        if isinstance(value, list | tuple):
            return [*map(parsed, value)]
        if isinstance(value, dict):
            return {key: parsed(item) for key, item in value.items()}
        return parsed(json.loads(value)) if str(value).startswith(("[", "{")) else value

    with Store(home, "a test") as store:
        put(store, conversation(1, result_words=9000), odd_spans(2))
        expected = [parsed(rows(store, sql)) for sql in queries]
    with duckdb.connect(home / "history.duckdb", read_only=True) as alone:
        assert [parsed(alone.execute(sql).fetchall()) for sql in queries] == expected


@pytest.mark.parametrize(
    ("sql", "keys"),
    [
        ("select attributes->>'a.b', s.attributes->'$.\"c\"' from spans s", {"a.b", "c"}),
        ("select count(*) from spans order by all", set()),
        ("select attributes->>'a', attributes from spans", None),
        ("select attributes->>name from spans", None),
        ("select attributes->>'$.a.b' from spans", None),
        ("select attributes.a from spans", None),
        ("from spans where (attributes->>'a') = 'b'", None),
        ("select columns('attr.*') from spans", None),
        ("select s from spans s", None),
        ("select #10 from spans", None),
        ("select j from spans t(a, b, c, d, e, f, g, h, i, j)", None),
        ("select 1 from spans a join spans b using (attributes)", None),
    ],
)
def test_only_the_attributes_that_a_query_names_are_put_together(sql, keys):
    assert check(sql) == keys


def test_one_attribute_is_whole_and_costs_none_of_the_others(store, monkeypatch):
    spans = [*conversation(1, result_words=9000), *odd_spans(2)]
    put(store, spans)
    monkeypatch.setattr("lusser_collector.store.contents.MAX_BYTES", 100_000)

    sql = "select attributes->>'a', attributes->>'gen_ai.tool.name' from spans order by all"
    assert rows(store, sql)[:2] == [(POLICY, None), (None, "search")]
    with pytest.raises(Exception, match=r"^The rows hold over .* name single attributes.*'\.$"):
        store.query("from spans")


@pytest.mark.slow
def test_a_search_covers_the_conversation_the_notes_and_the_agents_name(store, home, settle):
    long = json.dumps({"found": words("result 1 1", 9000)})
    put(store, conversation(1, result_words=9000), conversation(2))
    put(store, [agent(1, None, 0, {"gen_ai.agent.name": "Billing"}, trace=3)])
    store.judge([Verdict(trace_id(2), True, note="A fine answer")])
    settle()
    store.close()

    def found(text):
        ids = History(home).runs(Filter(search=text))["run_id"].to_pylist()
        return sorted(int(it, 16) for it in ids)

    assert found(words("(2, 1)", 60)[100:140].upper()) == [2]
    assert [found(long[at - 20 : at + 20]) for at in (CHUNK + 10, 2 * CHUNK + 10, 50_000)] == [
        [1]
    ] * 3
    assert (found("CAFÉ's guests"), found("fine answer"), found("billing")) == ([1, 2], [2], [3])
    assert found("tool_call_response") == []


@pytest.mark.slow
def test_erasing_a_run_takes_the_text_that_only_it_held(store, home, settle, tmp_path):
    put(store, conversation(1, user="bob"))
    others = everything(store)
    put(store, conversation(2, result_words=9000))
    settle()

    prune(store, users=["ann"])

    assert everything(store) == others
    private = [words("(2, 0)", 60)[:40], words("result 2 2", 9000)[-40:]]
    sql = "select count(*) from whole.contents where contains(body, ?)"
    assert [store.query(sql, [text])[0][0].as_py() for text in private] == [0, 0]
    assert [files_with(home, text) for text in private] == [[], []]
    put(store, again := conversation(2))  # whose contents the writer must not take for stored
    assert attributes(store)[7:] == sent(again)


@pytest.mark.slow
def test_a_backup_and_a_late_span_keep_every_text(store, home, tmp_path):
    *early, last = conversation(1, result_words=9000)
    put(store, early)
    archive(store, 0)
    put(store, [last])
    assert attributes(store) == sent([*early, last])

    perform(store, "backup", {"target": str(tmp_path / "backup"), "with_archive": False})

    with Store(tmp_path / "backup", "a test") as copy:
        assert everything(copy) == everything(store)


def test_a_span_from_the_future_ages_from_its_arrival(store):
    store.ingest([encode(agent(1, None, 400 * 86_400_000))])

    assert prune(store, 1)["removed_runs"] == 0
    assert prune(store, 0)["removed_runs"] == 1


def test_no_reference_reaches_a_reader_and_no_sender_can_forge_one(store, home):
    put(store, conversation(1, turns=1))
    [(name,)] = rows(store, "select format('{:016x}', result_id) from store.steps")
    numbers = [n / 7 for n in range(1536)]
    put(store, [tool(1, None, 0, result=f"\ufdd0t{name}", trace=2)])
    put(store, [tool(1, None, 0, result=numbers, trace=3)])

    _, forged, whole = rows(store, "select result_preview, result from steps order by run_id")

    assert forged == (f"\ufffdt{name}",) * 2
    assert json.loads(whole[1]) == numbers and whole[0] == whole[1][:499] + "…"
    store.close()
    assert History(home).count(Filter(search=name[:12])) == 1  # the forger's own run


def test_half_a_character_does_not_spoil_a_long_conversation(store):
    history = [said("user", words(n, 300) + "\ud83d" * (n == 3)) for n in range(20)]
    put(store, [chat(1, None, 0, more={"gen_ai.input.messages": json.dumps(history)})])

    assert rows(store, "select count(*) from messages") == [(20,)]


def test_a_client_of_release_0_1_reads_whole_spans(store, settle):
    put(store, spans := conversation(1))
    settle()

    found = rows(store, "select attributes from whole.spans order by span_id")

    assert [json.loads(each) for (each,) in found] == sent(spans)


def test_a_runs_steps_are_whole_though_one_answer_cannot_hold_them(store, home, monkeypatch):
    put(store, conversation(1, turns=5))
    store.close()
    monkeypatch.setattr("lusser_collector.store.contents.MAX_BYTES", 4000)

    results = History(home).steps(trace_id(1))["result"].to_pylist()

    assert [json.loads(it)["found"] for it in results] == [
        words(f"result 1 {n}", 200) for n in range(5)
    ]
