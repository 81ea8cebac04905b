"""Construction of a study from wide data."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import atrisk as ar
from tests.support.causal_cohorts import (
    COMPETING_RISKS,
    GOOD_OVERLAP,
    STATIC_REGIMES,
    SURVIVAL_OUTCOME,
    assert_same_estimates,
)

CENSORING_COLUMNS = GOOD_OVERLAP.column_roles["censoring"]


@pytest.mark.parametrize("process", [GOOD_OVERLAP, SURVIVAL_OUTCOME])
def test_accepts_reversed_censoring_code(process):
    data = process.simulate_data(0, 500)
    data[CENSORING_COLUMNS] = 1 - data[CENSORING_COLUMNS]
    with pytest.raises(ar.DataError, match="pass censored_when=0"):
        ar.Study(data, **process.column_roles)
    assert_same_estimates(
        ar.Study(data, **process.column_roles, censored_when=0), process.simulate_study(0, 500)
    )


def test_accepts_censoring_labels_of_r_ltmle():
    data = GOOD_OVERLAP.simulate_data(0, 500)
    data[CENSORING_COLUMNS] = data[CENSORING_COLUMNS].map({0: "uncensored", 1: "censored"}.get)
    assert_same_estimates(
        ar.Study(data, **GOOD_OVERLAP.column_roles), GOOD_OVERLAP.simulate_study(0, 500)
    )


@pytest.mark.parametrize(
    ("row_filter", "column", "value", "message"),
    [
        ("C1 == 1", "L2", 0.5, "a value in 'L2' after being censored"),
        ("C1 == 1", "Y1", 0, "a value in 'Y1' after being censored"),
        ("C1 == 1", "C3", 0, "a value in 'C3' after being censored"),
        ("Y1 == 1", "Y3", 0, "return to 0 in 'Y3'"),
        ("Y1 == 0", "M1", np.nan, "no value in 'M1' while still at risk"),
        ("C2 == 0", "Y2", np.nan, "no value in 'Y2' while still at risk"),
        ("C1 == 0", "W1", np.inf, "an infinite value in 'W1'"),
        ("C1 == 0", "C1", 2, "other than 0 or 1 in 'C1'"),
        ("C1 == 0", "Y1", 2, "other than 0 or 1 in 'Y1'"),
        ("D1 == 1", "Y2", 1, "with or after a competing event"),
    ],
)
def test_rejects_inconsistent_subject_rows(row_filter, column, value, message):
    data = COMPETING_RISKS.simulate_data(0, 300).set_axis(range(1000, 1300))
    row = data.query(f"({row_filter}) and (D1 != 1 or {row_filter == 'D1 == 1'})").index[0]
    data.loc[row, column] = value
    with pytest.raises(ar.DataError, match=f"(?s)1 of 300 rows.*{message}.*row {row}:"):
        ar.Study(data, **COMPETING_RISKS.column_roles)


@pytest.mark.parametrize(
    ("role_overrides", "error_type", "message"),
    [
        ({"baseline": ["W1", "L0"]}, ar.ModelError, "'L0' more than once"),
        ({"baseline": ["W11"]}, ar.DataError, "Did you mean 'W1'"),
        ({"censoring": ["C1", "C2"]}, ar.ModelError, "3 entries but censoring has 2"),
        ({"covariates": ["L0", "M0", "L1"], "treatment": "A0"}, ar.ModelError, "a list for each"),
        ({"censoring": None}, ar.DataError, "no value in 'L1' while still at risk"),
        ({"covariates": [["L1"], ["L0"], ["L2"]]}, ar.DataError, "no value in 'L1'"),
        ({"competing": ["M0"]}, ar.ModelError, "need a survival outcome"),
        ({"weights": "W1"}, ar.DataError, "no usable weight in 'W1'"),
        ({"cluster": "M2"}, ar.DataError, "no cluster in 'M2'"),
    ],
)
def test_rejects_invalid_column_roles(role_overrides, error_type, message):
    with pytest.raises(error_type, match=message):
        ar.Study(GOOD_OVERLAP.simulate_data(0, 300), **GOOD_OVERLAP.column_roles | role_overrides)


def test_outcome_after_event_may_be_one_or_missing():
    data = SURVIVAL_OUTCOME.simulate_data(0, 500)
    outcome_columns = SURVIVAL_OUTCOME.column_roles["outcome"]
    data[outcome_columns] = data[outcome_columns].mask(
        data[outcome_columns].fillna(0).cummax(axis=1) == 1, 1
    )
    assert data["Y3"].sum() > SURVIVAL_OUTCOME.simulate_data(0, 500)["Y3"].sum()
    assert_same_estimates(
        ar.Study(data, **SURVIVAL_OUTCOME.column_roles), SURVIVAL_OUTCOME.simulate_study(0, 500)
    )


def test_single_treatment_column_means_baseline_only():
    data = GOOD_OVERLAP.simulate_data(0, 600)
    column_roles = GOOD_OVERLAP.column_roles
    for visit in (1, 2):
        data[f"A{visit}"] = data["A0"].where(data[f"A{visit}"].notna())
    for treatment in ("A0", ["A0"], ["A0", None, None]):
        assert_same_estimates(
            ar.Study(data, **column_roles | {"treatment": treatment}),
            ar.Study(data, **column_roles),
        )


def test_estimates_are_invariant_to_units_row_order_and_frame_library():
    data = GOOD_OVERLAP.simulate_data(0, 500).sample(frac=1, random_state=0)
    data = data.assign(W1=1974 + data["W1"], L1=1e7 * data["L1"])
    frame = pl.DataFrame(data.to_dict("list"))
    assert_same_estimates(
        ar.Study(frame, **GOOD_OVERLAP.column_roles), GOOD_OVERLAP.simulate_study(0, 500)
    )


def test_factor_table_lists_history_risk_set_and_usage():
    data = COMPETING_RISKS.simulate_data(0, 300)
    table = ar.Study(data, **COMPETING_RISKS.column_roles).factors().set_index("factor")
    assert list(table.index[:8]) == ["W1", "W2", "L0", "M0", "A0", "C1", "D1", "Y1"]
    assert table.loc["A1", "given"] == "W1, W2, L0, M0, A0, L1, M1"
    assert table.loc["C2", "at_risk"] == data["C2"].count()
    assert table.loc["Y2", "at_risk"] == (data["D2"] == 0).sum()
    assert list(table.loc[["L1", "A1", "Y3"], "ltmle"]) == ["empirical", "fitted", "mean only"]
    assert table.loc["L1", "monte_carlo"] == "fitted"


def test_accepts_categorical_boolean_columns():
    data = GOOD_OVERLAP.simulate_data(0, 500)
    for name in ("A0", "A1", "C2"):
        data[name] = data[name].map({0: False, 1: True}).astype("category")
    assert_same_estimates(
        ar.Study(data, **GOOD_OVERLAP.column_roles), GOOD_OVERLAP.simulate_study(0, 500)
    )


@pytest.mark.parametrize("name", ["W1", "C1", "Y", "w"])
def test_rejects_date_columns(name):
    data = (
        GOOD_OVERLAP.simulate_data(0, 100).assign(w=1).assign(**{name: pd.Timestamp("2020-01-01")})
    )
    with pytest.raises(ar.DataError, match=f"'{name}' holds dates"):
        ar.Study(data, **GOOD_OVERLAP.column_roles, weights="w")


def test_rejects_weights_from_data_reordered_after_construction():
    data = GOOD_OVERLAP.simulate_data(0, 300).assign(w=range(1, 301))
    study = ar.Study(data, **GOOD_OVERLAP.column_roles)
    data.index = data.index[::-1]  # as after sorting in place
    with pytest.raises(ar.DataError, match="has changed since"):
        ar.ltmle(study, STATIC_REGIMES, weights="w")


def test_summary_reports_merged_label_spellings():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(2, size=(200, 2)), columns=["A", "Y"])
    data["sex"] = rng.choice(["male", "Male", "female"], 200, p=[0.45, 0.05, 0.5])
    study = ar.Study(data, baseline=["sex"], treatment=["A"], outcome="Y")
    assert "'Male' read as 'male'" in ar.ltmle(study, STATIC_REGIMES, variance="ic").summary()
