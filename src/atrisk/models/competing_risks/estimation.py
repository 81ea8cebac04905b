"""Competing risks regression, as one fit for each cause."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from atrisk.data.event_types import classify_causes
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import AtriskError
from atrisk.inference.covariance import compute_matrix_factor
from atrisk.models.competing_risks.result import CompetingFit
from atrisk.regression.result import Fit


def fit_each_cause(
    dataset: SurvivalDataset,
    fit_dataset: Callable[[SurvivalDataset], Fit],
    retains_competing_events: bool,
) -> CompetingFit:
    """Fit a model for each cause in `dataset`, and combine the fits.

    `fit_dataset` fits one model, to a dataset in which the other causes are censored. If
    `retains_competing_events`, that dataset's event types still mark every cause.
    """
    dataset = classify_causes(dataset)
    fits: dict[Any, Fit] = {}
    for label in dataset.get_event_types().labels:
        cause_dataset = dataset.select_event_type(label)
        if retains_competing_events:
            cause_dataset = replace(cause_dataset, event_types=dataset.event_types)
        try:
            fit = fit_dataset(cause_dataset)
        except AtriskError as error:
            raise type(error)(f"For the cause {label!r}: {error}") from None
        sampling_design = fit._sampling._replace(is_cause_specific=not retains_competing_events)
        fits[label] = replace(fit, _sampling=sampling_design)
    return CompetingFit(_correlate_cause_errors(fits))


def _correlate_cause_errors(fits: dict[Any, Fit]) -> dict[Any, Fit]:
    """Return `fits`, by cause, with covariance factors that include the cross-cause covariance.

    The causes' scores are correlated within a sampling unit, so the robust errors of parametric
    fits are rotated to share the same standard normal variables. Cox fits need no change.
    """
    training_states = [fit.get_training_state() for fit in fits.values()]
    scores_by_cause = [
        training_state.scores
        for training_state in training_states
        if training_state.scores is not None
    ]
    if not scores_by_cause:
        return fits
    all_scores = np.vstack(scores_by_cause)
    joint_covariance_factor = compute_matrix_factor(all_scores @ all_scores.T)
    cause_stop_indices = np.cumsum([len(scores) for scores in scores_by_cause])
    cause_covariance_factors = np.split(joint_covariance_factor, cause_stop_indices[:-1])
    correlated_fits = {}
    for (cause, fit), scores, cause_covariance_factor in zip(
        fits.items(), scores_by_cause, cause_covariance_factors, strict=True
    ):
        rotation_matrix = np.linalg.lstsq(
            compute_matrix_factor(scores @ scores.T), cause_covariance_factor
        )[0]
        correlated_fits[cause] = replace(
            fit, predictor=fit.predictor.with_rotated_covariance_factor(rotation_matrix)
        )
    return correlated_fits
