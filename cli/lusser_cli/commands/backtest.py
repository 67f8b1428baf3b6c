from typing import Annotated

import typer

from lusser import Budget
from lusser_cli.options import Format, with_filter
from lusser_cli.output import print_json, print_table, warn
from lusser_cli.pages.backtest import print_backtest
from lusser_collector import Filter, History
from lusser_collector.analysis.hints import why_empty


@with_filter
def command(
    filter: Filter,
    max_calls: Annotated[int | None, typer.Option(help="Tool calls in a run.")] = None,
    max_same_call: Annotated[int | None, typer.Option(help="Identical calls in a run.")] = None,
    max_retries: Annotated[int | None, typer.Option(help="Retries in a run.")] = None,
    max_failures_in_a_row: Annotated[int | None, typer.Option(help="Failed calls.")] = None,
    max_denials_in_a_row: Annotated[int | None, typer.Option(help="Denied calls.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="Tokens in and out.")] = None,
    max_cost_usd: Annotated[float | None, typer.Option(help="The cost of model calls.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds for the whole run.")] = None,
    stop_on_loop: Annotated[
        bool, typer.Option("--stop-on-loop", help="End a run at its first loop.")
    ] = False,
    format: Format = "table",
) -> None:
    """Say what these limits would have done to past runs. Only those given apply.

    Finished runs are replayed through the executor's own budget guard. Under a cost limit, a model
    of unknown price stops its run, as it would live. --timeout is checked as each step begins, and
    leaves out the time around an approval.

    The executor refuses a looping call, and lets the agent try another way. A replay cannot know
    what the agent would have tried, so --stop-on-loop shows the harsher rule of ending the run.
    """
    budget = Budget(
        max_calls=max_calls,
        max_same_call=max_same_call,
        max_retries=max_retries,
        max_failures_in_a_row=max_failures_in_a_row,
        max_denials_in_a_row=max_denials_in_a_row,
        max_tokens=max_tokens,
        max_cost_usd=max_cost_usd,
        timeout=timeout,
    )
    history = History()
    table = history.backtest(budget, filter, stop_on_loop=stop_on_loop)
    total, *rules = table.to_pylist()
    if not total["runs"] and (why := why_empty(history, filter)):
        warn(why)
    if format == "csv":
        print_table(table, format)
    elif format == "json":
        print_json(total | {"rules": rules})
    else:
        print_backtest(total, rules)
