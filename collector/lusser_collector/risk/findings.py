"""What probably went wrong in each run, and where, as a few numbers that `reasons` can word."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from lusser_collector.derive.digest import BITS, NAMED_ARGUMENTS, Digests
from lusser_collector.risk.features import FAILED, GOOD, trust
from lusser_collector.risk.peers import Peers

_CLOSE = 0.7  # A peer that is less close than this is not quoted in a reason.


class Kind(IntEnum):
    UNEXPLAINED = 0
    MISSING_EFFECT = 1
    EXTRA_EFFECT = 2
    DIFFERING_ARGUMENT = 3
    GAVE_UP = 4
    TOOL_ERROR = 5


DTYPE = np.dtype(
    [
        ("kind", "u1"),
        (
            "line",
            "i1",
        ),  # the call's line in `Digest.names` (the peer's if it is missing), or -1
        ("argument", "i1"),  # a place among the call's sorted argument names, or -1
        ("suspect_step", "<u2"),  # 0 for a run with no step
        ("peer", "<i2"),  # the reference row that the run differs from, or -1
        ("peer_is_good", "?"),
        ("failed_peer", "<i2"),  # a reference row that failed with the same effects, or -1
    ]
)
Findings = NDArray[np.void]
_TOOL = np.uint32(0xFFFF0000)


def find(runs: Digests, reference: Digests, verdicts: NDArray[np.int8], peers: Peers) -> Findings:
    found = np.zeros(len(runs), DTYPE)
    found["line"] = found["argument"] = found["peer"] = -1
    each = np.arange(len(runs))
    rows, closeness = peers
    hashes, theirs = np.ascontiguousarray(reference["effects_hash"])[rows], verdicts[rows]
    same, close = hashes == runs["effects_hash"][:, None], closeness >= _CLOSE

    failed_alike = closeness * (same & close & (theirs == FAILED))
    best = failed_alike.argmax(axis=1)
    found["failed_peer"] = np.where(failed_alike[each, best] > 0, rows[each, best], -1)

    # The example to compare with is the best peer of the effects that have the most support.
    weight = closeness**6 * trust(reference, verdicts)[rows] * (close & (theirs != FAILED))
    support = np.einsum("ijk,ik->ij", hashes[:, :, None] == hashes[:, None, :], weight)
    best = ((support + weight / 100) * (weight > 0)).argmax(axis=1)
    differs = np.flatnonzero((weight[each, best] > 0) & ~same[each, best])
    examples = rows[each, best][differs]
    found[differs] = _compare(runs[differs], reference[examples], found[differs])
    found["peer"][differs] = np.where(found["kind"][differs] != Kind.UNEXPLAINED, examples, -1)
    found["peer_is_good"][differs] = verdicts[examples] == GOOD

    # An error explains a missing effect of the same tool, and any run with no better explanation.
    error = runs["error_tool"].astype(np.uint32) << 16
    unexplained = found["kind"] == Kind.UNEXPLAINED
    lacking = reference["effects"]["call"][found["peer"], found["line"] - 1] & _TOOL
    missing = (found["kind"] == Kind.MISSING_EFFECT) & (lacking == error)
    stopped = ((runs["signals"] & BITS["gave_up"]) > 0) | runs["handed_off"]
    found["kind"][unexplained & stopped] = Kind.GAVE_UP
    errors = (error > 0) & (unexplained | missing)
    found["kind"][errors], found["line"][errors] = Kind.TOOL_ERROR, 0

    choices = [found["suspect_step"], runs["signal_step"], runs["last_change"], runs["steps"]]
    found["suspect_step"] = np.select([step > 0 for step in choices], choices)
    return found


def _compare(runs: Digests, examples: Digests, found: Findings) -> Findings:
    """Name the first difference between each run's effects and its example's."""
    each = np.arange(len(runs))
    mine, theirs = runs["effects"], examples["effects"]
    extra, missing = _unmatched(mine, theirs), _unmatched(theirs, mine)
    # A digest lists only the first effects, so a longer list may hold the match further on.
    extra &= (examples["effect_count"] <= mine.shape[1])[:, None]
    missing &= (runs["effect_count"] <= mine.shape[1])[:, None]
    first = mine[each, extra.argmax(axis=1)]
    rivals = missing & (theirs["call"] & _TOOL == (first["call"] & _TOOL)[:, None])
    unequal = theirs["arguments"] != first["arguments"][:, None]
    rival = np.where(rivals, unequal.sum(axis=2), 9).argmin(axis=1)

    has_extra = extra.any(axis=1)
    differing = has_extra & rivals.any(axis=1)
    found["kind"] = np.select(
        [differing, has_extra, missing.any(axis=1)],
        [Kind.DIFFERING_ARGUMENT, Kind.EXTRA_EFFECT, Kind.MISSING_EFFECT],
    )
    place = unequal[each, rival].argmax(axis=1)
    # The last place mixes all further arguments, so it names none.
    named = differing & (theirs["call"][each, rival] == first["call"]) & (place < NAMED_ARGUMENTS)
    found["argument"] = np.where(named, place, -1)
    found["line"] = np.select(
        [has_extra, missing.any(axis=1)], [1 + extra.argmax(axis=1), 1 + missing.argmax(axis=1)], -1
    )
    found["suspect_step"] = first["step"] * has_extra
    return found


def _unmatched(these: NDArray[np.void], those: NDArray[np.void]) -> NDArray[np.bool_]:
    """Which of these effects have no equal among those. An equal can be used only once."""
    mine, theirs = _keys(these), _keys(those)
    repeat = np.tril(mine[:, :, None] == mine[:, None, :]).sum(axis=2)
    matches = (mine[:, :, None] == theirs[:, None, :]).sum(axis=2)
    return np.asarray((these["step"] > 0) & (repeat > matches))


def _keys(effects: NDArray[np.void]) -> NDArray[np.uint64]:
    arguments = np.ascontiguousarray(effects["arguments"]).view("<u8")[..., 0]
    return np.asarray(arguments + effects["call"] * np.uint64(0x9E3779B97F4A7C15))
