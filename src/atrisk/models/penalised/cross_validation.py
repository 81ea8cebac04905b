"""Selection of the penalty by cross-validated likelihood (Verweij and van Houwelingen 1993)."""

from dataclasses import replace

import numpy as np
import pandas as pd

from atrisk.data.row_selection import select_dataset_rows
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError, DataError, ModelError
from atrisk.models.penalised.path import PenaltyPath
from atrisk.optimize.elastic_net import ElasticNetSolver
from atrisk.regression.penalty_summary import CrossValidation
from atrisk.regression.validation.resampling import assign_folds, get_unit_codes

_PENALTIES_PER_PASS = 20
_MIN_PENALTIES_AFTER_MINIMUM = 10


def compute_held_out_weights(dataset: SurvivalDataset, fold_count: int, seed: int) -> np.ndarray:
    """Return the weight of each row of `dataset` that each fold holds out, shaped (folds, rows).

    Clusters stay together, and events are spread evenly. Without clusters, the subjects that a
    frequency weight counts are assigned separately. `seed` determines the assignment.
    """
    rng = np.random.default_rng(seed)
    weights = dataset.row_weights
    unit_codes = dataset.cluster_codes
    fold_indices = np.arange(fold_count)[:, None]
    if unit_codes is None and dataset.is_start_stop:
        raise ModelError(
            "Cross-validation must keep each subject's start-stop rows together. Add "
            'cluster="id", with the column of subjects.'
        )
    has_counts = dataset.weight_type == "frequency" and not (weights % 1).any()
    if unit_codes is None and has_counts and weights.max() > 1:
        counts = rng.multinomial(weights.astype(np.int64), np.full(fold_count, 1 / fold_count))
        return counts.T.astype(float)
    unit_codes = _merge_repeated_units(dataset)
    event_counts = np.bincount(unit_codes, dataset.has_event)
    unit_count = len(event_counts)
    if unit_count < fold_count or np.count_nonzero(event_counts) < 3:
        raise DataError(
            f"Cross-validation with cv_folds={fold_count} needs that many rows or clusters, and 3 "
            f"with events. There are {unit_count}, and {np.count_nonzero(event_counts)} with "
            "events. Lower cv_folds, or give penalty a number."
        )
    merged_dataset = replace(dataset, cluster_codes_by_level={"unit": unit_codes})
    row_folds = assign_folds(merged_dataset, dataset.has_event, fold_count, rng)
    held_out_weights: np.ndarray = (row_folds == fold_indices) * weights
    return held_out_weights


def _merge_repeated_units(dataset: SurvivalDataset) -> np.ndarray:
    """Return the code of each row's cluster, or of the row, with one code for all its copies.

    A bootstrap sample repeats rows, which keep their labels and times. With copies in different
    folds, cross-validation would favour overfitting.
    """
    label_codes, _ = pd.factorize(dataset.row_labels, use_na_sentinel=False)
    row_keys, _ = pd.MultiIndex.from_arrays([label_codes, dataset.records.lower]).factorize()
    unit_keys = pd.Series(row_keys).groupby(get_unit_codes(dataset)).transform("min")
    return np.asarray(pd.factorize(unit_keys)[0])


@np.errstate(all="ignore")
def cross_validate_penalty(path: PenaltyPath, fold_count: int, seed: int) -> CrossValidation:
    """Return the cross-validated deviance along `path`, for `fold_count` folds drawn by `seed`.

    A fold's log-likelihood is that of all rows minus that of its training rows, at the training
    estimates. For a parametric model it equals that of the held-out rows. The path ends once the
    deviance has clearly passed its minimum, since the smallest penalties cost the most.
    """
    model = path.model
    dataset = model.dataset
    held_out_weights = compute_held_out_weights(dataset, fold_count, seed)
    held_out_weights = held_out_weights[held_out_weights.any(1)]
    fold_weights = held_out_weights.sum(1)
    logliks = np.full((len(fold_weights), len(path.penalties)), np.nan)
    fold_starts = [model.start] * len(fold_weights)
    for first_index in range(0, len(path.penalties), _PENALTIES_PER_PASS):
        end_index = first_index + _PENALTIES_PER_PASS
        for fold_index, weights in enumerate(held_out_weights):
            training_weights = dataset.row_weights - weights
            training_data = select_dataset_rows(
                replace(dataset, weights=training_weights), training_weights > 0
            )
            solver = ElasticNetSolver(
                model.build_likelihood(training_data),
                fold_starts[fold_index],
                training_weights.sum(),
            )
            solutions = path.iterate_solutions(solver, path.penalties[first_index:end_index])
            for index, x in enumerate(solutions, first_index):
                full_loglik, _ = model.likelihood.compute_first_order(x)
                logliks[fold_index, index] = full_loglik - solver.loglik
            fold_starts[fold_index] = solver.x
        is_finite = np.isfinite(logliks).all(0)
        if not is_finite[0]:
            raise ConvergenceError(
                "In some fold, the model without the penalised terms has no estimate, or gives a "
                "held-out row no probability. Use fewer unpenalised terms, strata or knots."
            )
        valid_count = int(np.logical_and.accumulate(is_finite).sum())
        fold_deviances = -2 * logliks[:, :valid_count] / fold_weights[:, None]
        deviances = np.average(fold_deviances, 0, fold_weights)
        best_index = deviances.argmin()
        # Each fold's constant, which depends on its event count, cancels from the differences.
        differences = fold_deviances - fold_deviances[:, [best_index]]
        mean_differences = deviances - deviances[best_index]
        variances = np.average(np.square(differences - mean_differences), 0, fold_weights)
        standard_errors = np.sqrt(variances / (len(fold_weights) - 1))
        is_past_minimum = (
            valid_count - best_index > _MIN_PENALTIES_AFTER_MINIMUM
            and mean_differences[-1] > max(3 * standard_errors[-1], 1e-3)
        )
        if valid_count < end_index or is_past_minimum:
            break
    return CrossValidation(
        path.penalties[:valid_count], deviances, standard_errors, len(fold_weights)
    )
