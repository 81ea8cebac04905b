"""A formula can use only the allowed syntax, and cannot run other code."""

import pytest

import atrisk as ar
from tests.support.formula_data import fit_cox, simulate_mixed_type_data


@pytest.fixture
def data():
    return simulate_mixed_type_data()


@pytest.mark.parametrize(
    "terms",
    [
        "lag(age)",
        "np.cumsum(age)",
        "arm + offset(np.sort(age))",
        "arm + strata(arm %in% age)",
        "I(age[::-1])",
        "I((age).rank())",
        "I(age * c(1, 2))",
        "scale(age, center=arm)",
        "np.add(age, 1, arm)",
        "I(poly(age, 1) * age)",
        "I(9**9**9 * age)",
        "I('a' * 99999999999 == sex)",
    ],
)
def test_rejects_calls_outside_the_allowlist(data, terms):
    with pytest.raises(ar.ModelError):
        fit_cox(terms, data)


def test_formula_cannot_write_a_file(data, tmp_path):
    output_path = tmp_path / "output.txt"
    with pytest.raises(ar.ModelError, match="not allowed"):
        fit_cox(f"I(np.savetxt('{output_path}', age))(arm)", data)
    assert not output_path.exists()
