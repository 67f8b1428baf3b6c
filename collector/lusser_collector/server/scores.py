"""`POST /api/scores`.

The body is one score or a list. `span_id` can stand for `step`. In place of `value`, `withdrawn`
takes a score back, and `error` says that the scorer failed.
"""

from datetime import UTC, datetime, timedelta

from starlette.responses import Response

from lusser_collector.common.records import Score, ScoreSource
from lusser_collector.errors import BadInput, Denied
from lusser_collector.otlp.scores import checked
from lusser_collector.server.authentication import Caller
from lusser_collector.server.bodies import Body, parse_json
from lusser_collector.server.tokens import REVIEW, SEND
from lusser_collector.server.web import RequestContext, json_response

MAX_SCORES = 10_000  # in one request


class _Score(Body):
    usage = (
        "`run_id`, `name`, `value` as a number, true, false or a label, and optionally `step`, "
        "`span_id`, `label`, `comment`, `source` as program, user or person, `scored_by`, "
        "`scored_at`, `error` and `withdrawn`"
    )
    run_id: str
    name: str
    value: float | bool | str | None = None
    step: int | None = None
    span_id: str | None = None
    label: str | None = None
    comment: str | None = None
    source: ScoreSource | None = None
    scored_by: str | None = None
    scored_at: str | None = None  # any ISO 8601, of which msgspec reads only RFC 3339
    error: str | None = None
    withdrawn: bool = False


async def receive(context: RequestContext) -> Response:
    if REVIEW not in context.caller.rights:
        context.caller.require(SEND)

    def store(body: bytes) -> int:
        given, now = parse_json(body), datetime.now(UTC)
        each = given if isinstance(given, list) else [given]
        if len(each) > MAX_SCORES:
            raise BadInput(f"A request takes up to {MAX_SCORES:,} scores. Send them in parts.")
        scores = []
        for number, one in enumerate(each, 1):
            # The latest score counts, so a later one in the list must be later in time.
            latest = now - timedelta(microseconds=len(each) - number)
            try:
                scores.append(_score(_Score.check(one), context.caller, latest, now))
            except BadInput as error:
                if isinstance(error, Denied) or each is not given:
                    raise
                raise BadInput(f"Score {number} of the list: {error} None was stored.") from None
        context.collector.store.score(scores)
        return len(scores)

    return json_response({"stored": await context.write(store, json=True, protobuf=False)})


def _score(given: _Score, caller: Caller, usual: datetime, now: datetime) -> Score:
    try:
        time = datetime.fromisoformat(given.scored_at) if given.scored_at else usual
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise BadInput("A score needs `scored_at` like 2026-01-31T09:00:00Z.") from None
    scored_by = given.scored_by
    if given.source == "person":
        caller.require(REVIEW)
        scored_by = caller.recorded_name(scored_by)
    score = Score(
        run_id=given.run_id,
        name=given.name,
        value=given.value,
        label=given.label,
        comment=given.comment,
        step=given.step,
        span_id=given.span_id,
        source=given.source or "program",
        scored_by=scored_by or caller.sender.name,
        scored_at=time if time <= now else usual,
        error=given.error,
    )
    if score.is_withdrawal != given.withdrawn:
        raise BadInput(
            "A score needs `value` as a number, true, false or a label. "
            "To take a score back, send `withdrawn` as true in its place."
        )
    return checked(score)
