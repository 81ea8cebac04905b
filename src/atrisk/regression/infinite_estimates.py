"""Fits in which a level without events has an infinite coefficient (monotone likelihood)."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.sampling_units import SamplingUnits
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError, format_items
from atrisk.inference.parameters import ParameterRole
from atrisk.inference.profiled_estimates import Divergence, ProfiledEstimates
from atrisk.numerics.sparse_columns import has_sparse_columns
from atrisk.prediction.eventless_groups import (
    EventlessGroups,
    compute_divergent_limits,
    find_eventless_groups,
    get_divergence_sign,
)
from atrisk.regression.result import Fit


def fit_allowing_infinite_estimates(
    dataset: SurvivalDataset, fit_model: Callable[[EventlessGroups | None], Fit]
) -> Fit:
    """Fit a model to `dataset`, reporting infinite coefficients for groups without events.

    `fit_model(None)` maximises the likelihood, or raises ConvergenceError. Given the groups, it
    stops where the likelihood is constant to rounding error. Any other divergence
    raises the original error.
    """

    def fit_limit() -> Fit | None:
        if (groups := find_eventless_groups(dataset)) is not None:
            with suppress(ConvergenceError):
                return _report_limit(fit_model(groups), groups)
        return None

    # With many levels, searching for the groups costs much less than a fit that diverges.
    searches_first = has_sparse_columns(dataset.covariates.matrices[MAIN_MATRIX_NAME])
    if searches_first:
        return fit_limit() or fit_model(None)
    try:
        return fit_model(None)
    except ConvergenceError:
        if (fit := fit_limit()) is None:
            raise
        return fit


def _report_limit(fit: Fit, groups: EventlessGroups) -> Fit | None:
    """Return `fit` with the coefficients that diverge for `groups` replaced by their limits.

    Return None unless those are the only directions in which its likelihood is constant.
    """
    parameters = fit.parameters
    state = fit.get_training_state()
    group_count = len(groups.indicator_coefficients)
    signed_coefficients = get_divergence_sign(fit.predictor.scale) * groups.indicator_coefficients
    effect_indices = parameters.get_indices(ParameterRole.EFFECT)
    term_count = signed_coefficients.shape[1] - 1
    rates = np.zeros((len(parameters.names), group_count))
    rates[effect_indices[:term_count]] = signed_coefficients[:, 1:].T
    if effect_indices[0] > 0:  # an intercept precedes the terms
        rates[effect_indices[0] - 1] = signed_coefficients[:, 0]

    is_free = state.solution.is_free
    directions = np.zeros((len(is_free), group_count))
    directions[is_free] = np.linalg.lstsq(state.jacobian[:, is_free], rates, rcond=1e-15)[0]
    covariance = state.solution.covariance
    variances = np.linalg.eigvalsh(covariance[np.ix_(is_free, is_free)])
    flat_direction_count = (variances <= 1e-13 * variances.max()).sum()
    direction_variances = np.abs(covariance @ directions).max(0) / np.abs(directions).max(0)
    if flat_direction_count != group_count or direction_variances.max() > 1e-3 * variances.max():
        return None

    limits = compute_divergent_limits(rates)
    is_divergent = limits != 0
    design_effects = _compute_design_effects(state.dataset, groups) if fit.robust else None
    divergences = {}
    for index in effect_indices[np.isinf(limits[effect_indices])].tolist():
        is_involved = rates[index] != 0
        design_effect = 1.0 if design_effects is None else design_effects[is_involved].max()
        divergences[index] = Divergence(directions[:, is_involved].sum(1), design_effect)
    limit_parameters = replace(
        parameters,
        values=parameters.values + limits,
        covariance_factor=np.where(is_divergent[:, None], np.nan, parameters.covariance_factor),
    )
    names = [parameters.names[index] for index in effect_indices[is_divergent[effect_indices]]]
    return replace(
        fit,
        predictor=fit.predictor.with_eventless_groups(groups),
        parameters=limit_parameters,
        profiled_estimates=ProfiledEstimates(frozenset(divergences), divergences=divergences),
        notes=[*fit.notes, *_describe_limit(names, groups)],
    )


def _compute_design_effects(dataset: SurvivalDataset, groups: EventlessGroups) -> np.ndarray:
    """Return for each of `groups` the divisor of its likelihood-ratio statistics in a robust fit.

    The sandwich variance of a group without events is 0. The divisor is instead Kish's design
    effect for the weights of the group's independent units in `dataset`, as if the members of a
    cluster were perfectly dependent. The start-stop rows of a cluster count as one member.
    """
    units = SamplingUnits.from_dataset(dataset)
    design_effects = []
    for indicators in groups.compute_indicators(dataset.covariates).T:
        is_member = indicators > 0
        weights = dataset.row_weights * is_member
        if dataset.is_start_stop:
            row_counts = np.bincount(units.unit_indices, is_member)
            weights = weights / np.maximum(row_counts, 1)[units.unit_indices]
        design_effects.append(np.square(units.sum_by_unit(weights[None])).sum() / weights.sum())
    return np.array(design_effects)


def _describe_limit(names: list[str], groups: EventlessGroups) -> list[str]:
    """Return the summary notes on the coefficients `names`, which diverge for `groups`."""
    has_eventless_reference = groups.indicator_coefficients[:, 0].any()
    level_description = "the reference level" if has_eventless_reference else "a level"
    notes = [
        f"No finite estimate for {format_items(names)}: {level_description} has no events",
        "An infinite estimate has a profile likelihood bound and a likelihood-ratio test",
    ]
    if has_eventless_reference:
        notes.append("To compare the other levels, choose another reference with relevel()")
    return notes
