"""Firth's penalised partial likelihood."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.models.cox.firth import FirthLikelihood
from atrisk.models.cox.partial_likelihood import PartialLikelihood
from tests.support.reference import list_model_cases, read_case_data, read_reference_dataset

FORMULA = "Surv(time, event) ~ karno + celltype"


@pytest.fixture(scope="module")
def veteran():
    return read_reference_dataset("veteran")


@pytest.mark.parametrize("case", list_model_cases("firth_cox"), ids=lambda case: case["name"])
def test_matches_coxphf(case):
    model, expected = case["model"], case["expected"]
    fit = ar.fit(model["formula"], read_case_data(case), dist="cox", ties=model["ties"], firth=True)
    table = fit.tidy().set_index("term")
    keys_by_column = {
        "estimate": "coefficients",
        "std.error": "se",
        "conf.low": "profile_lower",
        "conf.high": "profile_upper",
        "p.value": "p_value",
    }
    for column, key in keys_by_column.items():
        assert table[column].to_dict() == pytest.approx(expected[key], rel=2e-5)
    assert fit.test_terms().statistic == pytest.approx(expected["penalized_likelihood_ratio"])


def test_single_event_by_hand():
    # One of 2 exposed rows has the event, with 3 unexposed at risk. With p = 2r / (2r + 3), the
    # penalised log-likelihood is 1.5 log(p) + 0.5 log(1 - p), so p = 3/4 and r = 9/2.
    data = {"time": [1, 2, 2, 2, 2], "event": [1, 0, 0, 0, 0], "x": [1, 1, 0, 0, 0]}
    fit = ar.fit("Surv(time, event) ~ x", data, dist="cox", firth=True)
    assert fit.coef["x"] == pytest.approx(np.log(4.5))
    assert fit.se["x"] == pytest.approx((3 / 16) ** -0.5)
    assert fit.loglik == pytest.approx(np.log(3 / 8))
    assert fit.contributions()["loglik"].sum() == pytest.approx(fit.loglik)


@pytest.mark.parametrize("ties", ["Efron", "Breslow"])
def test_gradient_matches_differences_with_ties_entry_strata_and_weights(ties):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 2)), columns=["x", "z"]).assign(
        time=rng.integers(3, 10, 60),
        entry=rng.integers(0, 3, 60),
        event=rng.integers(0, 2, 60),
        group=rng.integers(0, 2, 60),
        count=rng.integers(1, 4, 60),
    )
    formula = "Surv(time, event) ~ x + z + strata(group)"
    dataset = ar.fit(formula, data, dist="cox", entry="entry", weights="count").get_dataset()
    likelihood = PartialLikelihood(dataset, data[["x", "z"]].to_numpy().T, ties)

    def compute_penalised_loglik(coefficients):
        loglik, _, hessian = likelihood(coefficients)
        return loglik + np.linalg.slogdet(-hessian)[1] / 2

    point = np.array([0.4, -0.7])
    value, gradient, _ = FirthLikelihood(likelihood)(point)
    differences = [
        (compute_penalised_loglik(point + step) - compute_penalised_loglik(point - step)) / 2e-5
        for step in 1e-5 * np.eye(2)
    ]
    assert value == pytest.approx(compute_penalised_loglik(point))
    assert gradient == pytest.approx(differences, abs=1e-6)


def test_frequency_weights_equal_repeated_rows(veteran):
    data = veteran.assign(count=1 + veteran.index % 2)
    weighted_fit = ar.fit(FORMULA, data, dist="cox", firth=True, weights="count")
    repeated_fit = ar.fit(
        FORMULA, data.loc[data.index.repeat(data["count"])], dist="cox", firth=True
    )
    pd.testing.assert_frame_equal(weighted_fit.tidy(), repeated_fit.tidy())


def test_separation_by_event_order_has_finite_estimate(veteran):
    data = veteran.assign(early=veteran.time < 30)
    with pytest.raises(ar.ConvergenceError, match=r"'early'.*separation.*firth=True"):
        ar.fit("Surv(time, event) ~ age + early", data, dist="cox")
    fit = ar.fit("Surv(time, event) ~ age + early", data, dist="cox", firth=True)
    lower, upper = fit.confint().loc["early"]
    assert 0 < lower < fit.coef["early"] < upper < 15
    assert upper - fit.coef["early"] > 1.5 * (fit.coef["early"] - lower)
    wald_interval = fit.confint(method="wald").loc["early"]
    assert wald_interval.mean() == pytest.approx(fit.coef["early"])
    assert fit.anova(test="lr").loc["early", "statistic"] == pytest.approx(
        fit.tidy()["statistic"][1] ** 2
    )


def test_saved_fit_keeps_profile_intervals(veteran, tmp_path):
    fit = ar.fit(FORMULA, veteran, dist="cox", firth=True)
    fit.save(tmp_path / "model.json")
    loaded_fit = ar.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded_fit.tidy(), fit.tidy())
    with pytest.raises(ar.ModelError, match=r"only at level=0\.95"):
        loaded_fit.confint(0.9)


@pytest.mark.parametrize(
    ("terms", "options", "message_pattern"),
    [
        ("age", {"dist": "weibull"}, 'firth=True.*dist="cox"'),
        ("age", {"cluster": "karno"}, "independent rows"),
        ("age", {"weights": "age", "weight_type": "sampling"}, "sampling weights"),
        ("age", {"ties": "exact"}, 'requires ties="efron"'),
        ("age", {"time_varying": {"age": "log(t)"}}, "does not support firth"),
        ("age + (1 | karno)", {}, "does not support firth"),
        ("age + celltype + strata(celltype)", {}, "do not identify"),
    ],
)
def test_unsupported_combinations_raise(veteran, terms, options, message_pattern):
    with pytest.raises(ar.AtriskError, match=message_pattern):
        ar.fit(f"Surv(time, event) ~ {terms}", veteran, **{"dist": "cox", "firth": True} | options)


def test_lrtest_rejects_penalised_fits(veteran):
    formulas = "Surv(time, event) ~ 1", FORMULA
    fits = [ar.fit(formula, veteran, dist="cox", firth=True) for formula in formulas]
    with pytest.raises(ar.ModelError, match="different penalties"):
        ar.lrtest(*fits)


@pytest.mark.parametrize("seed", range(8))
def test_converges_with_about_one_event_per_coefficient(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.exponential(size=(20, 4)), columns=["time", "a", "b", "c"])
    data = data.assign(event=data.time.rank() % 5 == 1, c=1 * (data.c > 1))
    table = ar.fit("Surv(time, event) ~ a + b + c", data, dist="cox", firth=True).tidy()
    assert (table["conf.low"] < table["estimate"]).all()
    assert (table["estimate"] < table["conf.high"]).all()
    assert np.isfinite(table[["conf.low", "conf.high"]]).all(axis=None)
