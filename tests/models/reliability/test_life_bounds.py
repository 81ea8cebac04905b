"""`reliability`, against exact bounds, R's survreg and a direct profile likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import atrisk as ar
from tests.support.command_line import run_json_command

FORMULA = "Surv(time, event) ~ 1"
MOTOR_FORMULA = "Surv(hours, failed) ~ arrhenius(celsius)"
MOTORS = ar.datasets.load("motors")
BOUND_COLUMNS = ["conf.low", "conf.high"]


def test_arrhenius_fit_matches_survreg():
    # survreg(Surv(time, status) ~ I(11604.518 / (temp + 273.15)), imotor, dist = "lognormal")
    result = ar.reliability(
        MOTOR_FORMULA, MOTORS, dist="lognormal", at={"celsius": 130}, method="wald"
    )
    expected_estimates = [-13.8575035140, 0.8552581468, 0.5967874853]
    np.testing.assert_allclose(result.fit.estimates, expected_estimates, rtol=1e-6)
    np.testing.assert_allclose(result.table.estimate[:2], [21937.65865, 47135.13408], rtol=1e-6)
    prediction = result.fit.predict({"celsius": 130}, "quantile", p=[0.1, 0.5])
    np.testing.assert_allclose(result.table[BOUND_COLUMNS][:2], prediction[BOUND_COLUMNS])


def test_adjusted_bounds_are_nearly_exact_for_a_failure_censored_exponential():
    # With 5 failures, twice the total time over the mean is chi-squared with 10 df.
    data = pd.DataFrame(
        {"time": [3, 8, 11, 20, 26, 26], "event": [1] * 5 + [0], "n": [1] * 5 + [9]}
    )
    result = ar.reliability(FORMULA, data, dist="exponential", weights="n", p=None, times=10)
    mean_bounds = 2 * (data.time @ data.n) / stats.chi2.ppf([0.975, 0.025], 10)
    expected = [mean_bounds, np.exp(-10 / mean_bounds)]
    np.testing.assert_allclose(result.table[BOUND_COLUMNS], expected, rtol=2e-3)


@pytest.mark.slow
def test_adjusted_bounds_are_nearly_the_normal_tolerance_bounds():
    log_times = np.random.default_rng(0).normal(size=8)
    data = {"time": np.exp(log_times), "event": np.ones(8)}
    bounds = ar.reliability(FORMULA, data, dist="lognormal", p=0.1).table[BOUND_COLUMNS].iloc[0]
    pivots = (log_times.mean() - np.log(bounds)) / log_times.std(ddof=1) * 8**0.5
    probabilities = stats.nct.cdf(pivots, 7, stats.norm.ppf(0.9) * 8**0.5)
    np.testing.assert_allclose(probabilities, [0.975, 0.025], atol=0.004)


def test_profile_bounds_match_a_direct_profile_with_intervals_entry_and_weights():
    data = pd.DataFrame(
        {
            "lower": [1, 2, 4, 5, 7, 8],
            "upper": [3, 4, 6, 7, 9, np.inf],
            "entry": [0, 1, 0, 2, 3, 1],
            "n": [1, 2, 3, 2, 1, 4],
        }
    )
    options = {"entry": "entry", "weights": "n", "p": 0.1, "method": "profile"}
    result = ar.reliability("Interval(lower, upper) ~ 1", data, **options)

    def compute_negative_loglik(shape, b10):
        lower, upper, entry = -np.log(0.9) * (data.to_numpy().T[:3] / b10) ** shape
        return -data.n @ (np.log(-np.expm1(lower - upper)) - lower + entry)

    b10_bounds = result.table[BOUND_COLUMNS].iloc[0]
    for bound in b10_bounds:
        optimum = optimize.minimize_scalar(compute_negative_loglik, bounds=(0.2, 6), args=(bound,))
        assert 2 * (result.fit.loglik + optimum.fun) == pytest.approx(3.84146, abs=1e-3)
    # The bounds are equivariant: at the lower bound on B10, the lower bound on reliability is 0.9.
    options |= {"times": b10_bounds.iloc[0], "bound": "lower", "level": 0.975}
    table = ar.reliability("Interval(lower, upper) ~ 1", data, **options).table
    assert table[BOUND_COLUMNS].iloc[-1].tolist() == pytest.approx([0.9, 1], abs=1e-5)
    assert table["conf.high"][0] == np.inf


def test_no_failures_give_the_success_run_bound(tmp_path):
    # 22 survivors of 1,000 hours show a reliability of 0.1 ** (1 / 22) with 90% confidence.
    data = {"time": [1000], "event": [0], "n": [22]}
    result = ar.reliability(FORMULA, data, weights="n", fixed={"shape": 2}, times=1000, level=0.9)
    scale = 1000 * (22 / np.log(10)) ** 0.5
    distribution = stats.weibull_min(2, scale=scale)
    expected = [*distribution.ppf([0.1, 0.5]), distribution.mean(), 0.1 ** (1 / 22)]
    np.testing.assert_allclose(result.table["conf.low"], expected)
    assert result.fit is None
    assert result.table.estimate.isna().all()
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "90% lower Weibayes bounds" in page
    assert "could not be drawn" not in page


def test_no_failures_with_entry_and_known_acceleration():
    # Stress 1 doubles the rate, so the exposure at stress 0 is (10 - 4) + 2 * 5.
    data = {"time": [10, 5], "event": [0, 0], "entry": [4, 0], "stress": [0, 1]}
    result = ar.reliability(
        "Surv(time, event) ~ stress",
        data,
        dist="exponential",
        entry="entry",
        fixed={"stress": -np.log(2)},
        p=None,
    )
    np.testing.assert_allclose(result.table["conf.low"], np.array([16, 8]) / np.log(20))


def test_command_takes_fixed_values_and_conditions(tmp_path):
    MOTORS[:10].to_csv(tmp_path / "motors.csv", index=False)
    arguments = ["--fixed", "shape=3; arrhenius(celsius)=0.8", "--at", "celsius=110,130"]
    output = run_json_command("reliability", tmp_path / "motors.csv", MOTOR_FORMULA, *arguments)
    fixed = {"shape": 3, "arrhenius(celsius)": 0.8}
    result = ar.reliability(MOTOR_FORMULA, MOTORS[:10], fixed=fixed, at={"celsius": [110, 130]})
    assert output == result.to_dict()


@pytest.mark.parametrize(
    ("row_count", "options", "message"),
    [
        (10, {}, "fixed= must give exactly these values: 'shape'"),
        (10, {"dist": "lognormal"}, "With no failures, a bound needs"),
        (10, {"bound": "upper"}, "only an exact lower bound"),
        (40, {"dist": "cox"}, "needs a parametric family"),
        (40, {"dist": "fine_gray"}, "needs a parametric family"),
        (40, {"robust": True, "method": "profile"}, "assume independent units"),
        (40, {"at": {"celcius": 1}}, "no 'celcius'"),
        (40, {"at": {}}, r"lacks \['celsius'\]"),
        (40, {"at": {"celsius": range(999)}}, "defines 999 settings"),
        (40, {"times": 0}, "times must be above 0"),
    ],
)
def test_invalid_options_are_rejected(row_count, options, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.reliability(MOTOR_FORMULA, MOTORS[:row_count], **options)
