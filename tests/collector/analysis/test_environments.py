"""Choosing runs by where they ran, and by whom they were for."""

import pytest

import lusser
from lusser_collector import Filter, History
from tests.collector.analysis.samples import rows


def record(run_id, success=True, **options):
    with lusser.Executor([]).run("support", run_id=run_id, **options) as run:
        run.finish(success=success)


def found(**conditions):
    return sorted(History().runs(Filter(**conditions))["run_id"].to_pylist())


@pytest.mark.parametrize("key", ["deployment.environment.name", "deployment.environment"])
def test_the_resource_names_the_environment(monkeypatch, key):
    record("nowhere")
    for name, success in (("staging", False), ("production", True)):
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"{key}={name}")
        record(name, success)
    assert found(environment="staging") == ["staging"]
    assert found(where={"environment": ""}) == ["nowhere"]
    split = dict(rows(History().completion(by="environment"), "environment", "completion_rate"))
    assert split == {"staging": 0, "production": 1, None: 1}


def test_an_attribute_called_environment_still_selects_its_runs(monkeypatch):
    record("labelled", attributes={"environment": "blue"})
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=production")
    record("both", attributes={"environment": "blue"})
    assert found(where={"environment": "blue"}) == ["both", "labelled"]
    assert (found(environment="blue"), found(environment="production")) == (["labelled"], ["both"])


def test_a_users_runs_are_found_by_an_address_that_is_not_stored():
    for name in ("ann", "bob"):
        record(name, principal=f"{name}@example.com")
    record("sam", principal="sam")
    assert found(user="ann@example.com") == found(user=" Ann@Example.com") == ["ann"]
    assert (found(user="sam"), found(user="eve@example.com")) == (["sam"], [])
    assert "example.com" not in str(History().sql("from spans").to_pylist())


def test_an_address_is_one_user_in_any_letter_case():
    record("a", principal="Ann.Lee@Example.com")
    record("b", principal="ann.lee@example.com")
    record("c", principal="Ann")
    assert found(user="ann.lee@example.com") == found(user="ANN.LEE@example.com") == ["a", "b"]
    assert (found(user="Ann"), found(user="ann")) == (["c"], [])
