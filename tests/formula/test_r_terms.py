"""Terms that users bring from R: interactions with strata, splines and coded factors."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.formula.term_structure import list_model_terms

INDEX = np.arange(120)
DATA = pd.DataFrame(
    {
        "time": 1.0 + INDEX * 37 % 120,
        "event": 1 * (INDEX % 4 != 3),
        "arm": 1 * (INDEX % 5 < 2),
        "x": INDEX * 13 % 17,
        "site": np.array(["a", "b]:x", "c"])[INDEX % 3],
    }
)


def fit_cox(terms, data=DATA):
    return ar.fit(f"Surv(time, event) ~ {terms}", data, dist="cox")


def test_interaction_with_strata_matches_coxph():
    coefficients = fit_cox("x:strata(arm)").coef
    assert coefficients.tolist() == pytest.approx([-0.00841444, 0.00664176], abs=1e-6)


@pytest.mark.parametrize(
    "terms", ["site:strata(arm)", "site * strata(arm)", "site:strata(arm) + strata(arm)"]
)
def test_factor_by_strata_equals_separate_fits(terms):
    separate_fits = [fit_cox("site", rows) for _, rows in DATA.groupby("arm")]
    fit = fit_cox(terms)
    assert len(fit.coef) == 4
    assert fit.loglik == pytest.approx(sum(stratum_fit.loglik for stratum_fit in separate_fits))


@pytest.mark.parametrize(
    ("terms", "equivalent_terms"),
    [
        ("x:strata(arm, site)", "x:interaction(arm, site) + strata(arm, site)"),
        ("interaction(arm, site)", "factor(arm) * site"),
        ("rcs(x, c(2, 8, 14))", "splines::ns(x, knots=8, Boundary.knots=c(2, 14))"),
        ("rcs(x, 3)", "rcs(x, quantile(x, c(0.1, 0.5, 0.9)))"),
        ("as.numeric(x > 8) + ceiling(x / 3)", "I(x > 8) + as.integer((x + 2) / 3)"),
        ('factor(arm, levels=c(1, 0), labels=c("new", "old"))', "arm"),
    ],
)
def test_equivalent_terms_predict_equally_after_loading(terms, equivalent_terms, tmp_path):
    fit_cox(terms).save(tmp_path / "model.json", exact=True)
    new_rows = DATA.iloc[[4]].assign(x=25)  # outside the training range
    predictions = ar.load(tmp_path / "model.json").predict(new_rows, times=30)
    expected = fit_cox(equivalent_terms).predict(new_rows, times=30)
    pd.testing.assert_frame_equal(predictions, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("terms", "column_counts"),
    [
        ("site * ns(x, 2) + arm", {"site": 2, "ns(x, 2)": 2, "arm": 1, "site:ns(x, 2)": 4}),
        ("x:site + site:factor(arm)", {"x:site": 3, "site:factor(arm)": 5}),
        ("x * strata(site)", {"x": 1, "x:strata(site)": 2}),
        ("C(site, contr.sum) + poly(x, 2)", {"C(site, contr.sum)": 2, "poly(x, 2)": 2}),
        ("1", {}),
    ],
)
def test_columns_are_assigned_to_terms(terms, column_counts):
    encoder = fit_cox(terms).get_dataset().covariate_reader.encoders["linear"]
    assert {term.name: len(term.labels) for term in list_model_terms(encoder)} == column_counts


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("rcs(x, 2)", "from 3 to 7 knots"),
        ("rcs(arm, 4)", "must differ"),
        ("pspline(x):arm", "natural spline"),
        ("as.numeric(site)", "not a number"),
        ('factor(arm, labels=c("a", "b"))', "needs levels="),
    ],
)
def test_invalid_terms_raise(terms, message):
    with pytest.raises(ar.ModelError, match=message):
        fit_cox(terms)


def test_ancillary_terms_reject_strata():
    with pytest.raises(ar.ModelError, match="main formula"):
        ar.fit("Surv(time, event) ~ 1", DATA, ancillary="~ x:strata(arm)")
