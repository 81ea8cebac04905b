"""Data and shortcuts for the tests of formulas."""

import numpy as np
import pandas as pd

import atrisk as ar

RESPONSE = "Surv(time, event)"


def simulate_mixed_type_data():
    """Return 240 right-censored rows with numeric, text and ordered covariates.

    The labels of `allele` differ only in case, and two labels of `code` are the same number.
    """
    rng = np.random.default_rng(0)
    row_count = 240
    return pd.DataFrame(
        {
            "time": rng.exponential(size=row_count) + 0.01,
            "event": rng.binomial(1, 0.8, row_count),
            "arm": rng.binomial(1, 0.5, row_count),
            "age": rng.normal(60, 10, row_count),
            "sex": rng.choice(["female", "male"], row_count),
            "allele": rng.choice(["AB", "Ab", "ab"], row_count),
            "code": rng.choice(["01", "1", "x"], row_count),
            "stage": pd.Categorical.from_codes(
                rng.integers(0, 3, row_count), [30, 10, 20], ordered=True
            ),
        }
    )


def build_integer_data():
    """Return 120 rows from integer arithmetic, which R reproduces exactly. Times are 1 to 120."""
    index = np.arange(120)
    return pd.DataFrame(
        {
            "time": 1.0 + index * 37 % 120,
            "event": 1 * (index % 4 != 3),
            "arm": 1 * (index % 5 < 2),
            "x": index * 13 % 17,
        }
    )


def fit_cox(terms, data):
    """Fit a Cox model to `data` with `terms` as the right side of the formula."""
    return ar.fit(f"{RESPONSE} ~ {terms}", data, dist="cox")
