"""The piecewise exponential and Royston-Parmar families, whose hazards are defined by knots."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self, TypeIs

import numpy as np
from jax import Array

from atrisk import margins
from atrisk.core.links import IDENTITY_LINK, Link
from atrisk.core.numeric_options import parse_nonnegative_numbers
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError, DataError, ModelError, format_items
from atrisk.margins import Margin
from atrisk.models.parametric.families import EventTimeSummary, RegressionFamily
from atrisk.numerics.spline_basis import compute_spline_basis

MAX_KNOTS = 30
_DEFAULT_PIECEWISE_KNOT_COUNT = 4
_DEFAULT_SPLINE_KNOT_COUNT = 2
_MIN_RELATIVE_KNOT_SPACING = 1e-9
_GRID_POINTS_PER_INTERVAL = 32
_VALIDATION_CHUNK_SIZE = 1024  # rows
# Codes of `SurvivalDataset.record_type_codes`.
_EXACT_CODE = 0
_LEFT_CENSORED_CODE = 2
_INTERVAL_CENSORED_CODE = 3


class Piecewise(RegressionFamily):
    """The piecewise exponential family, whose hazard is constant between knots.

    Each ancillary parameter is the log hazard ratio of a later piece to the first.
    """

    title = "Piecewise exponential"
    supported_scales = ("ph",)

    @property
    def links(self) -> dict[str, Link]:
        return {f"piece{index + 2}": IDENTITY_LINK for index in range(len(self.knots))}

    @property
    def breakpoints(self) -> Sequence[float]:
        return self.knots

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        log_rates = [eta, *(eta + log_ratio for log_ratio in ancillary)]
        return margins.PiecewiseExponential(self.knots, log_rates)

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        log_rates = time_summary.log_rate, -time_summary.log_time_mean
        return [[log_rate, *np.zeros(len(self.knots))] for log_rate in log_rates]

    def with_knots(self, knots: int | Sequence[float] | None, dataset: SurvivalDataset) -> Self:
        dataset = dataset.collect_events()
        has_event = dataset.has_event
        last_time = dataset.records.upper[has_event].max()
        if knots is None or _is_knot_count(knots):
            event_times = _compute_interval_midpoints(dataset)[has_event]
            weights = _compute_quantile_weights(dataset, has_event)
            knot_count = _DEFAULT_PIECEWISE_KNOT_COUNT if knots is None else knots
            knot_times = _compute_quantile_knots(knot_count, event_times, weights)
            if knots is None:
                knot_times = _drop_tied_knots(knot_times, 0, last_time)
        else:
            knot_times = _parse_knot_times(knots)
        _validate_knot_range(knot_times, 0, last_time)
        return replace(self, knots=tuple(knot_times))


class Spline(RegressionFamily):
    """The Royston-Parmar family, whose log cumulative hazard is a cubic spline in log time.

    On the "po" scale, the spline is the log odds of an event instead.
    `knots` are log times. The first and last are boundary knots, at the extreme event times.
    """

    title = "Royston-Parmar spline"
    supported_scales = ("ph", "po")
    intercept_name = "gamma0"

    @property
    def links(self) -> dict[str, Link]:
        return {f"gamma{index}": IDENTITY_LINK for index in range(1, len(self.knots))}

    @property
    def breakpoints(self) -> Sequence[float]:
        return np.exp(self.knots).tolist()

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        margin_class = margins.RoystonParmarOdds if self.scale == "po" else margins.RoystonParmar
        return margin_class(self.knots, [eta, *ancillary])

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        # Each candidate is a Weibull distribution. There are several, since under left truncation
        # the level of the cumulative hazard is weakly identified, and convergence depends on it.
        log_time_sd = time_summary.log_time_sd
        initial_intercepts_and_slopes = [(time_summary.log_rate, 1.0)]
        for shape in 1 / (log_time_sd * np.array([0.5, 1, 2])):
            intercept = np.log(0.5 / (shape * log_time_sd)) - shape * time_summary.log_time_mean
            initial_intercepts_and_slopes.append((intercept, shape))
        return [
            [*intercept_and_slope, *np.zeros(len(self.knots) - 2)]
            for intercept_and_slope in initial_intercepts_and_slopes
        ]

    def compute_time_basis(self, times: np.ndarray) -> list[np.ndarray]:
        return compute_spline_basis(self._build_log_time_grid(), self.knots)[1:]

    def with_knots(self, knots: int | Sequence[float] | None, dataset: SurvivalDataset) -> Self:
        # As in flexsurv, exact times and interval midpoints determine the interior knots. The exact
        # times alone determine the boundary knots, if their range contains the interior knots.
        dataset = dataset.collect_events()
        midpoints = _compute_interval_midpoints(dataset)
        if knots is None or _is_knot_count(knots):
            event_mask = np.isin(dataset.record_type_codes, (_EXACT_CODE, _INTERVAL_CENSORED_CODE))
            if not event_mask.any():
                event_mask = dataset.record_type_codes == _LEFT_CENSORED_CODE
            weights = _compute_quantile_weights(dataset, event_mask)
            knot_count = _DEFAULT_SPLINE_KNOT_COUNT if knots is None else knots
            log_event_times = np.log(midpoints[event_mask])
            interior_knots = _compute_quantile_knots(knot_count, log_event_times, weights)
        else:
            interior_knots = np.log(_parse_knot_times(knots))

        log_times = np.log(midpoints[dataset.record_type_codes == _EXACT_CODE])
        exact_times_span_knots = len(log_times) >= 2 and np.all(
            (log_times.min() < interior_knots) & (interior_knots < log_times.max())
        )
        if not exact_times_span_knots:
            bounds = np.append(dataset.records.lower, dataset.records.upper)
            event_bounds = bounds[np.tile(dataset.has_event, 2)]
            log_times = np.log(event_bounds[event_bounds > 0])
        first_time, last_time = np.exp([log_times.min(), log_times.max()])
        if knots is None:
            interior_knots = np.log(_drop_tied_knots(np.exp(interior_knots), first_time, last_time))
        _validate_knot_range(np.exp(interior_knots), first_time, last_time)
        return replace(self, knots=(log_times.min(), *interior_knots, log_times.max()))

    def validate_parameters(self, linear_predictors: Iterable[np.ndarray]) -> None:
        """Raise `ConvergenceError` if the cumulative hazard of any row decreases on a time grid."""
        log_times = self._build_log_time_grid()
        basis_derivatives = compute_spline_basis(log_times, self.knots, True)
        # The intercept has the derivative 0, so it is left out.
        derivative_matrix = np.array(np.broadcast_arrays(log_times, *basis_derivatives)[2:])
        row_coefficients = np.transpose(list(linear_predictors)[1 : len(self.knots)])
        if (row_coefficients == row_coefficients[0]).all():
            row_coefficients = row_coefficients[:1]
        for start in range(0, len(row_coefficients), _VALIDATION_CHUNK_SIZE):
            chunk = row_coefficients[start : start + _VALIDATION_CHUNK_SIZE]
            is_decreasing = (chunk @ derivative_matrix < 0).any(0)
            if is_decreasing.any():
                time = np.exp(log_times[is_decreasing][0])
                raise ConvergenceError(
                    f"The fitted spline has a negative hazard near time {time:.4g}, so it is not a "
                    "valid distribution. Use fewer knots, or fewer terms in ancillary= or "
                    'time_varying=, or dist="cox".'
                )

    def _build_log_time_grid(self) -> np.ndarray:
        """Return equally spaced log times between each pair of adjacent knots."""
        grid = np.linspace(self.knots[:-1], self.knots[1:], _GRID_POINTS_PER_INTERVAL, axis=1)
        return grid.ravel()


def _compute_interval_midpoints(dataset: SurvivalDataset) -> np.ndarray:
    return (dataset.records.lower + dataset.records.upper) / 2


def _compute_quantile_weights(dataset: SurvivalDataset, row_mask: np.ndarray) -> np.ndarray:
    """Return the weights of the rows in `row_mask`, rescaled so that each is at least 1."""
    weights = dataset.row_weights[row_mask]
    if dataset.weight_type == "sampling":
        return weights / weights.min()
    return weights / min(weights.min(), 1)


def _is_knot_count(knots: object) -> TypeIs[int]:
    return isinstance(knots, int | np.integer) and not isinstance(knots, bool)


def _validate_knot_count(count: int) -> None:
    if not 0 <= count <= MAX_KNOTS:
        raise ModelError(f"There can be 0 to {MAX_KNOTS} knots, not {count}.")


def _parse_knot_times(knots: Sequence[float]) -> np.ndarray:
    """Return `knots` as a sorted array, or raise `ModelError` unless they are positive times."""
    if (
        np.ndim(knots) == 0
        or not (times := np.sort(parse_nonnegative_numbers("knots", knots))).all()
    ):
        raise ModelError(f"knots is a count, or a list of times above 0, not {knots!r}.")
    _validate_knot_count(len(times))
    return times


def _compute_quantile_knots(count: int, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `count` knots at equally spaced quantiles of the event times or log times `values`.

    `weights` are frequency weights. The interpolation is R's default, type 7.
    """
    _validate_knot_count(count)
    order = np.argsort(values)
    cumulative_weights = weights[order].cumsum()
    fractional_ranks = np.arange(1, count + 1) * (cumulative_weights[-1] - 1) / (count + 1)
    ranks, interpolation_fractions = np.divmod(fractional_ranks, 1)
    lower = values[order[np.searchsorted(cumulative_weights[:-1], ranks, "right")]]
    upper = values[order[np.searchsorted(cumulative_weights[:-1], ranks + 1, "right")]]
    return lower + interpolation_fractions * (upper - lower)


def _drop_tied_knots(knots: np.ndarray, first_time: float, last_time: float) -> np.ndarray:
    """Return the distinct sorted `knots` that are strictly between `first_time` and `last_time`."""
    is_distinct = np.diff(knots, prepend=first_time) > _MIN_RELATIVE_KNOT_SPACING * knots
    return knots[is_distinct & (last_time - knots > _MIN_RELATIVE_KNOT_SPACING * last_time)]


def _validate_knot_range(knots: np.ndarray, first_time: float, last_time: float) -> None:
    """Raise `DataError` unless `knots` increase strictly between `first_time` and `last_time`."""
    knot_spacings = np.diff([first_time, *knots, last_time])
    if not (knot_spacings > _MIN_RELATIVE_KNOT_SPACING * np.append(knots, last_time)).all():
        knot_text = format_items(float(f"{knot:.6g}") for knot in knots)
        raise DataError(
            f"The knots ({knot_text}) must differ, and lie strictly between {first_time:g} and the "
            f"last event at {last_time:g}. Use fewer knots, or give their times, as in "
            "knots=[12, 24]."
        )
