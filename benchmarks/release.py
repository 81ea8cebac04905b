"""Time workloads in this code and in release 0.1.0, which is the baseline where no peer runs.

usage: python -m benchmarks.release PATH/TO/python [--write] [WORKLOAD ...]
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np

from benchmarks.manual_tables import update_table
from benchmarks.run import ProgressTable, format_speedup, measure_workload


class Target(NamedTuple):
    """The required `speedup` of the "first" or a "warm" `call`, or None for no requirement."""

    call: str
    speedup: float | None


# The first call also serves where the release compiles nothing and a second would take a minute.
TARGETS = {
    "first-fits": Target("first", 4),
    "reference-cases": Target("first", 5),
    "frailty-report": Target("first", 5),
    "weibull-check": Target("first", 5),
    "sample-clayton": Target("warm", 100),
    "teeth-clayton": Target("warm", 30),
    "teeth-clayton-nested": Target("warm", 10),
    "ltmle-monthly": Target("first", 20),
    "cox-1000-levels": Target("first", 10),
    "cox-rmst": Target("warm", None),
    "cox-gamma": Target("warm", 4),
    "g-formula": Target("first", 4),
}


def compare_with_release(workload_names, release_interpreter):
    """Return Markdown table lines that time `workload_names` here and in `release_interpreter`."""
    table = ProgressTable(
        "Workload", "Call", "Time, s", "Peak MB", "Release, s", "Speedup", "Difference"
    )
    for name in workload_names:
        call, target_speedup = TARGETS[name]
        # A kernel is compiled only after several calls, whereas the release compiles at once.
        call_counts = (1, 1) if call == "first" else (None, 2)
        current, release = (
            measure_workload("atrisk", interpreter, name, call_count=call_count)
            for interpreter, call_count in zip(
                (sys.executable, release_interpreter), call_counts, strict=True
            )
        )
        result = np.array(current["answer"])
        differences = np.abs(release["answer"] - result) / np.maximum(1, np.abs(result))
        table.add_row(
            name,
            call,
            f"{current[call]:.3g}",
            f"{current['megabytes']:.0f}",
            f"{release[call]:.3g}",
            format_speedup(release[call], current[call], target_speedup),
            f"{differences.max():.0e}",
        )
    return table.lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interpreter", help="a python that has release 0.1.0 installed")
    parser.add_argument("workloads", nargs="*", choices=TARGETS, help="default: all")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    arguments = parser.parse_args()
    lines = compare_with_release(arguments.workloads or TARGETS, arguments.interpreter)
    if arguments.write:
        update_table("benchmarks.md", "release", lines, merge_rows=True)
