"""The parametric g-formula, which simulates a cohort from a model of each column given its past."""

import math
from typing import NamedTuple

import numpy as np

from atrisk.causal.data.history import History
from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.regimes import Regime
from atrisk.causal.estimation.point_estimate import PointEstimate
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.families import prepend_reference_level
from atrisk.causal.options import validate_integer
from atrisk.errors import ModelError

DEFAULT_DRAWS = 20_000
MAX_SIMULATED_VALUES = 50_000_000  # each is stored up to five times


class Simulation(NamedTuple):
    """The mean outcomes, covariates and treatments of a simulated cohort."""

    outcome_means: list[float]  # by the end of each step
    column_means: dict[str, float]  # of covariates and treatments, among the event-free


def validate_simulation(fits: NuisanceFits, draws: int) -> None:
    """Raise `ModelError`, before allocating memory, if `draws` subjects cannot be simulated."""
    fits.options.validate_not_stratified("the Monte Carlo g-formula")
    validate_integer("draws", draws, 1, 10**6)
    column_count = fits.study.history.matrix.shape[1]
    max_draws = max(MAX_SIMULATED_VALUES // column_count, fits.study.subject_count, DEFAULT_DRAWS)
    if draws > max_draws:
        raise ModelError(
            f"draws={draws:,} with {column_count:,} columns of history is over the limit of "
            f"{MAX_SIMULATED_VALUES:,} simulated values. Pass at most draws={max_draws:,}."
        )


def simulate_cohort(fits: NuisanceFits, regime: Regime | None, draws: int) -> Simulation:
    """Simulate at least `draws` uncensored subjects under `regime`, or the natural course if None.

    Events are not sampled: each subject's weight is multiplied by the probability of no event,
    which adds no variance. Each factor has a separate random stream, which all regimes share.
    """
    validate_simulation(fits, draws)
    study = fits.study
    copies_per_subject = math.ceil(draws / study.subject_count)
    row_count = copies_per_subject * study.subject_count
    cohort = History(study.history.variables.values(), row_count)
    survivor_weights = np.tile(
        fits.weights / (copies_per_subject * fits.weights.sum()), copies_per_subject
    )
    step_count = len(study.layout.visits)
    outcome_means = [0.0] * step_count
    column_means: dict[str, float] = {}
    for random_stream_index, factor in enumerate(study.likelihood_factors):
        name = factor.name
        step = factor.step
        if factor.role == "censoring":
            continue
        if factor.role in ("competing", "outcome"):
            hazard = fits.predict_mean_for_simulated_cohort(factor, cohort)
            if factor.role == "outcome":
                cumulative_mean = outcome_means[step] + float(survivor_weights @ hazard)
                outcome_means[step:] = [cumulative_mean] * (step_count - step)
            survivor_weights = survivor_weights * (1 - hazard)
            continue
        rule = regime.rules[step] if regime and factor.role == "treatment" else None
        if factor.is_empirical:
            cohort.set_values(name, np.tile(study.history.values[name], copies_per_subject))
        elif rule is None or rule.is_modified_policy:
            rng = np.random.default_rng([fits.seed, 3, random_stream_index])
            cohort.set_values(name, _sample_factor(fits, factor, cohort, rng))
        if rule is not None:
            treatments = rule.assign_treatment(cohort, row_count, {})
            cohort.set_values(name, np.full(row_count, treatments))
        if regime is None:
            columns = cohort.variables[name].to_summary_columns(cohort.values[name])
            for label, values in columns.items():
                column_means[label] = float(survivor_weights @ values / survivor_weights.sum())
    return Simulation(outcome_means, column_means)


def _sample_factor(
    fits: NuisanceFits, factor: Factor, cohort: History, rng: np.random.Generator
) -> Array:
    """Sample the column of `factor` from its fitted model, for each subject in `cohort`."""
    history = fits.study.history
    predicted_mean = fits.predict_mean_for_simulated_cohort(factor, cohort)
    row_count = len(predicted_mean)
    if (discrete_values := history.get_discrete_values(factor.name)) is not None:
        cumulative_probabilities = prepend_reference_level(predicted_mean)[
            : len(discrete_values) - 1
        ].cumsum(axis=0)
        return discrete_values[(rng.random(row_count) > cumulative_probabilities).sum(axis=0)]
    samples = predicted_mean + fits.cache.get_or_compute(
        ("resampled residuals", factor.name, row_count),
        lambda: _resample_residuals(fits, factor, row_count, rng),
    )
    if basis := fits.study.get_dose_basis(factor):
        samples = basis.from_spline_scale(samples)
    # Integer columns are rounded, as a rule such as count == 0 would never hold for a fraction.
    is_integer = fits.plan.cache.get_or_compute(
        ("is integer", factor.name), lambda: not (history.values[factor.name] % 1).any()
    )
    return samples.round() if is_integer else samples


def _resample_residuals(
    fits: NuisanceFits, factor: Factor, row_count: int, rng: np.random.Generator
) -> Array:
    """Return `row_count` residuals of `factor` in random order, by weighted systematic resampling.

    They keep the skewness that a normal distribution would lose.
    """
    cumulative_weights = fits.weights[: factor.at_risk_count].cumsum()
    cumulative_counts = cumulative_weights / cumulative_weights[-1] * row_count + rng.random()
    copy_counts = np.diff(np.minimum(cumulative_counts.astype(int), row_count), prepend=0)
    return rng.permutation(fits.compute_residuals(factor).repeat(copy_counts))


def estimate_monte_carlo(
    fits: NuisanceFits, regime: Regime, horizon: int, draws: int
) -> PointEstimate:
    """Estimate the mean outcome under `regime` at step `horizon` by simulating `draws` subjects.

    The outcome is scaled from 0 to 1.
    """
    simulation = fits.cache.get_or_compute(
        ("simulation", regime, draws), lambda: simulate_cohort(fits, regime, draws)
    )
    return PointEstimate(simulation.outcome_means[horizon])
