from dataclasses import replace
from typing import Annotated

import typer

from lusser.rules.flags import flag_names
from lusser_cli.options import Format, with_filter
from lusser_cli.output import print_table, say, warn
from lusser_cli.pages.runs import print_runs
from lusser_collector import Filter, History
from lusser_collector.analysis.hints import first_flagged_steps, why_empty, with_query_cache
from lusser_collector.analysis.words import counted

_A_PAGE = 30


@with_filter
def command(
    filter: Filter,
    flagged: Annotated[bool, typer.Option("--flagged", help="Only runs with a flag.")] = False,
    flag: Annotated[str | None, typer.Option(help=f"{flag_names('or')}.")] = None,
    signal: Annotated[str | None, typer.Option(help="Runs with this signal.")] = None,
    outcome: Annotated[
        str | None, typer.Option(help="Such as failed or stopped; or finished, or unsuccessful.")
    ] = None,
    tool: Annotated[str | None, typer.Option(help="Runs that called this tool.")] = None,
    failure: Annotated[
        str | None,
        typer.Option(help="Runs with this kind of failure, such as timeout; or any, or none."),
    ] = None,
    error: Annotated[
        str | None, typer.Option(help="Runs with this error message, whatever its values.")
    ] = None,
    argument: Annotated[str | None, typer.Option(help="Runs that got this argument wrong.")] = None,
    result: Annotated[
        str | None, typer.Option(help="Runs with a call of this result, such as 'wrong tool'.")
    ] = None,
    first_failure: Annotated[
        bool, typer.Option("--first-failure", help="Look only at each run's first failed step.")
    ] = False,
    deviation: Annotated[
        str | None, typer.Option(help="From the expected tools, such as 'never called'.")
    ] = None,
    verified: Annotated[bool, typer.Option("--verified", help="Only runs with a verdict.")] = False,
    conversation: Annotated[str | None, typer.Option(help="This conversation's turns.")] = None,
    unreviewed: Annotated[
        bool, typer.Option("--unreviewed", help="Only runs that no person has judged.")
    ] = False,
    false_success: Annotated[
        bool, typer.Option("--false-success", help="Only runs that looked fine but were not.")
    ] = False,
    search: Annotated[str | None, typer.Option(help="An id, or text anywhere in the run.")] = None,
    risky: Annotated[
        bool, typer.Option("--risky", help="Unjudged runs, the likeliest to have failed first.")
    ] = False,
    audit: Annotated[
        bool, typer.Option("--audit", help="The next unjudged runs of the random sample.")
    ] = False,
    pattern: Annotated[
        str | None, typer.Option(metavar="NAME", help="The runs of a pattern in `lusser report`.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help=f"How many: {_A_PAGE} in a table, or else all."),
    ] = None,
    offset: Annotated[int, typer.Option(metavar="N", min=0, help="How many to skip.")] = 0,
    format: Format = "table",
) -> None:
    """List runs: those flagged and unreviewed first, then the newest.

    A run must meet every filter. One and the same step must meet --tool, --failure, --error,
    --argument and --result. An empty value, as in --where version=, selects the runs without that
    label.

    A user's e-mail address is stored only as a keyed hash. On another machine than the agent's, set
    the agent's LUSSER_FINGERPRINT_KEY.
    """
    filter = replace(
        filter,
        flagged=flagged,
        flag=flag,
        signal=signal,
        outcome=outcome,
        tool=tool,
        failure=failure,
        error=error,
        argument=argument,
        result=result,
        first_failure=first_failure,
        deviation=deviation,
        verified=verified,
        conversation=conversation,
        unreviewed=unreviewed,
        false_success=false_success,
        search=search,
        audit=audit,
        pattern=pattern,
        risky=risky,
    )
    if limit is None and format == "table":
        limit = _A_PAGE
    history = with_query_cache(History())
    runs = history.runs(filter, limit=limit, offset=offset)
    if not runs.num_rows and limit != 0:
        total = counted(history.count(filter), "run")
        warn(why_empty(history, filter) or f"--offset {offset} skips all {total}. Give less.")
    if format != "table":
        print_table(runs, format)
    elif runs.num_rows:
        firsts = first_flagged_steps(history, runs["run_id"].to_pylist())
        print_runs(runs.to_pylist(), firsts.to_pylist(), history.count(filter), offset, risky=risky)
        if conversation:
            say("For the transcript: lusser show RUN --conversation.")
