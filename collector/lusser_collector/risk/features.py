"""The few numbers that describe a run in any domain: its signals, and how its peers compare."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lusser_collector.derive.digest import BITS, WEAK, Digests
from lusser_collector.risk.peers import Peers

Floats = NDArray[np.float32]
GOOD, UNJUDGED, FAILED = -1, 0, 1

# Closeness is raised to these powers: "the same kind of request" and "the same request".
_SCALES = {"kind": 2, "same": 12}
# Each feature grows with risk. Those about peers are 0 when there are none.
NAMES = [
    *BITS,
    "steps",
    "other_effects",
    "other_changes",
    "missing_changes",
    "missing_tools",
    "other_ending",
    *(
        f"{name}_{scale}"
        for scale in _SCALES
        for name in ("peers_failed", "effects_failed", "unlike_good", "changes_failed")
    ),
]


def trust(peers: Digests, verdicts: NDArray[np.int8]) -> Floats:
    """How much each reference run counts as an example of what should have happened."""
    by_signals = np.exp(-np.bitwise_count(peers["signals"] & ~np.uint32(WEAK)).astype(np.float32))
    return np.select([verdicts == GOOD, verdicts == FAILED], [2, 0.1], by_signals).astype("f4")


class Comparison:
    """Runs beside their peers. Nothing here depends on a verdict until `features` is called."""

    def __init__(self, runs: Digests, reference: Digests, peers: Peers) -> None:
        self._reference, self._peers = reference, peers

        def pair(field: str) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
            return runs[field][:, None], np.ascontiguousarray(reference[field])[peers.rows]

        def missing(field: str) -> Floats:
            mine, theirs = pair(field)
            share = np.bitwise_count(theirs & ~mine) / np.maximum(np.bitwise_count(theirs), 1)
            return np.asarray(share, np.float32)

        self._same_effects = np.equal(*pair("effects_hash"))
        self._same_changes = np.equal(*pair("changes"))
        self._differences = [
            np.float32(0.5) - self._same_effects,
            np.float32(0.5) - self._same_changes,
            missing("changes"),
            missing("tools"),
            np.not_equal(*pair("handed_off")),
        ]
        usual = np.log1p(reference["steps"])
        length = (np.log1p(runs["steps"]) - usual.mean()) / (2 * usual.std() + 0.2)
        self._own = [*((runs["signals"] & bit) > 0 for bit in BITS.values()), length.clip(-2, 2)]

    def features(self, verdicts: NDArray[np.int8]) -> Floats:
        """One column for each of NAMES, given a verdict for each reference run."""
        rows, closeness = self._peers
        weight = closeness**6 * trust(self._reference, verdicts)[rows]
        weight /= weight.sum(axis=1, keepdims=True) + 0.02
        columns = [*self._own, *(_sum(weight, difference) for difference in self._differences)]
        theirs = verdicts[rows]
        for power in _SCALES.values():
            weight = closeness**power
            good, failed = weight * (theirs == GOOD), weight * (theirs == FAILED)
            goods, failures = good.sum(axis=1), failed.sum(axis=1)
            columns += [
                (failures - goods) / (failures + goods + 0.5),
                _log_odds(failed, good, self._same_effects),
                good.max(axis=1) - (good * self._same_effects).max(axis=1),
                _log_odds(failed, good, self._same_changes),
            ]
        return np.array(columns, np.float32).T


def _sum(weight: Floats, values: NDArray[Any]) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", weight, values), np.float32)


def _log_odds(failed: Floats, good: Floats, among: NDArray[np.bool_]) -> Floats:
    return np.asarray(np.log((_sum(failed, among) + 0.1) / (_sum(good, among) + 0.1)) / 3)
