"""Prediction for members of fitted clusters, for the fitted rows, and at each row's own time."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.special import roots_hermitenorm
from typer.testing import CliRunner

import atrisk as ar
from atrisk.cli import app
from tests.support.frailty_cohorts import EXACT_FORMULA, INTERVAL_FORMULA, simulate_frailty_cohort

DATA = simulate_frailty_cohort(3, 60)
GAMMA_OPTIONS = {"frailty": "gamma", "cluster": "id"}
ESTIMATE_COLUMNS = ["estimate", "std.error", "conf.low", "conf.high"]


def predict_conditional_cumhaz(fit, rows, times):
    return fit.predict(rows, "cumhaz", times=times, effect="conditional")["estimate"].to_numpy()


@pytest.fixture(scope="module")
def gamma_fit():
    return ar.fit(EXACT_FORMULA, DATA, scale="ph", entry="entry", **GAMMA_OPTIONS)


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_gamma_posterior_is_conjugate(dist):
    # With d events and cumulative hazard A, the frailty is gamma with shape 1/theta + d and rate
    # 1/theta + A. A further cumulative hazard H is survived with probability (1 + H/rate)^-shape.
    fit = ar.fit(EXACT_FORMULA, DATA, dist=dist, **GAMMA_OPTIONS)
    rows = DATA.assign(cumhaz=predict_conditional_cumhaz(fit, None, "time"))
    totals = rows.groupby("id")[["event", "cumhaz"]].transform("sum") + 1 / fit.theta
    cumhaz = predict_conditional_cumhaz(fit, None, 1.5) - predict_conditional_cumhaz(fit, None, 0.5)
    expected = (1 + cumhaz / totals["cumhaz"]) ** -totals["event"]
    predictions = fit.predict(times=1.5, given=0.5, effect="cluster")
    np.testing.assert_allclose(predictions["estimate"], expected, rtol=1e-6)
    assert (predictions["effect"] == "cluster").all()


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_summaries_describe_the_survival_curve(dist):
    fit = ar.fit(EXACT_FORMULA, DATA, dist=dist, **GAMMA_OPTIONS)

    def predict(kind, **options):
        table = fit.predict(DATA.iloc[[5]], kind, effect="cluster", **options)
        return table["estimate"].to_numpy()

    midpoints = (np.arange(2000) + 0.5) / 1000
    expected_rmst = 2 * predict("survival", times=midpoints).mean()
    np.testing.assert_allclose(predict("rmst", times=2), expected_rmst, rtol=1e-4)
    risks = predict("risk", times=predict("quantile", p=0.2) * [1 - 1e-6, 1 + 1e-6])
    assert risks[0] < 0.2 < risks[1]
    if dist != "cox":
        derivative = np.diff(predict("cumhaz", times=[0.9999, 1.0001])) / 2e-4
        np.testing.assert_allclose(predict("hazard", times=1), derivative, rtol=1e-6)


def test_interval_censored_cluster_matches_direct_integration():
    fit = ar.fit(INTERVAL_FORMULA, DATA, scale="ph", entry="entry", **GAMMA_OPTIONS)
    cluster = DATA.head(4)
    lower = predict_conditional_cumhaz(fit, None, "lower")[:4]
    upper = np.nan_to_num(predict_conditional_cumhaz(fit, None, "upper")[:4], nan=1e9)
    (cumhaz,) = predict_conditional_cumhaz(fit, cluster.head(1), 1.0)

    def compute_integrand(z, extra_cumhaz):
        likelihood = np.prod(np.exp(-z * lower) - np.exp(-z * upper))
        return z ** (1 / fit.theta - 1) * np.exp(-z / fit.theta - z * extra_cumhaz) * likelihood

    numerator, denominator = (
        quad(compute_integrand, 0, 60, (extra,), epsabs=0, limit=200)[0] for extra in (cumhaz, 0)
    )
    estimate = fit.predict(cluster.head(1), times=1.0, effect="cluster")["estimate"]
    np.testing.assert_allclose(estimate, numerator / denominator, rtol=1e-6)


@pytest.mark.parametrize("random_term", ["(1 | id)", "(1 + x | id)"])
def test_normal_effects_match_direct_integration(random_term):
    fit = ar.fit(f"{EXACT_FORMULA} + {random_term}", DATA, scale="ph")
    rows = pd.concat([DATA.head(4), DATA.head(1).assign(x=1.5, time=1.0, event=0)])
    intercept_variance, *others = fit.estimates.filter(regex="^(theta|cov)")
    covariance, slope_variance = others or (0, 0)
    values, vectors = np.linalg.eigh(
        [[intercept_variance, covariance], [covariance, slope_variance]]
    )
    nodes, weights = roots_hermitenorm(120)
    grid = np.reshape(np.meshgrid(nodes, nodes), (2, -1))
    shifts = np.column_stack([np.ones(5), rows["x"]]) @ (vectors * np.abs(values) ** 0.5) @ grid
    cumhaz = predict_conditional_cumhaz(fit, rows, "time")[:, None] * np.exp(shifts)
    terms = np.exp(rows["event"].to_numpy()[:, None] * shifts - cumhaz)
    posterior = np.outer(weights, weights).ravel() * terms[:4].prod(0)
    estimate = fit.predict(rows.tail(1), times=1.0, effect="cluster")["estimate"]
    np.testing.assert_allclose(estimate, np.average(terms[4], weights=posterior), rtol=1e-6)


def test_new_inner_group_has_a_wider_interval():
    data = DATA.assign(centre=DATA.index // 16)
    fit = ar.fit(f"{EXACT_FORMULA} + (1 | centre/id)", data, scale="ph")
    rows = data.iloc[[0, 0]].assign(id=[data["id"][0], -1])
    table = fit.predict(rows, "cumhaz", times=1, effect="cluster")
    known_error, new_error = table["std.error"] / table["estimate"]
    assert known_error < new_error


@pytest.mark.parametrize("frailty", ["stable", "discrete"])
def test_posterior_mean_is_the_initial_hazard_ratio(frailty):
    fit = ar.fit(EXACT_FORMULA, DATA, scale="ph", frailty=frailty, cluster="id")
    rows = DATA.groupby("id").head(1)
    table = fit.predict(rows, "cumhaz", times=1e-6, effect="cluster")
    ratios = table["estimate"] / predict_conditional_cumhaz(fit, rows, 1e-6)
    np.testing.assert_allclose(ratios, fit.effects()["estimate"][rows["id"]], rtol=1e-6)
    assert (table["conf.low"] < table["conf.high"]).all()


@pytest.mark.parametrize("kind", ["survival", "rmst"])
@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_own_times_match_single_predictions(dist, kind):
    data = DATA.head(60).set_axis(np.arange(60) + 100)
    data.loc[101, "x"] = np.nan
    fit = ar.fit(EXACT_FORMULA, data, dist=dist, entry="entry")
    table = fit.predict(kind=kind, times="time", given="entry").set_index("row")
    assert table.index.equals(data.index.drop(101))
    new_table = fit.predict(data, kind, times="time", given="entry").set_index("row")
    assert new_table.loc[101].isna().all()
    pd.testing.assert_frame_equal(new_table.drop(101), table)
    for label, row in data.iloc[::20].iterrows():
        single = fit.predict(row, kind, times=row["time"], given=row["entry"])
        np.testing.assert_allclose(
            table.loc[label, ESTIMATE_COLUMNS], single[ESTIMATE_COLUMNS].iloc[0]
        )


def test_invalid_requests_are_rejected(gamma_fit, tmp_path):
    with pytest.raises(ar.DataError, match="no 'id' -1"):
        gamma_fit.predict(DATA.head(1).assign(id=-1), times=1, effect="cluster")
    with pytest.raises(ar.DataError, match="have no 'id'"):
        gamma_fit.predict(DATA.head(2).assign(id=[None, 1]), times=1, effect="cluster")
    with pytest.raises(ar.DataError, match="before given"):
        gamma_fit.predict(times="entry", given="time")
    with pytest.raises(ar.ModelError, match="only the fit's times"):
        gamma_fit.predict(times="x")
    with pytest.raises(ar.ModelError, match="does not apply to 'linear'"):
        gamma_fit.predict(kind="linear", effect="cluster")
    gamma_fit.save(tmp_path / "model.json")
    with pytest.raises(ar.ModelError, match="needs the fitted rows"):
        ar.load(tmp_path / "model.json").predict(DATA, times=1, effect="cluster")


def test_command_matches_the_function(gamma_fit, tmp_path):
    data_path, output_path = tmp_path / "data.csv", tmp_path / "predictions.csv"
    DATA.to_csv(data_path, index=False)
    options = "--scale ph --entry entry --frailty gamma --cluster id --effect cluster --times time"
    arguments = ["fitted", data_path, EXACT_FORMULA, *options.split(), "--csv", output_path]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    expected = gamma_fit.predict(times="time", effect="cluster")[ESTIMATE_COLUMNS]
    np.testing.assert_allclose(pd.read_csv(output_path)[ESTIMATE_COLUMNS], expected, rtol=1e-5)
