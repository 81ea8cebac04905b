"""A lasso path of a Cox model. atrisk starts from a data frame, and glmnet from a matrix."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.workload import Workload

# measure.R has the same sequence.
PENALTIES = np.geomspace(0.2, 2e-4, 75)
SIGNAL_COUNT = 20


@dataclass(frozen=True, kw_only=True)
class LassoWorkload(Workload):
    """Correlated normal columns, of which the first `SIGNAL_COUNT` affect the hazard."""

    column_count: int

    def simulate_data(self):
        """Return the data frame of the workload, from a fixed seed. The times are ranks."""
        rng = np.random.default_rng(1)
        columns = rng.normal(size=(self.row_count, self.column_count))
        columns += 0.5 * rng.normal(size=(self.row_count, 1))
        log_hazards = columns[:, :SIGNAL_COUNT] @ np.resize([0.3, -0.3], SIGNAL_COUNT)
        event_times = rng.exponential(np.exp(-log_hazards))
        censoring_times = rng.exponential(3, self.row_count)
        data = pd.DataFrame(columns).add_prefix("x")
        times = pd.Series(np.minimum(event_times, censoring_times)).rank()
        return data.assign(time=times, event=(event_times < censoring_times).astype(int))

    def build_r_input(self):
        """Return the data and the arguments of measure.R."""
        return self.simulate_data(), ["cox"]


def build_atrisk_call(workload):
    """Return the timed call, whose result is the coefficients at the last penalty."""
    import atrisk as ar

    data = workload.simulate_data()
    formula = f"Surv(time, event) ~ {' + '.join(data.columns[:-2])}"
    return lambda: ar.fit(formula, data, dist="cox", penalty=PENALTIES[0]).path(PENALTIES).iloc[-1]


CALL_BUILDERS = {"atrisk": build_atrisk_call}
WORKLOADS = {
    "lasso-cox-path": LassoWorkload(
        row_count=5_000, column_count=1_000, target_speedups={"glmnet": 1}
    )
}
