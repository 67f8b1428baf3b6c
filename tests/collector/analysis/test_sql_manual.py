from dataclasses import fields
from pathlib import Path

from lusser_collector import Filter, History
from lusser_collector.analysis.catalogue import examples
from tests.collector.analysis.samples import model, run, step, store

MANUAL = Path(__file__).parents[3] / "docs" / "sql.md"


def test_each_of_the_ten_queries_is_in_the_manual_and_finds_something():
    wrong = step("refund", "invalid_arguments", invalid=["amount"])
    history = store(
        [run(True, model(), wrong, step("refund", confidence=0.4), id=id, task="t") for id in "ab"]
    )
    history.judge("a", False, source="person")

    assert len(examples()) == 10
    for title, sql in examples().items():
        assert f"### {title}\n\n```sql\n{sql}\n```" in MANUAL.read_text()
        assert history.sql(sql).num_rows, title


def test_every_column_is_in_the_manual_under_its_table_with_its_comment():
    sections = {part.split("`")[0]: part for part in MANUAL.read_text().split("\n### `")[1:]}
    columns = History().schema().to_pylist()

    assert {column["table"] for column in columns} == set(sections)
    for column in columns:
        [line] = [
            line
            for line in sections[column["table"]].splitlines()
            if line.startswith(f"| `{column['column']}` |")
        ]
        assert column["comment"] in line.replace("`", ""), column


def test_every_public_method_and_filter_field_is_in_the_manual():
    manual = MANUAL.with_name("reliability.md").read_text()
    methods, _, filters = manual.partition("\n## Choosing runs")

    assert [name for name in dir(History) if name[0] != "_" and f"`{name}`" not in methods] == []
    assert [each.name for each in fields(Filter) if f"| `{each.name}`" not in filters] == []
