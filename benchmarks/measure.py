"""Time one Python package on one workload, and print the measurement as JSON.

usage: python -m benchmarks.measure PACKAGE WORKLOAD [ROW_DIVISOR] [CALL_COUNT]
"""

import json
import re
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.registry import CALL_BUILDERS, WORKLOADS

# Enough for a small kernel to be compiled, unless the warm calls reach the time limit first.
MIN_CALL_COUNT = 6
MIN_WARM_SECONDS = 4
MAX_WARM_SECONDS = 10


def read_peak_megabytes():
    """Return the peak resident memory of this process or of its largest child process."""
    child_peak_memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    if sys.platform == "darwin":  # macOS reports bytes, and Linux kilobytes
        return max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, child_peak_memory) / 2**20
    # On Linux, ru_maxrss starts at the parent process's peak, so read VmHWM instead.
    process_peak_memory = int(
        re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    )
    return max(process_peak_memory, child_peak_memory) / 2**10


def needs_another_call(durations):
    """Return whether to time another call, after calls that took `durations` seconds."""
    warm_seconds = sum(durations[1:])
    is_short = len(durations) < MIN_CALL_COUNT or warm_seconds < MIN_WARM_SECONDS
    return is_short and warm_seconds < MAX_WARM_SECONDS


def print_measurement(package, workload_name, row_divisor=1, call_count=None):
    """Time `package` on `workload_name`, and print its result, times and peak memory as JSON.

    The times are of the first call and the fastest later call, in seconds. The workload's row count
    is divided by `row_divisor`. `call_count`, if given, is the exact number of calls.
    """
    workload = WORKLOADS[workload_name]
    workload = replace(workload, row_count=workload.row_count // int(row_divisor))
    timed_call = CALL_BUILDERS[workload_name][package](workload)
    durations = []
    while len(durations) < int(call_count) if call_count else needs_another_call(durations):
        start = time.perf_counter()
        result = timed_call()
        durations.append(time.perf_counter() - start)
    measurement = {
        "answer": [float(value) for value in result],
        "first": durations[0],
        "warm": min(durations[1:], default=None),
        "megabytes": read_peak_megabytes(),
    }
    print(json.dumps(measurement))


if __name__ == "__main__":
    print_measurement(*sys.argv[1:])
