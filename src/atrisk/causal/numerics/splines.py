"""Spline bases for time and for continuous doses."""

import numpy as np

from atrisk.causal.numerics.arrays import Array

MIN_POINT_MASS_PROPORTION = 0.02
MIN_POINT_MASS_COUNT = 10
OBSERVATIONS_PER_KNOT = 60


def evaluate_natural_spline(values: Array, knots: Array) -> Array:
    """Return a natural cubic spline basis at `values`, with `len(knots) - 1` rows.

    The first row is linear, the constant is omitted, and the outer `knots` map to 0 and 1.
    """
    knot_range = (knots[-1] - knots[0]) or 1.0
    scaled_values = (values - knots[0]) / knot_range
    if len(knots) < 3:
        return scaled_values[None]
    scaled_knots = (knots[:, None] - knots[0]) / knot_range
    positive_parts = np.maximum(scaled_values - scaled_knots, 0)
    truncated_cubes = positive_parts * positive_parts * positive_parts
    divided_differences = (truncated_cubes[:-1] - truncated_cubes[-1]) / (1 - scaled_knots[:-1])
    return np.vstack([scaled_values, divided_differences[:-1] - divided_differences[-1]])


def find_point_masses(doses: Array) -> Array:
    """Return the values that are far more frequent in `doses` than rounding explains."""
    values, counts = np.unique(doses, return_counts=True)
    fourth_largest_count = np.sort(counts)[-4] if len(counts) > 3 else 0
    min_count = max(MIN_POINT_MASS_COUNT, MIN_POINT_MASS_PROPORTION * len(doses))
    return values[(counts >= min_count) & (counts > 3 * fourth_largest_count)]


class DoseBasis:
    """A spline in a dose, or in its logarithm if that is less skewed, fitted to `doses`.

    The dose itself is always in the span, and each point mass, such as 0, has an indicator.
    """

    def __init__(self, doses: Array) -> None:
        self.minimum = float(doses.min())
        self.maximum = float(doses.max())
        self._point_masses = find_point_masses(doses)
        continuous_doses = doses[~np.isin(doses, self._point_masses)]
        self._log_offset: float | None = None
        if self.minimum >= 0:
            log_offset = 0.0 if self.minimum > 0 else float(np.quantile(doses[doses > 0], 0.1))
            skewness = _compute_skewness(continuous_doses)
            if skewness > max(0.5, abs(_compute_skewness(np.log(continuous_doses + log_offset)))):
                self._log_offset = log_offset
        knot_count = int(np.clip(len(continuous_doses) // OBSERVATIONS_PER_KNOT, 2, 5))
        quantiles = np.linspace(0.05, 0.95, knot_count)
        self._knots = np.unique(np.quantile(self.to_spline_scale(continuous_doses), quantiles))
        basis_values = self._evaluate_unscaled_basis(doses)
        self._means = basis_values.mean(axis=1, keepdims=True)
        self._standard_deviations = basis_values.std(axis=1, keepdims=True)
        self._standard_deviations[self._standard_deviations == 0] = 1

    @property
    def is_logarithmic(self) -> bool:
        return self._log_offset is not None

    def to_spline_scale(self, doses: Array) -> Array:
        """Return the logarithm of the offset `doses` if `is_logarithmic`, and otherwise `doses`."""
        if self._log_offset is None:
            return doses
        return np.log(np.maximum(doses, self.minimum) + self._log_offset)

    def from_spline_scale(self, spline_values: Array) -> Array:
        """Undo any log transform of `spline_values`, and clip the doses to the observed range."""
        doses = (
            spline_values if self._log_offset is None else np.exp(spline_values) - self._log_offset
        )
        return np.clip(doses, self.minimum, self.maximum)

    def evaluate_basis(self, doses: Array) -> Array:
        """Return the standardised basis at `doses`, with a row for each basis function."""
        return (self._evaluate_unscaled_basis(doses) - self._means) / self._standard_deviations

    def _evaluate_unscaled_basis(self, doses: Array) -> Array:
        basis_rows = [evaluate_natural_spline(self.to_spline_scale(doses), self._knots)]
        if self._log_offset is not None:
            basis_rows.append(doses[None])
        return np.vstack([*basis_rows, doses == self._point_masses[:, None]])


def _compute_skewness(values: Array) -> float:
    deviations = values - values.mean()
    return float(np.mean(deviations**3) / (deviations.std() ** 3 or 1))
