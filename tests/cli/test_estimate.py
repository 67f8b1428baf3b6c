"""From runs that nobody has judged to an estimate, as a user types it."""

import csv
import io

from tests.cli.test_reading import lusser  # noqa: F401
from tests.collector.analysis.conftest import stays_open  # noqa: F401
from tests.collector.analysis.samples import store
from tests.collector.analysis.test_patterns import refund


def test_the_report_asks_for_an_audit_and_then_leads_with_its_estimate(lusser, tmp_path):  # noqa: F811
    slips = {f"r{number}": "missing" if number % 3 == 0 else None for number in range(150)}
    store([refund(n, slip, judged=False, id=id) for n, (id, slip) in enumerate(slips.items())])

    page, report = " ".join(lusser("report").split()), lusser("report", "--format", "json")
    assert "100.0% ended normally; whether they succeeded is unknown" in page
    assert "lusser runs --audit --limit 60" in page
    assert (report["estimated_completion"], report["estimated_interval"]) == (None, None)
    assert "unknown" in lusser("check", "--min-estimated-completion", 0.1, status=1)

    listed = csv.DictReader(
        io.StringIO(lusser("runs", "--audit", "--limit", 60, "--format", "csv"))
    )
    with (tmp_path / "audit.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [*listed.fieldnames, "success"])
        writer.writeheader()
        writer.writerows(row | {"success": not slips[row["run_id"]]} for row in listed)
    lusser("verdict", "--file", tmp_path / "audit.csv")

    page, report = " ".join(lusser("report").split()), lusser("report", "--format", "json")
    low, high = report["estimated_interval"]
    assert low < 2 / 3 < high < report["completion_rate"]
    assert page.startswith("Did the task get done? About")
    assert "1. A call to refund is missing" in page and "Risk works here" in page
    worst = report["patterns"][0]
    assert len(lusser("runs", "--pattern", worst["pattern"], "--format", "json")) == worst["runs"]
    assert worst["pattern"] in lusser("runs", "--pattern", "missing")
    assert "share from 0 to 1" in lusser("check", "--min-estimated-completion", 80, status=2)
