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
    """Post a test notice to a webhook, to see that notices will arrive.

    A URL's options follow a #. URL#kinds=approval,sql chooses kinds. Any other name is a header, as
    in URL#Authorization=Bearer%20TOKEN. Lusser logs only a URL's host.

    Every notice has text, id, kind, status, key, at and url. A notice about a call has an approval
    object, with id, state, agent, tool, arguments, run_id, conversation, principal, role,
    expires_at, approved, decided_by, settled_by and reason. Other notices have, as they apply,
    agent, environment, tool, pattern, since, rate, rate_before, runs, query, row and error.

    Users' text is redacted and cut, so even an id may be redacted. Arguments are left out if the
    collector records no content. A request that is decided before the collector sees it is posted
    only as resolved.

    A notice that is answered with 400, 413 or 422 is dropped. So are the oldest notices, once a
    receiver is 1,000 behind another. Erasing a run changes no notice.
    """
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
