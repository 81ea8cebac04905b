"""The partial likelihood of a sparse design matrix, as for a factor with many levels."""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from atrisk.core.lazy import LazyValue
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.models.cox.partial_likelihood import PartialLikelihood, RiskSetSums
from atrisk.optimize.newton import Derivatives

_MAX_BLOCK_ELEMENTS = 2**16  # event times times columns, so that a block fits in the CPU cache


class SparsePartialLikelihood:
    """The log partial likelihood in whitened coefficients, without a dense design matrix.

    The Hessian takes time proportional to the rows times the coefficients, and not to their square.

    Attributes:
        row_likelihood: The partial likelihood without covariates, which holds the risk sets.
        get_dense_likelihood: Returns the same likelihood with a dense matrix, built on first use.
    """

    def __init__(
        self,
        dataset: SurvivalDataset,
        matrix: sparse.csr_array,
        design: WhitenedDesignMatrix,
        ties: str,
    ) -> None:
        """Prepare the likelihood of `dataset`, whose terms are `matrix`, of shape (rows, terms).

        `design` holds their whitening transformation, and `ties` is "Efron" or "Breslow".
        """
        self.row_likelihood = PartialLikelihood(dataset, np.empty((0, len(dataset))), ties)
        self.get_dense_likelihood = LazyValue(
            lambda: PartialLikelihood(dataset, design.matrix[1:], ties)
        )
        self._matrix = matrix
        self._jacobian = design.unwhitening_matrix[1:, 1:].copy()

    def __call__(self, coefficients: np.ndarray) -> Derivatives:
        """Return the log partial likelihood at `coefficients`, with its gradient and Hessian."""
        loglik, gradient, risk_sums = self._compute_value_and_gradient(coefficients)
        compute_hessian = (
            self._compute_hessian_by_column
            if risk_sums.split_count
            else self._compute_hessian_by_parts
        )
        hessian = self._jacobian.T @ compute_hessian(risk_sums) @ self._jacobian
        return Derivatives(loglik, gradient, (hessian + hessian.T) / 2)

    def compute_first_order(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log partial likelihood at `coefficients`, and its gradient."""
        return self._compute_value_and_gradient(coefficients)[:2]

    def compute_row_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the weighted score residuals at `coefficients`, of shape (coefficients, rows)."""
        return self.get_dense_likelihood().compute_row_scores(coefficients)

    @np.errstate(all="ignore")
    def approach_maximum(self, start: np.ndarray) -> np.ndarray:
        """Return coefficients near the maximum, by L-BFGS from `start`.

        A gradient costs about a hundredth of a Hessian, of which Newton's method then needs two.
        """
        total_event_weight = self.row_likelihood.event_totals.sum()

        def compute_loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            loglik, gradient, _ = self._compute_value_and_gradient(coefficients)
            return -loglik / total_event_weight, -gradient / total_event_weight

        options = {"maxiter": 200, "ftol": 0, "gtol": 1e-9}
        lbfgs_solution = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options)
        return lbfgs_solution.x if np.isfinite(lbfgs_solution.fun) else start

    def _compute_value_and_gradient(
        self, coefficients: np.ndarray
    ) -> tuple[float, np.ndarray, RiskSetSums]:
        """Return the log partial likelihood, its gradient and the risk sums at `coefficients`."""
        likelihood = self.row_likelihood
        linear_predictor = self._matrix @ (self._jacobian @ coefficients)
        if likelihood.offset is not None:
            linear_predictor += likelihood.offset
        risk_sums = likelihood.compute_risk_set_sums(linear_predictor)
        observed_events = likelihood.weights * likelihood.is_event
        log_denominator = likelihood.event_totals @ likelihood.compute_log_denominators(risk_sums)
        residuals = observed_events - likelihood.compute_expected_events(risk_sums)
        gradient = residuals @ self._matrix @ self._jacobian
        return float(observed_events @ linear_predictor - log_denominator), gradient, risk_sums

    def _compute_hessian_by_column(self, risk_sums: RiskSetSums) -> np.ndarray:
        """Return the Hessian in the coefficients of the unwhitened terms, at `risk_sums`.

        It is slower than summation by parts, but accurate when the risks vary enormously.
        """
        multiply_by_information = self.row_likelihood.build_information_operator(risk_sums)
        term_matrix = self._matrix.T.tocsr()
        return -np.array(
            [term_matrix @ multiply_by_information(term.toarray()) for term in term_matrix]
        )

    def _compute_hessian_by_parts(self, risk_sums: RiskSetSums) -> np.ndarray:
        """Return a matrix whose symmetric part is the Hessian of `_compute_hessian_by_column`.

        The risk sets' covariate totals are dense, but their changes between event times are
        sparse. Summation by parts turns the sum of their outer products into one sparse product.
        """
        likelihood = self.row_likelihood
        set_count = len(likelihood.risk_sets)
        total_risks = risk_sums.total_risks
        tied_sets = likelihood.tied_set_indices
        zeroth_moments, first_moments, second_moments = likelihood.compute_efron_moments(risk_sums)
        set_weights = likelihood.build_variance_weights(zeroth_moments) / total_risks

        row_risk_matrix = self._matrix.multiply(risk_sums.row_risks[:, None]).tocsr()
        total_changes = self._compute_total_changes(row_risk_matrix)
        tie_membership = sparse.csr_array(
            (
                1 / total_risks[tied_sets][likelihood.tied_row_groups],
                (likelihood.tied_row_groups, likelihood.tied_row_indices),
            ),
            (len(tied_sets), len(risk_sums.row_risks)),
        )
        tied_event_means = tie_membership @ row_risk_matrix
        expected_events = likelihood.compute_expected_events(risk_sums)
        hessian = (
            tied_event_means.T @ tied_event_means.multiply(second_moments[:, None])
            - self._matrix.T @ self._matrix.multiply(expected_events[:, None])
        ).toarray()

        weighted_tied_means = tied_event_means.multiply(first_moments[:, None]).T.tocsr()
        inverse_total_risks = 1 / total_risks
        block_width = max(_MAX_BLOCK_ELEMENTS // set_count, 1)
        for start in range(0, len(hessian), block_width):
            block = slice(start, start + block_width)
            means = total_changes[block].toarray()
            reversed_means = means[:, ::-1]
            reversed_means.cumsum(1, out=reversed_means)
            means *= inverse_total_risks  # of shape (block's terms, event times)
            if len(tied_sets):
                hessian[block] -= 2 * (weighted_tied_means @ means[:, tied_sets].T).T
            means *= set_weights
            hessian[block] += (total_changes @ means.cumsum(1, out=means).T).T
        return hessian

    def _compute_total_changes(self, row_risk_matrix: sparse.csr_array) -> sparse.csr_array:
        """Return each risk set's column totals of `row_risk_matrix`, minus those of the next set.

        The shape is (terms, event times).
        """
        risk_sets = self.row_likelihood.risk_sets
        row_count = row_risk_matrix.shape[0]

        def build_indicator_matrix(set_indices: np.ndarray) -> sparse.csr_array:
            entries = np.ones(row_count), set_indices, np.arange(row_count + 1)
            return sparse.csr_array(entries, (row_count, len(risk_sets) + 1))[:, 1:]

        membership_changes = build_indicator_matrix(risk_sets.stop_indices)
        if risk_sets.start_indices is not None:
            membership_changes -= build_indicator_matrix(risk_sets.start_indices)
        return (row_risk_matrix.T @ membership_changes).tocsr()
