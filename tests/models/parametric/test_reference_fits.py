"""Agreement with reference programs and with closed-form estimates."""

import math

import pytest

import atrisk as ar
from tests.support.reference import (
    R_SURVIVAL_RESULTS,
    REFERENCE_DIRECTORY,
    REFERENCE_FITS,
    assert_fit_matches,
    read_reference_dataset,
)


@pytest.mark.parametrize(
    "name",
    [name for name, reference_fit in REFERENCE_FITS.items() if "dist" in reference_fit["options"]],
)
def test_reference_fits(name):
    reference_fit = REFERENCE_FITS[name]
    # coxme integrates a lognormal frailty by Laplace's approximation.
    options = reference_fit["options"] | (
        {"approximation": "laplace"} if "cox_frailty_lognormal" in name else {}
    )
    fit = ar.fit(reference_fit["formula"], REFERENCE_DIRECTORY / reference_fit["data"], **options)
    expected = reference_fit["extra"]
    assert list(fit.coef.index) == list(reference_fit["coef"])
    assert fit.n_params == reference_fit["n_params"]
    assert_fit_matches(
        fit,
        reference_fit["loglik"],
        [*reference_fit["coef"].values()],
        [*reference_fit["se"].values()],
    )
    if "baseline" in expected:
        baseline = fit.baseline["estimate"].rename({"Intercept": "intercept"}).to_dict()
        assert baseline == pytest.approx(expected["baseline"], rel=1e-5)
    if "ancillary_coef" in expected:
        table = fit.ancillary.rename(lambda term: term.removeprefix("shape:"))
        assert table["estimate"].to_dict() == pytest.approx(expected["ancillary_coef"], rel=1e-4)
        assert table["se"].to_dict() == pytest.approx(expected["ancillary_se"], rel=0.002)
    if "theta" in expected:
        assert fit.theta == pytest.approx(expected["theta"], rel=1e-5)
    if "theta_se" in expected:
        assert fit.dependence["theta_se"].item() == pytest.approx(expected["theta_se"], rel=0.002)


SAMPLING_WEIGHT_OPTIONS = {"weights": "w", "robust": True}
R_SURVIVAL_CASES = {
    "cox_strata": ("lung", "age + ecog + strata(sex)", {"dist": "cox"}),
    "cox_breslow": ("lung", "age + sex", {"dist": "cox", "ties": "breslow"}),
    "cox_offset": ("lung", "sex + offset(log(dose))", {"dist": "cox"}),
    "cox_entry": ("channing", "sex", {"dist": "cox", "entry": "entry"}),
    "cox_sampling_weights": ("lung", "age + sex", {"dist": "cox", **SAMPLING_WEIGHT_OPTIONS}),
    "cox_rows_strata_robust": (
        "heart",
        "Surv(start, stop, event) ~ age + transplant + strata(surgery) + cluster(id)",
        {"dist": "cox"},
    ),
    "weibull_strata": ("lung", "age + sex + strata(sex)", {}),
    "weibull_offset": ("lung", "sex + offset(log(dose))", {}),
    "weibull_sampling_weights": ("lung", "age + sex", SAMPLING_WEIGHT_OPTIONS),
    "lognormal_sigma": ("lung", "sex + ecog", {"dist": "lognormal", "ancillary": "~ sex"}),
    "weibull_ph_shape": (
        "lung",
        "Surv(time / 365, event) ~ ecog",
        {"scale": "ph", "ancillary": {"shape": "~ sex"}},
    ),
    "spline_time_varying": (
        "gbsg",
        "Surv(time / 365, event) ~ hormon",
        {"dist": "spline", "knots": 1, "ancillary": {"gamma1": "~ hormon"}},
    ),
}


@pytest.mark.parametrize("name", R_SURVIVAL_CASES)
def test_strata_offsets_weights_and_shapes_match_r(name):
    dataset_name, formula, options = R_SURVIVAL_CASES[name]
    data = read_reference_dataset(dataset_name)
    if dataset_name == "lung":
        data = data.assign(w=0.5 + (data.index + 1) % 7 / 4, dose=data.age / 50)
    formula = formula if "~" in formula else f"Surv(time, event) ~ {formula}"
    assert_fit_matches(ar.fit(formula, data, **options), **R_SURVIVAL_RESULTS[name])


def test_exponential_matches_closed_form():
    # Group a: 2 events in 1 + 3 + 2 = 6 units at risk. Group b: 1 in 4 + 0 + 8 = 12. So the hazard
    # ratio is (1/12) / (2/6), with variance 1/2 + 1/1, and the log-likelihood is
    # 2 log(1/3) + log(1/12) - 3.
    data = {
        "g": list("ababab"),
        "entry": [0, 1, 2, 3, 0, 0],
        "time": [1, 5, 5, 3, 2, 8],
        "event": [1, 1, 0, 0, 1, 0],
    }
    fit = ar.fit("Surv(time, event) ~ g", data, dist="exponential", scale="ph", entry="entry")
    assert fit.coef["g[T.b]"] == pytest.approx(math.log(1 / 4))
    assert fit.vcov.to_numpy() == pytest.approx(1.5)
    assert fit.loglik == pytest.approx(2 * math.log(1 / 3) + math.log(1 / 12) - 3)
    assert fit.confint().loc["g[T.b]", "conf.high"] == pytest.approx(1.014162, rel=1e-6)
    assert fit.tidy()["p.value"].item() == pytest.approx(0.257675, rel=1e-5)
    assert fit.tau is None
