"""Conversion of a scikit-learn target to the columns and response of a survival formula."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from atrisk.errors import DataError

_COLUMN_PREFIX = "outcome__"  # keeps the names apart from those of the features
# With fewer, a Cox model could have no training event in a period, and a log-likelihood of -inf.
_MIN_EVENTS_PER_PERIOD = 15
_RESPONSE_FIELDS = {"Surv": ("time", "event"), "Interval": ("lower", "upper")}


def make_outcome(
    time: ArrayLike | None = None,
    event: ArrayLike | None = None,
    *,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    entry: ArrayLike | None = None,
) -> np.ndarray:
    """Combine columns into a target `y` that scikit-learn can split.

    Args:
        time: The time of each event or right censoring.
        event: Whether each row had the event, as booleans or as 0 and 1.
        lower: For interval censoring, in place of `time` and `event`, the lower bounds.
        upper: The upper bounds, which are infinite or NaN for right-censored rows.
        entry: The left truncation (delayed entry) times.

    Returns:
        A structured array of shape (rows,), with a field for each argument given.

    Raises:
        DataError: If the arguments are not one of those pairs, or their lengths differ.
    """
    arguments = {"event": event, "time": time, "lower": lower, "upper": upper, "entry": entry}
    columns = {name: np.asarray(values) for name, values in arguments.items() if values is not None}
    _get_response_function(list(columns))
    shapes = {name: column.shape for name, column in columns.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 1 for shape in shapes.values()):
        raise DataError(f"The columns must be vectors of one length, not of shapes {shapes}.")
    return np.asarray(pd.DataFrame(columns).to_records(index=False))


class Outcome(NamedTuple):
    """A survival outcome as `columns`, with the `response` and the `options` that name them."""

    columns: dict[str, np.ndarray]
    response: str
    options: dict[str, Any]

    @staticmethod
    def from_target(y: Any, sample_weight: ArrayLike | None = None) -> Outcome:
        """Read the target `y` of `SurvivalRegressor.fit`, with any `sample_weight`."""
        fields = _read_fields(y)
        function_name = _get_response_function(list(fields))
        arguments = ", ".join(_COLUMN_PREFIX + name for name in _RESPONSE_FIELDS[function_name])
        for name in fields.keys() - {"lower", "upper"}:
            if (missing_count := pd.isna(fields[name]).sum()) > 0:
                raise DataError(f"In y, {name} is NaN in {missing_count} rows. Drop those rows.")
        if "event" in fields and not pd.Series(fields["event"]).isin([0, 1, False, True]).all():
            raise DataError('In y, event must be boolean, or 0 and 1, as from status == "dead".')
        if sample_weight is not None:
            weights = np.asarray(sample_weight, float)
            expected_shape = next(iter(fields.values())).shape
            if weights.shape != expected_shape or not np.isfinite(weights).all():
                raise DataError(f"sample_weight must be finite, with the shape {expected_shape}.")
            if not weights.any():
                raise DataError("sample_weight is zero in every row.")
            fields["weights"] = weights
        return Outcome(
            {_COLUMN_PREFIX + name: values for name, values in fields.items()},
            f"{function_name}({arguments})",
            {name: _COLUMN_PREFIX + name for name in ("entry", "weights") if name in fields},
        )

    @property
    def start_time(self) -> float:
        """The earliest entry time, or 0."""
        return float(np.min(self.columns.get(f"{_COLUMN_PREFIX}entry", 0.0)))

    def choose_times(self) -> np.ndarray:
        """Return from 2 to 10 increasing quantiles of the event times, after `start_time`.

        They end at the 90th percentile or, under interval censoring, at the last finite bound.
        """
        if (times := self.columns.get(f"{_COLUMN_PREFIX}time")) is not None:
            is_event = self.columns[f"{_COLUMN_PREFIX}event"].astype(bool)
            times, last_probability = times[is_event].astype(float), 0.9
        else:
            bounds = [self.columns[_COLUMN_PREFIX + name] for name in ("lower", "upper")]
            times, last_probability = np.concatenate(bounds).astype(float), 1.0
        times = times[np.isfinite(times) & (times > self.start_time)]
        if not len(times):
            raise DataError("y has no events from which to choose times. Use fewer folds.")
        count = int(np.clip(len(times) // _MIN_EVENTS_PER_PERIOD, 2, 10))
        return np.unique(np.quantile(times, np.linspace(0, last_probability, count + 1)[1:]))


def _read_fields(y: Any) -> dict[str, np.ndarray]:
    """Return the columns of the target `y`, by the names of the arguments of `make_outcome`."""
    if y is None:
        raise DataError("SurvivalRegressor requires y to be passed, but the target y is None.")
    array = y.to_records(index=False) if isinstance(y, pd.DataFrame) else np.asarray(y)
    if (names := array.dtype.names) is not None:
        fields = {name: np.asarray(array[name]) for name in names}
        event_names = [name for name in names if fields[name].dtype == bool]
        if len(names) == 2 and len(event_names) == 1:  # scikit-survival's layout, with any names
            return {"event": fields.pop(event_names[0]), "time": fields.popitem()[1]}
        return fields
    if array.ndim == 2 and array.shape[1] == 2:
        if not np.isin(array[:, 1], [0, 1]).all():
            raise DataError(
                "The columns of an array y are the time, and an event indicator of 0 or 1. For "
                "other layouts, use atrisk.sklearn.make_outcome."
            )
        return {"time": array[:, 0].astype(float), "event": array[:, 1].astype(bool)}
    times = column_or_1d(array, dtype=float, warn=True)
    return {"time": times, "event": np.ones(len(times), bool)}


def _get_response_function(field_names: list[str]) -> str:
    """Return "Surv" or "Interval", whichever takes `field_names`, or raise DataError."""
    for function_name, expected_names in _RESPONSE_FIELDS.items():
        if set(field_names) - {"entry"} == set(expected_names):
            return function_name
    raise DataError(
        "A survival outcome has the fields time and event, or lower and upper, and optionally "
        f"entry. These are {field_names}. Use atrisk.sklearn.make_outcome."
    )
