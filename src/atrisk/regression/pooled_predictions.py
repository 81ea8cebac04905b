"""Rubin's rules for tables of predictions, on scales where the estimates are nearly normal."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from atrisk.core.links import (
    COMPLEMENTARY_LOG_LOG_LINK,
    IDENTITY_LINK,
    LOG_LINK,
    LOG_LOG_LINK,
    ElementwiseFunction,
    Link,
)
from atrisk.errors import ModelError, get_choice
from atrisk.inference.multiple_imputation import pool_scalars

type PoolingScale = tuple[ElementwiseFunction, Link]  # a function, and the link that inverts it

_SCALES_BY_KIND: dict[str, PoolingScale] = {
    "survival": (lambda survival: np.log(-np.log(survival)), LOG_LOG_LINK),
    "risk": (lambda risk: np.log(-np.log1p(-risk)), COMPLEMENTARY_LOG_LOG_LINK),
    **dict.fromkeys(["linear", "difference"], (np.asarray, IDENTITY_LINK)),
    **dict.fromkeys(
        ["cumhaz", "mcf", "hazard", "rmst", "quantile", "median", "mean", "ratio"],
        (np.log, LOG_LINK),
    ),
}
_POOLED_COLUMNS = ["estimate", "std.error", "conf.low", "conf.high", "p.value"]


@np.errstate(all="ignore")
def pool_prediction_tables(
    tables: Sequence[pd.DataFrame], kind: str, complete_data_df: float, level: float
) -> pd.DataFrame:
    """Return one table that pools the imputations' `tables` of `kind`, at confidence `level`.

    `complete_data_df` is the residual degrees of freedom of one fit. Raise ModelError unless the
    tables describe the same rows and times.
    """
    transform, link = get_choice("pooled prediction", kind, _SCALES_BY_KIND)
    key_tables = [
        imputed_table.drop(columns=_POOLED_COLUMNS, errors="ignore") for imputed_table in tables
    ]
    if not all(key_tables[0].equals(key_table) for key_table in key_tables):
        raise ModelError(
            "The imputations' predictions are for different rows or conditioning times. Give the "
            "same rows to each, and under delayed entry give a time as given=."
        )
    estimates = np.array([imputed_table["estimate"] for imputed_table in tables])
    standard_errors = np.array([imputed_table["std.error"] for imputed_table in tables])
    link_values = transform(estimates)
    link_errors = standard_errors / np.abs(link.inverse_derivative(link_values))
    pooled = pool_scalars(link_values, link_errors, complete_data_df, level)
    link_estimates = pooled["estimate"].to_numpy()
    bounds = np.sort(link.inverse(pooled[["conf.low", "conf.high"]].to_numpy()))
    derivatives = np.abs(link.inverse_derivative(link_estimates))
    pooled_columns = {
        "estimate": link.inverse(link_estimates),
        "std.error": derivatives * pooled["std.error"].to_numpy(),
        "conf.low": bounds[:, 0],
        "conf.high": bounds[:, 1],
        "p.value": pooled["p.value"].to_numpy(),
    }
    # A constant, such as the survival at time 0, is infinite on the pooling scale.
    is_constant = ((estimates == estimates[0]) & (standard_errors == 0)).all(0)
    pooled_table = tables[0].copy()
    for name, pooled_values in pooled_columns.items():
        if name in pooled_table:
            pooled_table[name] = np.where(is_constant, pooled_table[name], pooled_values)
    return pooled_table
