"""Discrete approximation of a frailty distribution on a grid of log frailties."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from atrisk.margins.log_cumhaz import log_cdf_from_log_cumhaz

_GRID_SIZE = 2048


def build_log_frailty_grid(scale: Array | float) -> Array:
    """Return an increasing grid of log frailties, densest near 0.

    `scale` is the spread of the log frailty, which sets the grid's width.
    """
    clipped_scale = jnp.clip(scale, 1e-100, 1.0)
    return clipped_scale * jnp.sinh(np.linspace(-1, 1, _GRID_SIZE) * np.arcsinh(600.0))


def compute_bin_edges(grid: Array) -> Array:
    """Return the bin edges of `grid`: its first value, its midpoints and its last value."""
    return jnp.concatenate([grid[:1], (grid[1:] + grid[:-1]) / 2, grid[-1:]])


def _log_frechet_bin_probabilities(grid: Array, log_rates: Array, shape: Array | float) -> Array:
    """Return the log probabilities of the bins of `grid` under P(Z <= z) = exp(-rate z^-shape).

    `grid` holds values of log z. The result has shape (len(log_rates), len(grid)).
    """
    edges = compute_bin_edges(grid)
    # The reversed cumulative hazard is -log P(Z <= z). It is taken at each bin's upper edge.
    log_reversed_cumhaz = log_rates[:, None] - shape * edges[1:]
    log_edge_cumhaz_ratios = shape * jnp.diff(edges)
    log_relative_increments = jnp.log(jnp.expm1(jnp.minimum(log_edge_cumhaz_ratios, 700.0)))
    log_relative_increments += jnp.maximum(log_edge_cumhaz_ratios - 700.0, 0.0)
    log_increments = log_reversed_cumhaz + log_relative_increments
    return log_cdf_from_log_cumhaz(log_increments) - jnp.exp(log_reversed_cumhaz)


def discretize_positive_stable(
    alpha: Array | float, log_coefficient: Array | float, grid_scale: Array | float
) -> tuple[Array, Array]:
    """Discretise the positive stable z with E[exp(-t z)] = exp(-exp(log_coefficient) t^alpha).

    Return a grid of log z, whose width `grid_scale` sets, and the log probability of each grid bin.
    This uses Kanter's (1975) representation of z as a mixture of Frechet distributions.
    """
    # The trapezoid rule in the log odds of the angle as a fraction of pi.
    angle_log_odds = np.linspace(-16, 32, 3200)
    angle_fraction = 1 / (1 + np.exp(-angle_log_odds))
    one_minus_angle_fraction = 1 / (1 + np.exp(angle_log_odds))
    log_weights = np.log(
        angle_fraction * one_minus_angle_fraction * (angle_log_odds[1] - angle_log_odds[0])
    )

    log_sine_alpha = jnp.log(jnp.sin(np.pi * angle_fraction * alpha))
    log_sine_complement = jnp.log(jnp.sin(np.pi * angle_fraction * (1 - alpha)))
    log_sine = np.log(np.sin(np.pi * np.minimum(angle_fraction, one_minus_angle_fraction)))
    log_rates = (alpha * log_sine_alpha - log_sine + log_coefficient) / (1 - alpha)
    log_rates += log_sine_complement

    grid = build_log_frailty_grid(grid_scale)
    log_probs = _log_frechet_bin_probabilities(grid, log_rates, alpha / (1 - alpha))
    return grid, logsumexp(log_probs + log_weights[:, None], axis=0)
