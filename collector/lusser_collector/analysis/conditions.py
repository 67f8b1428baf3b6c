"""The SQL for the conditions that both a figure and a `Filter` use.

A figure that counts runs and the list of those runs take their condition from here, so the two
cannot disagree.
"""

from collections.abc import Iterator, Mapping
from typing import Any

# A run that is still going, or whose caller left, says nothing about the agent either way.
FINISHED = "outcome not in ('waiting', 'running', 'cancelled')"
FAILED = f"outcome <> 'completed' and {FINISHED}"
OUTCOME_GROUPS = {"finished": FINISHED, "unsuccessful": FAILED}

# Quoted values, and words with a digit in them, are what differs between repeats of one error.
_VARYING = r"""\B''[^'']*''\B|"[^"]*"|[\w-]*\d(?:[\w.:/-]*\w)?"""


def shape_sql(text: str) -> str:
    """The first line of a message, with # for each value; null if that line is empty."""
    line = f"left(split_part({text}, chr(10), 1), 200)"
    return f"nullif(regexp_replace({line}, '{_VARYING}', '#', 'g'), '')"


ERROR = f"coalesce({shape_sql('error')}, failure)"

# Each call falls under the first result that fits it.
RESULT = """case
    when array_contains(flags, 'loop') then 'loop'
    when array_contains(flags, 'wrong_tool') then 'wrong tool'
    when status = 'ok' then 'success'
    when failure = 'invalid_arguments' then 'invalid arguments'
    when failure in ('timeout', 'outcome_unknown', 'tool_error') then 'timeout or exception'
    else 'other'
end"""


def deviations_sql(runs: str) -> str:
    """finding, run_id, tool, calls: where the finished `runs` left their expected tools."""
    return f"""
        with planned as (
            select run_id, expected_tools from {runs}
            where expected_tools is not null and {FINISHED}
        ),
        taken as (
            select run_id, tool, status, flags from main.steps semi join planned using (run_id)
        ),
        -- A task that expects only look-ups is one in which nothing should change.
        idle as (
            select run_id from planned
            where list_has_all(
                (select coalesce(list(distinct tool), []) from main.steps where read_only),
                expected_tools
            )
        )
        select 'never called' as finding, run_id, tool, 0 as calls
        from (select run_id, unnest(list_distinct(expected_tools)) as tool from planned)
        anti join taken using (run_id, tool)
        union all
        select 'extra call', run_id, tool, 1 from taken where list_contains(flags, 'wrong_tool')
        union all
        select 'should have done nothing', run_id, tool, 1
        from taken semi join idle using (run_id)
        where status = 'ok' and list_contains(flags, 'wrong_tool')"""


_OF_A_STEP = {
    "tool": "tool = $tool",
    "failure": "failure = $failure",
    "error": f"status = 'failed' and {ERROR} in ($error, {shape_sql('$error')})",
    "argument": "list_contains(invalid_arguments, $argument)",
    "result": f"{RESULT} = $result",
    "first_failure": "status = 'failed'",
}


def step_condition(given: Mapping[str, Any]) -> str:
    """What one and the same step must meet; empty if the filter asks nothing of a step."""
    conditions = {name: sql for name, sql in _OF_A_STEP.items() if name in given}
    if given.get("failure") == "any":
        conditions["failure"] = "status = 'failed'"
    elif given.get("failure") == "none":  # this one is about the whole run
        del conditions["failure"]
    if "deviation" in given:  # the tool is then that of the deviation, which may have no step
        conditions.pop("tool", None)
    return " and ".join(conditions.values())


def conditions_on_steps(given: Mapping[str, Any]) -> Iterator[str]:
    """The conditions on a run that look at its steps."""
    if of_step := step_condition(given):
        if "first_failure" in given:
            yield f"(run_id, first_failed_step) in (select run_id, step from steps where {of_step})"
        else:
            yield f"run_id in (select run_id from steps where {of_step})"
    if given.get("failure") == "none":
        yield "failed_steps = 0"
    if "deviation" in given:
        of_tool = " and tool = $tool" if "tool" in given else ""
        found = deviations_sql("main.runs")
        yield f"run_id in (select run_id from ({found}) where finding = $deviation{of_tool})"


def step_in_question(given: Mapping[str, Any]) -> str:
    """The condition on the step for which a filter selects a run; empty if there is none."""
    if (deviation := given.get("deviation")) and deviation != "never called":
        worked = " and status = 'ok'" if deviation == "should have done nothing" else ""
        of_tool = " and tool = $tool" if "tool" in given else ""
        return f"list_contains(flags, 'wrong_tool'){worked}{of_tool}"
    marks = (f"list_contains({name}s, ${name})" for name in ("flag", "signal") if name in given)
    return step_condition(given) or next(marks, "")
