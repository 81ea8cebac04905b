"""A Cox model in which one coefficient is linear in log time, on untied event times.

R's `coxph` with `tt` makes a row for each subject in each risk set, so it runs only on the smaller
workload.
"""

from functools import partial

from benchmarks.regression import RegressionWorkload


def build_atrisk_call(workload):
    """Return a call that fits the model to `workload`, and returns its coefficients."""
    import atrisk as ar

    data = workload.simulate_data()
    formula = f"Surv(time, event) ~ {' + '.join(workload.covariate_names)}"
    return lambda: ar.fit(formula, data, dist="cox", time_varying={"x0": "log(t)"}).coef.tolist()


CALL_BUILDERS = {"atrisk": build_atrisk_call}
_build_workload = partial(RegressionWorkload, covariate_count=3, dist="cox-log-time")
WORKLOADS = {
    "cox-time-varying-2e3": _build_workload(row_count=2_000, target_speedups={"survival": 20}),
    "cox-time-varying-2e4": _build_workload(row_count=20_000),
}
