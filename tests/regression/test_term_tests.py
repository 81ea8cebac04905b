"""Tests by term: R's numbers, marginality, and robust likelihood-ratio tests."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import atrisk as ar
from atrisk.regression.term_tests import TermHypothesis, compute_wald_test
from tests.support.reference import list_model_cases, read_case_data

EYES = ar.datasets.load("retinopathy")


def fit_eyes(terms, data=EYES, **options):
    return ar.fit(f"Surv(time, event) ~ {terms}", data, **{"dist": "cox"} | options)


@pytest.mark.parametrize("case", list_model_cases("term_tests"))
def test_anova_matches_r(case):
    dist = case["model"]["family"].partition("_")[0]
    fit = ar.fit(case["model"]["formula"], read_case_data(case), dist=dist)
    expected = pd.DataFrame(case["expected"]["terms"]).T
    for test, column in {"wald": "wald", "lr": "likelihood_ratio"}.items():
        table = fit.anova(test)
        assert list(table.index) == list(expected.index)
        np.testing.assert_allclose(table, expected[[column, "df", f"{column}_p_value"]], rtol=1e-4)
    statistics = fit.anova("lr", sequential=True).statistic
    np.testing.assert_allclose(statistics, expected.sequential_likelihood_ratio, rtol=1e-4)


@pytest.mark.parametrize("test", ["wald", "lr"])
def test_main_effects_do_not_depend_on_coding_of_interactions(test):
    recoded_table = fit_eyes('relevel(treated, "yes") * I(risk - 100)').anova(test)
    np.testing.assert_allclose(recoded_table, fit_eyes("treated * risk").anova(test), rtol=1e-5)


def test_main_effect_is_tested_without_its_interaction():
    expected = ar.lrtest(fit_eyes("risk"), fit_eyes("treated + risk")).statistic
    assert fit_eyes("treated * risk").anova("lr").statistic["treated"] == pytest.approx(expected)


def test_reduced_model_keeps_rows_dropped_for_the_tested_term():
    data = EYES.assign(risk=EYES.risk.mask(EYES.index % 5 == 0))
    full_fit = fit_eyes("treated + risk", data)
    expected = ar.lrtest(fit_eyes("treated", data.dropna()), full_fit).statistic
    assert full_fit.anova("lr").statistic["risk"] == pytest.approx(expected)


def test_robust_likelihood_ratio_is_divided_by_design_effect():
    plain_fit = fit_eyes("treated + risk")
    robust_fit = fit_eyes("treated + risk", cluster="id")
    design_effects = np.square(robust_fit.se / plain_fit.se).to_numpy()
    np.testing.assert_allclose(
        robust_fit.anova("lr").statistic, plain_fit.anova("lr").statistic / design_effects
    )


@pytest.mark.parametrize("test", ["wald", "lr"])
def test_scale_of_sampling_weights_does_not_matter(test):
    weights = 0.5 + EYES.id % 3
    first_table, second_table = (
        fit_eyes("treated * ns(risk, 2)", EYES.assign(w=weights * scale), weights="w").anova(test)
        for scale in (1, 100.1)
    )
    np.testing.assert_allclose(first_table, second_table, rtol=1e-5)


def test_frailty_model_is_refitted_without_each_term():
    full_fit = fit_eyes("treated + risk + (1 | id)", frailty="gamma")
    expected = ar.lrtest(fit_eyes("treated + (1 | id)", frailty="gamma"), full_fit).statistic
    assert full_fit.anova("lr").statistic["risk"] == pytest.approx(expected, abs=1e-5)


def test_ancillary_terms_are_tested():
    full_fit = fit_eyes("treated", dist="weibull", ancillary="~ type")
    expected = ar.lrtest(fit_eyes("treated", dist="weibull"), full_fit).statistic
    assert full_fit.anova("lr").statistic.iloc[1] == pytest.approx(expected, abs=1e-5)


def test_loaded_model_has_only_wald_tests(tmp_path):
    fit = fit_eyes("treated * type")
    fit.save(tmp_path / "model.json")
    loaded_fit = ar.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded_fit.anova(), fit.anova())
    with pytest.raises(ar.ModelError, match="saved model"):
        loaded_fit.anova("lr")


def test_model_without_terms_has_empty_table():
    assert fit_eyes("1").anova("lr").empty


def test_robust_joint_test_raises_small_design_effects(tmp_path):
    fit = fit_eyes("treated + type", cluster="id")
    hypothesis = TermHypothesis("both", [0, 1], [])
    statistic, p_value = compute_wald_test(fit, hypothesis)
    assert statistic == pytest.approx(fit.test_terms().statistic)
    # Treatment varies within patients and type between them, so one design effect is below 1.
    design_effects, directions = linalg.eigh(fit.vcov, fit_eyes("treated + type").vcov)
    assert design_effects[0] < 1 < design_effects[1]
    corrected_statistic = (np.square(fit.coef @ directions) / [1, design_effects[1]]).sum()
    # There are G = 197 clusters and p = 2 parameters, and both corrections are (G - 2) / G.
    assert p_value == pytest.approx(
        stats.f.sf(corrected_statistic / 2 * (195 / 197) ** 2, 2, 195), rel=1e-6, abs=0
    )
    fit.save(tmp_path / "model.json")
    assert compute_wald_test(ar.load(tmp_path / "model.json"), hypothesis) == (statistic, p_value)
