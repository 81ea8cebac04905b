"""Tests of normal and chi-squared p-values."""

import pytest

from atrisk.core import hypothesis_tests


def test_chi_squared_p_value_on_one_df_equals_two_sided_normal_p_value():
    result = hypothesis_tests.HypothesisTest.from_chi_squared("Wald test", 4.0, 1)
    assert [result.p_value] * 2 == pytest.approx(
        hypothesis_tests.compute_normal_p_values([-2.0, 2.0])
    )
    assert repr(result) == "Wald test: 4.00 on 1 df, p = 0.0455"


@pytest.mark.parametrize(("statistic", "expected"), [(4.0, 0.02275013), (0.0, 1.0)])
def test_p_value_on_boundary_uses_mixture_with_point_mass_at_zero(statistic, expected):
    result = hypothesis_tests.HypothesisTest.from_chi_squared(
        "Variance", statistic, 1, is_on_boundary=True
    )
    assert result.p_value == pytest.approx(expected)
