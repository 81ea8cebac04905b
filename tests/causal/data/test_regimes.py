"""Treatment rules as values, expressions and functions."""

import numpy as np
import pytest

import atrisk as ar
from tests.support.causal_cohorts import (
    GOOD_OVERLAP,
    SURVIVAL_OUTCOME,
    build_long_study,
    compute_estimates_and_errors,
    convert_to_long,
)
from tests.support.person_period_processes import simulate_irreversible_treatment


def test_function_expression_and_recursive_rules_agree():
    def treat_if_ever_high(history, visit):
        return history[[f"L{number}" for number in range(visit + 1)]].max(axis=1) > 0.5

    regimes = {
        "function": treat_if_ever_high,
        "expression": ["L0 > 0.5", "L0 > 0.5 | L1 > 0.5", "pmax(L0, pmax(L1, L2)) > 0.5"],
        "recursive": ["L0 > 0.5", "A0 == 1 | L1 > 0.5", "A1 == 1 | L2 > 0.5"],
    }
    result = ar.ltmle(GOOD_OVERLAP.simulate_study(0, 800), regimes, variance="ic")
    assert np.ptp(result.estimate.to_numpy()) < 1e-12


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("L1 > 0", "at visit 0 uses 'L1', which is not part of the history"),
        ("Y", "uses 'Y', which is not part of the history"),
        ("l0 > 0", "not a column of the study"),
        (lambda history: history["L2"] > 0, "failed at visit 0 with KeyError"),
        (lambda history: [1, 0], "one treatment for each row"),
        (lambda history: history.sort_values("W1")["W2"], "keep its rows in order"),
        (lambda history: 1 if history["W2"] else 0, "a data frame of everybody at risk"),
        ([1, 0], "2 entries, but treatment is decided at 3"),
        (2, "nobody at risk received"),
        (None, "needs a value"),
    ],
)
def test_rejects_invalid_rules(rule, message):
    with pytest.raises(ar.AtriskError, match=message):
        ar.ltmle(GOOD_OVERLAP.simulate_study(0, 200), {"invalid": rule})


def test_rule_function_receives_rows_in_data_order():
    data = GOOD_OVERLAP.simulate_data(0, 500)
    study = ar.Study(data, **GOOD_OVERLAP.column_roles)
    first_visit_rules = [
        "W2",
        lambda _: data["W2"],
        lambda _: data["W2"].to_numpy(),
        lambda history: history["W2"],
    ]
    regimes = {str(index): [rule, 1, 1] for index, rule in enumerate(first_visit_rules)}
    result = ar.ltmle(study, regimes, variance="ic")
    assert np.ptp(result.estimate.to_numpy()) == 0
    equivalent_regimes = {
        "text": "L{t} > 0",
        "function": lambda history, visit: history[f"L{visit}"] > 0,
    }
    monte_carlo_result = ar.gcomp(
        study, equivalent_regimes, method="monte_carlo", draws=1000, replicates=10
    )
    assert np.ptp(monte_carlo_result.estimate.to_numpy()) == 0


def test_rule_may_use_label_absent_at_first_visit():
    long_rows = convert_to_long(SURVIVAL_OUTCOME.simulate_data(0, 500), SURVIVAL_OUTCOME).assign(
        M=lambda frame: frame["M"] * (frame["month"] > 0)
    )
    labelled_study = build_long_study(
        long_rows.assign(M=long_rows["M"].map({0: "mild", 1: "severe"})), survival=True
    )
    expected = compute_estimates_and_errors(
        build_long_study(long_rows, survival=True), {"rule": "M == 1"}
    )
    assert compute_estimates_and_errors(labelled_study, {"rule": 'M == "severe"'}) == pytest.approx(
        expected
    )
    with pytest.raises(ar.DataError, match="no row has 'sever'"):
        compute_estimates_and_errors(labelled_study, {"rule": 'M == "sever"'})


def test_rule_function_annotations_are_not_evaluated():
    # A name imported only under TYPE_CHECKING is likewise undefined at run time.
    def treat_all(history: UndefinedType):  # noqa: F821
        return np.ones(len(history))

    study = ar.Study(GOOD_OVERLAP.simulate_data(0, 500), **GOOD_OVERLAP.column_roles)
    assert compute_estimates_and_errors(study, {"rule": treat_all}) == pytest.approx(
        compute_estimates_and_errors(study, {"rule": 1})
    )


def test_time_column_in_rule_suggests_visit_placeholder():
    with pytest.raises(ar.ModelError, match=r"'day', the time column. Write \{t\}"):
        ar.ltmle(
            simulate_irreversible_treatment(0, visit_count=14, hazard=0.015), {"late": "day >= 90"}
        )
