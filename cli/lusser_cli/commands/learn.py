from lusser_cli.output import say
from lusser_collector.analysis.words import counted
from lusser_collector.client import connect


def command() -> None:
    """Fit risk to the verdicts now, and score every run.

    It works without verdicts too. A running collector does this by itself.

    Risk learns from up to 3,072 verdicts, people's first and then the newest, and compares runs
    with up to 4,096 others. Archived runs count, but are not scored again. Without a collector, a
    query that reads risk scores up to 20,000 runs, and this command does the rest.

    Backups, snapshots and the archive keep each run's risk. The model itself is never stored, and
    `lusser rebuild` leads to the same risk again.
    """
    with connect() as connection:
        learned = connection.maintain("learn")
    if not learned["runs"]:
        say("There are no runs to score. Record some, or try `lusser import` or `lusser demo`.")
        return
    runs, verdicts = counted(learned["runs"], "run"), counted(learned["verdicts"], "verdict")
    if learned["verdicts"]:
        say(f"Scored {runs}, learning from {verdicts}.")
    else:
        say(f"Scored {runs} from their signals and effects. Verdicts make risk better.")
    say("For the riskiest: lusser runs --risky")
