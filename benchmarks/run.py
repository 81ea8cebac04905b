"""Time workloads in atrisk and in the installed peer packages, and compare their results."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.manual_tables import format_header, format_row, update_table
from benchmarks.registry import WORKLOADS

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
R_PACKAGES = {"copula", "flexsurv", "glmnet", "mets", "survival"}
# The Python modules whose names differ from the peer's. The peer "survival" is the R package.
MODULE_NAMES = {"pypi-survival": "survival"}
# The scaling table has these workloads, and every workload that has no peer.
SCALING_WORKLOADS = {
    "clayton-pairs",
    "cox",
    "d53",
    "frailty-gamma",
    "frailty-lognormal",
    "gengamma",
    "ltmle-survival",
    "ltmle-tall",
    "spline",
    "turnbull-fine",
    "weibull-1e6",
    "weibull-intervals",
}
MEASUREMENT_COLUMNS = ("Warm call, s", "First call, s", "Peak MB")


@cache
def is_installed(package, interpreter):
    """Return whether the Python or Rscript executable `interpreter` can load `package`."""
    if shutil.which(interpreter) is None:
        return False
    is_r_package = package in R_PACKAGES
    module_name = MODULE_NAMES.get(package, package)
    arguments = ["-e", f"library({package})"] if is_r_package else ["-c", f"import {module_name}"]
    return subprocess.run([interpreter, *arguments], capture_output=True).returncode == 0


def measure_workload(package, interpreter, workload_name, row_divisor=1, call_count=None):
    """Time `package` on `workload_name` in a new `interpreter` process, with no JAX disk cache.

    The row count is divided by `row_divisor`. `call_count`, if given, is the number of calls.
    Return a dictionary of the result ("answer"), the seconds of the "first" and of a "warm" call,
    and the peak "megabytes".
    """
    import_paths = [str(BENCHMARK_DIRECTORY.parent), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "JAX_ENABLE_COMPILATION_CACHE": "0",
        "PYTHONPATH": os.pathsep.join(filter(None, import_paths)),
    }
    with tempfile.TemporaryDirectory() as directory:
        if package in R_PACKAGES:
            data_path = Path(directory, "data.csv")
            data, model_arguments = WORKLOADS[workload_name].build_r_input()
            pd.DataFrame(data).to_csv(data_path, index=False)
            arguments = [BENCHMARK_DIRECTORY / "measure.R", package, data_path, *model_arguments]
        else:
            arguments = ["-m", "benchmarks.measure", package, workload_name, str(row_divisor)]
            arguments += [str(call_count)] if call_count else []
        process = subprocess.run(
            [interpreter, *arguments], capture_output=True, text=True, env=environment
        )
    if process.returncode:
        sys.exit(f"{package} failed on {workload_name}:\n{process.stderr}")
    return json.loads(process.stdout.splitlines()[-1])


def format_speedup(peer_seconds, atrisk_seconds, target):
    """Return the ratio of `peer_seconds` to `atrisk_seconds`, and whether it meets `target`."""
    speedup = peer_seconds / atrisk_seconds
    target_suffix = f" ({'meets' if speedup >= target else 'misses'} {target}x)" if target else ""
    return f"{speedup:.1f}x{target_suffix}"


def format_measurement(measurement):
    """Return the warm call time, first call time and peak memory of `measurement`, as text."""
    return (
        f"{measurement['warm']:.3g}",
        f"{measurement['first']:.3g}",
        f"{measurement['megabytes']:.0f}",
    )


class ProgressTable:
    """A Markdown table that prints each row as it is added, and keeps all of them in `lines`."""

    def __init__(self, *column_names):
        self.lines = format_header(*column_names)
        print(*self.lines, sep="\n", flush=True)

    def add_row(self, *cells):
        self.lines.append(format_row(*cells))
        print(self.lines[-1], flush=True)


def measure_scaling(workload_names):
    """Return Markdown table lines that time `workload_names` on all rows and on a tenth of them."""
    table = ProgressTable(
        "Workload", "Rows", *MEASUREMENT_COLUMNS, "Warm call at 1/10 of the rows, s", "Time ratio"
    )
    for name in workload_names:
        full_size_measurement = measure_workload("atrisk", sys.executable, name)
        tenth_size_measurement = measure_workload("atrisk", sys.executable, name, row_divisor=10)
        table.add_row(
            name,
            f"{WORKLOADS[name].row_count:,}",
            *format_measurement(full_size_measurement),
            f"{tenth_size_measurement['warm']:.3g}",
            f"{full_size_measurement['warm'] / tenth_size_measurement['warm']:.1f}x",
        )
    return table.lines


def compare_with_peers(workload_names, interpreters):
    """Time `workload_names` in atrisk and in other packages.

    `interpreters` maps each other package to the Python or Rscript executable that has it. Return
    the lines of a Markdown table, and whether all packages' results agree.
    """
    table = ProgressTable(
        "Workload", "Package", *MEASUREMENT_COLUMNS, "Speedup", "First-call speedup", "Difference"
    )
    all_results_agree = True
    for name in workload_names:
        workload = WORKLOADS[name]
        atrisk_measurement = measure_workload("atrisk", sys.executable, name)
        atrisk_result = np.array(atrisk_measurement["answer"])
        table.add_row(name, "atrisk", *format_measurement(atrisk_measurement), "", "", "")
        for package, target_speedup in workload.target_speedups.items():
            default_interpreter = "Rscript" if package in R_PACKAGES else sys.executable
            interpreter = interpreters.get(package, default_interpreter)
            if not is_installed(package, interpreter):
                print(format_row("", package, "not installed", *[""] * 5))
                continue
            peer_measurement = measure_workload(package, interpreter, name)
            relative_errors = np.abs(peer_measurement["answer"] - atrisk_result) / np.maximum(
                1, np.abs(atrisk_result)
            )
            is_within_tolerance = relative_errors.max() <= workload.tolerance
            all_results_agree &= is_within_tolerance or workload.is_peer_incorrect
            table.add_row(
                "",
                package,
                *format_measurement(peer_measurement),
                format_speedup(
                    peer_measurement["warm"], atrisk_measurement["warm"], target_speedup
                ),
                format_speedup(
                    peer_measurement["first"],
                    atrisk_measurement["first"],
                    workload.first_call_target_speedup,
                ),
                f"{'agree' if is_within_tolerance else 'DIFFER'}: {relative_errors.max():.0e}",
            )
    return table.lines, all_results_agree


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="PACKAGE=INTERPRETER",
        help="the python or Rscript that has this package; by default this python, or Rscript",
    )
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    parser.add_argument("--only", choices=["peers", "growth"], help="run only this table")
    arguments = parser.parse_args()
    if unknown_names := sorted(set(arguments.workloads) - set(WORKLOADS)):
        parser.error(f"unknown workloads {unknown_names}; choose from {', '.join(WORKLOADS)}")
    return arguments


def main():
    """Print the requested benchmark tables. Return 1 if another package's result differs."""
    arguments = parse_arguments()
    names = arguments.workloads or list(WORKLOADS)
    names_with_peers = [name for name in names if WORKLOADS[name].target_speedups]
    all_results_agree = True
    if arguments.only != "growth":
        interpreters = dict(peer.split("=", 1) for peer in arguments.peer)
        lines, all_results_agree = compare_with_peers(names_with_peers, interpreters)
        if arguments.write:
            update_table("benchmarks.md", "peers", lines, merge_rows=True)
    if arguments.only != "peers":
        lines = measure_scaling(
            [name for name in names if name in SCALING_WORKLOADS or name not in names_with_peers]
        )
        if arguments.write:
            update_table("benchmarks.md", "growth", lines, merge_rows=True)
    return 0 if all_results_agree else 1


if __name__ == "__main__":
    sys.exit(main())
