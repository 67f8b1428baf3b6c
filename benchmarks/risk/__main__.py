"""Measure risk on judged runs, through `lusser import` and `lusser learn`. See docs/accuracy.md.

The runs are the public ones of tau-bench and tau2-bench (Sierra Research), WorkBench and AgentRx.
`lusser import` gets only each run's id, version and messages, and verdicts are added with `lusser
verdict`. Each set is scored with built-in weights that were fitted on the other three. The
features, however, were chosen on all four, from about 50 variants. No weight saw AgentRx's runs.
Any further folder of judged runs is scored as one more set.

"A new version" judges two thirds of the versions, and scores the rest. "New tasks" also leaves the
scored run's task unjudged. In those rows and in "No verdicts", other runs of the same task are in
the history as unjudged peers. The first two harder rows take that help away, and call the model
directly on the imported runs. Each point of the curve is the mean of three draws.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.risk import weights
from benchmarks.risk.sets import RUNS_FILE
from benchmarks.risk.tables import Tables

SECTIONS = ("targets", "curve", "signals", "suspect", "harder")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help=f"holds a folder with {RUNS_FILE} for each set")
parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
parser.add_argument("--keep", type=Path, help="keep the imported sets here, and reuse them")
parser.add_argument("--fit", action="store_true", help="only rewrite the built-in weights")
options = parser.parse_args()

with tempfile.TemporaryDirectory(prefix="lusser-bench-") as temporary:
    scratch = (options.keep or Path(temporary)).absolute()
    scratch.mkdir(exist_ok=True)
    try:
        tables = Tables(options.folder, scratch)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. Every set is needed.")
    if options.fit:
        print(f"Wrote {weights.write(weights.fit(tuple(tables.fitted)))}.")
    else:
        for section in options.only:
            getattr(tables, section)()
