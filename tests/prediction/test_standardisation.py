"""Curves averaged over a population, their contrasts and their standard errors."""

import math
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

import atrisk as ar
from atrisk.data.covariates import CovariateReader
from atrisk.prediction import standardisation
from tests.support.reference import ESTIMATE_AND_INTERVAL_COLUMNS
from tests.support.weighted_cohorts import COHORT_FORMULA, compute_jackknife_error, simulate_cohort

LUNG_FORMULA = "Surv(time, event) ~ age + sex + ecog"
NEW_ROW = {"age": 60, "sex": "male", "ecog": 1}


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_population_of_identical_rows_matches_row_prediction(lung, dist):
    fit = ar.fit(LUNG_FORMULA, lung, dist=dist)
    columns = [*ESTIMATE_AND_INTERVAL_COLUMNS, "std.error"]
    times_by_kind = {"risk": [50, 700], "rmst": [500], "median": None}
    if dist != "cox":
        times_by_kind["hazard"] = 99
    for kind, times in times_by_kind.items():
        actual = fit.standardise(lung.head(3), kind, times=times, at=NEW_ROW, given=20)
        expected = fit.predict(NEW_ROW, kind, times=times, given=20)
        np.testing.assert_allclose(actual[columns], expected[columns], rtol=1e-7)


def test_standardised_curves_are_means_with_delta_method_errors(lung):
    fit = ar.fit(LUNG_FORMULA, lung)
    estimates = fit.estimates.to_numpy()
    at = {"sex": ["female", "male"]}

    def compute_survival(parameters, is_male, time):
        intercept, age, sex, ecog, shape = parameters
        scale = np.exp(intercept + age * lung.age + sex * is_male + ecog * lung.ecog)
        return np.exp(-((time / scale) ** shape)).mean()

    def compute_survival_difference(parameters, time=400):
        return compute_survival(parameters, 1, time) - compute_survival(parameters, 0, time)

    def compute_risk_ratio(parameters):
        male_risk = 1 - compute_survival(parameters, 1, 400)
        return male_risk / (1 - compute_survival(parameters, 0, 400))

    def compute_rmst_difference(parameters):
        return quad(lambda time: compute_survival_difference(parameters, time), 0, 400)[0]

    def compute_male_hazard(parameters):
        survival_before, survival_after = (
            compute_survival(parameters, 1, time) for time in (399.9, 400.1)
        )
        return math.log(survival_before / survival_after) / 0.2

    def assert_matches_delta_method(table, compute_quantity):
        central_differences = [
            compute_quantity(estimates + step) - compute_quantity(estimates - step)
            for step in 1e-6 * np.eye(5)
        ]
        gradient = np.array(central_differences) / 2e-6
        expected = [[compute_quantity(estimates), math.sqrt(gradient @ fit.covariance @ gradient)]]
        np.testing.assert_allclose(table[["estimate", "std.error"]], expected, rtol=1e-5)

    for kind, contrast, compute_quantity in [
        ("survival", "difference", compute_survival_difference),
        ("risk", "ratio", compute_risk_ratio),
        ("rmst", "difference", compute_rmst_difference),
    ]:
        table = fit.standardise(lung, kind, times=400, at=at, contrast=contrast, sampled=False)
        assert_matches_delta_method(table, compute_quantity)
    male_median = fit.standardise(lung, "median", at=at)["estimate"][1]
    assert compute_survival(estimates, 1, male_median) == pytest.approx(0.5)
    table = fit.standardise(lung, "hazard", times=400, at={"sex": "male"}, sampled=False)
    assert_matches_delta_method(table, compute_male_hazard)


def test_weight_column_is_matched_case_insensitively(eyes):
    data = eyes.assign(W=1 + 3 * (eyes.treated == "yes"))
    fit = ar.fit("Surv(time, event) ~ treated", data, weights="w")
    expected = np.average(fit.predict(data, times=24)["estimate"], weights=data.W)
    assert fit.standardise(data, times=24)["estimate"].item() == pytest.approx(expected)


def test_every_setting_is_averaged_over_the_same_rows(eyes):
    data = eyes.assign(dose=eyes.risk.where(eyes.treated == "yes"))
    fit = ar.fit("Surv(time, event) ~ ifelse(treated == 'yes', dose, 0)", data)
    with pytest.raises(ar.DataError, match="lack a value for a setting"):
        fit.standardise(data, times=24, at={"treated": ["no", "yes"]})
    assert fit.predict({"treated": "no", "dose": np.nan}, times=24)["estimate"].item() > 0
    assert repr(fit) == str(fit) == fit.summary()


