"""Prediction requests, and the estimates with standard errors that models return for them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.confidence_level import compute_critical_value
from atrisk.core.links import (
    COMPLEMENTARY_LOG_LOG_LINK,
    LOG_LINK,
    LOG_LOG_LINK,
    Link,
)
from atrisk.core.numeric_options import parse_nonnegative_numbers
from atrisk.errors import ModelError, get_choice

_TARGET_AND_LINK_BY_KIND = {
    "survival": ("cumhaz", LOG_LOG_LINK),
    "risk": ("cumhaz", COMPLEMENTARY_LOG_LOG_LINK),
    "cumhaz": ("cumhaz", LOG_LINK),
    "hazard": ("hazard", LOG_LINK),
    "quantile": ("quantile", LOG_LINK),
    "median": ("quantile", LOG_LINK),
    "rmst": ("rmst", LOG_LINK),
}
_TIME_DEPENDENT_TARGETS = ("cumhaz", "hazard", "rmst")
_QUANTILE_TOLERANCE = 1e-10  # on the scale of the log cumulative hazard


class CurveEstimates(NamedTuple):
    """Estimates on a link scale, with their sampling error.

    Attributes:
        value: The estimates, of shape (curves, points).
        loadings: Of shape (curves, points, factors). The sampling error is their product with a
            vector of independent standard normal variables.
        explicit_bounds: Lower and upper confidence bounds that replace the Wald interval, or None.
    """

    value: np.ndarray
    loadings: np.ndarray
    explicit_bounds: tuple[np.ndarray, np.ndarray] | None = None

    @staticmethod
    @np.errstate(divide="ignore", invalid="ignore")
    def from_positive_values(value: np.ndarray, loadings: np.ndarray) -> CurveEstimates:
        """Build log-scale estimates from non-negative estimates `value`, of shape (curves, points).

        `loadings`, of shape (curves, points, factors), is a factor F of their covariance `F @ F.T`.
        """
        value_column: np.ndarray = value[..., None]
        relative_loadings: np.ndarray = loadings / value_column
        log_scale_loadings = np.where(value_column == 0, 0.0, relative_loadings)
        is_finite = value_column < np.inf
        return CurveEstimates(np.log(value), np.where(is_finite, log_scale_loadings, np.nan))

    def mask_with_nan(self, mask: np.ndarray) -> CurveEstimates:
        """Return a copy of the estimates that is NaN where the boolean array `mask` is true.

        `mask` must broadcast to the shape (curves, points).
        """
        nan_addend = np.where(mask, np.nan, 0.0)
        masked_bounds = self.explicit_bounds and (
            self.explicit_bounds[0] + nan_addend,
            self.explicit_bounds[1] + nan_addend,
        )
        loadings = self.loadings + nan_addend[..., None]
        return CurveEstimates(self.value + nan_addend, loadings, masked_bounds)

    @property
    def standard_error(self) -> np.ndarray:
        """The standard errors on the link scale, of shape (curves, points)."""
        return np.sqrt(np.square(self.loadings).sum(-1))

    def compute_confidence_bounds(self, critical_value: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper confidence bounds on the link scale.

        They are `explicit_bounds` if set, or else `value` -/+ `critical_value` standard errors.
        """
        if self.explicit_bounds is not None:
            return self.explicit_bounds
        half_width = critical_value * self.standard_error
        return self.value - half_width, self.value + half_width


