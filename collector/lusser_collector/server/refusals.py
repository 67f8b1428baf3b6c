"""Each error's status over HTTP and gRPC. The status decides whether an exporter tries again."""

import logging
import traceback
from dataclasses import dataclass

from google.rpc import code_pb2, error_details_pb2, status_pb2

from lusser.errors import LusserError
from lusser.ledger import LedgerError
from lusser_collector.errors import Denied, Unavailable
from lusser_collector.server.authentication import UnknownCaller
from lusser_collector.server.intake import Counters
from lusser_collector.server.limits import Overloaded, RequestTooLarge, Unsupported

RETRY_SECONDS = 1  # the stock exporters drop a batch if told to wait past their 10 s timeout

_log = logging.getLogger(__name__)

# The first row whose class matches the error applies.
_STATUSES = (
    (UnknownCaller, 401, code_pb2.UNAUTHENTICATED, "requests_refused"),
    (Denied, 403, code_pb2.PERMISSION_DENIED, "requests_refused"),
    (RequestTooLarge, 413, code_pb2.RESOURCE_EXHAUSTED, "requests_refused"),
    (Unsupported, 415, code_pb2.UNIMPLEMENTED, "requests_refused"),
    (Overloaded, 503, code_pb2.UNAVAILABLE, "requests_overloaded"),
    (Unavailable, 503, code_pb2.UNAVAILABLE, "requests_failed"),
    (LedgerError, 503, code_pb2.UNAVAILABLE, "requests_failed"),
    (LusserError, 400, code_pb2.INVALID_ARGUMENT, "requests_refused"),
    (MemoryError, 503, code_pb2.UNAVAILABLE, "requests_failed"),
    (OSError, 503, code_pb2.UNAVAILABLE, "requests_failed"),
    (Exception, 500, code_pb2.INTERNAL, "requests_failed"),
)


@dataclass(frozen=True)
class Refusal:
    http_status: int
    status: status_pb2.Status


def refuse(error: Exception, counters: Counters) -> Refusal:
    _, http_status, code, counter = next(row for row in _STATUSES if isinstance(error, row[0]))
    counters.add(**{counter: 1})
    if isinstance(error, LusserError):
        message = str(error).encode(errors="replace").decode()[:2000]
    else:
        message = f"The collector failed ({type(error).__name__}). See its log."
        _log.error("A request failed (%s).", type(error).__name__, exc_info=error)
    # An error from another thread is in a reference cycle, which would keep the body in memory.
    traceback.clear_frames(error.__traceback__)
    status = status_pb2.Status(code=code, message=message)
    if http_status == 400:
        fault = error_details_pb2.BadRequest(field_violations=[{"description": message}])
        status.details.add().Pack(fault)
    return Refusal(http_status, status)
