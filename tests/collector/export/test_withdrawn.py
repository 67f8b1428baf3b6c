"""A verdict that was undone stays undone, wherever it is copied and in whatever order."""

from dataclasses import replace

import pytest

from lusser_collector import Filter, History
from lusser_collector.analysis.verdicts import own_verdict, withdraw
from lusser_collector.client.remote import Client
from lusser_collector.common.records import Verdict
from lusser_collector.errors import BadInput, Denied
from lusser_collector.export.files import WRITERS
from lusser_collector.server.tokens import Tokens
from lusser_collector.store.store import Store
from tests.collector.export.histories import tables
from tests.collector.export.test_snapshot import read
from tests.collector.server.harness import in_thread
from tests.collector.store.homes import archive, put, run
from tests.collector.store.traces import trace_id

RUN = trace_id(1)


def standing(home):
    history = History(home)
    [found] = history.run(RUN).to_pylist()
    return found["outcome"], found["verdict_source"], history.verdicts(RUN)["source"].to_pylist()


@pytest.mark.slow
def test_an_older_export_does_not_bring_it_back(lusser, filled, tmp_path):
    before, other = tmp_path / "before.pb", tmp_path / "other"
    lusser("export", "--output", before)
    assert standing(filled) == ("failed", "person", ["person", "program"])
    assert "no verdict" in lusser("verdict", RUN, "--undo", "--by", "bo")[2]

    assert "now counts as completed" in lusser("verdict", RUN, "--undo", "--by", "ana")[1]

    lusser("import", before)
    assert standing(filled) == ("completed", "program", ["program"])
    assert not History(filled).count(Filter(search="wrong refund"))
    for format in WRITERS:
        lusser("export", "--format", format, "--output", tmp_path / format)
        lusser("import", tmp_path / format, before, home=other / format)
        assert tables(other / format) == tables(filled), format


@pytest.mark.slow
def test_it_holds_in_the_archive_and_in_a_snapshot(lusser, home, tmp_path):
    verdict = Verdict(RUN, False, "person", "ana")
    with Store(home, "test") as store:
        put(store, run(1, days=10))
        store.judge([verdict])
        assert archive(store, 7)["archived_runs"] == 1
        store.judge([replace(verdict, success=None)])
        assert archive(store, 7)["archived_runs"] == 1

    assert standing(home) == ("completed", None, [])
    lusser("export", "--output", tmp_path / "copy.duckdb")
    assert read(tmp_path / "copy.duckdb", "from verdicts") == []


def test_only_its_own_judge_can_withdraw_a_verdict(home):
    with Store(home, "test") as store:
        put(store, run(1))
    tokens = {name: Tokens(home).add(name, ["read", "review"]) for name in ("ana", "bo")}
    with in_thread(home) as running:
        ana, bo = (History(url=running.http_url, token=token) for token in tokens.values())
        ana.judge(RUN, False, source="person")
        verdict = own_verdict(ana, RUN, "ana")

        withdraw(bo, verdict)
        with pytest.raises(Denied):
            Client(running.http_url).judge([replace(verdict, success=None)])
        with pytest.raises(BadInput, match="Only a person's"):
            Client(running.http_url).judge([replace(verdict, success=None, source="program")])
        assert standing(home) == ("failed", "person", ["person"])

        withdraw(ana, verdict)
        assert standing(home) == ("completed", None, [])
