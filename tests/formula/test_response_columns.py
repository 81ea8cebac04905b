"""The response of a formula, and which of its columns may also be covariates."""

import pytest

import atrisk as ar
from tests.support.formula_data import RESPONSE, build_integer_data, simulate_mixed_type_data


@pytest.fixture
def data():
    return simulate_mixed_type_data()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (f"{RESPONSE} ~ arm + arm:log(time)", {}),
        (f"{RESPONSE} ~ arm + offset(log(TIME))", {}),
        (f"{RESPONSE} ~ arm + strata(time > 1)", {}),
        (f"{RESPONSE} ~ arm + event", {}),
        (f"{RESPONSE} ~ arm", {"ancillary": "~ time"}),
        ("Surv(time / 12, event) ~ time", {}),
        ("Surv(age + time, event) ~ time", {"entry": "age"}),
        ("Surv(age, exit, event) ~ I(exit - age)", {}),
        ("Interval(age, exit) ~ exit", {}),
    ],
)
def test_rejects_response_as_covariate(data, formula, options):
    with pytest.raises(ar.ModelError, match="response's own"):
        ar.fit(formula, data.assign(exit=data.age + data.time), **options)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("Surv(exit - age, event)", {}),
        ("Surv(age, exit, event)", {}),
        ("Surv(age + time, event)", {"entry": "age"}),
    ],
)
def test_accepts_start_time_as_covariate(data, response, options):
    data["exit"] = data.age + data.time
    assert list(ar.fit(f"{response} ~ age", data, dist="cox", **options).coef.index) == ["age"]


def test_response_without_event_column_has_no_censoring():
    median = ar.curve("Surv(time) ~ 1", build_integer_data()).predict("median")
    assert median["estimate"].item() == pytest.approx(60.5)
