"""Invalid options, unusable data, and models that have no finite estimate."""

import numpy as np
import pytest

import atrisk as ar

FORMULA = "Surv(time, event) ~ age + sex + ecog"


@pytest.mark.parametrize(
    ("modify_data", "formula", "error", "message"),
    [
        (
            lambda data: data.assign(event=0),
            "age",
            ar.DataError,
            "None of the 227 rows has an event",
        ),
        (
            lambda data: data.assign(twice=2 * data.age + 1),
            "age + sex + twice",
            ar.DataError,
            "'twice' is collinear with 'age',",
        ),
        (
            lambda data: data.assign(one=0.1),
            "age + one",
            ar.DataError,
            "'one' is the same in every row",
        ),
        (
            lambda data: data[data.sex == "male"],
            "sex",
            ar.DataError,
            "'sex' is 'male' in every row",
        ),
        (
            lambda data: data.assign(event=data.event * (data.sex == "male")),
            "age * sex",
            ar.ConvergenceError,
            r"sex\[T.male\]': .*separation",
        ),
        (
            lambda data: data.assign(dose=(1 - data.event) * data.age),
            "dose + age",
            ar.ConvergenceError,
            "for 'dose':",
        ),
        (lambda data: data.assign(time=5.0), "1", ar.ConvergenceError, "'shape'"),
    ],
)
def test_raises_when_no_estimate_exists(lung, modify_data, formula, error, message):
    with pytest.raises(error, match=message):
        ar.fit(f"Surv(time, event) ~ {formula}", modify_data(lung))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dist": "wiebull"}, "Did you mean 'weibull'"),
        ({"scale": "odds"}, "Choose from 'aft', 'ph'"),
        ({"copula": "claytn", "cluster": "sex"}, "Did you mean 'clayton'"),
        ({"copula": "frank"}, "needs the column that identifies clusters"),
        ({"dist": "cox", "scale": "hp"}, "Unknown scale 'hp'"),
        ({"dist": "cox", "frailty": "gama", "cluster": "sex"}, "Did you mean 'gamma'"),
        ({"dist": "coxph"}, "Did you mean 'cox'"),
        ({"dist": "lognormal", "scale": "ph"}, "no proportional hazards form"),
        ({"dist": "cox", "scale": "aft"}, "needs a parametric family"),
        ({"dist": "cox", "right_truncation": "time"}, "spline"),
        ({"ties": "breslow"}, 'requires dist="cox"'),
        ({"knots": 2}, "goes with"),
        ({"dist": "spline", "knots": 99}, "0 to 30 knots"),
        ({"dist": "piecewise", "knots": 2.5}, "a count, or a list"),
        ({"dist": "exponential", "ancillary": "~ sex"}, "no shape"),
        ({"ancillary": {"shap": "~ sex"}}, "Did you mean 'shape'"),
        ({"ancillary": "time ~ sex"}, "with no response"),
    ],
)
def test_rejects_invalid_options(lung, options, message):
    with pytest.raises(ar.ModelError, match=message):
        ar.fit(FORMULA, lung[lung.event == 1], **options)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"w": -1}, {"weights": "w"}, "negative or infinite weight"),
        ({"w": 0}, {"weights": "w"}, "weight of 0"),
        ({"by": 500}, {"right_truncation": "by"}, "after their right-truncation limit"),
        ({}, {"dist": "spline", "knots": [100, 2000]}, "last event at 883"),
        ({}, {"cluster": "sex"}, "need more clusters"),
    ],
)
def test_rejects_data_that_conflicts_with_options(lung, columns, options, message):
    with pytest.raises(ar.DataError, match=message):
        ar.fit(FORMULA, lung.assign(**columns), **options)


def test_rejects_cure_model_without_survival_plateau():
    data = {"time": np.random.default_rng(0).exponential(size=300), "event": 1}
    with pytest.raises(ar.ConvergenceError, match="cure fraction has no estimate"):
        ar.fit("Surv(time, event) ~ 1", data, cure=True)


def test_summary_escapes_control_characters_in_labels(lung):
    text = ar.fit(FORMULA, lung.replace({"sex": {"male": "m\x1b[2J\nale"}})).summary()
    assert "sex[T.m\\x1b[2J\\nale]" in text
    assert "\x1b" not in text


def test_rejects_unknown_keyword(lung):
    with pytest.raises(TypeError, match=r"'wieghts'\. Did you mean 'weights'"):
        ar.fit(FORMULA, lung, wieghts="age")
