"""The model between tables: rows of runs go in, and the columns of their risk come out."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
from threadpoolctl import ThreadpoolController

from lusser_collector.common.records import Json
from lusser_collector.derive.digest import unpack
from lusser_collector.risk.model import RiskModel
from lusser_collector.risk.reasons import Explanation, explain, with_reasons
from lusser_collector.risk.scores import ScoreInputs

_DECIMALS = 4  # More would say nothing, and would not compress.
_EXPLANATION = pa.struct(dict.fromkeys(Explanation._fields, pa.string()))


class Scorer:
    """Both tables have run_id, digest and digest_names. `reference` also has success, or null."""

    def __init__(
        self,
        reference: pa.Table,
        scores: Sequence[Json] = (),
        ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        run_ids = reference["run_id"].to_pylist()
        given = zip(run_ids, reference["success"].to_pylist(), strict=True)
        verdicts = {run_id: success for run_id, success in given if success is not None}
        self.judged = len(verdicts)
        self._inputs = ScoreInputs(
            (row for row in scores if row["run_id"] in verdicts), ranges or {}
        )
        digests = unpack(reference["digest"].to_pylist())
        with _threads().limit(limits=1):
            self._model = RiskModel(
                run_ids, digests, verdicts, self._inputs.matrix(run_ids, scores)
            )
        names = dict(zip(run_ids, reference["digest_names"].to_pylist(), strict=True))
        self._names = [names[run_id] for run_id in self._model.run_ids]
        self._run_ids = pa.array(self._model.run_ids, pa.string())

    def score(self, runs: pa.Table, scores: Sequence[Json] = ()) -> pa.Table:
        run_ids, digests = runs["run_id"].to_pylist(), unpack(runs["digest"].to_pylist())
        inputs = self._inputs.matrix(run_ids, scores)
        with _threads().limit(limits=1):
            risk, findings = self._model.score(run_ids, digests, inputs)
        own_names = runs["digest_names"].to_pylist()
        words = explain(findings, digests["signals"].tolist(), own_names, self._names)
        if told := self._inputs.reasons(scores, self._model.score_weights.tolist()):
            words = [
                with_reasons(it, told.get(run, [])) for it, run in zip(words, run_ids, strict=True)
            ]
        steps, least = findings["suspect_step"].astype(np.int32), 10.0**-_DECIMALS
        columns = {
            "risk": risk.clip(least, 1 - least).round(_DECIMALS),
            "suspect_step": pa.array(steps, mask=steps == 0),
            **dict(zip(Explanation._fields, pa.array(words, _EXPLANATION).flatten(), strict=True)),
        }
        for name in ("peer", "failed_peer"):
            rows = findings[name].astype(np.int32)
            columns[name] = self._run_ids.take(pa.array(rows, mask=rows < 0))
        return pa.table(columns)


@cache
def _threads() -> ThreadpoolController:
    """BLAS would keep every core spinning between these small products, while ingest needs them."""
    return ThreadpoolController()
