"""What `lusser import` and `lusser status` say of changes, and of what was not understood."""

import json

import pytest

from lusser_cli.main import main
from lusser_collector import History
from lusser_collector.common import zstd


@pytest.fixture
def imported(tmp_path, capsys):
    def run(content):
        (tmp_path / "file").write_bytes(content if type(content) is bytes else content.encode())
        assert main(["import", str(tmp_path / "file")]) == 0
        return "".join(capsys.readouterr())

    return run


def test_a_mended_file_says_what_changed(imported):
    log = "run_id,step,tool,confidence\nr,1,search,{}\nr,2,refund,0.5\n"
    imported(log.format(""))

    said = imported(log.format("0.9"))
    assert "1 changed and updated; 2 already there" in said and "Not updated" not in said
    said = imported(zstd.compress(log.format("").encode()))
    assert "Not updated: 1 changed span" in said and "2 already there" in said
    assert History().sql("select max(confidence) from steps")[0].to_pylist() == [0.9]


def test_an_import_names_what_it_did_not_understand_and_status_remembers(imported, capsys):
    def chat(role):
        return json.dumps([{"role": "user", "content": "Tea?"}, {"role": role, "content": "Yes."}])

    assert 'message with the role "oracle" (1)' in imported(chat("oracle"))
    assert "Not understood" not in imported(chat("assistant"))
    assert main(["status"]) == 0
    assert 'message with the role "oracle" (1)' in capsys.readouterr().out


def test_a_column_of_times_has_one_unit(imported):
    columns = {
        "milliseconds": (0, 12000, 30000, 120000),
        "seconds": (0.5, 40000, 50000, 100000),
        "nanoseconds": (0, 10**6, 5 * 10**10, 2 * 10**11),
        "days": (45000, 45000.25, 45001, 45002),
    }
    for name, times in columns.items():
        rows = [f"{name},{tool},{time}" for tool, time in zip("abcd", times, strict=True)]
        imported("\n".join(["run_id,tool,time", *reversed(rows)]))

    sql = """select run_id, string_agg(tool, '' order by step) as tools,
        year(max(started_at)) as year from steps group by all"""
    found = {row["run_id"]: row for row in History().sql(sql).to_pylist()}
    assert [found[name]["tools"] for name in columns] == ["abcd"] * 4
    assert found["days"]["year"] == 2023
