"""Survival curves averaged over the posterior of a random effect, given a cluster's records."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from atrisk.models.parametric.cluster_sampler import RandomEffectSampler
from atrisk.models.parametric.curves import RowCurves, evaluate_hazards
from atrisk.models.parametric.effect_mixture import ShiftedHazard, iterate_row_batches
from atrisk.prediction.effect_posteriors import ClusterRecords, EffectPosteriors

_DIFFERENCE_STEP = 1e-3  # in standard errors


class PosteriorCurves(NamedTuple):
    """The `SurvivalCurves` of rows whose random effects have the distributions `posteriors`.

    The gradients are in the family's linear predictors, and then in the mean and the standard
    deviation of the effect.
    """

    row_curves: RowCurves  # only its family, its predictors and its kind of effect are used
    posteriors: EffectPosteriors
    origin_times: np.ndarray  # the times to which `posteriors` are conditional on survival
    start_times: np.ndarray  # taken to be at least `origin_times`

    def with_start_times(self, start_times: np.ndarray) -> PosteriorCurves:
        """Return the curves that are conditional on survival to `start_times`."""
        return self._replace(start_times=np.maximum(start_times, self.origin_times))

    @np.errstate(all="ignore")
    def evaluate(
        self, curve_indices: np.ndarray, times: np.ndarray, is_hazard: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log cumulative hazards of `curve_indices` at `times`, and their gradients.

        With `is_hazard`, return log hazards instead.
        """
        family, all_predictors, _, random_effect = self.row_curves
        assert random_effect is not None
        linear_predictors = all_predictors[: 1 + len(family.parameters)]
        hazard = ShiftedHazard(
            partial(evaluate_hazards, family, None), random_effect.shifted_predictor_index
        )
        log_values = np.empty(len(times))
        gradients = np.empty((len(times), len(linear_predictors) + 2))
        for batch_indices in iterate_row_batches(
            np.arange(len(times)), self.posteriors.shifts.shape[1]
        ):
            row_indices = curve_indices[batch_indices]
            posteriors = self.posteriors.select_rows(row_indices)
            time_points = (
                self.origin_times[row_indices],
                self.start_times[row_indices],
                times[batch_indices],
            )
            mixture_terms = hazard.compute_terms(
                linear_predictors[:, row_indices], posteriors.shifts, time_points, is_hazard
            )
            log_values[batch_indices], gradients[batch_indices] = mixture_terms.mix_nodes(
                np.log(posteriors.probabilities), posteriors.standardise_shifts()
            )
        return log_values, gradients


def differentiate_posteriors(
    curves: RowCurves, predictor_loadings: Sequence[np.ndarray], clusters: ClusterRecords
) -> tuple[EffectPosteriors, list[np.ndarray]]:
    """Return the posterior random effects of the targets in `clusters`, and their sampling errors.

    `curves` has a row for each record of `clusters`. `predictor_loadings` holds the (rows, factors)
    loadings of the error of each of its linear predictors. The second result holds the (targets,
    factors) loadings of the posteriors' locations and standard deviations, by finite differences.
    """
    assert curves.random_effect is not None
    random_effect: RandomEffectSampler = curves.random_effect

    def compute_location_and_scale(posteriors: EffectPosteriors) -> np.ndarray:
        if random_effect.is_normal:
            return np.array(posteriors.compute_moments())
        # A frailty of 0 has no logarithm, so the location is the log of the mean frailty.
        mean_frailties = np.vecdot(posteriors.probabilities, np.exp(posteriors.shifts))
        return np.array([np.log(mean_frailties), np.zeros_like(mean_frailties)])

    compute_posteriors = partial(random_effect.compute_posteriors, curves.family, clusters)
    posteriors = compute_posteriors(curves.linear_predictors)
    summaries = compute_location_and_scale(posteriors)
    differences = []
    for factor_index in range(predictor_loadings[0].shape[1]):
        direction = np.array([loadings[:, factor_index] for loadings in predictor_loadings])
        shifted = compute_posteriors(curves.linear_predictors + _DIFFERENCE_STEP * direction)
        differences.append(compute_location_and_scale(shifted) - summaries)
    return posteriors, list(np.stack(differences, axis=-1) / _DIFFERENCE_STEP)
