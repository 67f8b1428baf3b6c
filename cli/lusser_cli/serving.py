"""A collector in the foreground, for `serve` and `demo`."""

from lusser_cli.output import say
from lusser_collector.export.targets import read_target
from lusser_collector.server.notices.receivers import read_receiver
from lusser_collector.server.settings import Settings


def serve_and_say(settings: Settings) -> None:
    """Print the addresses once they are open, and run until Ctrl-C or SIGTERM."""
    from lusser_collector.server.process import Serving, serve  # `--help` should not load DuckDB

    def announce(serving: Serving) -> None:
        if serving.dashboard_url:
            say(f"Dashboard  {serving.dashboard_url}")
        say(f"OTLP/HTTP  {serving.http_url}")
        say(f"OTLP/gRPC  {serving.grpc_url}")
        say(f"Home       {serving.home}")
        for url in settings.forward:
            say(f"Forward    {read_target(url).label}")
        for url in settings.notify:
            say(f"Notify     {read_receiver(url).label}")
        if settings.needs_token:
            say(f"Listening on {settings.host}; callers need a token.")
        say("Press Ctrl-C to stop.")

    serve(settings, announce)
