"""Penalised splines, with smoothness chosen by approximate marginal likelihood.

The nonlinear coefficients of a spline have a ridge penalty, which is a normal prior. Each update
of a penalty maximises the marginal likelihood of a quadratic approximation to the log-likelihood
(Breslow and Clayton 1993), and alternates with a penalised fit.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, softmax

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError, DataError, ModelError
from atrisk.formula.smooth_basis import SMOOTH_FUNCTION_NAME
from atrisk.formula.term_structure import list_model_terms
from atrisk.inference.covariance import compute_matrix_factor
from atrisk.inference.smooth_terms import SmoothTerm
from atrisk.models.penalised.model import PenalisedModel
from atrisk.optimize.elastic_net import ElasticNetSolver
from atrisk.optimize.newton import OptimizationError
from atrisk.regression.result import Fit

_MAX_ITERATIONS = 100
_LOG_PENALTY_TOLERANCE = 1e-5
_LOG_PENALTY_GRID = np.linspace(-25, 12, 149)  # relative to the largest eigenvalue of a block


class SmoothBlock(NamedTuple):
    """The term `name`, the `indices` of its columns with the linear one first, and any set `df`."""

    name: str
    indices: np.ndarray
    df: float | None

    @property
    def nonlinear_indices(self) -> np.ndarray:
        """The indices of the penalised columns."""
        return self.indices[1:]


class _BlockLikelihood(NamedTuple):
    """The quadratic log-likelihood of a block's penalised coefficients, with the rest profiled.

    In the basis `eigenvectors` it has the information `eigenvalues` and the gradient `scores` at 0.
    """

    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    scores: np.ndarray

    @staticmethod
    def from_information(
        information: np.ndarray, penalties: np.ndarray, x: np.ndarray, indices: np.ndarray
    ) -> _BlockLikelihood:
        """Approximate the likelihood of `indices` at `x`, the maximum under ridge `penalties`."""
        other_indices = np.setdiff1d(np.arange(len(x)), indices)
        penalised_information = information + np.diag(penalties)
        other_information = penalised_information[np.ix_(other_indices, other_indices)]
        cross_information = information[np.ix_(other_indices, indices)]
        projection = np.linalg.solve(other_information, cross_information)
        block_information = information[np.ix_(indices, indices)] - cross_information.T @ projection
        eigenvalues, eigenvectors = np.linalg.eigh(block_information)
        eigenvalues = np.maximum(eigenvalues, 1e-14 * eigenvalues[-1])
        scores = (eigenvalues + penalties[indices[0]]) * (x[indices] @ eigenvectors)
        return _BlockLikelihood(eigenvalues, eigenvectors, scores)

    @property
    def penalty_grid(self) -> np.ndarray:
        """Increasing penalties, from almost none to one that leaves the term linear."""
        grid: np.ndarray = self.eigenvalues[-1] * np.exp(_LOG_PENALTY_GRID)
        return grid

    def compute_log_marginals(self) -> np.ndarray:
        """Return the log marginal likelihood, up to a constant, at each of `penalty_grid`."""
        penalties = self.penalty_grid[:, None]
        fit_terms = np.square(self.scores) / (self.eigenvalues + penalties)
        log_marginals: np.ndarray = (fit_terms - np.log1p(self.eigenvalues / penalties)).sum(1) / 2
        return log_marginals

    def select_penalty(self, df: float | None) -> float:
        """Return the penalty that gives the term `df`, or else maximises marginal likelihood."""

        def compute_excess_df(log_penalty: float) -> float:
            precisions = self.eigenvalues + np.exp(log_penalty)
            target_df = np.exp(log_penalty) * np.square(self.scores / precisions).sum()
            return float((self.eigenvalues / precisions).sum() - (df - 1 if df else target_df))

        log_grid = np.log(self.penalty_grid)
        best_index = int(self.compute_log_marginals().argmax())
        lower, upper = log_grid[0], log_grid[-1]
        if not df:
            lower, upper = log_grid[np.clip([best_index - 1, best_index + 1], 0, len(log_grid) - 1)]
        if compute_excess_df(lower) * compute_excess_df(upper) < 0:
            return float(np.exp(brentq(compute_excess_df, lower, upper)))
        return float(np.exp(lower if df else log_grid[best_index]))

    def compute_selection_factor(self, penalty: float) -> np.ndarray:
        """Return a factor of the variance that the uncertainty of `penalty` adds to the block.

        It is the excess of the posterior mean squared error over its value given `penalty`, under a
        uniform prior on the standard deviation of the penalised coefficients. A prior that favours
        smoother curves gives intervals that miss a gentle bend too often.
        """
        grid = self.penalty_grid
        variances = 1 / (self.eigenvalues + grid[:, None])
        probabilities = softmax(self.compute_log_marginals() - np.log(grid) / 2)
        variance_changes = variances - 1 / (self.eigenvalues + penalty)
        mean_changes = self.scores * variance_changes
        excess = np.diag(probabilities @ variance_changes)
        excess += (mean_changes.T * probabilities) @ mean_changes
        eigenvalues, eigenvectors = np.linalg.eigh(excess)
        factor: np.ndarray = self.eigenvectors @ eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
        return factor


def find_smooth_blocks(dataset: SurvivalDataset) -> list[SmoothBlock]:
    """Return the columns of each smooth term of `dataset`, which must be a main effect."""
    encoder = dataset.covariate_reader.encoders[MAIN_MATRIX_NAME]
    column_names = dataset.covariates.matrices[MAIN_MATRIX_NAME].columns
    blocks = []
    for term in list_model_terms(encoder):
        if f"{SMOOTH_FUNCTION_NAME}(" not in term.name:
            continue
        if len(term.variables) > 1 or not term.name.startswith(f"{SMOOTH_FUNCTION_NAME}("):
            raise ModelError(
                f"pspline() must be a term by itself, not part of {term.name!r}. In an "
                "interaction, use a natural spline such as ns(age, df=4)."
            )
        indices = np.flatnonzero(column_names.isin(term.labels))
        blocks.append(
            SmoothBlock(term.name, indices, encoder.transform_state.transforms[term.name]["df"])
        )
    return blocks


def fit_smooth_model(model: PenalisedModel, blocks: list[SmoothBlock], robust: bool) -> Fit:
    """Fit `model` with the smooth terms `blocks`, and sandwich errors if `robust`.

    The covariance is Bayesian (Wahba 1983), so that intervals allow for the bias of smoothing.
    """
    dataset = model.dataset
    weights = dataset.row_weights
    # Sampling weights are rescaled to sum to Kish's effective sample size.
    weight_unit = weights @ weights / weights.sum() if dataset.weight_type == "sampling" else 1.0
    # The algebra is in the coefficients of the original columns, whose penalties are equal.
    scales = np.ones(len(model.start))
    scales[: len(model.scaling.scales)] = model.scaling.scales
    try:
        solver, information, penalties = _select_penalties(model, blocks, scales, weight_unit)
        covariance = np.linalg.inv(information + np.diag(penalties))
        covariance_factor = model_factor = np.linalg.cholesky(covariance)
    except OptimizationError, np.linalg.LinAlgError:
        raise ConvergenceError(
            "The smoothness of the pspline() terms did not converge. Set it, as in "
            "pspline(age, df=3), or use fewer terms."
        ) from None
    coefficients = solver.x / scales
    if robust:
        unit_scores = model.compute_unit_scores(solver.x) * scales[:, None] / weight_unit
        if unit_scores.shape[1] <= len(scales):
            raise DataError(
                f"Robust errors for {len(scales)} parameters need more clusters than that, and "
                f"there are {unit_scores.shape[1]}. Lower nterm in pspline(), or use strata()."
            )
        covariance_factor = covariance @ np.hstack([unit_scores, np.diag(np.sqrt(penalties))])

    influence_matrix = covariance @ information
    factors = [covariance_factor]
    for block in blocks:
        indices = block.nonlinear_indices
        if not block.df:
            likelihood = _BlockLikelihood.from_information(
                information, penalties, coefficients, indices
            )
            block_factor = likelihood.compute_selection_factor(penalties[indices[0]])
            block_covariance = covariance[np.ix_(indices, indices)]
            factors.append(covariance[:, indices] @ np.linalg.solve(block_covariance, block_factor))

    total_factor = np.hstack(factors)
    smooth_terms = {
        block.name: _summarise_term(block, dataset, coefficients, total_factor, influence_matrix)
        for block in blocks
    }
    predictor, parameters = model.build_estimates(solver.x, total_factor * scales[:, None], robust)
    # The training state's coordinates are uncorrelated under the model-based covariance.
    _, model_parameters = model.build_estimates(solver.x, model_factor * scales[:, None])
    training_state = model.build_training_state(solver.x, solver.loglik)
    training_state = training_state._replace(
        solution=training_state.solution._replace(covariance=np.eye(len(scales)) / weight_unit),
        jacobian=model_parameters.covariance_factor,
    )
    criteria = (np.nan, np.nan) if dataset.weight_type == "sampling" else None
    fit = Fit.from_training(predictor, parameters, training_state, robust, criteria=criteria)
    return replace(fit, smooth_terms=smooth_terms)


def _select_penalties(
    model: PenalisedModel, blocks: list[SmoothBlock], scales: np.ndarray, weight_unit: float
) -> tuple[ElasticNetSolver, np.ndarray, np.ndarray]:
    """Return the solver at the final estimates of `model`, the information, and the penalties.

    The last two refer to the coordinates divided by `scales`, and to the log-likelihood divided by
    `weight_unit`. Each of `blocks` has one penalty.
    """
    total_weight = model.dataset.data_summary.total_weight
    solver = ElasticNetSolver(model.likelihood, model.start, total_weight)
    information_scales = np.outer(scales, scales) / weight_unit
    penalties = np.zeros(len(scales))
    event_weight = model.dataset.data_summary.event_weight / weight_unit
    for block in blocks:  # a few degrees of freedom
        indices = block.nonlinear_indices
        penalties[indices] = 0.01 * event_weight * np.square(scales[indices]).sum()
    for iteration in range(_MAX_ITERATIONS):
        l2_weights = penalties * weight_unit / (np.square(scales) * total_weight)
        x = solver.maximise(np.zeros(len(scales)), l2_weights)
        information = model.likelihood.compute_information(x, np.arange(len(x)))
        information *= information_scales
        next_penalties = penalties.copy()
        max_change = 0.0
        for block in blocks:
            indices = block.nonlinear_indices
            likelihood = _BlockLikelihood.from_information(
                information, penalties, x / scales, indices
            )
            log_change = np.log(likelihood.select_penalty(block.df) / penalties[indices[0]])
            max_change = max(max_change, abs(log_change))
            # Shorter steps end any cycle between two penalties.
            step_fraction = 0.8 ** max(iteration - 15, 0)
            next_penalties[indices] *= np.exp(step_fraction * log_change)
        if step_fraction * max_change < _LOG_PENALTY_TOLERANCE:
            return solver, information, penalties
        penalties = next_penalties
    raise OptimizationError(solver.x, solver.loglik, None)


def _summarise_term(
    block: SmoothBlock,
    dataset: SurvivalDataset,
    coefficients: np.ndarray,
    covariance_factor: np.ndarray,
    influence_matrix: np.ndarray,
) -> SmoothTerm:
    """Return the effective degrees of freedom of `block`, and a test that it has no effect.

    The test is of the leading principal components of the term's values in `dataset`, as in Wood
    (2013), with the rank rounded up. `influence_matrix` maps the unpenalised estimates to
    `coefficients`, whose covariance has the factor `covariance_factor`.
    """
    indices = block.indices
    effective_df = influence_matrix.diagonal()[indices].sum()
    squared_df = (influence_matrix @ influence_matrix).diagonal()[indices].sum()
    rank = int(np.clip(np.ceil(2 * effective_df - squared_df - 0.05), 1, len(indices)))
    columns = dataset.covariates.matrices[MAIN_MATRIX_NAME].iloc[:, indices].to_numpy(float)
    column_covariance = np.cov(columns.T, aweights=dataset.row_weights, bias=True)
    value_transform = compute_matrix_factor(column_covariance).T
    directions, deviations, _ = np.linalg.svd(
        value_transform @ covariance_factor[indices], full_matrices=False
    )
    components = value_transform @ coefficients[indices] @ directions
    statistic = float(np.square(components[:rank] / deviations[:rank]).sum())
    return SmoothTerm(
        len(indices), float(effective_df), statistic, rank, float(chdtrc(rank, statistic))
    )
