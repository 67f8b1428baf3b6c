"""Run `python -m benchmarks.audit` in a checkout that has the public data sets beside it.

The runs are those of `benchmarks.risk`, imported without verdicts or tasks, and risk's built-in
weights are fitted without the set. In each seeded repeat, simulated reviewers judge the worst 15%,
chosen by risk and by a hunch that partly knows the outcome. They also judge a fresh audit.

A cell has the share of intervals that cover the true rate, and their mean margin in points. Unless
a row says otherwise, the audit has 60 runs and risk has learned from no verdict. The rows with
skipped and late runs cover too often by design, because they allow for any result of the missing
verdicts. The benchmark takes about 90 seconds of CPU.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.audit.repeats import Learn, Mask, Result, Review, Vector, repeat
from benchmarks.risk.sets import SETS, JudgedSet, load
from benchmarks.risk.weights import left_out, using
from lusser_collector.derive.digest import unpack
from lusser_collector.risk.model import RiskModel

REPEATS, AUDITED = 1000, 60
# Learning again is what takes the time, so these are 1,000 repeats in all.
RELEARNED = {"airline": 320, "telecom": 320, "retail": 320, "workbench": 40}


def learner(data: JudgedSet) -> Learn:
    """The product's model, on the imported runs. It skips the store, to save time."""
    ids, digests = list(data.ids), unpack(data.digests["digest"].to_pylist())

    def learn(judged: Mask) -> Vector:
        verdicts = dict(zip(data.ids[judged], ~data.failed[judged], strict=True))
        return RiskModel(ids, digests, verdicts).score(ids, digests).risk

    return learn


def measure(failed: Mask, learn: Learn, relearned: int) -> dict[str, str]:
    """`relearned` is the number of repeats in which risk learns from that repeat's verdicts."""
    risk, usual = learn(np.zeros_like(failed)), Review(AUDITED)

    def audit(review: Review, used: Vector = risk, repeats: int = REPEATS) -> Result:
        return repeat(failed, risk, review, repeats, lambda _: used)

    first, learned = audit(usual), repeat(failed, risk, usual, relearned, learn)
    found = {
        "20 audited": audit(Review(20)),
        f"{AUDITED} audited": first,
        "100 audited": audit(Review(100)),
        "No risk": audit(usual, risk * 0),
        "Risk reversed": audit(usual, 1 - risk),
        "A fifth of failures skipped": audit(Review(AUDITED, skipped=0.2)),
        "The riskiest tenth arrived later": audit(Review(AUDITED, late=0.1)),
        "Risk learned in each repeat": learned,
    }
    sizes = np.arange(140, AUDITED - 20, -20)
    plain = [audit(Review(size), risk * 0, 200).margin for size in sizes]
    same = [f"{np.interp(each.margin, plain, sizes):.0f}" for each in (first, learned)]
    return {title: _coverage(each) for title, each in found.items()} | {
        "Repeats of that": str(relearned),
        f"Plain verdicts as narrow as {AUDITED} with risk; with learned risk": "; ".join(same),
        "Bias in points: of the estimate; of all verdicts": (
            f"{first.bias * 100:+.1f}; {first.verdicts_bias * 100:+.1f}"
        ),
        "No audit, the worst 40% judged: repeats with an estimate": (
            f"{audit(Review(0, worst=0.4)).answered:.1%}"
        ),
    }


def _coverage(found: Result) -> str:
    unanswered = f" ({1 - found.answered:.1%} gave none)" if found.answered < 1 else ""
    return f"{found.coverage:.1%} ±{found.margin * 100:.1f}{unanswered}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/data/judged"))
    folder, columns = parser.parse_args().folder, {}
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        sets = [load(folder, name, Path(scratch)) for name in SETS]
        for data in sets:
            with using(left_out(data.name, sets)):
                columns[data.name] = measure(data.failed, learner(data), RELEARNED[data.name])
    print("| |", " | ".join(columns), "|\n|---" + "|---" * len(columns) + "|")
    for title in next(iter(columns.values())):
        print("|", " | ".join([title, *(column[title] for column in columns.values())]), "|")


if __name__ == "__main__":
    main()
