"""The posterior distribution of the sum of each row's Gaussian effects, as quadrature nodes."""

import numpy as np

from atrisk.core.records import Records
from atrisk.errors import ModelError
from atrisk.models.clustered.gaussian.conditional_likelihood import (
    ConditionalLikelihood,
    GaussianKernelSignature,
    find_run_starts,
)
from atrisk.models.clustered.gaussian.integration import (
    QuadratureError,
    compute_shift_coefficients,
    iterate_posteriors,
)
from atrisk.models.clustered.layouts import compute_unit_indices
from atrisk.models.parametric.batches import IndependentLikelihood, IntervalFlags
from atrisk.models.parametric.families import RegressionFamily
from atrisk.prediction.effect_posteriors import ClusterRecords, EffectPosteriors

# By number of effects. A survival curve needs more nodes than a nearly normal posterior does.
_MIN_QUADRATURE_ORDERS = {1: 80, 2: 20, 3: 11}
_NEGLIGIBLE_PROBABILITY = 1e-16
_COMPRESSED_NODE_COUNT = 32


@np.errstate(all="ignore")
def compute_row_posteriors(
    family: RegressionFamily,
    clusters: ClusterRecords,
    linear_predictors: np.ndarray,
    predictor_index: int | None,
) -> EffectPosteriors:
    """Return the posterior of the total Gaussian effect of each target row of `clusters`.

    `linear_predictors` holds those of `family` and then the effects' loadings, for each record. The
    effects shift the predictor `predictor_index`, or the log hazard if that is None.
    """
    likelihood, row_order = _build_likelihood(family, clusters, linear_predictors, predictor_index)
    effect_count = len(likelihood.loadings)
    target_positions = np.full(len(row_order), -1)
    target_positions[clusters.target_indices] = np.arange(len(clusters.target_indices))
    batch_posteriors, batch_positions = [], []
    try:
        for posterior in iterate_posteriors(likelihood, _MIN_QUADRATURE_ORDERS[effect_count]):
            positions = target_positions[row_order[posterior.row_indices]]
            is_target = positions >= 0
            if not is_target.any():
                continue
            node_probabilities = posterior.compute_node_probabilities()
            probabilities = node_probabilities.reshape(len(node_probabilities), -1)
            has_mass = probabilities.max(0) > _NEGLIGIBLE_PROBABILITY
            nodes = posterior.nodes.reshape(len(posterior.nodes), -1)[:, has_mass]
            coefficients = compute_shift_coefficients(posterior.likelihood, posterior.affine_maps)
            unit_indices = posterior.likelihood.row_unit_indices[is_target]
            target_posteriors = EffectPosteriors(
                coefficients[is_target] @ nodes, probabilities[np.ix_(unit_indices, has_mass)]
            )
            batch_posteriors.append(
                target_posteriors if effect_count == 1 else _compress_nodes(target_posteriors)
            )
            batch_positions.append(positions[is_target])
    except QuadratureError:
        raise ModelError(
            "The random effects are too large to integrate accurately for some cluster."
        ) from None
    target_order = np.argsort(np.concatenate(batch_positions))
    return EffectPosteriors.concatenate(batch_posteriors).select_rows(target_order)


def _build_likelihood(
    family: RegressionFamily,
    clusters: ClusterRecords,
    linear_predictors: np.ndarray,
    predictor_index: int | None,
) -> tuple[ConditionalLikelihood, np.ndarray]:
    """Return the likelihood of `clusters` given their effects, and the row order that it uses.

    `linear_predictors` holds the predictors of `family`, then the loadings of the random effects.
    The effects shift the predictor at `predictor_index`, or the log hazard if that is None.
    """
    codes_by_level = {str(depth): codes for depth, codes in enumerate(clusters.codes_by_level)}
    *unit_indices, row_ranks = compute_unit_indices(codes_by_level)
    row_order = np.argsort(row_ranks)
    lower, upper, start = clusters.records
    row_likelihood = IndependentLikelihood(
        IntervalFlags.from_bounds(lower, upper), IntervalFlags(False, False)
    )
    predictor_count = 1 + len(family.parameters)
    predictors = linear_predictors[:, row_order]
    row_unit_indices = unit_indices[-1][row_order]
    first_row_indices = row_order[find_run_starts(row_unit_indices)]
    likelihood = ConditionalLikelihood(
        signature=GaussianKernelSignature(row_likelihood, predictor_index),
        family=family,
        inputs=np.pad(predictors[:predictor_count], ((0, predictor_index is None), (0, 0))),
        loadings=predictors[predictor_count:],
        records=Records(
            lower[row_order], upper[row_order], None if start is None else start[row_order]
        ),
        row_unit_indices=row_unit_indices,
        unit_cluster_indices=unit_indices[0][first_row_indices],
        is_nested=len(unit_indices) > 1,
    )
    return likelihood, row_order


def _compress_nodes(posteriors: EffectPosteriors) -> EffectPosteriors:
    """Return the Gaussian quadrature rule of each distribution in `posteriors`.

    The Lanczos recurrence gives its Jacobi matrix, whose eigenvalues are the nodes (Golub and
    Welsch 1969). A product rule for several effects has far more nodes than their sum needs.
    """
    means, standard_deviations = posteriors.compute_moments()
    standardised_shifts = posteriors.standardise_shifts()
    jacobi_matrices = np.zeros((len(means), _COMPRESSED_NODE_COUNT + 1, _COMPRESSED_NODE_COUNT))
    vectors = np.sqrt(posteriors.probabilities)
    previous_terms = np.zeros_like(vectors)
    for index in range(_COMPRESSED_NODE_COUNT):
        residuals = standardised_shifts * vectors - previous_terms
        diagonal = np.vecdot(residuals, vectors)
        residuals -= diagonal[:, None] * vectors
        norms = np.linalg.norm(residuals, axis=1)
        jacobi_matrices[:, index, index] = diagonal
        jacobi_matrices[:, index + 1, index] = norms
        previous_terms = norms[:, None] * vectors
        vectors = residuals / np.maximum(norms, 1e-300)[:, None]
    nodes, eigenvectors = np.linalg.eigh(jacobi_matrices[:, :-1])
    shifts = means[:, None] + standard_deviations[:, None] * nodes
    return EffectPosteriors(shifts, eigenvectors[:, 0] ** 2)
