"""Formula operators expand to the expected terms, within the size limits."""

import formulaic
import pandas as pd
import pytest

import atrisk as ar
from atrisk.formula.terms import Terms
from tests.support.formula_data import fit_cox, simulate_mixed_type_data


@pytest.fixture
def data():
    return simulate_mixed_type_data()


@pytest.mark.parametrize(
    "terms",
    [
        "*".join(f"I(age + {index})" for index in range(30)),
        f"({'+'.join(f'I(age + {index})' for index in range(30))})^99999",
        "poly(age, 100000)",
        "bs(age, df=10^9)",
        "bs(age, degree=1999)",
        "poly(age, 20):bs(age, df=20):ns(age, df=20)",
        "C(round(age)):C(round(age + 0.5)):C(allele)",
    ],
)
def test_rejects_formula_over_the_column_limit(data, terms):
    with pytest.raises(ar.ModelError, match="2,000"):
        fit_cox(terms, data)


@pytest.mark.parametrize(
    "terms",
    [
        "(log(age) + arm + sex)^2",
        "sex/arm + stage",
        "sex * stage * age - sex:stage",
        "stage:sex + arm",
    ],
)
def test_operators_expand_as_in_formulaic(data, terms):
    columns = data.astype({"sex": "category", "arm": float})
    expected = pd.DataFrame(formulaic.model_matrix(terms, columns)).iloc[:, 1:].astype(float)
    actual = Terms(terms).encode_and_fit(dict(columns.items()), len(data))[0]
    pd.testing.assert_frame_equal(actual, expected, check_column_type=False)