class PredictionRequest(NamedTuple):
    """A validated specification of what to predict, and at which times or probabilities.

    Attributes:
        kind: The quantity that the user requested, such as "survival".
        target: The quantity that the model estimates: the logarithm of "cumhaz", "hazard",
            "quantile" or "rmst", or a named parameter on its link scale.
        link: The link whose inverse maps `target` to `kind`.
        points: The times, or for quantiles the probabilities. With a time for each row, which only
            `Predictor.estimate_row_curves` and `estimate_member_curves` take, it is (rows, 1).
        critical_value: The normal quantile for confidence intervals.
        needs_standard_errors: If false, a model may return loadings of 0.
        averages_hazards: Whether a population average is of hazards instead of survival
            probabilities, as for recurrent events.
    """

    kind: str
    target: str
    link: Link
    points: np.ndarray
    critical_value: float
    needs_standard_errors: bool = True
    averages_hazards: bool = False

    @staticmethod
    def from_options(
        kind: str,
        times: ArrayLike | None,
        p: ArrayLike | None,
        level: float,
        parameter_links: Mapping[str, Link] | None = None,
    ) -> PredictionRequest:
        """Build a validated request from the options of a `predict` method.

        `kind` is the quantity to predict, at `times` or, for quantiles, at the probabilities `p`.
        It may also name a model parameter, which `parameter_links` maps to its link function.
        `level` is the confidence level.
        """
        parameter_choices = {
            name.casefold(): (name, link) for name, link in (parameter_links or {}).items()
        }
        target, link = get_choice("prediction", kind, parameter_choices | _TARGET_AND_LINK_BY_KIND)
        kind = kind.casefold()
        needs_times = target in _TIME_DEPENDENT_TARGETS
        if (times is not None) != needs_times or (p is not None and kind != "quantile"):
            if kind == "quantile":
                expected_options = "p=, as in p=[0.25, 0.5]"
            elif needs_times:
                expected_options = "times=, as in times=[12, 24]"
            else:
                expected_options = "neither times= nor p="
            raise ModelError(f"{kind!r} takes {expected_options}.")
        if needs_times:
            points = parse_nonnegative_numbers("times", times)
        else:
            points = parse_nonnegative_numbers("p", 0.5 if p is None else p)
            if not ((points > 0) & (points < 1)).all():
                raise ModelError(
                    f"p must be a cumulative event probability strictly between 0 and 1, not {p!r}."
                )
        return PredictionRequest(kind, target, link, points, compute_critical_value(level))

    def validate_conditioning_time(self, given: np.ndarray | float) -> None:
        """Raise ModelError if a prediction time precedes `given`, the times of known survival."""
        if self.point_column != "time":
            return
        earliest_time = self.points.min()
        latest_given = np.max(given, initial=0)
        if earliest_time < latest_given:
            raise ModelError(
                f"Time {earliest_time:g} is before {latest_given:g}, the time on which survival is "
                "conditioned. times and given must be measured from the same origin."
            )

    @property
    def point_count(self) -> int:
        """The number of times or probabilities for each row."""
        return self.points.shape[-1]

    @property
    def point_column(self) -> str | None:
        """The output column of prediction times ("time") or probabilities ("p"), if any."""
        if self.target in _TIME_DEPENDENT_TARGETS:
            return "time"
        return "p" if self.target == "quantile" else None

    @property
    def describes_curve(self) -> bool:
        """Whether the quantity is a function of the survival curve, and not a model parameter."""
        return self.point_column is not None or self.target == "mean"

    def tabulate_estimates(
        self, estimates: CurveEstimates, label_columns: Mapping[str, Any]
    ) -> pd.DataFrame:
        """Return a table of `estimates` on the natural scale, by curve and time or probability.

        `label_columns` maps the name of each column that identifies a curve to one value per curve.
        """
        point_count = self.point_count
        repeated_labels = {
            name: pd.Index(labels).repeat(point_count) for name, labels in label_columns.items()
        }
        with np.errstate(all="ignore"):
            lower, upper = map(
                self.link.inverse, estimates.compute_confidence_bounds(self.critical_value)
            )
            if self.kind == "survival":  # the inverse link is decreasing
                lower, upper = upper, lower
            inverse_link_derivative = self.link.inverse_derivative(estimates.value)
            estimate_columns = {
                "estimate": self.link.inverse(estimates.value),
                "std.error": np.abs(inverse_link_derivative) * estimates.standard_error,
                "conf.low": lower,
                "conf.high": upper,
            }
            if estimates.explicit_bounds is not None and self.target == "quantile":
                estimate_columns = {
                    name: _round_to_significant_digits(values)
                    for name, values in estimate_columns.items()
                }
        if self.point_column is not None:
            estimate_columns = {
                self.point_column: np.broadcast_to(self.points, estimates.value.shape),
                **estimate_columns,
            }
        return pd.DataFrame(
            repeated_labels | {name: values.ravel() for name, values in estimate_columns.items()}
        )


def _round_to_significant_digits(times: np.ndarray) -> np.ndarray:
    """Round `times` to 14 significant digits, which removes the error of exp(log(time))."""
    power_of_ten = 10.0 ** np.clip(13 - np.floor(np.log10(times)), 0, 22)
    return np.where(times > 1e-9, np.round(times * power_of_ten) / power_of_ten, times)


@np.errstate(divide="ignore", invalid="ignore")
def compute_step_quantiles(
    times: np.ndarray, log_cumhaz: CurveEstimates, probabilities: np.ndarray, critical_value: float
) -> CurveEstimates:
    """Return the log event-time quantiles at `probabilities`, of shape (curves, probabilities).

    `log_cumhaz` holds log cumulative hazards that are step functions with jumps at `times`. A
    quantile is the first time at which the risk attains the probability, or NaN if it never does.
    As in R, a risk equal to the probability gives the midpoint of that constant interval. The
    confidence bounds are the quantiles of the pointwise band for the normal `critical_value`.
    """
    log_cumhaz_thresholds = np.log(-np.log1p(-probabilities))
    padded_times = np.append(times, np.nan)

    def find_log_quantiles(curves: np.ndarray) -> np.ndarray:
        running_maximum = np.maximum.accumulate(np.where(np.isnan(curves), -np.inf, curves), axis=1)

        def count_times_below(values: np.ndarray) -> np.ndarray:
            return np.transpose([(running_maximum < value).sum(1) for value in values])

        first_attained_indices = count_times_below(log_cumhaz_thresholds - _QUANTILE_TOLERANCE)
        first_exceeded_indices = count_times_below(log_cumhaz_thresholds + _QUANTILE_TOLERANCE)
        end_indices = np.where(
            first_exceeded_indices < len(times), first_exceeded_indices, first_attained_indices
        )
        return np.log((padded_times[first_attained_indices] + padded_times[end_indices]) / 2)

    log_quantiles = find_log_quantiles(log_cumhaz.value)
    lower_curves, upper_curves = log_cumhaz.compute_confidence_bounds(critical_value)
    confidence_bounds = find_log_quantiles(upper_curves), find_log_quantiles(lower_curves)
    return CurveEstimates(log_quantiles, log_quantiles[..., None] * np.nan, confidence_bounds)


def concat_keyed_tables(key_column: str, tables_by_key: dict[Any, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `tables_by_key`, with the keys in a first column named `key_column`."""
    combined_table = pd.concat(tables_by_key, names=[key_column])
    return combined_table.reset_index(key_column).reset_index(drop=True)
