"""Workloads that have no peer package, each timed through the public interface.

Every `build_*_call` function takes a row count, simulates data, and returns the call to time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import copulas, longitudinal
from benchmarks.regression import RegressionWorkload, build_subprocess_call
from benchmarks.workload import Workload

COVARIATE_TERMS = "x0 + x1 + x2"
FORMULA = f"Surv(time, event) ~ {COVARIATE_TERMS}"
PREDICTION_TIMES = [0.5, 1, 2]


@dataclass(frozen=True, kw_only=True)
class FeatureWorkload(Workload):
    """A workload defined by `build_call`, which maps a row count to the call to time."""

    build_call: Callable


def define_workload(row_count, build_call, **options):
    """Return the workload that times `build_call(row_count, **options)`."""
    return FeatureWorkload(row_count=row_count, build_call=partial(build_call, **options))


def simulate_data(row_count, **options):
    """Return regression data with three covariates. `options` are `RegressionWorkload` fields."""
    return RegressionWorkload(row_count=row_count, covariate_count=3, **options).simulate_data()


def build_fit_call(
    row_count,
    extra_terms="",
    is_interval_censored=False,
    true_dependence="gamma",
    mean_cluster_size=4,
    **fit_options,
):
    """Return a callable that runs `fit` with `fit_options` on `row_count` clustered rows.

    `extra_terms` is appended to the formula. `true_dependence` names the frailty or copula from
    which the data are simulated.
    """
    import atrisk as ar

    data = simulate_data(
        row_count,
        dependence=true_dependence,
        mean_cluster_size=mean_cluster_size,
        is_interval_censored=is_interval_censored,
    )
    data["centre"] = data["id"] // 5
    response = "Interval(lower, upper)" if is_interval_censored else "Surv(time, event)"
    formula = f"{response} ~ {COVARIATE_TERMS} {extra_terms}"
    return lambda: ar.fit(formula, data, **fit_options).coef


def build_curve_call(row_count, **curve_options):
    """Return a call that estimates a survival curve in two groups and predicts at time 1."""
    import atrisk as ar

    data = simulate_data(row_count, has_delayed_entry="entry" in curve_options)
    data["arm"] = data["x0"] > 0
    estimate_curve = partial(ar.curve, "Surv(time, event) ~ arm", data, **curve_options)
    return lambda: estimate_curve().predict(times=1)["estimate"]


def build_competing_risks_call(row_count, dist):
    """Return a call that predicts cumulative incidence, by Aalen-Johansen if `dist` is None."""
    import atrisk as ar

    data = simulate_data(row_count).assign(cause=np.arange(row_count) % 2)
    if dist is None:
        estimate_curve = partial(ar.curve, "Surv(time, event) ~ 1", data, cause="cause")
        return lambda: estimate_curve().predict(times=1)["estimate"]
    first_row = data[:1]
    fit_model = partial(ar.competing, FORMULA, data, cause="cause", dist=dist)
    return lambda: fit_model().predict(first_row, times=1)["estimate"]


def build_command_line_call(row_count):
    """Return a call that runs `atrisk fit` on a CSV file in a new process."""
    arguments = ["fit", "data.csv", FORMULA]
    source_code = f"from atrisk.cli import app; print(app({arguments}, standalone_mode=False) or 0)"
    workload = RegressionWorkload(row_count=row_count, covariate_count=3)
    return build_subprocess_call(workload, source_code)


def build_predict_call(row_count):
    """Return a call that predicts survival for `row_count` rows from a Weibull fit."""
    import atrisk as ar

    fit = ar.fit(FORMULA, simulate_data(1000))
    data = simulate_data(row_count)
    return lambda: fit.predict(data, times=PREDICTION_TIMES)["estimate"][:3]


def build_standardise_call(row_count):
    """Return a call that standardises a Cox fit over its `row_count` rows."""
    import atrisk as ar

    data = simulate_data(row_count)
    fit = ar.fit(FORMULA, data, dist="cox")
    return lambda: fit.standardise(data, at={"x0": [0, 1]}, times=PREDICTION_TIMES)["estimate"]


def build_fit_copula_call(row_count, tree):
    """Return a call of `fit_copula` on six columns, with the nesting `tree`."""
    import atrisk as ar

    values, _ = copulas.CopulaWorkload(tree=[3, 3], row_count=row_count).simulate_data()
    column_names = list("abcdef")
    data = pd.DataFrame(values, columns=column_names)
    return lambda: ar.fit_copula(data, column_names, tree=tree).params


def build_compiled_model_call(row_count, transform):
    """Return a callable that evaluates a 53-dimensional copula likelihood on `row_count` rows.

    `transform` is "eval" for its value, "vmap" for its gradient under `jax.vmap`, or "hessian".
    """
    import jax

    import atrisk as ar

    workload = replace(copulas.WORKLOADS["d53"], row_count=row_count)
    model = copulas.build_model_function(
        workload.tree, ar.copulas.Clayton, ar.margins.Uniform(), ar.marginal
    )
    thetas = workload.compute_thetas()
    values, censored_mask = workload.simulate_data()
    compiled_model = ar.compile_model(model, template=thetas, survival=True)

    def compute_log_likelihood(thetas, values, censored_mask):
        return compiled_model.eval(values, thetas, censored_mask=censored_mask).sum()

    def compute_vmapped_loglik(*arguments):
        return jax.vmap(compute_log_likelihood, (None, 0, 0))(*arguments).sum()

    transformed_function = {
        "eval": compute_log_likelihood,
        "vmap": jax.jit(jax.grad(compute_vmapped_loglik)),
        "hessian": jax.jit(jax.hessian(compute_log_likelihood)),
    }[transform]
    return lambda: np.ravel(transformed_function(thetas, values, censored_mask))


def build_causal_call(row_count, estimator_name, **options):
    """Return a call of the longitudinal estimator `estimator_name` on a study of five visits."""
    import atrisk as ar

    workload = longitudinal.LongitudinalWorkload(row_count=row_count, visit_count=5)
    data = workload.simulate_data()
    estimator = partial(getattr(ar, estimator_name), **options)
    return lambda: estimator(ar.Study(data, **workload.column_roles), longitudinal.REGIMES).estimate


build_frailty_call = partial(build_fit_call, extra_terms="+ (1 | id)")
build_mixed_effects_call = partial(build_frailty_call, true_dependence="lognormal")
build_copula_regression_call = partial(
    build_fit_call, true_dependence="clayton", mean_cluster_size=2, copula="clayton", cluster="id"
)


def build_monthly_ltmle_call(row_count):
    """Return a call that runs LTMLE with default options on `row_count` subjects and 60 visits."""
    import atrisk as ar

    rows = longitudinal.simulate_monthly_cohort(row_count)
    roles = {"treatment": "A", "censoring": "C", "outcome": "Y", "survival": True}
    roles |= {"id": "id", "time": "month", "baseline": ["age", "sex"], "covariates": ["L"]}
    return lambda: ar.ltmle(ar.Study.from_long(rows, **roles), longitudinal.REGIMES).estimate


def build_first_fits_call(row_count):
    """Return a call that fits and summarises seven common models, each on `row_count` rows."""
    import atrisk as ar

    data = simulate_data(row_count, dependence="gamma", mean_cluster_size=3)
    distributions = ("weibull", "loglogistic", "lognormal", "gompertz", "spline")
    model_options = [{"dist": name} for name in distributions]
    model_options += [{"frailty": "gamma", "cluster": "id"}, {"copula": "clayton", "cluster": "id"}]

    def fit_model(options):
        fit = ar.fit(FORMULA, data, **options)
        str(fit.summary())
        return fit.loglik

    return lambda: [fit_model(options) for options in model_options]


CALL_BUILDERS = {"atrisk": lambda workload: workload.build_call(workload.row_count)}
WORKLOADS = {
    "first-fits": define_workload(1_500, build_first_fits_call),
    "ltmle-monthly": define_workload(5_000, build_monthly_ltmle_call),
    "kaplan-meier": define_workload(1_000_000, build_curve_call, entry="entry"),
    "copula-graphic": define_workload(
        300_000, build_curve_call, censoring_copula="frank", tau=0.3, administrative=False
    ),
    "piecewise": define_workload(100_000, build_fit_call, dist="piecewise"),
    "ancillary": define_workload(300_000, build_fit_call, ancillary="x0 + x1"),
    "standardise-cox": define_workload(300_000, build_standardise_call),
    "predict": define_workload(300_000, build_predict_call),
    "frailty-stable": define_workload(100_000, build_frailty_call, frailty="stable"),
    "frailty-power-variance": define_workload(
        100_000, build_frailty_call, frailty="power_variance"
    ),
    "frailty-inverse-gaussian": define_workload(
        100_000, build_frailty_call, frailty="inverse_gaussian"
    ),
    "frailty-intervals": define_workload(
        20_000, build_frailty_call, is_interval_censored=True, frailty="gamma"
    ),
    "normal-intercept": define_workload(20_000, build_mixed_effects_call),
    "normal-slope": define_workload(
        4_000, build_mixed_effects_call, extra_terms="+ (1 + x0 | id)", mean_cluster_size=10
    ),
    "normal-nested": define_workload(
        10_000, build_mixed_effects_call, extra_terms="+ (1 | centre/id)"
    ),
    "frailty-discrete": define_workload(100_000, build_frailty_call, frailty="discrete", points=2),
    "cox-robust": define_workload(
        500_000, build_fit_call, extra_terms="+ strata(x0 > 1)", dist="cox", cluster="id"
    ),
    "cox-gamma": define_workload(100_000, build_frailty_call, dist="cox", frailty="gamma"),
    "cox-lognormal": define_workload(10_000, build_frailty_call, dist="cox", frailty="lognormal"),
    "copula-intervals": define_workload(
        100_000, build_copula_regression_call, is_interval_censored=True
    ),
    "copula-two-stage": define_workload(200_000, build_copula_regression_call, dist="cox"),
    "copula-nested": define_workload(100_000, build_copula_regression_call, cluster="centre/id"),
    "aalen-johansen": define_workload(1_000_000, build_competing_risks_call, dist=None),
    "competing-cox": define_workload(300_000, build_competing_risks_call, dist="cox"),
    "competing-weibull": define_workload(300_000, build_competing_risks_call, dist="weibull"),
    "command-line": define_workload(1_000_000, build_command_line_call),
    "copula-ranks": define_workload(50_000, build_fit_copula_call, tree=[list("abc"), list("def")]),
    "copula-learnt": define_workload(50_000, build_fit_copula_call, tree="learn"),
    **{
        f"d53-{name}": define_workload(10_000, build_compiled_model_call, transform=name)
        for name in ("eval", "vmap", "hessian")
    },
    **{
        name: define_workload(100_000, build_causal_call, estimator_name=name)
        for name in ("ipw", "gcomp", "sdr")
    },
    "ltmle-jackknife": define_workload(
        20_000, build_causal_call, estimator_name="ltmle", variance="jackknife"
    ),
    "g-formula": define_workload(
        10_000, build_causal_call, estimator_name="gcomp", method="monte_carlo"
    ),
}
