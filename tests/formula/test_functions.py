"""Functions in a formula give the same values as their R counterparts."""

import pytest

from tests.support.formula_data import (
    build_integer_data,
    fit_cox,
    simulate_mixed_type_data,
)


@pytest.fixture
def data():
    return simulate_mixed_type_data()


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("ns(x, df=3)", [0.49498357, -0.26105421, -0.24845428]),
        ("bs(x, df=4)", [-0.33498045, 0.33431043, 0.05700196, -0.36442492]),
        ("cut(x, c(-1, 5, 10, 20))", [0.12248623, 0.02380760]),
        ("relevel(factor(arm), ref='1')", [-0.07426832]),
    ],
)
def test_coefficients_match_r_coxph(terms, expected):
    fit = fit_cox(terms, build_integer_data())
    assert fit.coef.tolist() == pytest.approx(expected, abs=1e-6)


def test_exp10_is_a_power_of_ten(data):
    expected = fit_cox("I(10^(age / 100))", data).coef.tolist()
    assert fit_cox("exp10(age / 100)", data).coef.tolist() == pytest.approx(expected)
