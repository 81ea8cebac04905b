"""The Fine-Gray model against R, a direct computation and finite differences."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.nonparametric_curves import simulate_clustered_rows
from tests.support.reference import REFERENCE_DIRECTORY, list_model_cases, read_case_data

MGUS = pd.read_csv(REFERENCE_DIRECTORY / "models/data/mgus2.csv")
MGUS_FORMULA = 'Surv(time, cause != "censored") ~ age + sex'
PROFILE = {"age": 70, "sex": "male"}


def fit_fine_gray(formula, data, **options):
    return ar.competing(formula, data, cause="cause", model="fine_gray", **options)


@pytest.mark.filterwarnings("ignore::atrisk.EmptyRiskSetWarning")
@pytest.mark.parametrize(
    "case", list_model_cases("fine_gray") + list_model_cases("fine_gray_delayed_entry")
)
def test_matches_r(case):
    model, expected = case["model"], case["expected"]
    formula = f'Surv({model["time"]}, cause != "censored") ~ {model["covariates"]}'
    data = read_case_data(case)
    result = fit_fine_gray(formula, data, entry=model.get("entry"))
    fit = result.fits[model["cause"]]
    assert fit.loglik == pytest.approx(expected["log_pseudo_likelihood"], abs=1e-6)
    assert fit.coef.to_dict() == pytest.approx(expected["coefficients"], rel=1e-6)
    assert fit.se.to_dict() == pytest.approx(expected["se"], rel=1e-6)
    if "naive_se" in expected:
        naive_fit = fit_fine_gray(formula, data, entry=model["entry"], robust=False)
        assert naive_fit.se[model["cause"]].to_dict() == pytest.approx(expected["naive_se"])
    else:
        risks = result.predict(model["profile"], times=model["times"]).set_index("cause")
        np.testing.assert_allclose(
            risks.loc[model["cause"], "estimate"], expected["cumulative_incidence"], rtol=1e-6
        )


def test_censoring_groups_match_cengroup():
    fit = fit_fine_gray(MGUS_FORMULA, MGUS, censoring_groups="~ sex").fits["pcm"]
    np.testing.assert_allclose(fit.coef, [-0.017326668088, -0.235154341221], rtol=1e-6)
    np.testing.assert_allclose(fit.se, [0.005722108227, 0.184904208973], rtol=2e-3)


def test_without_censoring_equals_cox_model_that_retains_competing_events():
    data = MGUS.query('cause != "censored"')
    terms = "age + offset(age / 100) + strata(sex)"
    fit = fit_fine_gray(f"Surv(time, time > 0) ~ {terms}", data, censoring_groups="~ I(age > 70)")
    extended_data = data.assign(time=data.time.where(data.cause == "pcm", 1000))
    expected = ar.fit(
        f'Surv(time, cause == "pcm") ~ {terms}',
        extended_data,
        dist="cox",
        ties="breslow",
        robust=True,
    )
    pd.testing.assert_frame_equal(fit.fits["pcm"].tidy(), expected.tidy())
    times = np.arange(10, 250, 10)
    risks = fit.fits["pcm"].predict(PROFILE, "risk", times=times)
    expected_risks = expected.predict(PROFILE, "risk", times=times)
    np.testing.assert_allclose(risks["estimate"], expected_risks["estimate"])
    np.testing.assert_allclose(risks["std.error"], expected_risks["std.error"], rtol=0.02)


def test_null_model_has_aalen_johansen_increments():
    # The weighted hazard increments h satisfy 1 - F = prod(1 - h) exactly (Geskus 2011).
    data = simulate_clustered_rows(200)
    options = {"entry": "entry", "weights": "weight"}
    baseline = fit_fine_gray("Surv(time, event) ~ 1", data, **options).fits["a"].baseline
    curve = ar.curve("Surv(time, event) ~ 1", data, cause="cause", **options)
    expected = curve.predict(times=baseline["time"]).query('cause == "a"')["estimate"]
    np.testing.assert_allclose(1 - np.cumprod(1 - np.diff(baseline.cumhaz, prepend=0)), expected)


def test_errors_with_estimated_weights_match_finite_differences():
    data = simulate_clustered_rows(300)

    def compute_estimates(weights):
        fit = fit_fine_gray(
            "Surv(time, event) ~ arm + strata(site)",
            data.assign(weight=weights),
            entry="entry",
            weights="weight",
            cluster="id",
            censoring_groups="~ arm",
            variance="estimated_weights",
        ).fits["a"]
        risk = fit.predict({"arm": 1, "site": 1}, "risk", times=0.25)
        return pd.concat([fit.tidy(), risk])[["estimate", "std.error"]].to_numpy().T

    estimates, standard_errors = compute_estimates(data.weight)
    influences = [
        compute_estimates(data.weight * (1 + 1e-4 * (data.id == label)))[0] - estimates
        for label in data.id.unique()
    ]
    np.testing.assert_allclose(
        standard_errors, np.linalg.norm(influences, axis=0) / 1e-4, rtol=1e-3
    )


def test_competing_event_before_empty_risk_set_is_not_retained():
    data = MGUS.assign(entry=0.5)
    early_row = data.head(1).assign(entry=0.1, time=0.2, cause="death")
    with pytest.warns(ar.EmptyRiskSetWarning):
        fit = fit_fine_gray(MGUS_FORMULA, pd.concat([early_row, data]), entry="entry")
    pd.testing.assert_frame_equal(fit.coef, fit_fine_gray(MGUS_FORMULA, data, entry="entry").coef)


def test_saved_model_keeps_standardised_contrasts(tmp_path):
    fit = fit_fine_gray(MGUS_FORMULA, MGUS)
    fit.save(tmp_path / "model.json")
    options = {"times": [60, 120], "at": {"sex": ["female", "male"]}, "contrast": "difference"}
    loaded_contrasts = ar.load(tmp_path / "model.json").standardise(MGUS, **options)
    pd.testing.assert_frame_equal(loaded_contrasts, fit.standardise(MGUS, **options), rtol=0.03)


def test_level_without_events_of_one_cause_has_infinite_estimate():
    data = MGUS.assign(rare=(MGUS.cause != "pcm") & (MGUS.index % 20 == 0))
    coefficients = fit_fine_gray(f"{MGUS_FORMULA} + rare", data).coef
    assert coefficients["pcm"].iloc[-1] == -np.inf
    assert np.isfinite(coefficients.to_numpy()).sum() == 5


def test_checks_and_effect_methods_apply_to_subdistribution():
    result = fit_fine_gray(MGUS_FORMULA, MGUS)
    fit = result.fits["pcm"]
    assert ("pcm", "proportional hazards") in result.check().flagged  # the effect of age declines
    assert fit.residuals("schoenfeld").sum().tolist() == pytest.approx([0, 0], abs=1e-5)
    np.testing.assert_allclose(np.linalg.norm(fit.residuals("dfbeta"), axis=0), fit.se)
    np.testing.assert_allclose(fit.anova()["p.value"], fit.tidy()["p.value"])
    quantities = fit.contrast({"sex": "male"}, {"sex": "female"}, times=120)["quantity"]
    assert set(quantities) == {"subdistribution hazard ratio", "risk difference", "risk ratio"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dist": "weibull"}, "nonparametric baseline"),
        ({"ties": "efron"}, 'only ties="breslow"'),
        ({"frailty": "gamma", "cluster": "age"}, 'Use cluster="id"'),
        ({"variance": "known_weights", "robust": False}, "omit robust=False"),
        ({"censoring_groups": "~ age"}, "the limit is 50"),
    ],
)
def test_unsupported_options_raise(options, message):
    with pytest.raises(ar.AtriskError, match=message):
        fit_fine_gray(MGUS_FORMULA, MGUS, **options)


def test_undefined_predictions_raise():
    result = fit_fine_gray(MGUS_FORMULA, MGUS)
    with pytest.raises(ar.ModelError, match="given= needs"):
        result.predict(PROFILE, times=60, given=12)
    fit = result.fits["pcm"]
    for call in (lambda: fit.predict(PROFILE, times=60), lambda: fit.simulate(PROFILE)):
        with pytest.raises(ar.ModelError, match="does not determine survival"):
            call()


def test_censoring_that_depends_on_terms_is_flagged_until_grouped():
    follow_up = np.where(MGUS.sex == "male", 20 + MGUS.index % 80, 500)
    data = MGUS.assign(
        time=np.minimum(MGUS.time, follow_up),
        cause=MGUS.cause.where(MGUS.time <= follow_up, "censored"),
    )
    formula = 'Surv(time, cause != "censored") ~ sex'
    assert ("pcm", "censoring weights") in fit_fine_gray(formula, data).check().flagged
    grouped_check = fit_fine_gray(formula, data, censoring_groups="~ sex").check()
    assert "censoring weights" not in set(grouped_check.table["check"])


def test_partitioned_data_raises(tmp_path):
    with pytest.raises(ar.ModelError, match="Competing risks need the rows in memory"):
        ar.competing(MGUS_FORMULA, tmp_path / "*.parquet", cause="cause")
