"""Tests of in-memory data frames as input."""

import pandas as pd
import polars as pl

import atrisk as ar
from tests.support.input_files import EYES_FORMULA, assert_same_fit


def test_reads_polars_lazy_frame_and_enum(eyes):
    frame = pl.DataFrame(eyes.to_dict("list"))
    assert_same_fit(ar.fit(EYES_FORMULA, frame.lazy()), ar.fit(EYES_FORMULA, eyes))
    enum_frame = frame.cast({"treated": pl.Enum(["yes", "no"])})
    assert "treated[T.no]" in ar.fit(EYES_FORMULA, enum_frame).coef


def test_fit_does_not_mutate_data_frame(eyes):
    original_data = eyes.copy()
    ar.fit("Surv(time, event) ~ C(risk) + treated", eyes)
    pd.testing.assert_frame_equal(eyes, original_data)
