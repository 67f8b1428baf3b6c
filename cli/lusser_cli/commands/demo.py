import os
import shutil
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from lusser.ledger import open_ledger
from lusser.util.home import make_home
from lusser_cli.output import say
from lusser_cli.serving import serve_and_say
from lusser_collector.server.settings import Settings


def command(
    serve: Annotated[
        bool, typer.Option("--serve/--no-serve", help="Open the dashboard afterwards.")
    ] = True,
) -> None:
    """Run a simulated support agent through the real executor, and show its runs.

    It needs no key or network, and uses a temporary home unless LUSSER_HOME is set.

    The model and the shop are scripted, and the guards are real. A simulated checker judges under
    half of the runs. With --no-serve, the demo keeps its runs and says where they are.
    """
    from lusser_cli.demo.day import Day
    from lusser_cli.demo.review import review

    with ExitStack() as stack:
        home = _isolate(stack, keep=not serve)
        stack.callback(open_ledger().close)  # Windows cannot delete a home with an open file.
        say("Running a simulated order-support agent: scripted model and shop, real guards.")
        day = Day()
        for line in review(home, day.play()):
            say(line)
        if not serve:
            say(f"To read them, set LUSSER_HOME={home} and run `lusser report`.")
            return
        stop = threading.Event()
        agent = threading.Thread(target=day.finish_decided_runs, args=[stop])
        agent.start()
        stack.callback(agent.join)
        stack.callback(stop.set)
        serve_and_say(Settings(home=home, port=0, grpc_port=0, open_browser=sys.stdout.isatty()))


def _isolate(stack: ExitStack, *, keep: bool) -> Path:
    """Nothing simulated may reach the user's own collector, ledger or history."""
    home = os.environ.get("LUSSER_HOME")
    if not home:
        home = tempfile.mkdtemp(prefix="lusser-demo-")
        if not keep:
            stack.callback(shutil.rmtree, home, ignore_errors=True)
    for name in [name for name in os.environ if name.startswith(("LUSSER_", "OTEL_"))]:
        del os.environ[name]
    os.environ["LUSSER_HOME"] = home
    return make_home(home)
