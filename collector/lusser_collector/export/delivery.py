"""Sends stored spans to a target, in its format, and counts what came of them."""

from collections.abc import Callable, Sequence

from lusser.telemetry.delivery import Delivery
from lusser.telemetry.transports import ServerError
from lusser_collector.common import quick_json
from lusser_collector.common.records import Span
from lusser_collector.export.targets import Target
from lusser_collector.otlp.encode import to_protobuf
from lusser_collector.otlp.tagged import to_zipkin

MAX_SPANS = 1000  # the most new spans in one request, and the most that are set aside

Pause = Callable[[str, float], None]  # Given the reason and the seconds, it waits or it raises.


class TargetQueue:
    """Spans that the target fails on are set aside, and are tried again behind later ones."""

    def __init__(self, target: Target, pause: Pause) -> None:
        self.set_aside: list[Span] = []
        self.rejected = 0
        self._finished = 0  # spans that were sent or rejected
        self._pause = pause
        encode = _to_zipkin if target.is_zipkin else to_protobuf
        self._delivery = Delivery[Span](target.endpoint, encode, self._count_rejected)

    @property
    def sent(self) -> int:
        return self._finished - self.rejected

    def send(self, spans: Sequence[Span]) -> None:
        """Returns once every span has been sent, rejected or set aside."""
        for start in range(0, len(spans), MAX_SPANS):
            if self.set_aside and self._delivery.is_down:
                self.wait()
            self._send_with_retries(spans[start : start + MAX_SPANS])

    def wait(self) -> None:
        """Pause for as long as the latest failure calls for."""
        if failure := self._delivery.failure:
            self._pause(str(failure), self._delivery.retry_delay(failure))

    def retry(self) -> None:
        self._send_with_retries([])

    def close(self) -> None:
        self._delivery.close()

    def _send_with_retries(self, spans: Sequence[Span]) -> None:
        self._send_once([*spans, *self.set_aside])
        while self.set_aside and (
            len(self.set_aside) > MAX_SPANS or not isinstance(self._delivery.failure, ServerError)
        ):
            self.wait()
            self._send_once(self.set_aside)
        if not self.set_aside:
            self._delivery.reset()

    def _send_once(self, spans: list[Span]) -> None:
        self.set_aside = self._delivery.send(spans)
        self._finished += len(spans) - len(self.set_aside)
        self.rejected = min(self.rejected, self._finished)  # A target may claim any number.

    def _count_rejected(self, _reason: str, dropped: Span | int) -> None:
        self.rejected += dropped if isinstance(dropped, int) else 1


def _to_zipkin(spans: Sequence[Span]) -> bytes:
    return quick_json.dumps(to_zipkin(spans))
