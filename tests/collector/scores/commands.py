import io
from contextlib import redirect_stderr, redirect_stdout

from lusser_cli.main import main


def lusser(*arguments):
    """A command's exit status, and what it printed on both streams, as one line."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(out):
        status = main([str(argument) for argument in arguments])
    return status, " ".join(out.getvalue().split())
