"""Tests of the decoding of event indicators."""

import json

import numpy as np
import pytest

import atrisk as ar
from tests.support.input_files import (
    EYES_FORMULA,
    NULL_FORMULA,
    assert_same_fit,
    get_data_summary,
)


@pytest.mark.parametrize(
    "codes", [(1, 2), (False, True), ("no", "Yes"), ("FALSE", "TRUE"), ("0", " 1"), (0.0, 1.0)]
)
def test_decodes_binary_event_codes(eyes, codes):
    recoded_data = eyes.assign(event=[codes[event] for event in eyes.event])
    assert_same_fit(ar.fit(EYES_FORMULA, recoded_data), ar.fit(EYES_FORMULA, eyes))


@pytest.mark.parametrize("codes", [("well", "ill", "well"), (0, 1, 2)])
def test_rejects_ambiguous_event_codes(eyes, codes):
    # Events get codes[1], and censored rows alternate between codes[0] and codes[2].
    code_indices = np.where(eyes.event == 1, 1, 2 * (eyes.index % 2))
    data = eyes.assign(status=[codes[index] for index in code_indices])
    with pytest.raises(ar.DataError, match=f"status == {json.dumps(codes[1])}"):
        ar.fit("Surv(time, status) ~ risk", data)
    fit = ar.fit(f"Surv(time, status == {codes[1]!r}) ~ treated + risk", data)
    assert_same_fit(fit, ar.fit(EYES_FORMULA, eyes))


@pytest.mark.parametrize(
    "labels", [("Alive", "Dead"), ("censored", "FAILED"), ("0:LIVING", "1:DECEASED")]
)
def test_decodes_known_event_labels(cohort, labels):
    data = cohort.assign(event=np.take(labels, cohort["event"]))
    assert ar.curve(NULL_FORMULA, data).tidy().equals(ar.curve(NULL_FORMULA, cohort).tidy())


def test_rejects_cnsr_as_event_indicator(cohort):
    data = cohort.assign(CNSR=1 - cohort["event"])
    with pytest.raises(ar.DataError, match="CNSR == 0"):
        ar.curve("Surv(time, CNSR) ~ 1", data)
    for event in ("CNSR == 0", "1 - CNSR", "!CNSR"):
        assert (
            get_data_summary(f"Surv(time, {event}) ~ 1", data).event_weight == cohort["event"].sum()
        )
