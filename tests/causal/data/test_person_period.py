"""Construction of a study from long (person-period) data."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from tests.support.causal_cohorts import (
    COMPETING_RISKS,
    ESTIMATORS,
    GOOD_OVERLAP,
    STATIC_REGIMES,
    SURVIVAL_OUTCOME,
    assert_same_estimates,
    build_long_study,
    compute_estimates_and_errors,
    convert_to_long,
)
from tests.support.person_period_processes import FOUR_VISITS


@pytest.mark.parametrize("censoring", ["C", None])
@pytest.mark.parametrize("process", [GOOD_OVERLAP, COMPETING_RISKS])
def test_long_and_wide_data_give_same_estimates(process, censoring):
    outcome_options = (
        {"survival": True, "competing": "D"} if process is COMPETING_RISKS else {"survival": False}
    )
    study = build_long_study(
        convert_to_long(process.simulate_data(0, 500), process),
        censoring=censoring,
        **outcome_options,
    )
    assert_same_estimates(study, process.simulate_study(0, 500))
    expected = compute_estimates_and_errors(process.simulate_study(0, 500), {"high": "L{t} > 0"})
    assert compute_estimates_and_errors(study, {"high": "L > 0"}) == pytest.approx(expected)


def test_long_data_supports_weights_and_clusters():
    data = GOOD_OVERLAP.simulate_data(0, 500).assign(
        w=lambda frame: 1 + frame.index % 3, c=lambda frame: frame.index % 2
    )
    long_rows = convert_to_long(data, GOOD_OVERLAP).join(data[["w", "c"]], on="id")
    wide_result = ar.ltmle(
        ar.Study(data, **GOOD_OVERLAP.column_roles, weights="w", cluster="c"), STATIC_REGIMES
    )
    long_result = ar.ltmle(
        build_long_study(long_rows, survival=False, weights="w"), STATIC_REGIMES, cluster="c"
    )
    assert long_result.confint().to_numpy() == pytest.approx(
        wide_result.confint().to_numpy(), abs=1e-4
    )


def test_inferred_censoring_gives_kaplan_meier_estimate():
    # In each arm 2 of 10 fail at first, 4 of the 8 survivors never return, and 1 of the other 4
    # fails. The risk is 1 - (8/10)(3/4) = 0.4. Censoring those 4 in the first interval gives 0.5.
    outcome_histories = [[1]] * 2 + [[0]] * 4 + [[0, 1]] + [[0, 0]] * 3
    long_rows = pd.DataFrame(
        {"id": subject, "t": visit, "A": subject // 10, "Y": outcome}
        for subject, outcomes in enumerate(outcome_histories * 2)
        for visit, outcome in enumerate(outcomes)
    )
    study = ar.Study.from_long(
        long_rows, id="id", time="t", treatment="A", outcome="Y", survival=True
    )
    for estimator in ESTIMATORS:
        curve = estimator(study, {"treated": 1}, variance="ic").curve()
        assert list(curve["risk"]) == pytest.approx([0.2, 0.4])


def test_rejects_duplicate_rows_skipped_visits_and_varying_baseline():
    long_rows = convert_to_long(GOOD_OVERLAP.simulate_data(0, 100), GOOD_OVERLAP)
    for invalid_rows, message in [
        (pd.concat([long_rows, long_rows[:1]]), "share their person and visit"),
        (long_rows.query("month != 6 or id > 5"), "a visit that this person has no row for"),
        (long_rows.assign(W1=long_rows["L"]), "differ in 'W1' from the person's first row"),
    ]:
        with pytest.raises(ar.DataError, match=message):
            build_long_study(invalid_rows, survival=False)


@pytest.mark.parametrize("censoring", ["C", None])
def test_rejects_event_indicator_as_final_outcome(censoring):
    with pytest.raises(ar.DataError, match=r"(?s)early with a 1 in 'Y'.*survival=True"):
        build_long_study(
            convert_to_long(SURVIVAL_OUTCOME.simulate_data(0, 300), SURVIVAL_OUTCOME),
            survival=False,
            censoring=censoring,
        )


def test_rejects_missing_outcome_before_later_rows():
    long_rows = convert_to_long(SURVIVAL_OUTCOME.simulate_data(0, 300), SURVIVAL_OUTCOME)
    subject_id = long_rows.query("month == 6")["id"].iloc[0]
    row = long_rows.index[(long_rows["id"] == subject_id) & (long_rows["month"] == 0)][0]
    long_rows.loc[row, "Y"] = np.nan
    with pytest.raises(ar.DataError, match=f"(?s)no value in 'Y', though.*row {row}:"):
        build_long_study(long_rows, survival=True)


def test_handles_collisions_with_generated_column_names():
    long_rows = convert_to_long(SURVIVAL_OUTCOME.simulate_data(0, 500), SURVIVAL_OUTCOME).query(
        "month < 12 or id % 4 > 0"
    )
    column_roles = {"id": "id", "time": "month", "treatment": "A", "outcome": "Y", "survival": True}
    renamed_rows = long_rows.rename(columns={"L": "lost", "M": "censored"})
    study = ar.Study.from_long(
        renamed_rows, baseline=["W1", "W2"], covariates=["lost", "censored"], **column_roles
    )
    assert_same_estimates(study, build_long_study(long_rows, survival=True))
    with pytest.raises(ar.ModelError, match="'L_0' is the study's name for 'L' at visit 0"):
        ar.Study.from_long(
            long_rows.assign(L_0=long_rows["W1"]), baseline="L_0", covariates="L", **column_roles
        )


def test_model_mapping_accepts_long_and_wide_column_names():
    long_rows = convert_to_long(SURVIVAL_OUTCOME.simulate_data(0, 500), SURVIVAL_OUTCOME).query(
        "month < 12 or id % 4 > 0"
    )
    study = build_long_study(long_rows, survival=True)
    formula = "L + A"
    equivalent_models = formula, {"Y": formula}, {f"Y_{visit}": formula for visit in range(3)}
    estimates_by_model = [
        ar.gcomp(study, STATIC_REGIMES, outcome_model=model, variance="ic").estimate.tolist()
        for model in equivalent_models
    ]
    assert estimates_by_model[0] == estimates_by_model[1] == estimates_by_model[2]


def test_curves_and_tables_use_recorded_times(long_data):
    irregular_data = long_data.assign(month=long_data["month"].replace(9, 12))
    result = ar.ltmle(FOUR_VISITS.build_study(irregular_data), {"never": 0})
    assert list(result.curve()["time"]) == [3, 6, 12, 18]
    assert list(result.diagnostics()["time"]) == [0, 3, 6, 12]
    extended_result = ar.ltmle(FOUR_VISITS.build_study(irregular_data, end_time=24), {"never": 0})
    assert "Risk of Y by month 24" in extended_result.summary()
    with pytest.raises(ar.ModelError, match="end_time must be a number after the last 'month', 12"):
        FOUR_VISITS.build_study(irregular_data, end_time=12)


def test_errors_use_original_column_names_and_times(long_data, long_study):
    with pytest.raises(ar.DataError, match="no value in 'L' at month 6 while still at risk"):
        FOUR_VISITS.build_study(long_data.assign(L=long_data["L"].mask(long_data["month"] == 6)))
    with pytest.raises(ar.DataError, match="sets 'A' at month 3 to 2"):
        ar.ltmle(long_study, {"absent": [1, 2, 1, 1]})
