"""Ridge, lasso and elastic net fits, against glmnet and the optimality conditions."""

import json

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.models.penalised.cross_validation import compute_held_out_weights
from atrisk.optimize.lasso_subproblem import LassoSubproblem
from tests.support.command_line import run_json_command
from tests.support.reference import REFERENCE_DIRECTORY, read_case_data

GLMNET_CASES = json.loads((REFERENCE_DIRECTORY / "models/penalised.json").read_text())


def simulate_data(row_count, column_count, seed=0):
    """Return Weibull times that depend on x0 and x1 alone, and the terms of all the columns."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count)) + 0.5 * rng.normal(size=(row_count, 1))
    event_times = (rng.exponential(size=row_count) * np.exp(x[:, 1] - x[:, 0])) ** 0.7
    censoring_times = rng.exponential(3, row_count)
    time = np.ceil(50 * np.minimum(event_times, censoring_times)) / 50
    event = event_times < censoring_times
    names = [f"x{index}" for index in range(column_count)]
    data = pd.DataFrame(x * rng.uniform(0.5, 3, column_count) + 5, columns=names).assign(
        time=time,
        event=event,
        entry=time * rng.uniform(0, 0.5, row_count),
        lower=0.8 * time,
        upper=np.where(event, 1.2 * time, np.inf),
        weight=rng.uniform(0.5, 2, row_count),
        site=rng.integers(2, size=row_count),
        id=np.arange(row_count) // 3,
    )
    return data, " + ".join(names)


DATA, TERMS = simulate_data(200, 4)
FORMULA = f"Surv(time, event) ~ {TERMS}"


@pytest.mark.parametrize("case", GLMNET_CASES, ids=lambda case: case["name"])
def test_cox_matches_glmnet(case):
    model, expected, tolerance = case["model"], case["expected"], case["tolerance"]
    fit = ar.fit(
        model["formula"],
        read_case_data(case),
        dist="cox",
        ties=model["ties"],
        penalty=model["lambda"],
        l1_ratio=model["l1_ratio"],
        standardise=model["standardize"],
    )
    expected_coef = pd.Series(expected["coefficients"])[fit.coef.index]
    np.testing.assert_allclose(fit.coef, expected_coef, 0, tolerance["coefficient_absolute"])
    np.testing.assert_array_equal(fit.coef == 0, expected_coef == 0)
    assert fit.loglik == pytest.approx(
        expected["log_partial_likelihood"], abs=tolerance["log_likelihood_absolute"]
    )


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("Surv(time, event) ~ strata(site)", {"dist": "cox", "entry": "entry"}),
        ("Surv(time, event) ~ strata(site)", {"scale": "ph", "entry": "entry"}),
        ("Interval(lower, upper) ~ 1", {"dist": "loglogistic", "ancillary": "~ site"}),
    ],
)
def test_estimates_satisfy_optimality_conditions(response, options):
    # The gradient is a difference of unpenalised fits that have the coefficients as an offset.
    options = options | {"weights": "weight"}
    fit = ar.fit(
        f"{response} + {TERMS}", DATA, penalty=0.1, l1_ratio=0.7, unpenalised="x3", **options
    )
    columns = DATA[fit.coef.index]

    def compute_loglik(coef):
        return ar.fit(
            f"{response} + offset(eta)", DATA.assign(eta=columns @ coef), **options
        ).loglik

    assert fit.loglik == pytest.approx(compute_loglik(fit.coef), abs=1e-7)
    scales = np.sqrt(np.cov(columns.T, aweights=DATA.weight, bias=True).diagonal())
    differences = [
        compute_loglik(fit.coef + step) - compute_loglik(fit.coef - step)
        for step in np.diag(1e-4 / scales)
    ]
    gradient = np.array(differences) / 2e-4 / DATA.weight.sum()
    standardised_coef = fit.coef.to_numpy() * scales
    expected_gradient = 0.07 * np.sign(standardised_coef) + 0.03 * standardised_coef
    np.testing.assert_allclose(gradient[:2], expected_gradient[:2], atol=1e-6)
    assert fit.coef["x2"] == 0
    assert abs(gradient[2]) < 0.07
    assert gradient[3] == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "dist", ["exponential", "lognormal", "gompertz", "gamma", "gengamma", "piecewise", "spline"]
)
def test_negligible_penalty_gives_maximum_likelihood(dist):
    fit = ar.fit(FORMULA, DATA, dist=dist, penalty=1e-10)
    expected = ar.fit(FORMULA, DATA, dist=dist).estimates
    pd.testing.assert_series_equal(fit.estimates, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_subproblem_solution_is_optimal(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(150, 220)) + seed * rng.normal(size=(150, 1))
    matrix[:, 1] = matrix[:, 0]
    hessian = matrix.T @ matrix + 1e-7 * np.eye(220)
    linear_term = matrix.T @ rng.normal(size=150)
    subproblem = LassoSubproblem(hessian)
    x = np.zeros(220)
    for penalty in (10, 3, 1, 0.9, 0.1):
        x = subproblem.minimise(x, hessian @ x - linear_term, np.full(220, penalty))
        gradient = hessian @ x - linear_term
        np.testing.assert_allclose(gradient[x != 0], -penalty * np.sign(x[x != 0]), atol=1e-5)
        assert np.abs(gradient).max() < penalty + 1e-5


@pytest.mark.parametrize("dist", ["cox", "weibull"])
def test_cross_validation_finds_signal_among_more_columns_than_rows(dist):
    data, terms = simulate_data(90, 120)
    fit = ar.fit(f"Surv(time, event) ~ {terms}", data, dist=dist, penalty="cv", cv_folds=3)
    largest_names = (fit.coef * data[fit.coef.index].std()).abs().nlargest(2).index
    assert set(largest_names) == {"x0", "x1"}
    results = fit.cross_validation
    assert fit.penalty == results.penalty[results.deviance.idxmin()]
    assert fit.penalty_summary.cross_validation.select_penalty(True) >= fit.penalty


def test_small_penalty_with_more_columns_than_rows_needs_proportional_hazards():
    data, terms = simulate_data(40, 80)
    formula = f"Surv(time, event) ~ {terms}"
    assert 10 < np.count_nonzero(ar.fit(formula, data, scale="ph", penalty=0.02).coef) < 40
    with pytest.raises(ar.ConvergenceError, match='scale="ph"'):
        ar.fit(formula, data, penalty=0.02)


def test_folds_keep_clusters_together_and_split_counts():
    dataset = ar.fit(FORMULA, DATA, dist="cox", cluster="id").get_dataset()
    weights = compute_held_out_weights(dataset, 5, 0)
    np.testing.assert_array_equal(weights.sum(0), 1)
    assert (pd.Series(weights.argmax(0)).groupby(DATA.id).nunique() == 1).all()
    dataset = ar.fit(FORMULA, DATA.assign(weight=100), dist="cox", weights="weight").get_dataset()
    weights = compute_held_out_weights(dataset, 5, 0)
    np.testing.assert_array_equal(weights.sum(0), 100)
    assert weights.min() > 0


def test_folds_keep_bootstrap_copies_of_row_together():
    rows = DATA.sample(frac=1, replace=True, random_state=0)
    weights = compute_held_out_weights(ar.fit(FORMULA, rows, dist="cox").get_dataset(), 5, 0)
    assert (pd.Series(weights.argmax(0)).groupby(rows.index).nunique() == 1).all()


def test_path_starts_at_zero_and_agrees_with_single_fit():
    fit = ar.fit(FORMULA, DATA, dist="cox", penalty=0.05)
    path = fit.path()
    assert not path.iloc[0].any()
    assert path.iloc[1].any()
    np.testing.assert_allclose(fit.path([0.05, 0.1]).loc[0.05], fit.coef, atol=1e-3)


def test_constant_and_duplicate_columns_are_allowed():
    data = DATA.assign(constant=0.1, duplicate=DATA.x0)
    expected = ar.fit(FORMULA, data, dist="cox", penalty=0.05).coef
    coef = ar.fit(f"{FORMULA} + constant + duplicate", data, dist="cox", penalty=0.05).coef
    assert coef["constant"] == 0
    assert coef["x0"] + coef["duplicate"] == pytest.approx(expected["x0"])


@pytest.mark.parametrize("dist", ["cox", "weibull"])
def test_predictions_equal_those_of_offset_model_without_intervals(dist):
    fit = ar.fit(FORMULA, DATA, dist=dist, penalty=0.05)
    data = DATA.assign(eta=DATA[fit.coef.index] @ fit.coef)
    offset_fit = ar.fit("Surv(time, event) ~ offset(eta)", data, dist=dist)
    for kind, times in [("survival", [0.5, 1]), ("median", None), ("rmst", 1)]:
        for method in (ar.Fit.predict, ar.Fit.standardise):
            predictions = method(fit, data.head(), kind, times=times)
            expected = method(offset_fit, data.head(), kind, times=times)
            np.testing.assert_allclose(predictions.estimate, expected.estimate, rtol=1e-6)
            assert predictions[["std.error", "conf.low", "conf.high"]].isna().all(axis=None)


@pytest.mark.parametrize(
    "call_method",
    [
        lambda fit: fit.confint(),
        lambda fit: fit.anova(),
        lambda fit: fit.anova("lr"),
        lambda fit: fit.table(),
        lambda fit: fit.contrast({"x0": 1}, {"x0": 0}),
        lambda fit: fit.subgroups("x0", "site", DATA),
        lambda fit: fit.test_terms(),
        lambda fit: fit.check(),
        lambda fit: fit.residuals(),
        lambda fit: ar.compare(fit, fit),
        lambda fit: ar.lrtest(fit, fit),
        lambda fit: ar.pool([fit, fit]),
    ],
)
def test_inference_is_refused(call_method):
    with pytest.raises(ar.ModelError, match="penalty="):
        call_method(ar.fit(FORMULA, DATA, dist="cox", penalty=0.05))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": -1}, "positive number"),
        ({"penalty": "best"}, "positive number"),
        ({"penalty": 1, "l1_ratio": 2}, "l1_ratio must"),
        ({"l1_ratio": 0.5}, "requires a penalty"),
        ({"penalty": 1, "unpenalised": "x9"}, "not a term"),
        ({"penalty": 1, "cv_folds": 5}, "require penalty="),
        ({"penalty": "cv", "cv_folds": 1}, "cv_folds must"),
        ({"penalty": 1, "robust": True}, "no standard errors"),
        ({"penalty": 1, "time_varying": {"x0": "t"}}, "does not support time_varying"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.fit(FORMULA, DATA, dist="cox", **options)


def test_cross_validation_of_start_stop_rows_requires_clusters():
    with pytest.raises(ar.ModelError, match='cluster="id"'):
        ar.fit(f"Surv(entry, time, event) ~ {TERMS}", DATA, dist="cox", penalty="cv")


def test_cross_validated_fit_is_saved_by_command(tmp_path):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    options = ["--dist", "cox", "--penalty", "cv_1se", "--cv-folds", "3", "--no-standardise"]
    options += ["--unpenalised", "x2 + x3", "--save", tmp_path / "fit.json"]
    output = run_json_command("fit", tmp_path / "data.csv", FORMULA, *options)
    fit = ar.load(tmp_path / "fit.json")
    assert output["unpenalised"] == ["x2", "x3"]
    assert not output["standardise"]
    assert fit.cross_validation.to_dict("list") == output["cross_validation"]
    assert fit.predict(DATA.head(1), times=1).estimate.between(0, 1).all()
