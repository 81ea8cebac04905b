"""Formulas and limits on history in nuisance models."""

import pytest

import atrisk as ar
from tests.support.causal_cohorts import (
    GOOD_OVERLAP,
    STATIC_REGIMES,
    SURVIVAL_OUTCOME,
    build_long_study,
    compute_estimates,
    convert_to_long,
)


def test_history_limit_matches_equivalent_formula(wide_study):
    latest_terms = "W1 + W2 + L{t} + M{t}"
    assert compute_estimates(wide_study, history=0) == pytest.approx(
        compute_estimates(
            wide_study,
            treatment_model=[latest_terms, f"A1 ~ {latest_terms} + A0", f"~ {latest_terms} + A1"],
            censoring_model=ar.Model(history=0),
            outcome_model=latest_terms + " + I(2 * A{t})",
        )
    )
    assert compute_estimates(wide_study, history=0) != pytest.approx(compute_estimates(wide_study))
    assert compute_estimates(
        wide_study, treatment_model={"A0": "W1 + W2 + L0 + M0"}
    ) == pytest.approx(compute_estimates(wide_study))


def test_rejects_formula_with_label_absent_at_one_visit():
    data = GOOD_OVERLAP.simulate_data(0, 300).assign(M0="mild")
    with pytest.raises(ar.DataError, match=r"outcome model at visit 0: .*'severe'.*A list gives"):
        compute_estimates(
            ar.Study(data, **GOOD_OVERLAP.column_roles), outcome_model='I(M{t} == "severe")'
        )


def test_previous_treatment_is_added_to_treatment_formula(long_study):
    expected = compute_estimates(long_study, treatment_model="W + L + lag(A)")
    assert compute_estimates(long_study, treatment_model="W + L") == pytest.approx(expected)
    assert (
        "and the previous treatment"
        in ar.ipw(long_study, STATIC_REGIMES, treatment_model="W + L").summary()
    )
    unmodified_model = ar.Model(formula="W + L", previous_treatment=False)
    assert compute_estimates(long_study, treatment_model=unmodified_model) != pytest.approx(
        expected
    )


@pytest.mark.parametrize("term", ["M", "A * M", "C(M)", 'I(M == "severe")'])
def test_formula_accepts_column_that_is_constant_at_one_visit(term):
    long_rows = convert_to_long(SURVIVAL_OUTCOME.simulate_data(0, 500), SURVIVAL_OUTCOME).assign(
        M=lambda frame: frame["M"] * (frame["month"] > 0)
    )
    labelled_rows = long_rows.assign(M=long_rows["M"].map({0: "mild", 1: "severe"}))
    actual, expected = (
        ar.gcomp(
            build_long_study(data, survival=True),
            STATIC_REGIMES,
            outcome_model=f"L + A + {coded_term}",
            variance="ic",
        )
        for data, coded_term in ((labelled_rows, term), (long_rows, term if "*" in term else "M"))
    )
    assert [*actual.estimate, *actual.se] == pytest.approx([*expected.estimate, *expected.se])
