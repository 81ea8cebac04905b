"""Gaussian random effects on any predictor: an intercept, correlated slopes, or nested levels."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from atrisk.core.links import IDENTITY_LINK
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, get_choice
from atrisk.formula.parser import RandomTerm
from atrisk.frailties import LogNormal
from atrisk.frailties.sufficient_statistics import SegmentIndex
from atrisk.inference.dependence import DependenceSummary, build_dependence_table
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.clustered.base import (
    BOUNDARY_TOLERANCE,
    ClusteredDependence,
    profile_standard_deviation_interval,
)
from atrisk.models.clustered.gaussian.conditional_likelihood import (
    GaussianKernelSignature,
    find_run_starts,
)
from atrisk.models.clustered.gaussian.effects import GaussianEffects
from atrisk.models.clustered.gaussian.estimator import GaussianEffectEstimator
from atrisk.models.clustered.gaussian.integration import MAX_EFFECTS
from atrisk.models.clustered.gaussian.louis_derivatives import GaussianBatchEvaluator
from atrisk.models.clustered.layouts import compute_unit_indices, validate_level_sizes
from atrisk.models.clustered.summary import RandomEffectSummary
from atrisk.models.parametric.batches import Batch, BatchIndices, IndependentLikelihood
from atrisk.models.parametric.dependence import FitState, PredictionState
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.likelihood import InMemoryLikelihood, RegressionLikelihood
from atrisk.models.parametric.linear_predictors import LOCATION_PREDICTOR_NAME, LinearPredictorSpec
from atrisk.models.parametric.multistart import MultiStartOptimizer
from atrisk.optimize.newton import OptimizationError

RANDOM_SLOPES = "random_slopes"  # the name of a design matrix
_TARGET_BATCH_ROWS = 2**12


class GaussianDependence(ClusteredDependence):
    """Within-cluster dependence by Gaussian random effects on one linear predictor.

    `random_term` specifies the effects, and `effects_on` names the predictor. The optimiser
    estimates the Cholesky factor of each cluster level's covariance matrix, column by column, after
    the effects' covariates are whitened.
    """

    convergence_hint = (
        ClusteredDependence.convergence_hint
        + " Or the effects are too large to integrate accurately."
    )

    def __init__(
        self,
        random_term: RandomTerm,
        effects_on: str,
        family: RegressionFamily,
        dataset: SurvivalDataset,
    ) -> None:
        super().__init__(dataset)
        predictor_names = [LOCATION_PREDICTOR_NAME, *family.parameters]
        predictor_choices = {name.casefold(): index for index, name in enumerate(predictor_names)}
        predictor_index = get_choice("effects_on", effects_on, predictor_choices | {"hazard": None})
        self._predictor_index = predictor_index
        self._predictor_label = "log hazard"
        if predictor_index is not None:
            self._predictor_label = f"{predictor_names[predictor_index]} predictor"
        self.title = "normal effects"
        if predictor_index != 0:
            self.title += f" on the {effects_on.casefold()}"
        self._model_structure_keys = _build_model_structure_keys(predictor_index, family)

        slope_covariates = dataset.covariates.matrices[RANDOM_SLOPES]
        WhitenedDesignMatrix.from_covariates(slope_covariates)  # raises if the terms are collinear
        self._has_intercept = random_term.has_intercept
        self._term_names = ["Intercept"] * self._has_intercept + list(slope_covariates.columns)
        term_count = len(self._term_names)
        effect_count = term_count * len(self.levels)
        if effect_count > MAX_EFFECTS or len(self.levels) > 2:
            raise ModelError(
                f"The random term has {effect_count} effects on {len(self.levels)} levels. The "
                f"maximum is {MAX_EFFECTS} effects on one level, or one on each of two levels."
            )
        validate_level_sizes(dataset.cluster_codes_by_level, check_rows=False)

        # The (row, column) of each coordinate in a level's lower triangular factor.
        self._cholesky_indices = [(i, j) for j in range(term_count) for i in range(j, term_count)]
        self.is_sign_invariant = [
            column == term_count - 1 for _ in self.levels for _, column in self._cholesky_indices
        ]
        self._effect_labels = [
            self._format_label(level, term) for level in self.levels for term in self._term_names
        ]
        self.parameter_names = [
            f"theta[{self._format_label(level, self._term_names[row])}]"
            if row == column
            else f"cov[{level}: {self._term_names[column]}, {self._term_names[row]}]"
            for level in self.levels
            for row, column in self._cholesky_indices
        ]

    def _format_label(self, level: str, term: str) -> str:
        return level if self._term_names == ["Intercept"] else f"{level}: {term}"

    def build_full_likelihood(
        self, optimizer: MultiStartOptimizer, independent_fit: FitState
    ) -> RegressionLikelihood:
        """Return the likelihood with random effects, over all partitions of the training data.

        It first sets the scale of the effects' parameters from the observed information in
        `independent_fit`.
        """
        self._optimizer = optimizer
        self._effect_scale = 1.0
        if self._predictor_index is not None:
            # A coordinate of 1 then changes the likelihood as much as a log hazard shift of 1.
            intercept_index = optimizer.coefficient_boundaries[self._predictor_index]
            information = -independent_fit.likelihood(independent_fit.parameters).hessian[
                intercept_index, intercept_index
            ]
            effect_scale = (
                min(self.dataset.data_summary.event_weight / max(information, 1e-300), 1e12) ** 0.5
            )
            self._effect_scale = (
                effect_scale if self._predictor_index == 0 else min(effect_scale, 0.5)
            )
        return self._reparameterize_likelihood(0)

    def _reparameterize_likelihood(self, leading_term_index: int) -> RegressionLikelihood:
        """Whiten the random effects' covariates, and return the full likelihood in that basis.

        The first dependence parameter is then proportional to the standard deviation of the effect
        with index `leading_term_index`.
        """
        term_matrix = self._build_term_matrix(self.dataset)
        term_count, row_count = term_matrix.shape
        term_order = [
            *(term for term in range(term_count) if term != leading_term_index),
            leading_term_index,
        ]
        triangular_factor = np.linalg.qr(term_matrix[term_order].T / row_count**0.5, "r")
        self._whitening_basis = np.empty((term_count, term_count))
        self._whitening_basis[term_order] = (
            np.linalg.inv(triangular_factor)[:, ::-1] * self._effect_scale
        )
        optimizer = self._optimizer
        local_likelihood = self.build_likelihood(optimizer.family, optimizer.designs, self.dataset)
        return optimizer.extend_to_partitions(local_likelihood, self)

    def _build_term_matrix(self, dataset: SurvivalDataset) -> np.ndarray:
        """Return the covariates of the random effects in `dataset`, with shape (terms, rows)."""
        slope_covariates = dataset.covariates.matrices[RANDOM_SLOPES].to_numpy().T
        matrix = np.vstack([np.ones(len(dataset)), slope_covariates])
        return matrix if self._has_intercept else matrix[1:]

    def build_likelihood(
        self,
        family: RegressionFamily,
        designs: Sequence[WhitenedDesignMatrix],
        dataset: SurvivalDataset,
    ) -> InMemoryLikelihood:
        whitened_terms = self._whitening_basis.T @ self._build_term_matrix(dataset)
        loading_matrices = [
            whitened_terms[column:] for _ in self.levels for column in range(len(whitened_terms))
        ]
        batches = _build_batches(dataset, self._predictor_index)
        return InMemoryLikelihood(
            family, designs, dataset, batches, loading_matrices, GaussianBatchEvaluator
        )

    @property
    def _is_diagonal(self) -> np.ndarray:
        """A mask of the dependence parameters on a Cholesky diagonal, reported as variances."""
        return np.tile([row == column for row, column in self._cholesky_indices], len(self.levels))

    def build_initial_coordinates(self) -> np.ndarray:
        return 0.5 * self._is_diagonal

    def find_nearby_independence(self, coordinates: np.ndarray) -> np.ndarray | None:
        return 0 * coordinates if np.abs(coordinates).max() < 0.05 else None

    def _compute_covariance_factors(self, coordinates: np.ndarray) -> np.ndarray:
        """Return, for each cluster level, an F such that F F' is the random effects' covariance.

        `coordinates` holds the optimiser's Cholesky entries. The result has shape (levels, effects
        per level, effects per level).
        """
        covariance_factors = np.zeros((len(self.levels), *self._whitening_basis.shape))
        covariance_factors[:, *np.transpose(self._cholesky_indices)] = coordinates.reshape(
            len(self.levels), -1
        )
        return self._whitening_basis @ covariance_factors

    def to_reported_parameters(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the random effects' variances and covariances, and their Jacobian.

        Both are functions of `coordinates`, the Cholesky entries that the optimiser estimates.
        """
        coordinates = coordinates * (np.abs(coordinates) >= BOUNDARY_TOLERANCE)
        covariance_factors = self._compute_covariance_factors(coordinates)

        def differentiate_covariances(direction: np.ndarray) -> np.ndarray:
            factor_product = covariance_factors @ self._compute_covariance_factors(
                direction
            ).swapaxes(1, 2)
            return (factor_product + factor_product.swapaxes(1, 2))[
                :, *np.transpose(self._cholesky_indices)
            ].ravel()

        # A quadratic form is half its derivative in the direction of its argument.
        covariances = differentiate_covariances(coordinates) / 2
        derivatives = [differentiate_covariances(axis) for axis in np.eye(len(coordinates))]
        return covariances, np.transpose(derivatives)

    def build_prediction_state(self) -> PredictionState:
        predictors = [
            LinearPredictorSpec(f"loading{effect}", IDENTITY_LINK, RANDOM_SLOPES, ())
            for effect in range(len(self._effect_labels))
        ]
        # Every linear predictor has an intercept, which is 0 if the random term has none.
        basis = np.pad(self._whitening_basis, ((not self._has_intercept, 0), (0, 0)))
        coefficient_map_blocks = [
            basis[:, column:] for _ in self.levels for column in range(len(self._term_names))
        ]
        sampler = GaussianEffects(self._predictor_index)
        return PredictionState(sampler, predictors, block_diag(*coefficient_map_blocks))

    def build_summary(self, state: FitState, covariance_factor: np.ndarray) -> DependenceSummary:
        """Return the summary of each random effect's variance in the fit `state`.

        `covariance_factor` is a square root F of the covariance matrix F F' of the optimiser's
        dependence parameters.
        """
        coordinates = self.select_coordinates(state.parameters)
        reported_parameters, jacobian = self.to_reported_parameters(coordinates)
        is_variance = self._is_diagonal
        theta_se = np.linalg.norm(jacobian @ covariance_factor, axis=1)[is_variance]
        is_at_boundary = np.abs(coordinates[is_variance]) < BOUNDARY_TOLERANCE
        estimates = build_dependence_table(
            self._effect_labels,
            reported_parameters[is_variance],
            theta_se,
            np.nan,
            np.nan,
            is_at_boundary,
        )

        def compute_intervals() -> dict[str, Any]:
            effect_indices = range(len(self._effect_labels))
            intervals = [
                self._profile_variance_interval(state, effect) for effect in effect_indices
            ]
            return dict(zip(["theta_low", "theta_high"], np.transpose(intervals), strict=True))

        estimator = GaussianEffectEstimator(
            dataset=self.dataset,
            state=state,
            term_names=self._term_names,
            effect_labels=self._effect_labels,
            covariance_factors=self._compute_covariance_factors(coordinates),
        )
        return RandomEffectSummary(
            title=self.title,
            estimates=estimates,
            compute_intervals=compute_intervals,
            independence_test=self.compute_independence_test(state),
            is_null_on_boundary=True,
            theta_definition=f"the variance of an effect on the {self._predictor_label}",
            random_effect_estimator=estimator,
            structures=self._model_structure_keys,
            special_cases=self._model_structure_keys,
        )

    def _profile_variance_interval(self, state: FitState, effect_index: int) -> np.ndarray:
        """Return the 95% profile likelihood interval for the variance of effect `effect_index`."""
        depth, term = divmod(effect_index, len(self._term_names))
        first_dependence_index = len(state.parameters) - len(self.parameter_names)
        problem, solution = state.problem, state.solution
        basis = self._whitening_basis
        if term:  # refit in a basis where one coordinate is this term's standard deviation
            rotated_dependence = copy.copy(self)
            problem = self.build_problem(
                self._optimizer, rotated_dependence._reparameterize_likelihood(term)
            )
            basis = rotated_dependence._whitening_basis
            (effect_covariance_factor,) = self._compute_covariance_factors(
                state.parameters[first_dependence_index:]
            )
            rotated_covariance_factor = np.linalg.solve(basis, effect_covariance_factor)
            cholesky_factor = np.linalg.qr(rotated_covariance_factor.T)[1].T
            coordinates = cholesky_factor[*np.transpose(self._cholesky_indices)]
            try:
                solution = problem.maximise(
                    np.append(solution.x[:first_dependence_index], coordinates)
                )
            except OptimizationError:
                return np.full(2, np.nan)
        bounds = profile_standard_deviation_interval(
            problem, solution, first_dependence_index + depth, len(self._term_names) - 1
        )
        return (bounds * basis[term, 0]) ** 2


