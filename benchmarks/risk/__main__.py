"""Measure risk on judged runs, through `lusser import` and `lusser learn`. See docs/risk.md."""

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
