"""Regression with a copula over clusters."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau

import atrisk as ar
from atrisk.margins import Weibull
from tests.support.clustered_times import (
    LOG_HAZARD_RATIO,
    TRUE_THETAS,
    WEIBULL_SHAPE,
    simulate_nested_copula_data,
)
from tests.support.copula_trees import BUILT_IN_FAMILIES

FORMULA = "Surv(time, event) ~ x"


def fit_copula_regression(data, family, cluster="centre/patient", formula=FORMULA, **options):
    return ar.fit(formula, data, scale="ph", copula=family, cluster=cluster, **options)


def simulate_negatively_dependent_pairs(pair_count=400):
    """Return uncensored exponential pairs from a Gaussian copula with correlation -0.5."""
    rng = np.random.default_rng(4)
    z = rng.multivariate_normal([0, 0], [[1, -0.5], [-0.5, 1]], pair_count).ravel()
    return {
        "id": np.arange(pair_count).repeat(2),
        "time": -jax.scipy.special.log_ndtr(z),
        "event": 1,
        "x": rng.normal(size=len(z)),
    }


@pytest.mark.parametrize("family", TRUE_THETAS)
@pytest.mark.slow
def test_nested_fit_recovers_true_parameters(family):
    fit = fit_copula_regression(simulate_nested_copula_data(1, family, 3000), family)
    estimation_errors = fit.estimates - [0.0, LOG_HAZARD_RATIO, WEIBULL_SHAPE, *TRUE_THETAS[family]]
    standard_errors = np.sqrt(np.diag(fit.covariance))
    assert (np.abs(estimation_errors) < 3 * standard_errors).all()
    assert (standard_errors < 0.15).all()
    assert list(fit.tau.index) == ["centre", "patient"]
    assert fit.tau["patient"] == pytest.approx(
        float(BUILT_IN_FAMILIES[family](TRUE_THETAS[family][1]).tau), abs=0.02
    )


@pytest.mark.slow
def test_padded_fit_maximises_unpadded_likelihood():
    data = simulate_nested_copula_data(2, "gumbel", 150, patient_range=(1, 2), row_range=(1, 2))
    fit = fit_copula_regression(data, "gumbel")
    gumbel = BUILT_IN_FAMILIES["gumbel"]

    # Each cluster shape gets its own model, with no padding. x enters by rescaling the times.
    clusters_by_shape = {}
    for _, centre in data.groupby("centre"):
        patients = sorted((rows for _, rows in centre.groupby("patient")), key=len)
        clusters_by_shape.setdefault(tuple(map(len, patients)), []).append(pd.concat(patients))

    def compile_cluster_model(patient_sizes):
        def build_model(parameters, obs):
            margin = Weibull(parameters[2], 1.0)
            leaves = (
                ar.marginal(margin, obs=observation) for observation in obs[: sum(patient_sizes)]
            )
            patients = [
                gumbel(parameters[4])([next(leaves) for _ in range(size)]) for size in patient_sizes
            ]
            return gumbel(parameters[3])(patients)

        return ar.compile_model(build_model, template=np.ones(5), survival=True)

    def compute_loglik(parameters):
        loglik = 0.0
        for patient_sizes, clusters in clusters_by_shape.items():
            columns = np.array([cluster[["time", "event", "x"]] for cluster in clusters])
            time, event, x = columns.transpose(2, 0, 1)
            log_acceleration = (parameters[0] + parameters[1] * x) / parameters[2]
            cluster_logliks = compile_cluster_model(patient_sizes).eval(
                time * jnp.exp(log_acceleration), parameters, censored_mask=event == 0
            )
            loglik += cluster_logliks.sum() + (event * log_acceleration).sum()
        return loglik

    loglik, gradient = jax.jit(jax.value_and_grad(compute_loglik))(fit.estimates.to_numpy())
    assert loglik == pytest.approx(fit.loglik, abs=1e-9)
    np.testing.assert_allclose(gradient, 0, atol=1e-4)


@pytest.mark.slow
def test_estimates_are_independent_of_layouts_and_hessian_method(monkeypatch):
    data = simulate_nested_copula_data(3, "clayton", 200, patient_range=(1, 1), row_range=(1, 8))
    merged_layout_fit = fit_copula_regression(data, "clayton", "id")  # more members than columns
    monkeypatch.setattr("atrisk.models.clustered.layouts._COMPILATION_COST", -1)
    split_layout_fit = fit_copula_regression(
        data.sort_values("time").astype({"id": str}), "clayton", "id"
    )
    np.testing.assert_allclose(split_layout_fit.estimates, merged_layout_fit.estimates, atol=1e-7)
    np.testing.assert_allclose(split_layout_fit.covariance, merged_layout_fit.covariance, atol=1e-8)


def test_frank_pairs_allow_negative_dependence():
    dependence_table = fit_copula_regression(
        simulate_negatively_dependent_pairs(), "frank", "id"
    ).dependence
    times = np.reshape(simulate_negatively_dependent_pairs()["time"], (-1, 2))
    assert (
        dependence_table["tau_low"].item()
        < kendalltau(*times.T).statistic
        < dependence_table["tau_high"].item()
        < 0
    )


@pytest.mark.parametrize("family", ["clayton", "gumbel"])
def test_boundary_estimate_reduces_to_independent_fit(family):
    data = simulate_negatively_dependent_pairs()
    fit = fit_copula_regression(data, family, "id")
    independent_fit = ar.fit(FORMULA, data, scale="ph")
    assert fit.tau == 0
    assert fit.loglik == pytest.approx(independent_fit.loglik)
    np.testing.assert_allclose(fit.se, independent_fit.se, rtol=1e-6)
    assert 0 == fit.dependence["tau_low"].item() < fit.dependence["tau_high"].item() < 0.05
    assert fit.dependence_summary.independence_test.p_value == pytest.approx(1, abs=1e-3)
    assert "At the boundary" in fit.summary()
    assert fit.to_dict()["dependence"]["id"]["theta_se"] is None


@pytest.mark.slow
def test_inner_theta_is_bounded_below_by_outer_theta():
    # Each new inner group takes one row of each true patient, so it adds no dependence.
    data = simulate_nested_copula_data(5, "clayton", 500, patient_range=(4, 4), row_range=(3, 3))
    data = data.assign(patient=data.groupby("id").cumcount())
    nested_fit = fit_copula_regression(data, "clayton")
    single_level_fit = fit_copula_regression(data, "clayton", "centre")
    assert nested_fit.theta.tolist() == pytest.approx([single_level_fit.theta] * 2)
    assert nested_fit.loglik == pytest.approx(single_level_fit.loglik)
    assert "within patient is no stronger than within centre" in nested_fit.summary()


def test_left_truncation_conditions_on_whole_cluster():
    data = simulate_nested_copula_data(6, "clayton", 12_000, patient_range=(1, 1), row_range=(2, 2))
    data["entry"] = np.random.default_rng(6).uniform(0, 0.6, len(data))
    truncated_data = data[(data.time > data.entry).groupby(data.id).transform("all")]
    fit = fit_copula_regression(truncated_data, "clayton", "id", entry="entry")
    estimation_errors = fit.estimates - [
        0.0,
        LOG_HAZARD_RATIO,
        WEIBULL_SHAPE,
        TRUE_THETAS["clayton"][1],
    ]
    assert (np.abs(estimation_errors) < 3 * np.sqrt(np.diag(fit.covariance))).all()


def test_duplicated_rows_do_not_converge(eyes):
    duplicated_data = pd.concat([eyes.reset_index()] * 2)
    with pytest.raises(ar.ConvergenceError, match=r"theta\[index\].*duplicated"):
        fit_copula_regression(duplicated_data, "clayton", "index", "Surv(time, event) ~ risk")


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("row", "Every 'row' has just one row"),
        ("id/type", "Every 'id' has just one type.*outermost"),
        ("id/treated", "Every 'treated' has just one row"),
        ("idd", "Did you mean 'id'"),
    ],
)
def test_rejects_unidentified_cluster_levels(eyes, cluster, message):
    with pytest.raises(ar.DataError, match=message):
        fit_copula_regression(
            eyes.assign(row=range(len(eyes))), "clayton", cluster, "Surv(time, event) ~ risk"
        )


def test_rejects_cluster_above_size_limit():
    data = {"time": np.arange(1, 30_000), "event": 1, "id": 1}
    with pytest.raises(ar.DataError, match="limit is 20,000"):
        fit_copula_regression(data, "frank", "id", "Surv(time, event) ~ 1")
