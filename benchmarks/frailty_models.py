"""Frailty models from a first call to a report, prediction within clusters, and model checks."""

import tempfile
from pathlib import Path

from benchmarks import features
from benchmarks.features import COVARIATE_TERMS, FORMULA, define_workload, simulate_data


def build_report_call(row_count):
    """Return a call that fits a spline with a gamma frailty to intervals, and writes its report."""
    import atrisk as ar

    data = simulate_data(
        row_count,
        dependence="gamma",
        mean_cluster_size=4,
        is_interval_censored=True,
        has_delayed_entry=True,
    )
    formula = f"Interval(lower, upper) ~ {COVARIATE_TERMS} + (1 | id)"

    def fit_and_report():
        fit = ar.fit(formula, data, dist="spline", frailty="gamma", entry="entry")
        with tempfile.TemporaryDirectory() as output_directory:
            fit.report(Path(output_directory, "report.html"))
        return fit.coef

    return fit_and_report


def build_member_prediction_call(row_count):
    """Return a call that predicts each fitted row's survival, given its cluster's records."""
    import atrisk as ar

    data = simulate_data(row_count, dependence="gamma", mean_cluster_size=4)
    fit = ar.fit(f"{FORMULA} + (1 | id)", data, frailty="gamma")
    return lambda: fit.predict(times=1, effect="cluster")["estimate"][:3]


def build_check_call(row_count):
    """Return a call that checks a Weibull fit to `row_count` rows."""
    import atrisk as ar

    fit = ar.fit(FORMULA, simulate_data(row_count))
    return lambda: fit.check().table["statistic"].dropna()


CALL_BUILDERS = features.CALL_BUILDERS
WORKLOADS = {
    "frailty-report": define_workload(1_600, build_report_call),
    "frailty-members": define_workload(10_000, build_member_prediction_call),
    "weibull-check": define_workload(1_000_000, build_check_call),
}
