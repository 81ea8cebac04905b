"""Tests of the SAS, Stata and SPSS readers."""

import pandas as pd
import pyreadstat
import pytest

import atrisk as ar
from tests.support.input_files import NULL_FORMULA, get_data_summary


@pytest.mark.parametrize(
    ("file_name", "options", "block_size"),
    [
        ("a.xpt", {"file_format_version": 5}, 1),
        ("a.xpt", {"file_format_version": 5}, 80),
        ("a.xpt", {"file_format_version": 8}, 240),
        ("a.dta", {}, 1),
        ("a.sav", {}, 1),
        ("a.sav", {"row_compress": True}, 8),
        ("a.sas7bdat", {}, 4096),
    ],
)
def test_rejects_truncated_file(cohort, tmp_path, file_name, options, block_size):
    write_file = getattr(pyreadstat, f"write_{file_name[2:].replace('xpt', 'xport')}")
    write_file(pd.concat([cohort] * 10, ignore_index=True), path := tmp_path / file_name, **options)
    assert get_data_summary(NULL_FORMULA, path).total_weight == 1200
    content = path.read_bytes()
    path.write_bytes(content[: len(content) - 10 * 240 // block_size * block_size - block_size])
    with pytest.raises(ar.DataError, match=file_name):
        ar.curve(NULL_FORMULA, path)
