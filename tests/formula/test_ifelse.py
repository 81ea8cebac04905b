"""Tests of `ifelse` terms with missing values and labels."""

import numpy as np
import pandas as pd

import atrisk as ar
from tests.support.input_files import assert_same_fit


def test_missing_value_in_unselected_branch_keeps_row(eyes):
    is_high_risk = eyes.risk > 9
    has_event = eyes.event == 1
    data = eyes.assign(
        dose=eyes.id.where(is_high_risk),
        end=eyes.time.where(has_event),
        last_visit=eyes.time.mask(has_event),
    )
    data.loc[data.index[is_high_risk][0], "dose"] = np.nan
    formula = "Surv(ifelse(event, end, last_visit), event) ~ treated + ifelse(risk > 9, dose, 0)"
    fit = ar.fit(formula, data)
    precomputed_data = data.assign(x=data.dose.where(is_high_risk, 0))
    assert_same_fit(fit, ar.fit("Surv(time, event) ~ treated + x", precomputed_data))
    assert fit.census.missing_counts == {"dose": 1}
    assert fit.predict(data, times=12)["estimate"].isna().sum() == 1
    assert ar.fit(f"{formula} + dose", data.assign(risk=eyes.id % 20)).n == is_high_risk.sum() - 1


def test_ifelse_of_labels_is_a_factor(eyes):
    fit = ar.fit("Surv(time, event) ~ ifelse(risk > 9, 'high', 'low')", eyes)
    indicator_fit = ar.fit("Surv(time, event) ~ I(risk <= 9)", eyes)
    assert_same_fit(fit, indicator_fit)
    comparison_fit = ar.fit(
        "Surv(time, event) ~ I(ifelse(risk > 9, 'high', 'low') == 'high')", eyes
    )
    predictions = fit.predict({"risk": 6}, times=9)
    for equivalent_fit in (indicator_fit, comparison_fit):
        pd.testing.assert_frame_equal(predictions, equivalent_fit.predict({"risk": 6}, times=9))
