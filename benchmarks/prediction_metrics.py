"""Harrell's concordance with its standard error, against `concordancefit` in R's survival."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.workload import Workload


@dataclass(frozen=True, kw_only=True)
class ConcordanceWorkload(Workload):
    """A benchmark on right-censored exponential times with a continuous score."""

    def simulate_data(self):
        """Return the data frame of the workload, from a fixed seed."""
        rng = np.random.default_rng(1)
        score = rng.normal(size=self.row_count)
        event_time, end = rng.exponential(np.exp(-score)), rng.exponential(2, self.row_count)
        event = (event_time < end).astype(int)
        return pd.DataFrame({"time": np.minimum(event_time, end), "event": event, "x0": score})

    def build_r_input(self):
        """Return the data and the model arguments for measure.R."""
        return self.simulate_data(), ["concordance"]


def build_atrisk_call(workload):
    """Return the timed call that computes the concordance of `workload` with atrisk."""
    from atrisk.metrics import concordance

    data = workload.simulate_data()
    columns = ["estimate", "std.error"]
    return lambda: concordance("Surv(time, event)", data, score="x0")[columns].to_numpy()[0]


CALL_BUILDERS = {"atrisk": build_atrisk_call}
WORKLOADS = {
    "concordance": ConcordanceWorkload(row_count=1_000_000, target_speedups={"survival": 3})
}
