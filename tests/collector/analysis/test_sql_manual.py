from pathlib import Path

from lusser_collector import History
from tests.collector.analysis.samples import model, run, step, store

MANUAL = Path(__file__).parents[3] / "docs" / "sql.md"


def test_each_of_the_ten_queries_is_in_the_manual_and_finds_something():
    wrong = step("refund", "invalid_arguments", invalid=["amount"])
    history = store(
        [run(True, model(), wrong, step("refund", confidence=0.4), id=id, task="t") for id in "ab"]
    )
    history.judge("a", False, source="person")

    examples = history.examples().to_pylist()
    assert len(examples) == 10
    for example in examples:
        assert f"### {example['title']}\n\n```sql\n{example['sql']}\n```" in MANUAL.read_text()
        assert history.sql(example["sql"]).num_rows, example["title"]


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