@pytest.mark.parametrize(
    ("dist", "kind"),
    [
        ("cox", "risk"),
        ("cox", "rmst"),
        *(("weibull", kind) for kind in ("survival", "rmst", "hazard", "median")),
    ],
)
def test_standardising_a_sample_adds_the_variance_of_its_covariates(dist, kind):
    data = simulate_cohort(row_count=60, family_size=10)
    fit = ar.fit(COHORT_FORMULA, data, dist=dist, weights="weight", cluster="family")
    times = None if kind == "median" else 1

    def standardise_fixed_rows(population):
        return fit.standardise(population, kind, times=times, sampled=False)

    expected = np.hypot(
        standardise_fixed_rows(data)["std.error"],
        compute_jackknife_error(standardise_fixed_rows, data),
    )
    np.testing.assert_allclose(
        fit.standardise(data, kind, times=times)["std.error"], expected, 1e-5
    )


def test_population_is_a_sample_if_it_has_the_response_or_the_fitted_size():
    data = simulate_cohort()
    fit = ar.fit(COHORT_FORMULA, data, dist="cox")

    def is_sampled(population):
        default_table = fit.standardise(population, times=1)
        fixed_table = fit.standardise(population, times=1, sampled=False)
        return default_table["std.error"].item() > fixed_table["std.error"].item()

    assert is_sampled(data.head(50))
    assert is_sampled(data[["x", "age"]])
    assert not is_sampled(data[["x", "age"]].head(50))


def test_cox_median_and_interval_are_where_curve_and_band_cross_one_half():
    data = simulate_cohort(row_count=900, resolution=0)
    fit = ar.fit(COHORT_FORMULA, data, dist="cox", cluster="family")
    curve = fit.standardise(data, times=np.sort(data.time[data.event == 1]))
    columns = ["estimate", "conf.low", "conf.high"]
    expected = [curve.time[curve[column] <= 0.5].iloc[0] for column in columns]
    np.testing.assert_allclose(fit.standardise(data, "median")[columns].iloc[0], expected)


@pytest.mark.parametrize("contrast", [None, "difference"])
def test_retained_design_matrices_do_not_grow_with_setting_count(lung, contrast, monkeypatch):
    fit = ar.fit(LUNG_FORMULA, lung, dist="cox")
    original_encode_rows = CovariateReader.encode_rows
    matrix_weak_references = []
    matrix_counts_in_memory = []

    def encode_and_count_retained_matrices(reader, *args):
        matrix_counts_in_memory.append(
            sum(reference() is not None for reference in matrix_weak_references)
        )
        covariates, fitted_reader = original_encode_rows(reader, *args)
        matrix_weak_references.extend(map(weakref.ref, covariates.matrices.values()))
        return covariates, fitted_reader

    monkeypatch.setattr(CovariateReader, "encode_rows", encode_and_count_retained_matrices)
    fit.standardise(lung, times=[100, 300], at={"age": range(50, 62)}, contrast=contrast)
    assert max(matrix_counts_in_memory) == 2  # the first setting and the latest


@pytest.mark.parametrize("max_cached_cells", [0, 2**22])
def test_many_contrasts_match_pairwise_contrasts(lung, max_cached_cells, monkeypatch):
    fit = ar.fit(LUNG_FORMULA, lung, dist="cox")

    def compute_ratios(ages):
        return fit.standardise(lung, times=[50, 100, 200, 300], at={"age": ages}, contrast="ratio")

    expected = pd.concat([compute_ratios([50, age]) for age in (60, 70)], ignore_index=True)
    monkeypatch.setattr(standardisation, "_MAX_CHUNK_CELLS", 1000)
    monkeypatch.setattr(standardisation, "_MAX_CACHED_CELLS", max_cached_cells)
    pd.testing.assert_frame_equal(compute_ratios([50, 60, 70]), expected, rtol=1e-10)


def test_rejects_setting_without_values(lung):
    fit = ar.fit(LUNG_FORMULA, lung, dist="cox")
    with pytest.raises(ar.ModelError, match="at least one value"):
        fit.standardise(lung, times=100, at={"age": []})
