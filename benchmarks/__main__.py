"""Prints each figure beside its reference from the same run. Run it while nothing else does.

python -m benchmarks [NAME ...]

A name is a module of this package that has `run`. docs/benchmarks.md says what each measures.
"""

import importlib
import os
import platform
import sys

DEFAULT = [
    "scoring",
    "latency",
    "streams",
    "throughput",
    "trainer",
    "freshness",
    "gateway",
    "interfaces",
    "commands",
]


class Report:
    def _row(self, name, ours, reference, theirs, unit, comparison, target):
        digits = 2 if unit in ("ms", "s") else 0
        figures = f"{ours:>8.{digits}f} {unit:<3} {reference:<28}{theirs:>8.{digits}f} {unit:<3}"
        print(f"{name:<44}{figures}{comparison:>10}  {target}", flush=True)

    def figure(self, name, value, unit, at_most=None, at_least=None):
        target = f"at most {at_most}: {'met' if value <= at_most else 'MISSED'}" if at_most else ""
        target += f"at least {at_least}: {'met' if value >= at_least else 'MISSED'}" if at_least else ""
        print(f"{name:<44}{value:>8.1f} {unit:<10}  {target}", flush=True)

    def ratio(self, name, ours, reference, theirs, unit, at_most=None):
        target = f"at most {at_most}: {'met' if ours <= at_most * theirs else 'MISSED'}" if at_most else ""
        self._row(name, ours, reference, theirs, unit, f"{ours / theirs:.2f}×", target)

    def excess(self, name, ours, reference, theirs, unit, at_most=None):
        target = f"at most +{at_most}: {'met' if ours - theirs <= at_most else 'MISSED'}" if at_most else ""
        self._row(name, ours, reference, theirs, unit, f"{ours - theirs:+.2f}", target)


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in sys.argv[1:] or DEFAULT:
        importlib.import_module(f"benchmarks.{name}").run(Report())
