from typing import Annotated

import typer

from lusser.errors import LusserError
from lusser_cli.output import say
from lusser_collector.common.webhooks import WebhookError
from lusser_collector.server.notices.notice import Notice
from lusser_collector.server.notices.receivers import read_receiver


def command(
    urls: Annotated[
        list[str],
        typer.Argument(metavar="URL...", envvar="LUSSER_NOTIFY", help="As for serve --notify."),
    ],
) -> None:
    """Post a test notice to a webhook, to see that notices will arrive."""
    notice = Notice("test", "firing", "test", "This is a test. Lusser's notices arrive here.", "/")
    faults = []
    for receiver in [*map(read_receiver, urls)]:
        try:
            receiver.post(notice.payload(None))
        except WebhookError as error:
            faults.append(f"{receiver.label}: {error}")
        else:
            say(f"{receiver.label} took the test notice.")
    if faults:
        raise LusserError(" ".join(faults))
