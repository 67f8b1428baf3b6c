"""`python -m lusser_dashboard`, which is how `lusser serve` starts the dashboard.

Run alone, it reads the collector at LUSSER_URL, or else the one that serves LUSSER_HOME, or else
the stored history. LUSSER_REQUIRE_TOKEN and LUSSER_ALLOWED_HOSTS apply as in `lusser serve`. With a
collector on another machine, a visitor who has not signed in with a token uses LUSSER_TOKEN.
"""

import argparse
import os
import threading
from pathlib import Path

from lusser.errors import LusserError
from lusser_collector.server.settings import DASHBOARD_PORT


def main() -> None:
    parser = argparse.ArgumentParser("python -m lusser_dashboard", description=__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="beyond loopback, people must sign in")
    parser.add_argument("--port", type=int, default=DASHBOARD_PORT, help="0 takes a free one")
    parser.add_argument("--tls-cert", type=Path, metavar="FILE")
    parser.add_argument("--tls-key", type=Path, metavar="FILE")
    parser.add_argument("--exit-with-parent", action="store_true", help="exit when stdin closes")
    options = parser.parse_args()
    if options.exit_with_parent:
        threading.Thread(target=_exit_at_end, args=[_take_input()], daemon=True).start()

    from lusser_dashboard.server import serve  # slow to import, so watch the parent first

    try:
        serve(
            options.host,
            options.port,
            options.tls_cert,
            options.tls_key,
            announce=not options.exit_with_parent,
        )
    except LusserError as error:
        parser.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        pass


def _take_input() -> int:
    """Move standard input to a descriptor that no other code knows.

    On Windows a waiting read blocks every other use of its pipe, and libraries such as numpy look
    at standard input as they load.
    """
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return pipe


def _exit_at_end(pipe: int) -> None:
    while os.read(pipe, 4096):
        pass
    os._exit(0)  # the collector holds all the data, so there is nothing here to save


if __name__ == "__main__":
    main()
