import re
from pathlib import Path

from lusser_collector.analysis.catalogue import examples
from tests.collector.analysis.samples import model, run, step, store

MANUAL = Path(__file__).parents[3] / "docs" / "sql.md"


def test_each_of_the_ten_queries_finds_something():
    wrong = step("refund", "invalid_arguments", invalid=["amount"])
    history = store(
        [run(True, model(), wrong, step("refund", confidence=0.4), id=id, task="t") for id in "ab"]
    )
    history.judge("a", False, source="person")

    assert len(examples()) == 10
    for title, sql in examples().items():
        assert history.sql(sql).num_rows, title


def test_the_queries_in_the_manual_are_among_them():
    manual = MANUAL.read_text()
    shown = dict(re.findall(r"^### ([^\n]*)\n\n```sql\n(.*?)\n```", manual, re.M | re.S))

    assert len(shown) == manual.count("```sql") > 0
    assert shown.items() <= examples().items()
