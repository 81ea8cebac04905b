"""Dependent censoring workloads, which have no peer package.

The target is that the joint fit takes no longer than a copula fit to the same number of pairs,
with the same covariates.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.workload import Workload

FRANK_THETA = 5.74  # Kendall's tau is 0.5
STUDY_END = 2
COVARIATE_NAMES = ["x0", "x1", "x2"]
EVENT_COEFFICIENTS = [0.5, 0, -0.3]
DROPOUT_COEFFICIENTS = [-0.5, 0.7, 0]
FORMULA = f"Surv(time, event) ~ {' + '.join(COVARIATE_NAMES)}"


@dataclass(frozen=True, kw_only=True)
class DependentCensoringWorkload(Workload):
    """A benchmark on pairs of Weibull times with a Frank copula, censored at `STUDY_END`."""

    # "pairs" observes both times. "joint", "sensitivity" and "check" observe only their minimum.
    analysis: str

    def simulate_data(self):
        """Return the data frame of the workload, from a fixed seed."""
        rng = np.random.default_rng(1)
        first_survival, conditional_probability = rng.uniform(size=(2, self.row_count))
        covariates = rng.normal(size=(2, self.row_count, 3))
        # Invert the conditional distribution of the Frank copula, given `first_survival`.
        frank_inverse_denominator = conditional_probability + (
            1 - conditional_probability
        ) * np.exp(-FRANK_THETA * first_survival)
        second_survival = (
            -np.log1p(conditional_probability * np.expm1(-FRANK_THETA) / frank_inverse_denominator)
            / FRANK_THETA
        )
        event_time = (-np.log(first_survival) * np.exp(-covariates[0] @ EVENT_COEFFICIENTS)) ** 0.5
        second_cumhaz = -np.log(second_survival)
        if self.analysis == "pairs":
            second_time = (second_cumhaz * np.exp(-covariates[1] @ EVENT_COEFFICIENTS)) ** 0.5
            time = np.append(event_time, second_time)
            columns = {"event": time < STUDY_END, "id": np.tile(np.arange(self.row_count), 2)}
        else:
            dropout_time = second_cumhaz * np.exp(-covariates[0] @ DROPOUT_COEFFICIENTS)
            time = np.minimum(event_time, dropout_time)
            columns = {"event": (time == event_time) & (time < STUDY_END)}
        columns |= zip(COVARIATE_NAMES, covariates.reshape(-1, 3)[: len(time)].T, strict=True)
        return pd.DataFrame({"time": np.minimum(time, STUDY_END), **columns})


def build_atrisk_call(workload):
    """Return the timed call that runs `workload.analysis` with atrisk."""
    import atrisk as ar

    data = workload.simulate_data()
    return {
        "joint": lambda: [ar.fit(FORMULA, data, scale="ph", censoring_copula="frank").tau],
        "pairs": lambda: [ar.fit(FORMULA, data, scale="ph", copula="frank", cluster="id").tau],
        "sensitivity": lambda: ar.sensitivity(FORMULA, data, scale="ph").table["estimate"],
        "check": lambda: ar.fit(FORMULA, data, scale="ph").check().table["statistic"].dropna(),
    }[workload.analysis]


CALL_BUILDERS = {"atrisk": build_atrisk_call}
WORKLOADS = {
    "dropout-joint": DependentCensoringWorkload(row_count=100_000, analysis="joint"),
    "dropout-pairs": DependentCensoringWorkload(row_count=100_000, analysis="pairs"),
    "dropout-sensitivity": DependentCensoringWorkload(row_count=10_000, analysis="sensitivity"),
    "checks": DependentCensoringWorkload(row_count=100_000, analysis="check"),
}
