"""The model between tables: rows of runs go in, and the columns of their risk come out."""

from functools import cache

import numpy as np
import pyarrow as pa
from threadpoolctl import ThreadpoolController

from lusser_collector.derive.digest import unpack
from lusser_collector.risk.model import RiskModel
from lusser_collector.risk.reasons import Explanation, explain

_DECIMALS = 4  # More would say nothing, and would not compress.
_EXPLANATION = pa.struct(dict.fromkeys(Explanation._fields, pa.string()))


class Scorer:
    """Both tables have run_id, digest and digest_names. `reference` also has success, or null."""

    def __init__(self, reference: pa.Table) -> None:
        run_ids = reference["run_id"].to_pylist()
        given = zip(run_ids, reference["success"].to_pylist(), strict=True)
        verdicts = {run_id: success for run_id, success in given if success is not None}
        self.judged = len(verdicts)
        with _threads().limit(limits=1):
            self._model = RiskModel(run_ids, unpack(reference["digest"].to_pylist()), verdicts)
        names = dict(zip(run_ids, reference["digest_names"].to_pylist(), strict=True))
        self._names = [names[run_id] for run_id in self._model.run_ids]
        self._run_ids = pa.array(self._model.run_ids, pa.string())

    def score(self, runs: pa.Table) -> pa.Table:
        digests = unpack(runs["digest"].to_pylist())
        with _threads().limit(limits=1):
            risk, findings = self._model.score(runs["run_id"].to_pylist(), digests)
        own_names = runs["digest_names"].to_pylist()
        words = explain(findings, digests["signals"].tolist(), own_names, self._names)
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
