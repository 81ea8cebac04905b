"""The table of `simulate`: event times drawn from a fitted model, with censoring."""

import numpy as np
import pandas as pd

from atrisk.data.covariates import CovariateReader
from atrisk.errors import ModelError
from atrisk.prediction.new_data import (
    NewData,
    build_table,
    read_cluster_codes,
    read_complete_rows,
    validate_output_size,
)
from atrisk.prediction.predictor import Predictor

MAX_DRAWS = 20_000_000


def simulate_events(
    predictor: Predictor,
    reader: CovariateReader,
    newdata: NewData | None,
    draws: int,
    given: float | str,
    until: float | str,
    seed: int | np.random.Generator | None,
) -> pd.DataFrame:
    """Return the columns row, draw, time and event, sampled from `predictor` for `newdata`.

    `reader` encodes the covariates, and the other options are as in `Fit.simulate`.
    """
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ModelError(f"draws must be a positive integer, not {draws!r}.")
    input_table = build_table(reader, newdata, given, until, *predictor.cluster_columns)
    validate_output_size(len(input_table.row_labels), int(draws), "draws", MAX_DRAWS)
    complete_rows = read_complete_rows(reader, input_table, given=given, until=until)
    entry_times = complete_rows.option_values["given"]
    censoring_times = complete_rows.option_values["until"]
    rng = np.random.default_rng(seed)
    if (censoring_times < entry_times).any():
        raise ModelError("until is before given. Both are measured from the same time origin.")
    missing_cluster_hint = "The rows of a cluster are simulated jointly, so each needs its cluster."
    cluster_codes_by_level = [
        read_cluster_codes(input_table, column, complete_rows.is_complete, missing_cluster_hint)
        for column in predictor.cluster_columns
    ]
    event_times, follow_up_end_times = predictor.sample_event_times(
        rng, complete_rows.covariates, cluster_codes_by_level, entry_times, int(draws)
    )
    end_times = np.minimum(censoring_times, follow_up_end_times)[:, None]
    is_event = (event_times <= end_times) & (event_times < np.inf)
    row_labels = input_table.row_labels.to_flat_index()[complete_rows.is_complete]
    return pd.DataFrame(
        {
            "row": row_labels.repeat(draws),
            "draw": np.tile(np.arange(draws), len(row_labels)),
            "time": np.minimum(event_times, end_times).ravel(),
            "event": is_event.ravel().astype(int),
        }
    )
