import os
import shutil
import sys

import pytest

from lusser_collector import History
from lusser_collector import spark as on_spark
from lusser_collector.analysis.portable import FAILURES_SQL, completion_sql
from lusser_collector.common.records import Verdict
from lusser_collector.errors import BadInput, Unavailable
from lusser_collector.store.store import Store
from tests.collector.store.homes import DAY_MS, archive, put, run
from tests.collector.store.traces import tool, trace_id

pytestmark = pytest.mark.slow


@pytest.fixture
def spark(tmp_path, monkeypatch):
    pytest.importorskip("sqlglot")
    sql = pytest.importorskip("pyspark.sql")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    from pyspark.find_spark_home import _find_spark_home

    settings = {
        "SPARK_HOME": _find_spark_home(),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_WORKER_DIR": str(tmp_path / "work"),
        "PYSPARK_PYTHON": sys.executable,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    session = (
        sql.SparkSession.builder.master("local-cluster[2,1,1024]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.ui.enabled", False)
        .config("spark.master.rest.enabled", False)
        .config("spark.sql.shuffle.partitions", 2)
        .config("spark.sql.warehouse.dir", str(tmp_path / "warehouse"))
        .getOrCreate()
    )
    yield session
    session.stop()


def varied(number):
    days, at = 8 + number % 3, -(8 + number % 3) * DAY_MS
    labels = {"lusser.agent.version": f"v{number % 2}", "lusser.success": number % 4 > 0}
    spans = run(number, days, more=labels if number % 5 else None, fails=number % 6 == 0)
    if number % 7 == 0:
        spans += [tool(10 + n, 1, at + 10 + 2 * n, "poll", trace=number) for n in range(3)]
    if number % 8 == 0:
        kind = {"error.type": "invalid_arguments"}
        spans.append(tool(20, 1, at + 30, "refund", more=kind, error="bad", trace=number))
    return spans[1:] if number % 11 == 0 else spans  # without its root, it was abandoned


@pytest.mark.timeout(600)
def test_spark_and_duckdb_agree_on_an_archive_of_two_collectors(spark, tmp_path):
    shared = tmp_path / "shared"
    with Store(tmp_path / "a", "a", shared) as one, Store(tmp_path / "b", "b", shared) as other:
        put(one, *map(varied, range(1, 41)))
        put(other, *map(varied, range(31, 61)))
        archive(one, 7)
        other.judge([Verdict(trace_id(1), False, "person")])
        archive(other, 7)
    history = History(tmp_path / "a")
    assert history.sql("from store.runs").num_rows == 0

    on_spark.open_archive(spark, shared)

    assert spark.table("archived_runs").count() == 71
    ours = [row.asDict() for row in on_spark.completion(spark, ["version"]).collect()]
    theirs = history.sql(completion_sql({"version": "version"})).to_pylist()
    rates = history.completion(by="version").to_pylist()
    assert [row.pop("completion_rate") for row in ours] == pytest.approx(
        [{r["version"]: r["completion_rate"] for r in rates}[row["version"]] for row in ours]
    )
    assert [row.pop("cost_usd") for row in ours] == pytest.approx(
        [row.pop("cost_usd") for row in theirs]
    )
    assert ours == theirs
    assert sum(row["runs"] for row in ours) == 60
    assert sum(row["false_successes"] for row in ours) == 1
    failures = [row.asDict() for row in on_spark.failures(spark).collect()]
    assert failures == history.sql(FAILURES_SQL).to_pylist() and len(failures) == 4
    with pytest.raises(BadInput, match="no archived runs"):
        on_spark.open_archive(spark, tmp_path / "elsewhere")
    (shared / "v3").mkdir()
    with pytest.raises(Unavailable, match="newer Lusser"):
        on_spark.open_archive(spark, shared)
