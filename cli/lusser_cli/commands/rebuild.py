from lusser_cli.output import say
from lusser_collector.analysis.words import counted
from lusser_collector.client import connect


def command() -> None:
    """Derive steps, model calls and runs again from the stored spans and verdicts."""
    with connect() as connection:
        connection.rebuild()
        [row] = connection.query("select count(*) as runs from runs").to_pylist()
    say(f"Rebuilt {counted(row['runs'], 'run')}.")
