"""Information criteria, likelihood-ratio tests and the detection of nested models."""

import math

import jax.numpy as jnp
import pytest
from scipy.stats import chi2

import atrisk as ar


def fit_regression(data, terms="age + sex", **options):
    return ar.fit(f"Surv(time, event) ~ {terms}", data, **options)


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_lrtest_against_null_model_matches_glance(lung, dist):
    full_fit = fit_regression(lung, "poly(age, 2) + sex", dist=dist)
    null_fit = fit_regression(lung, "1", dist=dist)
    ratio_test = ar.lrtest(full_fit, null_fit)
    row = full_fit.glance().iloc[0]
    assert (ratio_test.statistic, ratio_test.df) == (
        pytest.approx(2 * (full_fit.loglik - null_fit.loglik)),
        3,
    )
    assert ratio_test.p_value == pytest.approx(chi2.sf(ratio_test.statistic, 3))
    assert (row.statistic, row["p.value"]) == pytest.approx(
        (ratio_test.statistic, ratio_test.p_value)
    )
    assert (
        pytest.approx(row.df * math.log(164 if dist == "cox" else 227) - 2 * row.logLik) == row.BIC
    )
    assert ar.lrtest(fit_regression(lung, "age", dist=dist), full_fit).df == 2


def test_compare_orders_distributions_by_aic(lung):
    fits = {
        dist: fit_regression(lung, dist=dist) for dist in ("exponential", "weibull", "lognormal")
    }
    table = ar.compare(fits)
    assert list(table.model) == ["weibull", "exponential", "lognormal"]
    assert table.delta_AIC.iloc[1] == pytest.approx(fits["exponential"].aic - fits["weibull"].aic)
    assert ar.lrtest(fits["exponential"], fit_regression(lung, scale="ph")).df == 1


def test_cure_fraction_uses_boundary_null_distribution(eyes):
    ratio_test = ar.lrtest(fit_regression(eyes, "1"), fit_regression(eyes, "1", cure=True))
    assert ratio_test.p_value == pytest.approx(chi2.sf(ratio_test.statistic, 1) / 2)


@pytest.mark.parametrize(
    ("fit_other", "message"),
    [
        (lambda data: fit_regression(data[1:], "age"), "different records"),
        (lambda data: fit_regression(data, "age", dist="cox"), "not comparable with a parametric"),
        (lambda data: fit_regression(data, "ecog"), "not a special case"),
        (lambda data: fit_regression(data, "age", dist="lognormal"), "not a special case"),
        (lambda data: fit_regression(data, "age + offset(ecog / 9)"), "not a special case"),
        (lambda data: fit_regression(data, "age", robust=True), "robust"),
    ],
)
def test_lrtest_rejects_incomparable_or_non_nested_fits(lung, fit_other, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.lrtest(fit_regression(lung), fit_other(lung))


def test_nesting_depends_on_margin_class_not_its_name(lung):
    class Exponential(ar.margins.Margin):
        """A log-logistic distribution of shape 1, with the name of a built-in margin."""

        scale: float = ar.margins.positive()

        def log_survival(self, t):
            return -jnp.log1p(t / self.scale)

    weibull_fit = fit_regression(lung)
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(fit_regression(lung, dist=Exponential), weibull_fit)
    assert ar.lrtest(fit_regression(lung, dist=ar.margins.Exponential), weibull_fit).df == 1


def test_distributions_nest_with_terms_on_a_shared_parameter(lung, eyes):
    reduced_fit, full_fit = (
        fit_regression(lung, dist=dist, ancillary={"sigma": "sex"})
        for dist in ("lognormal", "gengamma")
    )
    assert ar.lrtest(reduced_fit, full_fit).df == 1
    reduced_fit, full_fit = (
        fit_regression(eyes, "1", dist=dist, cure="treated") for dist in ("exponential", "weibull")
    )
    assert ar.lrtest(reduced_fit, full_fit).df == 1


@pytest.mark.parametrize(
    ("dist", "reduced_name", "full_names"),
    [("piecewise", "piece2", ["piece3", "piece4"]), ("spline", "gamma2", ["gamma3"])],
)
def test_ancillary_terms_are_matched_by_knot_position(lung, dist, reduced_name, full_names):
    def fit_with_knots(knots, names):
        return fit_regression(
            lung, "sex", dist=dist, knots=knots, ancillary=dict.fromkeys(names, "sex")
        )

    reduced_fit = fit_with_knots([300], [reduced_name])
    assert ar.lrtest(reduced_fit, fit_with_knots([150, 300, 500], full_names)).df == 1 + len(
        full_names
    )
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(reduced_fit, fit_with_knots([150, 300, 500], [reduced_name]))


@pytest.mark.parametrize(
    "dependence_options", [{"frailty": "gamma"}, {"copula": "clayton"}], ids=str
)
def test_nesting_requires_identical_clusters(eyes, dependence_options):
    full_fit = fit_regression(eyes, "treated", cluster="id", **dependence_options)
    assert (
        ar.lrtest(
            fit_regression(eyes.assign(id=-eyes.id), "1", cluster="id", **dependence_options),
            full_fit,
        ).df
        == 1
    )
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(
            fit_regression(eyes.assign(id=eyes.id // 30), "1", cluster="id", **dependence_options),
            full_fit,
        )


def test_discrete_frailties_nest_only_with_identical_support(eyes):
    def fit_discrete_frailty(terms, points):
        return fit_regression(eyes, f"{terms} + (1 | id)", frailty="discrete", points=points)

    full_fit = fit_discrete_frailty("treated", [1, 6])
    assert ar.lrtest(fit_discrete_frailty("1", [1, 6]), full_fit).df == 1
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(fit_discrete_frailty("1", [1, 4]), full_fit)


def test_lognormal_frailty_nests_in_gaussian_effect_on_log_hazard(eyes):
    reduced_fit = fit_regression(eyes, "1 + (1 | id)", scale="ph", frailty="lognormal")
    assert ar.lrtest(reduced_fit, fit_regression(eyes, "treated + (1 | id)", scale="ph")).df == 1
