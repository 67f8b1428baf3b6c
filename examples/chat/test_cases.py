"""Runs each file in cases/ against the agent. No tool runs."""

from pathlib import Path

import pytest
import support

import lusser
from lusser.trials import Case, assert_case, load_cases


def solve(run: lusser.Run, case: Case) -> None:
    support.reply(run.run_id, case.principal, case.input, case.history())  # a new chat each time


@pytest.mark.parametrize("case", load_cases(Path(__file__).with_name("cases")), ids=str)
def test_case(case: Case) -> None:
    assert_case(solve, case, guard=support.guard, version=support.VERSION, trials=3)
