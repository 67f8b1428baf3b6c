"""What the files in deploy/ must say. Tempo and Grafana themselves are not run."""

from pathlib import Path

import yaml

DEPLOY = Path(__file__).parents[3] / "deploy"


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def test_tempo_keeps_old_spans_large_traces_and_a_backlog():
    tempo = read("tempo.yaml")
    limits = tempo["overrides"]["defaults"]

    assert tempo["storage"]["trace"]["wal"]["ingestion_time_range_slack"] == "336h"
    assert limits["global"]["max_bytes_per_trace"] > 5_000_000
    assert limits["ingestion"]["max_traces_per_user"] > 10_000