def _build_model_structure_keys(
    predictor_index: int | None, family: RegressionFamily
) -> frozenset[Hashable]:
    """Return the keys that identify this random effect model in checks for nested models.

    The effects are added to predictor `predictor_index` of `family`, or to the log hazard if it is
    None. Equivalent models share a key.
    """
    if predictor_index is None:
        return frozenset({LogNormal})
    if predictor_index > 0:
        return frozenset({(list(family.parameters)[predictor_index - 1], family.scale)})
    shifts_log_hazard = family.scale == "ph" and not family.cure
    return frozenset(
        {LOCATION_PREDICTOR_NAME, LogNormal} if shifts_log_hazard else {LOCATION_PREDICTOR_NAME}
    )


def _build_batches(dataset: SurvivalDataset, predictor_index: int | None) -> Iterator[Batch]:
    """Yield unpadded batches of whole clusters of `dataset`, with rows sorted by nested group.

    A batch's first segment index assigns rows to innermost groups. With two levels, a second one
    assigns those groups to clusters. The effects are added to predictor `predictor_index`, or to
    the log hazard if it is None.
    """
    signature = GaussianKernelSignature(
        IndependentLikelihood.from_dataset(dataset), predictor_index
    )
    *unit_indices, row_ranks = compute_unit_indices(dataset.cluster_codes_by_level)
    cluster_ends = np.bincount(unit_indices[0]).cumsum()
    batch_ends = cluster_ends[:-1][np.diff(cluster_ends // _TARGET_BATCH_ROWS) > 0]
    for rows in np.split(np.argsort(row_ranks), batch_ends):
        row_cluster_indices = unit_indices[0][rows] - unit_indices[0][rows[0]]
        row_group_indices = unit_indices[-1][rows] - unit_indices[-1][rows[0]]
        segment_indices = [SegmentIndex(row_group_indices, row_group_indices[-1] + 1)]
        if len(unit_indices) > 1:
            group_cluster_indices = row_cluster_indices[find_run_starts(row_group_indices)]
            segment_indices.append(SegmentIndex(group_cluster_indices, row_cluster_indices[-1] + 1))
        indices = BatchIndices(rows[None], None, tuple(segment_indices))
        yield Batch(signature, indices, rows[find_run_starts(row_cluster_indices)])  # type: ignore[arg-type]
