"""Estimates with influence functions, and their tables of intervals and paired differences."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.confidence_level import compute_critical_value, validate_confidence_level
from atrisk.metrics.sample import EvaluationSample


class Estimate(NamedTuple):
    """The value of a metric, with its sampling error.

    Attributes:
        value: The estimate.
        influence: Its derivative with respect to the log weight of each row.
        scale: The scale on which its confidence interval is symmetric.
        is_variance_corrected: Whether the variance is multiplied by n / (n - 1), for n units.
    """

    value: float
    influence: np.ndarray
    scale: Literal["identity", "log", "logit"] = "logit"
    is_variance_corrected: bool = True

    def subtract(self, other: Estimate) -> Estimate:
        """Return this estimate minus `other`, which is from the same rows."""
        value, influence = self.value - other.value, self.influence - other.influence
        return Estimate(value, influence, "identity", self.is_variance_corrected)


class _SamplingError(NamedTuple):
    """A `standard_error` with its `degrees` of freedom, which are infinite for a normal error."""

    standard_error: float
    degrees: float

    @staticmethod
    def from_estimate(sample: EvaluationSample, estimate: Estimate) -> _SamplingError:
        """Return the error of `estimate`, from its influence on the units of `sample`."""
        (unit_influence,) = sample.sampling_units.sum_by_unit(estimate.influence[None])
        squares = np.square(unit_influence)
        variance, unit_count = float(squares.sum()), float(sample.replicate_counts.sum())
        degrees = np.inf if sample.dataset.cluster_codes is None else unit_count - 1
        if sample.has_delayed_entry and variance > 0:
            # A few early entrants can dominate the variance, so its estimate is itself variable.
            # Satterthwaite's approximation matches a chi-squared distribution to that variation.
            relative_variance = np.square(squares / variance) @ (1 / sample.replicate_counts)
            degrees = min(2 / float(relative_variance), degrees)
        if estimate.is_variance_corrected:
            variance *= unit_count / max(unit_count - 1, 1)
        return _SamplingError(variance**0.5, degrees)

    def compute_half_width(self, level: float) -> float:
        """Return half the width of a symmetric confidence interval at `level`."""
        if self.degrees == np.inf:
            return compute_critical_value(level) * self.standard_error
        from scipy.special import stdtrit  # SciPy is slow to import

        probability = (1 + validate_confidence_level(level)) / 2
        return float(stdtrit(self.degrees, probability)) * self.standard_error

    def compute_p_value(self, value: float) -> float:
        """Return the two-sided p-value of the estimate `value`, if its expectation is 0."""
        from scipy.special import stdtr

        if not self.standard_error > 0:
            return np.nan
        return float(2 * stdtr(self.degrees, -abs(value) / self.standard_error))


@np.errstate(all="ignore")
def summarise_estimate(
    sample: EvaluationSample, estimate: Estimate, level: float
) -> dict[str, float]:
    """Return the value of `estimate`, its standard error, and its interval at `level`."""
    value, error = estimate.value, _SamplingError.from_estimate(sample, estimate)
    offsets = np.array([-1, 1]) * error.compute_half_width(level)
    bounds = value + offsets
    if estimate.scale == "log" and value > 0:
        bounds = value * np.exp(offsets / value)
    elif estimate.scale == "logit" and 1e-12 < value < 1 - 1e-12:
        bounds = value / (value + (1 - value) * np.exp(-offsets / (value * (1 - value))))
    elif estimate.scale != "identity":  # a Wald interval at the boundary would have no width
        bounds = np.full(2, np.nan)
    return {
        "estimate": value,
        "std.error": error.standard_error,
        "conf.low": float(bounds[0]),
        "conf.high": float(bounds[1]),
    }


@np.errstate(invalid="ignore")
def list_model_rows(
    sample: EvaluationSample,
    estimates: Mapping[str | None, Estimate],
    level: float,
    **key_columns: object,
) -> list[dict[str, Any]]:
    """Return a table row for each model in `estimates`, with its difference from the first.

    Each row starts with the model's name, unless that is None, and with `key_columns`.
    """
    reference = next(iter(estimates.values()))
    rows: list[dict[str, Any]] = []
    for model, estimate in estimates.items():
        row: dict[str, Any] = {} if model is None else {"model": model}
        row |= key_columns | summarise_estimate(sample, estimate, level)
        if rows:
            difference = estimate.subtract(reference)
            value, error, lower, upper = summarise_estimate(sample, difference, level).values()
            row |= {
                "difference": value,
                "difference.std.error": error,
                "difference.low": lower,
                "difference.high": upper,
                "p.value": _SamplingError.from_estimate(sample, difference).compute_p_value(value),
            }
        rows.append(row)
    return rows


def build_table(sample: EvaluationSample, rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Return `rows` as a table, with the size of `sample` and any time that it is given."""
    table = pd.DataFrame(rows).assign(n=len(sample.dataset))
    return table.assign(given=sample.given) if sample.given else table
