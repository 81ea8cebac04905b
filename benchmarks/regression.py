"""Regression and Turnbull workloads.

Every timed call starts from a data frame and includes standard errors. It returns the log hazard
ratios followed by the dependence parameter, or the log-likelihood, or survival at `CURVE_TIMES`.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.workload import Workload

DISTRIBUTION_NAMES = [
    "exponential",
    "lognormal",
    "loglogistic",
    "gompertz",
    "gamma",
    "gengamma",
    "spline",
]
CURVE_TIMES = [0.5, 1.0, 1.5]
WEIBULL_SHAPE = 1.5


@dataclass(frozen=True, kw_only=True)
class RegressionWorkload(Workload):
    """Weibull event times under proportional hazards, about 30% of them right-censored."""

    covariate_count: int
    dist: str = "weibull"
    dependence: str | None = None  # "clayton", or the name of a frailty distribution
    mean_cluster_size: int = 1
    is_interval_censored: bool = False
    visit_decimals: int = 12  # visit times are rounded to this many decimal places
    has_delayed_entry: bool = False
    runs_in_subprocess: bool = False  # the timing includes interpreter startup and imports

    @property
    def covariate_names(self):
        return [f"x{index}" for index in range(self.covariate_count)]

    def simulate_data(self):
        """Return the data frame of the workload, from a fixed seed."""
        rng = np.random.default_rng(1)
        row_count = self.row_count
        covariates = rng.normal(size=(row_count, self.covariate_count))
        columns = dict(zip(self.covariate_names, covariates.T, strict=True))
        cumulative_hazard = rng.exponential(size=row_count)
        if self.dependence == "clayton":
            columns["id"] = np.arange(row_count) // self.mean_cluster_size
            frailty = rng.gamma(1.0, size=row_count)
            cumulative_hazard = np.log1p(cumulative_hazard / frailty[columns["id"]])
        elif self.dependence:
            # Clusters have unequal sizes, and their rows are unsorted.
            columns["id"] = rng.integers(row_count // self.mean_cluster_size, size=row_count)
            if self.dependence == "gamma":
                frailty = rng.gamma(2, 0.5, row_count)
            else:
                frailty = rng.lognormal(0, 0.7, row_count)
            cumulative_hazard /= frailty[columns["id"]]
        hazard_ratio = np.exp(covariates @ np.linspace(-0.3, 0.3, self.covariate_count))
        entry = 0
        if self.has_delayed_entry:
            entry = columns["entry"] = rng.uniform(0, 0.5, row_count)
        baseline_cumhaz = entry**WEIBULL_SHAPE + cumulative_hazard / hazard_ratio
        event_time = baseline_cumhaz ** (1 / WEIBULL_SHAPE)
        censoring_time = entry + rng.exponential(2.5, row_count)
        time = np.minimum(event_time, censoring_time)
        if not self.is_interval_censored:
            return pd.DataFrame({"time": time, "event": 1 * (time == event_time), **columns})

        decimals = self.visit_decimals
        visit_interval = rng.uniform(0.1, 0.4, row_count).round(decimals)
        lower = entry + np.floor((time - entry) / visit_interval) * visit_interval
        next_visit = lower + visit_interval
        is_event_detected = (event_time <= next_visit) & (next_visit <= censoring_time)
        upper = np.where(is_event_detected, next_visit, np.inf)
        if self.has_delayed_entry:
            columns["entry"] = entry.round(decimals)
        interval_columns = {"lower": lower.round(decimals), "upper": upper.round(decimals)}
        return pd.DataFrame(interval_columns | columns)

    def build_r_input(self):
        """Return the data and the model arguments for measure.R."""
        return self.simulate_data(), [self.dist]


def build_subprocess_call(workload, source_code):
    """Return a call that runs `source_code` in a subprocess and parses the last number printed.

    The data of `workload` is in `data.csv`. Calls after the first find a warm compilation cache.
    """
    directory = tempfile.TemporaryDirectory()
    workload.simulate_data().to_csv(Path(directory.name, "data.csv"), index=False)
    environment = os.environ | {
        "XDG_CACHE_HOME": directory.name,
        "JAX_ENABLE_COMPILATION_CACHE": "1",
    }

    def run_subprocess():
        command = [sys.executable, "-c", source_code]
        output = subprocess.check_output(command, cwd=directory.name, env=environment)
        return [float(output.split()[-1])]

    return run_subprocess


def build_atrisk_call(workload):
    """Return the timed call that fits `workload` with atrisk."""
    import atrisk as ar

    response = "Interval(lower, upper)" if workload.is_interval_censored else "Surv(time, event)"
    formula = f"{response} ~ {' + '.join(workload.covariate_names) or 1}"
    if workload.runs_in_subprocess:
        return build_subprocess_call(
            workload,
            f"import atrisk as ar; fit = ar.fit({formula!r}, 'data.csv'); "
            "print(fit.summary(), fit.loglik)",
        )
    data = workload.simulate_data()
    if workload.dist == "turnbull":
        return lambda: ar.curve(formula, data).predict(times=CURVE_TIMES)["estimate"]
    options = {"dist": workload.dist, "entry": "entry" if workload.has_delayed_entry else None}
    if workload.dependence == "clayton":
        options |= {"copula": "clayton", "cluster": "id"}
    elif workload.dependence:
        formula += " + (1 | id)"
        options["frailty"] = workload.dependence
    if "flexsurv" in workload.target_speedups:
        return lambda: [ar.fit(formula, data, **options).loglik]

    def fit_model():
        fit = ar.fit(formula, data, scale="ph", **options)
        return [*fit.coef, fit.theta] if workload.dependence else list(fit.coef)

    return fit_model


def build_lifelines_call(workload):
    """Return the timed call that fits `workload` with lifelines."""
    if workload.runs_in_subprocess:
        return build_subprocess_call(
            workload,
            "import lifelines, pandas; data = pandas.read_csv('data.csv'); "
            "fit = lifelines.WeibullAFTFitter().fit(data, 'time', 'event'); "
            "fit.print_summary(); print(fit.log_likelihood_)",
        )
    from lifelines import WeibullAFTFitter

    data = workload.simulate_data()

    def fit_model():
        fitter = WeibullAFTFitter()
        if workload.is_interval_censored:
            fit = fitter.fit_interval_censoring(data, "lower", "upper", entry_col="entry")
        else:
            fit = fitter.fit(data, "time", "event")
        shape = np.exp(fit.params_["rho_"].item())
        return -fit.params_["lambda_"][workload.covariate_names] * shape

    return fit_model


def build_surpyval_call(workload):
    """Return the timed call that fits `workload` with surpyval."""
    import surpyval

    data = workload.simulate_data()

    def fit_turnbull():
        fit = surpyval.Turnbull.fit(
            xl=data["lower"], xr=data["upper"], turnbull_estimator="Kaplan-Meier"
        )
        return fit.sf(CURVE_TIMES)

    def fit_regression():
        arguments = {"x": data["time"], "Z": data[workload.covariate_names], "c": 1 - data["event"]}
        if workload.dist == "cox":
            return surpyval.CoxPH.fit(**arguments).params
        if workload.dependence:
            fitter = surpyval.Frailty(surpyval.Weibull, workload.dependence)
            fit = fitter.fit(**arguments, groups=data["id"])
            return [*fit.beta, fit.theta]
        fit = surpyval.WeibullPH.fit(**arguments)
        fit.standard_errors()
        return fit.params[2:]

    return fit_turnbull if workload.dist == "turnbull" else fit_regression


def build_pypi_survival_call(workload):
    """Return the timed call that fits `workload` with PyPI's survival, a Rust port of R's."""
    from survival.r import coxph, survreg

    data = workload.simulate_data()
    formula = f"Surv(time, event) ~ {' + '.join(workload.covariate_names)}"

    def fit_model():
        if workload.dist == "cox":
            return coxph(formula, data).coefficients
        fit = survreg(formula, data)
        return -np.array(fit.coefficients[1:]) / fit.scale[0]

    return fit_model


CALL_BUILDERS = {
    "atrisk": build_atrisk_call,
    "lifelines": build_lifelines_call,
    "pypi-survival": build_pypi_survival_call,
    "surpyval": build_surpyval_call,
}
_build_workload = partial(RegressionWorkload, row_count=100_000, covariate_count=10)
_build_frailty_workload = partial(_build_workload, covariate_count=3, mean_cluster_size=5)
_build_turnbull_workload = partial(
    _build_workload,
    covariate_count=0,
    dist="turnbull",
    is_interval_censored=True,
    target_speedups={"surpyval": 2},
)
WORKLOADS = {
    "weibull-1e6": _build_workload(
        row_count=1_000_000, target_speedups={"surpyval": 35, "pypi-survival": 18, "survival": None}
    ),
    "weibull-1e3": _build_workload(
        row_count=1_000, target_speedups={"survival": 1, "pypi-survival": 1, "lifelines": 15}
    ),
    "weibull-process": _build_workload(
        row_count=1_000, target_speedups={"lifelines": 1.5}, runs_in_subprocess=True
    ),
    "weibull-intervals": _build_workload(
        target_speedups={"lifelines": 10}, is_interval_censored=True, has_delayed_entry=True
    ),
    "cox": _build_workload(
        row_count=1_000_000,
        dist="cox",
        target_speedups={"surpyval": 10, "pypi-survival": 10, "survival": None},
    ),
    "cox-1e3": _build_workload(row_count=1_000, dist="cox", target_speedups={"pypi-survival": 1}),
    "turnbull": _build_turnbull_workload(visit_decimals=3),
    "turnbull-coarse": _build_turnbull_workload(visit_decimals=2),
    "turnbull-fine": _build_turnbull_workload(),
    **{
        family: _build_workload(
            covariate_count=5, dist=family, target_speedups={"flexsurv": 3}, tolerance=1e-6
        )
        for family in DISTRIBUTION_NAMES
    },
    **{
        f"frailty-{name}": _build_frailty_workload(
            dependence=name, target_speedups={"surpyval": 12}
        )
        for name in ("gamma", "lognormal")
    },
    **{
        f"frailty-{name}-entry": _build_frailty_workload(dependence=name, has_delayed_entry=True)
        for name in ("gamma", "lognormal")
    },
    # mets fits in two stages with Cox margins, so it agrees only to within sampling error.
    "clayton-pairs": RegressionWorkload(
        row_count=40_000,
        covariate_count=3,
        dependence="clayton",
        mean_cluster_size=2,
        target_speedups={"mets": 2},
        tolerance=0.03,
    ),
}
