"""Cox predictions for many rows, and Cox models with interval censoring or random intercepts."""

from benchmarks import features
from benchmarks.features import FORMULA, build_fit_call, define_workload, simulate_data


def build_prediction_call(row_count, kind, **options):
    """Return a call that predicts `kind`, with errors, for the `row_count` rows of a Cox fit."""
    import atrisk as ar

    data = simulate_data(row_count)
    fit = ar.fit(FORMULA, data, dist="cox")
    columns = ["estimate", "conf.low"]
    return lambda: fit.predict(data, kind, **options)[columns].mean()


CALL_BUILDERS = features.CALL_BUILDERS
WORKLOADS = {
    "cox-rmst": define_workload(10_000, build_prediction_call, kind="rmst", times=2),
    "cox-rmst-tall": define_workload(100_000, build_prediction_call, kind="rmst", times=2),
    "cox-median": define_workload(10_000, build_prediction_call, kind="median"),
    "cox-intervals": define_workload(
        100_000, build_fit_call, is_interval_censored=True, dist="cox"
    ),
    "cox-nested": define_workload(
        10_000, build_fit_call, extra_terms="+ (1 | centre/id)", dist="cox"
    ),
}
