"""The wording of coefficients in summaries, checks, plots and reports."""

import pytest

import atrisk as ar
from tests.support.rounded_cohorts import FORMULA, simulate_rounded_cohort

CONSTANT_EFFECT_PHRASES = (
    "proportional hazards",
    "accelerated failure",
    "hazard ratio",
    "time ratio",
)


@pytest.fixture(scope="module")
def data():
    return simulate_rounded_cohort(0, 400, "none", shape_effect=0.4)


@pytest.mark.parametrize(
    "options",
    [
        {"ancillary": "~ z"},
        pytest.param({"scale": "ph", "ancillary": "~ z"}, marks=pytest.mark.slow),
        pytest.param({"dist": "spline", "ancillary": {"gamma1": "~ z"}}, marks=pytest.mark.slow),
    ],
)
def test_time_varying_effect_is_not_reported_as_constant(data, options, tmp_path):
    fit = ar.fit(FORMULA, data, **options)
    fit.report(tmp_path / "report.html")
    fit.save(tmp_path / "model.json")
    outputs = [
        str(fit),
        str(ar.load(tmp_path / "model.json")),
        str(fit.check().to_dict()),
        (tmp_path / "report.html").read_text(),
    ]
    for output in outputs:
        assert "time-varying effects" in output
        assert not [phrase for phrase in CONSTANT_EFFECT_PHRASES if phrase in output.casefold()]
    assert fit.plot("forest").get_xlabel() == "exp(coef), 95% interval"


def test_ancillary_formula_without_terms_keeps_effects_constant(data):
    assert ", accelerated failure time" in str(ar.fit(FORMULA, data, ancillary="~ 1"))


@pytest.mark.slow
def test_cure_model_has_ratios_among_the_uncured(data):
    cure_data = data.assign(event=data["event"] & (data.index % 3 > 0))
    cure_data.loc[~cure_data["event"], "time"] = 20.0
    summary = str(ar.fit(FORMULA, cure_data, scale="ph", cure="~ z"))
    assert "hazard ratios among the uncured" in summary
    assert "proportional hazards" not in summary


def test_frailty_model_has_conditional_ratios(eyes):
    fit = ar.fit("Surv(time, event) ~ treated + (1 | id)", eyes, dist="cox", frailty="gamma")
    assert "conditional proportional hazards" in str(fit)
    assert "conditional hazard ratio" in str(fit)
