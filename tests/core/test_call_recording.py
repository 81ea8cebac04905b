"""Tests of the source text that results record for their calls."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.core.call_repr import record_call


@record_call
def run_analysis(data, times=None, level=None):
    return SimpleNamespace()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (pd.DataFrame({"time": [1]}), "data"),
        (Path("studies/trial.csv"), "'trial.csv'"),
        (ar.Source("studies/trial.csv"), "'trial.csv'"),
        (ar.Source("studies/trial.csv", missing=[-99]), "ar.Source('trial.csv', missing=[-99])"),
    ],
)
def test_call_omits_rows_and_directories(data, expected):
    assert run_analysis(data).call == f"ar.run_analysis({expected})"


def test_call_formats_arrays_as_lists_and_omits_none():
    result = run_analysis("trial.csv", times=np.array([1, 2]), level=None)
    assert result.call == "ar.run_analysis('trial.csv', times=[1, 2])"
