"""Diagnostics of a regime's overlap, covariate balance and positivity."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from atrisk.causal.data.regimes import Regime
from atrisk.causal.data.study import Study
from atrisk.causal.data.variables import Variable
from atrisk.causal.estimation.weights import (
    get_cumulative_weights,
    get_weight_bounds,
    predict_assigned_probability,
)
from atrisk.causal.nuisance.fits import NuisanceFits
from atrisk.causal.numerics.arrays import Array, compute_effective_size

type TableRow = dict[str, Any]


def iterate_overlap_rows(fits: NuisanceFits, regime: Regime) -> Iterator[TableRow]:
    """Yield, for each visit, the number of followers of `regime` and a summary of their weights."""
    study = fits.study
    for step, (rows, unbounded_weights, bounded_weights) in enumerate(
        get_cumulative_weights(fits, regime)
    ):
        if study.layout.is_repeated_visit(step):
            continue
        with np.errstate(divide="ignore"):
            cumulative_probabilities = 1 / unbounded_weights
        is_bounded = bounded_weights < unbounded_weights
        yield {
            "visit": study.layout.visits[step].number,
            "at_risk": study.at_risk_counts[step],
            "followers": len(rows),
            "effective_size": compute_effective_size(study.weights[rows] * bounded_weights),
            "g_min": cumulative_probabilities.min(),
            "g_median": np.median(cumulative_probabilities),
            "g_max": cumulative_probabilities.max(),
            "g_bound": 1 / get_weight_bounds(fits, regime)[step],
            "bounded": np.count_nonzero(is_bounded),
            "share_bounded": np.mean(is_bounded),
        }


def _list_recent_variables(study: Study, step: int, visit_count: int) -> list[Variable]:
    """Return the baseline variables, and those of visit `step` and the `visit_count` before it."""
    variables = (study.history.variables[name] for name in study.get_history_columns(step))
    first_visit_number = study.layout.visits[step].number - visit_count
    return [
        variable
        for variable in variables
        if variable.role == "baseline" or variable.visit_number >= first_visit_number
    ]


def iterate_balance_rows(fits: NuisanceFits, regime: Regime) -> Iterator[TableRow]:
    """Yield each covariate's standardised mean difference at each visit, unweighted and weighted.

    It compares the subjects who continue to follow `regime` with all who followed until the visit.
    """
    study = fits.study
    follower_weights = study.weights
    for step, (rows, _, bounded_weights) in enumerate(get_cumulative_weights(fits, regime)):
        at_risk_count = study.at_risk_counts[step]
        eligible_weights = follower_weights[:at_risk_count]
        follower_weights = np.zeros(at_risk_count)
        follower_weights[rows] = study.weights[rows] * bounded_weights
        if study.layout.is_repeated_visit(step):
            continue
        for variable in _list_recent_variables(study, step, 0):
            if variable.role == "treatment":
                continue
            coded_values = study.history.values[variable.name][:at_risk_count]
            for label, values in variable.to_summary_columns(coded_values).items():
                deviations = values - np.average(values, weights=eligible_weights)
                standard_deviation = np.sqrt(np.average(deviations**2, weights=eligible_weights))
                is_constant = np.ptp(deviations[eligible_weights > 0]) == 0
                z_scores = 0 * deviations if is_constant else deviations / standard_deviation
                yield {
                    "visit": study.layout.visits[step].number,
                    "covariate": label,
                    "unweighted": np.average(z_scores[rows], weights=eligible_weights[rows]),
                    "weighted": np.average(z_scores, weights=follower_weights),
                }


def iterate_positivity_rows(
    fits: NuisanceFits, regime: Regime, threshold: float
) -> Iterator[TableRow]:
    """Yield a table row for each subgroup whose proportion following `regime` is too low.

    A subgroup is defined by one or two variables at a visit, and is reported if the proportion is
    below `threshold`.
    """
    history = fits.study.history
    for step, rule in regime.rules.items():
        if rule.treatment.levels is None or step >= regime.supported_step_count:
            continue
        rows = regime.find_eligible_indices(step)
        probabilities = predict_assigned_probability(fits, regime, step)
        name = rule.treatment.name
        has_followed = (history.values[name] == regime.assigned_treatments[name])[rows]
        # a smaller stratum can be empty by chance.
        min_stratum_size = max(1 / threshold, 0.01 * len(rows))
        variable_partitions = [
            _partition_variable(variable, history.values[variable.name][rows])
            for variable in _list_recent_variables(fits.study, step, 1)
            if variable is not rule.treatment
        ]
        is_in_reported_stratum = np.zeros(len(rows), bool)
        for crossed_partitions in [
            *zip(variable_partitions),
            *itertools.combinations(variable_partitions, 2),
        ]:
            stratum_counts_by_variable = [len(labels) for _, labels in crossed_partitions]
            stratum_indices = np.ravel_multi_index(
                [codes for codes, _ in crossed_partitions], stratum_counts_by_variable
            )
            stratum_sizes = np.bincount(stratum_indices)
            follower_counts = np.bincount(stratum_indices, has_followed)
            # A pair of variables is reported only if most of its subjects are in no earlier row.
            is_new_stratum = (
                2 * np.bincount(stratum_indices, ~is_in_reported_stratum) > stratum_sizes
            ) | (len(crossed_partitions) == 1)
            is_violation = (stratum_sizes >= min_stratum_size) & (
                follower_counts < threshold * stratum_sizes
            )
            for stratum in np.flatnonzero(is_violation & is_new_stratum):
                is_in_reported_stratum |= stratum_indices == stratum
                label_indices = np.unravel_index(stratum, stratum_counts_by_variable)
                stratum_conditions = [
                    labels[index]
                    for (_, labels), index in zip(crossed_partitions, label_indices, strict=True)
                ]
                yield {
                    "visit": fits.study.layout.visits[step].number,
                    "stratum": " & ".join(stratum_conditions),
                    "people": stratum_sizes[stratum],
                    "followed": int(follower_counts[stratum]),
                    "fitted": probabilities[stratum_indices == stratum].mean(),
                }


def _partition_variable(variable: Variable, values: Array) -> tuple[Array, list[str]]:
    """Split the `values` of `variable` into strata, by category or else by quantile.

    Return each value's stratum index, and a label for each stratum, such as "L <= 0.5".
    """
    name = variable.name
    if variable.levels is not None:
        level_texts = (
            f"{level:g}" if isinstance(level, float) else repr(level) for level in variable.levels
        )
        return values.astype(int), [f"{name} == {text}" for text in level_texts]
    cut_points = np.unique(np.quantile(values, [0.05, 0.25, 0.75, 0.95], method="lower"))
    labels = [
        f"{name} <= {cut_points[0]:.3g}",
        *(
            f"{lower:.3g} < {name} <= {upper:.3g}"
            for lower, upper in itertools.pairwise(cut_points)
        ),
        f"{name} > {cut_points[-1]:.3g}",
    ]
    return np.searchsorted(cut_points, values), labels
