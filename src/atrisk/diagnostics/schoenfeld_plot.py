"""The plot of scaled Schoenfeld residuals against time (Grambsch and Therneau 1994)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from atrisk.core import tables
from atrisk.core.confidence_level import compute_critical_value
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.diagnostics.base import ModelDiagnostics
from atrisk.diagnostics.context import CheckContext, CheckThresholds
from atrisk.diagnostics.event_residuals import sort_event_rows
from atrisk.diagnostics.hazard_checks import check_proportional_hazards
from atrisk.diagnostics.residuals import compute_residuals
from atrisk.diagnostics.scores import compute_centred_ranks
from atrisk.errors import ModelError, format_suggestion
from atrisk.formula.term_structure import list_model_terms
from atrisk.nonparametric.risk_sets import RiskSets
from atrisk.numerics.spline_basis import compute_spline_basis
from atrisk.plotting import style
from atrisk.plotting.records import get_time_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCHOENFELD_CAPTION = (
    "Scaled Schoenfeld residuals of the term with the clearest trend. Their smooth curve estimates "
    "the log hazard ratio over time, and follows the dashed line if hazards are proportional."
)
_MAX_KNOT_COUNT = 4
_MIN_EVENTS_PER_KNOT = 5
_MAX_DRAWN_EVENTS = 2_000
_GRID_SIZE = 100
_TICK_COUNT = 7


class SmoothCurve(NamedTuple):
    """A regression spline at the points of a grid, with its pointwise standard errors."""

    grid: np.ndarray
    estimates: np.ndarray
    standard_errors: np.ndarray


def draw_schoenfeld_residuals(
    diagnostics: ModelDiagnostics,
    ax: Axes,
    *,
    term: str | None = None,
    level: float = 0.95,
    points: bool = True,
) -> float:
    """Draw scaled Schoenfeld residuals from `diagnostics` on `ax`, and return the figure height.

    `term` names a coefficient or a term of one column, by default that with the clearest trend.
    `level` is the confidence level of the smooth curve. With `points`, the residuals are drawn.
    """
    fit = diagnostics.fit
    dataset = fit.get_dataset()
    critical_value = compute_critical_value(level)
    residuals = compute_residuals(diagnostics, "scaled-schoenfeld")
    stop_times, _, entry_times = dataset.records
    risk_sets = RiskSets(
        stop_times, dataset.has_event, entry_times, dataset.covariates.stratum_indices
    )
    event_rows = sort_event_rows(dataset, risk_sets.stop_indices)
    times = stop_times[event_rows]
    weights = dataset.row_weights[event_rows]
    # As on the Kaplan-Meier scale of the test, the events are spread evenly along the axis.
    positions = compute_centred_ranks(times, weights)
    term_names = {
        label: model_term.name
        for model_term in list_model_terms(dataset.covariate_reader.encoders[MAIN_MATRIX_NAME])
        for label in model_term.labels
    }
    p_values = _compute_trend_p_values(diagnostics)
    columns = _select_columns(term, term_names, p_values)
    all_units = SamplingUnits.from_dataset(dataset)
    units = all_units._replace(
        unit_indices=all_units.unit_indices[event_rows],
        row_multipliers=all_units.row_multipliers[event_rows],
    )
    curves = {
        name: smooth_residuals(positions, residuals[name].to_numpy(), weights, units)
        for name in columns
    }
    column = max(columns, key=lambda name: _compute_max_deviation(curves[name], fit.coef[name]))
    grid, estimates, standard_errors = curves[column]

    if points:
        drawn_slice = slice(None, None, 1 + len(times) // _MAX_DRAWN_EVENTS)
        point_style: dict[str, Any] = {
            "color": style.GREY,
            "alpha": 0.5,
            "markersize": 5,
            "markeredgewidth": 0,
        }
        ax.plot(
            positions[drawn_slice], residuals[column].to_numpy()[drawn_slice], ".", **point_style
        )
    half_widths = critical_value * standard_errors
    style.draw_confidence_band(ax, grid, estimates - half_widths, estimates + half_widths, 0)
    (curve_line,) = ax.plot(grid, estimates, color=style.COLOURS[0])
    constant_line = ax.axhline(fit.coef[column], color=style.COLOURS[1], linestyle="--")
    ax.axhline(0, color=style.GREY, linewidth=0.8, zorder=0)
    constant_label = "Constant effect"
    if (p_value := p_values.get(term_names[column])) is not None:
        constant_label = f"Constant (trend test {tables.format_p_value_clause(p_value)})"
    labels = [f"Smooth, {100 * level:g}% interval", constant_label]
    legend_options = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 2}
    style.draw_legend(ax, [curve_line, constant_line], labels, **legend_options)
    _set_time_ticks(ax, times, positions)
    ax.set_xlabel(f"{get_time_label(dataset)} (rank scale)")
    ax.set_ylabel(f"Log hazard ratio, {style.format_label(column, 26)}")
    return style.FIGURE_HEIGHT


def smooth_residuals(
    positions: np.ndarray, residuals: np.ndarray, weights: np.ndarray, units: SamplingUnits
) -> SmoothCurve:
    """Return the weighted least squares fit of `residuals` to a natural spline in `positions`.

    `weights` has an entry for each residual. The standard errors are sandwich estimates by `units`.
    """
    knot_count = min(_MAX_KNOT_COUNT, len(np.unique(positions)) // _MIN_EVENTS_PER_KNOT)
    knots = np.linspace(positions.min(), positions.max(), max(knot_count, 2)).tolist()
    grid = np.linspace(knots[0], knots[-1], _GRID_SIZE)
    basis, grid_basis = (
        np.array(np.broadcast_arrays(*compute_spline_basis(x, knots))) for x in (positions, grid)
    )
    projection = np.linalg.pinv((basis * weights) @ basis.T) @ (basis * weights)
    coefficients = projection @ residuals
    unit_influences = units.sum_by_unit(projection * (residuals - coefficients @ basis))
    covariance = unit_influences @ unit_influences.T
    variances = ((covariance @ grid_basis) * grid_basis).sum(0)
    return SmoothCurve(grid, coefficients @ grid_basis, np.sqrt(np.maximum(variances, 0)))


def _compute_trend_p_values(diagnostics: ModelDiagnostics) -> dict[str, float]:
    """Return by term the p-values of the proportional hazards check, or none if it cannot run."""
    try:
        finding = check_proportional_hazards(CheckContext(diagnostics, CheckThresholds()))
    except ModelError:
        return {}
    if finding is None or finding.details is None:
        return {}
    return dict(zip(finding.details["term"], finding.details["p.value"], strict=True))


def _select_columns(
    term: str | None, term_names: dict[str, str], p_values: dict[str, float]
) -> list[str]:
    """Return the columns that `term` names, by default those of the smallest of `p_values`.

    `term_names` holds the term of each column of the design matrix.
    """
    if term is None:
        term = min(term_names.values(), key=lambda name: p_values.get(name, 1.0))
    columns = [column for column, name in term_names.items() if term in (column, name)]
    if not columns:
        raise ModelError(f"There is no term {term!r}. {format_suggestion(term, term_names)}")
    return columns


def _compute_max_deviation(curve: SmoothCurve, constant: float) -> float:
    """Return the largest distance of `curve` from `constant`, in standard errors."""
    standard_errors = np.maximum(curve.standard_errors, np.finfo(float).eps)
    return float((np.abs(curve.estimates - constant) / standard_errors).max())


def _set_time_ticks(ax: Axes, times: np.ndarray, positions: np.ndarray) -> None:
    """Label the x axis of `ax` with rounded times, given the `positions` of the event `times`."""
    distinct_times, first_indices = np.unique(times, return_index=True)
    distinct_positions = positions[first_indices]
    even_positions = np.linspace(-0.45, 0.45, _TICK_COUNT)
    exact_times = np.interp(even_positions, distinct_positions, distinct_times)
    # Each time is rounded to the largest power of ten below the distance to its neighbours.
    spacings = np.diff(exact_times)
    nearest_spacings = np.minimum(np.append(spacings, np.inf), np.append(np.inf, spacings))
    rounding_steps = 10 ** np.floor(np.log10(np.maximum(nearest_spacings, 1e-6 * times.max())))
    tick_times = np.unique(np.round(exact_times / rounding_steps) * rounding_steps)
    tick_times = tick_times[(tick_times >= times.min()) & (tick_times <= times.max())]
    tick_positions = np.interp(tick_times, distinct_times, distinct_positions)
    ax.set_xticks(tick_positions, [f"{time:g}" for time in tick_times])
