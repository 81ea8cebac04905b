"""Tests of R-style formula syntax, and of the errors for invalid formulas."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.input_files import EYES_FORMULA, assert_same_fit, fit_cox, format_csv


def test_accepts_names_with_dots_spaces_and_different_case(eyes):
    renamed_data = eyes.rename(
        columns={"time": "Months seen", "risk": "eye.risk", "event": "EVENT"}
    )
    fit = ar.fit("Surv(`Months seen`, event = event) ~ treated + eye.risk", renamed_data)
    assert_same_fit(fit, ar.fit(EYES_FORMULA, eyes))
    assert list(fit.coef.index) == ["treated[T.yes]", "eye.risk"]


def test_accepts_r_style_terms(eyes):
    fit = ar.fit("Surv(time / 12, event) ~ treated * type + I(risk^2) + log(risk)", eyes)
    precomputed_data = eyes.assign(
        years=eyes.time / 12, square=eyes.risk**2, log_risk=np.log(eyes.risk)
    )
    assert_same_fit(
        fit, ar.fit("Surv(years, event) ~ treated * type + square + log_risk", precomputed_data)
    )
    assert "factor(risk)[T.10]" in ar.fit("Surv(time, event) ~ factor(risk)", eyes).coef


@pytest.mark.parametrize(
    ("expression", "compute_expected"),
    [
        ("risk > 9 & type == 'adult'", lambda frame: (frame.risk > 9) & (frame.type == "adult")),
        ("!risk > 9 | treated != 'no'", lambda frame: (frame.risk <= 9) | (frame.treated == "yes")),
        ("risk %in% c(6, 12)", lambda frame: frame.risk.isin([6, 12])),
        ("(risk > 8) + (risk > 10)", lambda frame: 1 * (frame.risk > 8) + 1 * (frame.risk > 10)),
        ("(risk * 300000)^3", lambda frame: (frame.risk * 3e5) ** 3),
        ("ifelse(risk > 9, log(risk, 2), 0)", lambda frame: np.log2(frame.risk) * (frame.risk > 9)),
    ],
)
def test_expressions_follow_r_semantics(eyes, expression, compute_expected):
    expected = ar.fit("Surv(time, event) ~ x", eyes.assign(x=compute_expected(eyes)))
    assert_same_fit(ar.fit(f"Surv(time, event) ~ I({expression})", eyes), expected)


def test_main_effects_matrix_matches_formulaic(eyes):
    data = eyes.assign(band=pd.cut(eyes.risk, [0, 8, 10, 12]), adult=eyes.type == "adult")
    unparenthesised_fit = ar.fit("Surv(time, event) ~ band + adult + treated", data)
    # Parentheses route the same terms through formulaic.
    parenthesised_fit = ar.fit("Surv(time, event) ~ (band + adult + treated)", data)
    pd.testing.assert_series_equal(unparenthesised_fit.coef, parenthesised_fit.coef)


def test_accepts_condition_in_response(eyes):
    early_event_data = eyes.assign(event=eyes.event * (eyes.time < 20))
    fit = ar.fit("Surv(event = event & time < 20, time = time) ~ treated + risk", eyes)
    assert_same_fit(fit, ar.fit(EYES_FORMULA, early_event_data))


def test_terms_evaluate_equally_on_file_and_data_frame(eyes, tmp_path):
    data = eyes.assign(
        dose=(eyes.risk % 3 - 1) * 2.5, lost=eyes.event == 1, Intercept=eyes.type == "adult"
    ).rename(columns={"treated": "class"})
    (path := tmp_path / "eyes.csv").write_text(format_csv(data))
    formula = "Surv(time, lost != FALSE) ~ C(dose) + I(risk * (dose != 0)) + Intercept"
    formula += " + relevel(factor(class), ref='yes')"
    fit = ar.fit(formula, path)
    pd.testing.assert_series_equal(fit.coef, ar.fit(formula, data).coef)
    assert list(fit.coef.index[:4]) == [
        "C(dose)[T.0.0]",
        "C(dose)[T.2.5]",
        "I(risk * (dose != 0))",
        "Intercept",
    ]
    assert fit.coef.index[4].endswith("[T.no]")


def test_accepts_parenthesis_in_string_literal(eyes):
    data = eyes.replace({"treated": {"no": "1) none", "yes": "0) Crohn's"}})
    assert_same_fit(
        fit_cox(data, 'Surv(time, event) ~ relevel(treated, ref="1) none") + risk'), fit_cox(eyes)
    )


@pytest.mark.parametrize(
    ("formula", "message_pattern"),
    [
        ("Surv(time, event) ~ treatd", "no column 'treatd'. Did you mean 'treated'"),
        ("Surv(time, event)", "has one ~"),
        ("time ~ risk", "must be Surv"),
        ("Serv(time, event) ~ risk", "Did you mean 'Surv'"),
        ("Surv(time, event, type='left') ~ risk", r"Interval\(lower, upper\)"),
        ("Surv(time, risk, event) ~ 1", "stop at or before their start"),
        ("Surv(time, event) ~ risk * (1 | id)", "a term of its own"),
        ("Surv(time, event) ~ risk - 1", "intercept"),
        ("Surv(time, event) ~ log(strata(type))", "a term of its own"),
        ("Surv(time, event) ~ .", "by name"),
        ("Surv(time, event) ~ (risk", "Cannot use the terms"),
        ("Surv(time, event) ~ log(risk - 6)", r"no finite 'log\(risk - 6\)'"),
        ("Surv(risk, event) ~ C(time)", "too many for a factor"),
        ("Surv(time, type != 'Adult') ~ risk", "no row has 'Adult', only 'adult', 'juvenile'"),
        ("Surv(time, event != '0') ~ risk", "Drop the quotes"),
        ("Surv(time, risk & event) ~ 1", "risk is not true or false"),
        ("Surv(time, event) ~ risk > 9", r"inside I\(\)"),
        ("Surv(time, event) ~ C(risk, levels=[6, 8])", "leaves out 9, 10"),
        ("Surv(time, event) ~ C(type, contr.treatment(base='old'))", "Cannot use the terms"),
        ("Surv(time, event) ~ sqr(risk)", "Did you mean 'sqrt'"),
        ("Surv(type, event) ~ risk", "plain number in 'type'"),
    ],
)
def test_rejects_invalid_formula(eyes, formula, message_pattern):
    with pytest.raises(ar.AtriskError, match=message_pattern):
        ar.fit(formula, eyes)


def test_rejects_two_cluster_terms(eyes):
    with pytest.raises(ar.ModelError, match="one cluster"):
        ar.fit("Surv(time, event) ~ treated + cluster(id) + cluster(type)", eyes)
