"""A secret argument stays out of the spans inside its call, and of those around it."""

import pytest
from pydantic import BaseModel, Field, SecretStr

import lusser
from tests.tracer.executor.helpers import exported

NAME = "Ada " + "Lovelace"


@lusser.trace(sensitive=["patient"])
def find(patient):
    raise KeyError(patient)


def test_an_exception_that_passes_through_steps_and_runs(captured):
    @lusser.trace
    def outer():
        try:
            with lusser.run("inner"):
                find(NAME)
        except KeyError as error:
            raise ValueError("No chart.") from error

    with pytest.raises(ValueError, match="No chart"), lusser.run("agent"):
        outer()

    assert [len(span.events) for span in captured.spans] == [1] * 4
    assert NAME not in exported(captured)


def test_an_exception_that_a_tool_passes_on_to_the_model(style, captured):
    def chart():
        try:
            find(NAME)
        except KeyError as error:
            raise lusser.ToolFailure(f"No chart for {error}.") from None

    with lusser.Executor([style.tool(chart)]).run("agent") as run:
        step = style.call(run, "chart")

    assert "No chart for" in step.observation
    assert NAME not in step.observation + exported(captured)


def test_steps_and_runs_inside_a_call(style, captured):
    @lusser.trace
    def query(text):
        return text

    def chart(patient: str):
        with lusser.run("inner", input=f"Find {patient}"):
            query(patient)
        return query(patient)

    with lusser.Executor([style.tool(chart, sensitive=["patient"])]).run("agent") as run:
        assert style.call(run, "chart", {"patient": NAME}).value == NAME

    assert len(captured.spans) == 5
    assert NAME not in exported(captured)


class Vault(BaseModel):
    label: str
    phrase: SecretStr = Field(alias="magicWords")


def test_a_secret_type_at_any_depth(style, captured):
    def unlock(vault: Vault, code: SecretStr | None, spares: list[SecretStr]): ...

    executor = lusser.Executor([style.tool(unlock, irreversible=True)])
    given = {"vault": {"label": "north", "magicWords": "zz1"}, "code": "zz2", "spares": ["zz3"]}
    with executor.run("agent") as run:
        request = executor.approvals.get(style.call(run, "unlock", given).approval_id)

    for shown in (exported(captured), str(request.arguments)):
        assert "north" in shown
        assert "zz" not in shown


def test_a_sensitive_argument_that_the_model_misnames(style, captured):
    def chart(patient: str, ward: str): ...

    with lusser.Executor([style.tool(chart, sensitive=["patient"])]).run("agent") as run:
        step = style.call(run, "chart", {"patient_name": NAME, "ward": "north"})

    assert "patient_name - unknown argument" in step.observation
    assert "north" in exported(captured)
    assert NAME not in exported(captured)
