"""The threshold and mixture Weibull families, and mean life, against SciPy and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import atrisk as ar

FORMULA = "Surv(time, event) ~ 1"


def build_data(times, end_time=np.inf):
    return pd.DataFrame({"time": np.minimum(times, end_time), "event": times < end_time})


def test_threshold_fit_matches_scipy(tmp_path):
    times = 100 + 50 * np.random.default_rng(1).weibull(2.5, 60)
    fit = ar.fit(FORMULA, build_data(times), dist="threshold_weibull")
    shape, threshold, scale = stats.weibull_min.fit(times, 2.5, loc=100, scale=50)
    np.testing.assert_allclose(fit.estimates, [np.log(scale), shape, threshold], rtol=1e-4)
    expected = stats.weibull_min(shape, threshold, scale)
    assert fit.loglik == pytest.approx(expected.logpdf(times).sum(), abs=1e-6)
    fit.save(tmp_path / "model.json")
    fit = ar.load(tmp_path / "model.json")
    assert fit.predict(kind="mean").estimate[0] == pytest.approx(expected.mean(), rel=1e-5)
    quantile = fit.predict(kind="quantile", p=0.01).estimate[0]
    assert quantile == pytest.approx(expected.ppf(0.01), rel=1e-5)
    hazards = fit.predict(kind="hazard", times=[50, 120])
    np.testing.assert_allclose(hazards.estimate, [0, expected.pdf(120) / expected.sf(120)], 1e-4)
    assert hazards["conf.high"].isna().tolist() == [True, False]


def test_unbounded_threshold_likelihood_raises_unless_the_threshold_is_fixed():
    times = 100 + 50 * np.random.default_rng(2).weibull(0.7, 60)
    with pytest.raises(ar.ConvergenceError, match="likelihood is unbounded"):
        ar.fit(FORMULA, build_data(times), dist="threshold_weibull")
    fit = ar.fit(FORMULA, build_data(times), dist="threshold_weibull", fixed={"threshold": 100})
    shifted_fit = ar.fit(FORMULA, build_data(times - 100))
    np.testing.assert_allclose(fit.baseline[:2], shifted_fit.baseline, rtol=1e-5)


def test_mixture_fit_matches_direct_maximisation(tmp_path):
    rng = np.random.default_rng(3)
    times = np.where(rng.random(300) < 0.2, 20 * rng.weibull(1, 300), 300 * rng.weibull(4, 300))
    data = build_data(times, 320)

    @np.errstate(divide="ignore")
    def compute_negative_loglik(parameters):
        log_scale, shape, second_shape, scale_ratio, proportion = parameters
        scales = np.exp(log_scale) * np.array([1, scale_ratio])
        components = stats.weibull_min([shape, second_shape], scale=scales)
        column = data.time.to_numpy()[:, None]
        terms = np.where(column < 320, components.pdf(column), components.sf(column))
        return -np.log(terms @ [proportion, 1 - proportion]).sum()

    optimum = optimize.minimize(
        compute_negative_loglik,
        [3, 1, 4, 15, 0.2],
        method="SLSQP",
        tol=1e-10,
        bounds=[(1, 5), (0.2, 9), (0.2, 9), (1, 50), (0.05, 0.9)],
    )
    fit = ar.fit(FORMULA, data, dist="mixture_weibull")
    assert fit.loglik == pytest.approx(-optimum.fun, abs=1e-6)
    np.testing.assert_allclose(fit.estimates, optimum.x, rtol=1e-3)
    fit.save(tmp_path / "model.json")
    assert str(ar.load(tmp_path / "model.json")) == str(fit)
    with pytest.raises(ar.ModelError, match="not a special case"):
        ar.lrtest(ar.fit(FORMULA, data), fit)


@pytest.mark.slow
def test_mixture_puts_no_spike_on_tied_times():
    with pytest.raises(ar.ConvergenceError, match="do not determine two Weibull components"):
        ar.fit(FORMULA, build_data(np.array([5, 5, 5, 20, 26, 31, 40.0])), dist="mixture_weibull")


@pytest.mark.parametrize("dist", ["threshold_weibull", "mixture_weibull"])
def test_dependence_is_rejected(dist):
    eyes = ar.datasets.load("retinopathy")
    with pytest.raises(ar.ModelError, match="does not support a copula, a random effect"):
        ar.fit("Surv(time, event) ~ (1 | id)", eyes, dist=dist)


def test_exponential_mean_life_is_memoryless():
    data = build_data(np.array([1.0, 2, 4, 9]), 8)  # 3 failures in 15 units of time
    fit = ar.fit(FORMULA, data, dist="exponential")
    for given in (0, 7):
        prediction = fit.predict(kind="mean", given=given).iloc[0]
        assert prediction[["estimate", "std.error"]].tolist() == pytest.approx([5, 5 / 3**0.5])


@pytest.mark.parametrize(
    ("dist", "fixed", "expected"),
    [
        ("weibull", {"shape": 0.2}, special.gamma(6)),
        ("weibull", {"shape": 40}, special.gamma(1.025)),
        ("loglogistic", {"sigma": 0.9}, 0.9 * np.pi / np.sin(0.9 * np.pi)),
        ("loglogistic", {"sigma": 1}, np.inf),
        ("gompertz", {"shape": 1}, np.e * special.exp1(1)),
        ("gompertz", {"shape": -0.5}, np.inf),
    ],
)
def test_mean_life_matches_closed_form(dist, fixed, expected):
    data = build_data(np.array([0.9, 1.0, 1.05]))
    fit = ar.fit(FORMULA, data, dist=dist, fixed={"Intercept": 0, **fixed})
    assert fit.predict(kind="mean").estimate[0] == pytest.approx(expected, rel=1e-7)


def test_mean_life_of_a_level_without_events_is_infinite():
    data = {"time": [1, 2, 3, 4], "event": [1, 1, 0, 0], "group": ["a", "a", "b", "b"]}
    fit = ar.fit("Surv(time, event) ~ group", data, dist="exponential")
    means = fit.predict({"group": ["a", "b"]}, "mean").estimate
    np.testing.assert_allclose(means, [1.5, np.inf], rtol=1e-6)
