"""Finds a run's peers: the runs of a bounded reference set whose requests are most like its own.

Requests are alike when they share words. Task names play no part. If few requests recur, or there
are far more kinds of request than the reference set holds, a peer may have had another task.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lusser_collector.derive.digest import Digests

CODES = 1 << 16
_PEERS = 16  # from the judged runs, and as many from the others
_COMMON = 256
_BLOCK = 128
_LEAST_BEST = 0.3  # A best peer that is less alike than this counts for less.


class Peers(NamedTuple):
    """One row for each run, and one column for each of its peers."""

    rows: NDArray[np.intp]  # the peer's row in the reference set
    closeness: NDArray[np.float32]  # 1 for the best peer, and 0 for a run that is no peer


def one_hot(codes: NDArray[np.uint16], weights: NDArray[np.float32]) -> sparse.csr_array:
    """A row of unit length for each row of codes."""
    values = weights[codes]
    values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-9)
    starts = np.arange(len(codes) + 1, dtype=np.int32) * codes.shape[1]
    matrix = sparse.csr_array(
        (values.ravel(), codes.ravel().astype(np.int32), starts), shape=(len(codes), CODES)
    )
    matrix.eliminate_zeros()
    return matrix


def rarity(codes: NDArray[np.uint16]) -> NDArray[np.float32]:
    """The inverse document frequency of each code."""
    counts = np.bincount(codes.ravel(), minlength=CODES)
    weights = 1 + np.log((1 + len(codes)) / (1 + np.clip(counts, 1, len(codes) + 1)))
    weights[0] = 0
    return np.asarray(weights, np.float32)


class RequestIndex:
    """Exact cosine similarity of requests. The first `judged` reference runs have a verdict."""

    def __init__(self, reference: Digests, judged: int) -> None:
        self._has_ended = reference["has_ended"].copy()
        self._weights = rarity(reference["request"])
        requests = one_hot(reference["request"], self._weights)
        # A sparse product is slow on common words, so those go through a dense one.
        self._common = np.argsort(self._weights, kind="stable")[1 : _COMMON + 1]
        dense = requests[:, self._common].toarray()
        requests.data[np.isin(requests.indices, self._common)] = 0
        requests.eliminate_zeros()
        self._groups = [
            (first, np.ascontiguousarray(dense[first:end].T), requests[first:end].T.tocsr())
            for first, end in ((0, judged), (judged, len(reference)))
            if first < end
        ]

    def search(self, runs: Digests, own_rows: NDArray[np.intp]) -> Peers:
        """`own_rows` has each run's row in the reference set, or -1. No run is its own peer."""
        requests = one_hot(runs["request"], self._weights)
        common = requests[:, self._common].toarray()
        rows = np.zeros((len(runs), len(self._groups), _PEERS), np.intp)
        similarity = np.zeros(rows.shape, np.float32)
        for start in range(0, len(runs), _BLOCK):
            block = slice(start, start + _BLOCK)
            for group, (first, dense, rare) in enumerate(self._groups):
                alike = common[block] @ dense
                alike += (requests[block] @ rare).toarray()
                own = own_rows[block] - first
                inside = np.flatnonzero((own >= 0) & (own < alike.shape[1]))
                alike[inside, own[inside]] = 0
                each = np.arange(len(alike))
                # Repeated argmax is several times faster than argpartition for so few.
                for rank in range(_PEERS):
                    best = alike.argmax(axis=1)
                    rows[block, group, rank] = first + best
                    similarity[block, group, rank] = alike[each, best]
                    alike[each, best] = 0
        closeness = similarity.reshape(len(runs), -1)
        # A run that is still going has yet to have its effects, so nothing is compared with it.
        closeness *= runs["has_ended"][:, None] & self._has_ended[rows.reshape(len(runs), -1)]
        closeness /= np.maximum(closeness.max(axis=1, keepdims=True), _LEAST_BEST)
        return Peers(rows.reshape(len(runs), -1), closeness)
