from pathlib import Path
from typing import Annotated, Any

import typer

from lusser_cli.serving import serve_and_say
from lusser_collector.server.settings import DASHBOARD_PORT, GRPC_PORT, HTTP_PORT, Settings
from lusser_collector.store.maintenance.limits import Limits, read_age, read_size


def _option(flag: str, help: str, variable: str | None = None, **more: Any) -> Any:
    variable = variable or "LUSSER_" + flag.removeprefix("--").replace("-", "_").upper()
    return typer.Option(flag, help=help, envvar=variable, **more)


def _port(flag: str, what: str, usual: int) -> Any:
    help = f"The port for {what}. Default: {usual}, or a free one if that is taken."
    return _option(flag, help, min=0, max=65535, metavar="PORT")


def _split(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",") if part.strip()]


def command(
    host: Annotated[
        str, _option("--host", "The address to listen on. Any but loopback needs tokens.")
    ] = Settings.host,
    port: Annotated[int | None, _port("--port", "OTLP/HTTP and queries", HTTP_PORT)] = None,
    grpc_port: Annotated[int | None, _port("--grpc-port", "OTLP/gRPC", GRPC_PORT)] = None,
    dashboard_port: Annotated[
        int | None, _port("--dashboard-port", "the dashboard", DASHBOARD_PORT)
    ] = None,
    no_dashboard: Annotated[bool, _option("--no-dashboard", "Only collect.")] = False,
    open_browser: Annotated[bool, _option("--open", "Open the dashboard in a browser.")] = False,
    tls_cert: Annotated[Path | None, _option("--tls-cert", "A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _option("--tls-key", "The certificate's key.")] = None,
    require_token: Annotated[
        bool, _option("--require-token", "Need a token on loopback too, as behind a proxy.")
    ] = False,
    allowed_hosts: Annotated[
        list[str] | None,
        _option(
            "--allowed-host",
            "A name to answer to; needs tokens. Repeatable.",
            "LUSSER_ALLOWED_HOSTS",
            metavar="NAME",
        ),
    ] = None,
    verdicts_from: Annotated[
        list[str] | None,
        _option(
            "--verdict-from",
            "An evaluation whose results are verdicts, with its pass mark if any. Repeatable.",
            metavar="NAME[=MARK]",
        ),
    ] = None,
    max_request_mib: Annotated[
        int,
        _option(
            "--max-request-mib",
            "The largest request, decompressed.",
            min=1,
            max=1024,
            metavar="MIB",
        ),
    ] = Settings.max_request_mib,
    workers: Annotated[
        int | None,
        _option(
            "--workers",
            "Processes for large requests. Default: up to 3.",
            min=0,
            max=16,
            metavar="N",
        ),
    ] = None,
    forward: Annotated[
        list[str] | None,
        _option(
            "--forward",
            "Send every span on: http://, https://, grpc:// or grpcs://. Headers and TLS files "
            "follow a #, as in URL#X-Scope-OrgID=team&tls.ca=ca.pem. Repeatable.",
            metavar="URL",
        ),
    ] = None,
    notify: Annotated[
        list[str] | None,
        _option(
            "--notify",
            "Post notices to this webhook, such as Slack's. Try it with `lusser notify URL`. "
            "Repeatable.",
            metavar="URL",
        ),
    ] = None,
    notify_sql: Annotated[
        list[Path] | None,
        _option(
            "--notify-sql",
            "Post a notice for each row that this file's query finds. Repeatable.",
            metavar="FILE",
        ),
    ] = None,
    dashboard_url: Annotated[
        str | None,
        _option(
            "--dashboard-url",
            "The dashboard's address as people reach it, for the links in notices.",
            metavar="URL",
        ),
    ] = None,
    retention: Annotated[
        str | None, _option("--retention", "Remove runs older than this, as 90d.", metavar="AGE")
    ] = None,
    max_size: Annotated[
        str | None,
        _option("--max-size", "Keep the history within this, as 20GB.", metavar="SIZE"),
    ] = None,
    archive_after: Annotated[
        str | None,
        _option("--archive-after", "Move runs to Parquet at this age, as 7d.", metavar="AGE"),
    ] = None,
    archive: Annotated[
        Path | None,
        _option("--archive", "The archive's place. Default: in the home.", metavar="FOLDER"),
    ] = None,
) -> None:
    """Collect spans and serve the dashboard, until Ctrl-C.

    Writes in flight then get 10 seconds to finish. A port that you name must be free, and 0 means
    any free port. In a variable, put commas between repeated values, but blanks between URLs.

    An age is like 90m, 12h, 30d, 6w or 1y. A size is like 500MB, 20GB or 1TiB, and at least 5MB.
    Ages are checked every 10 minutes, and the size every 30 seconds. --max-size counts the database
    and an archive in the home. With an archive elsewhere, the oldest runs move there instead. The
    home remembers --archive: to change it, move the files first. While that folder is missing,
    queries leave its runs out, and archiving and pruning are refused.

    A --forward target also takes tls.cert=FILE, tls.key=FILE, and user:password@ before its host.
    After the #, write a blank as %20, a comma as %2C and & as %26. Headers are never logged or
    stored.
    """
    serve_and_say(
        Settings(
            host=host,
            port=port,
            grpc_port=grpc_port,
            dashboard_port=dashboard_port,
            dashboard=not no_dashboard,
            open_browser=open_browser,
            tls_cert=tls_cert,
            tls_key=tls_key,
            require_token=require_token,
            allowed_hosts=_split(allowed_hosts),
            verdicts_from=_split(verdicts_from),
            max_request_mib=max_request_mib,
            workers=workers,
            limits=Limits(
                retention=read_age(retention),
                max_size=read_size(max_size),
                archive_after=read_age(archive_after),
            ),
            archive=archive,
            forward=forward or (),
            notify=notify or (),
            notify_sql=notify_sql or (),
            dashboard_url=dashboard_url,
        )
    )
