"""The likelihood of an interval-censored Cox model, with the baseline hazard profiled out."""

import numpy as np

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ConvergenceError
from atrisk.models.cox.interval.stratum_likelihood import (
    StratumLikelihood,
    StratumMaximum,
    TermBlock,
)
from atrisk.optimize.newton import Derivatives, OptimizationError

_MAX_LINEAR_PREDICTOR_RANGE = 600.0  # beyond it, ratios of relative hazards overflow
_DIVERGENT_LINEAR_PREDICTOR_RANGE = 15.0


class ProfileLikelihood:
    """The log-likelihood as a function of the coefficients alone (Murphy and van der Vaart 2000).

    Its Hessian is exact: increments that are estimated as 0 stay 0 under a small change in the
    coefficients, and the others follow by implicit differentiation.

    Attributes:
        design_matrix: The whitened covariates, of shape (coefficients, rows).
        mean_offset: The constant that is subtracted from any offset.
        strata: The records of each stratum.
    """

    def __init__(self, dataset: SurvivalDataset, design_matrix: np.ndarray) -> None:
        self.design_matrix = design_matrix
        offset = dataset.covariates.offset
        self.mean_offset = 0.0 if offset is None else float(offset.mean())
        self._centred_offset = 0.0 if offset is None else offset - self.mean_offset
        self._last_coefficients = np.zeros(len(design_matrix))
        self.strata = [
            StratumLikelihood(
                np.flatnonzero(dataset.stratum_indices == stratum_index),
                dataset.records,
                dataset.row_weights,
            )
            for stratum_index in range(len(dataset.stratum_labels))
        ]

    def maximise_baselines(self, coefficients: np.ndarray) -> list[StratumMaximum]:
        """Return each stratum's maximum over its baseline hazard, at `coefficients`."""
        linear_predictor = coefficients @ self.design_matrix + self._centred_offset
        if np.ptp(linear_predictor) > _MAX_LINEAR_PREDICTOR_RANGE:
            raise ConvergenceError("The relative hazards overflow.")
        risks = np.exp(linear_predictor)
        return [stratum.maximise_baseline(risks[stratum.row_indices]) for stratum in self.strata]

    def __call__(self, coefficients: np.ndarray) -> Derivatives:
        """Return the profile log-likelihood at `coefficients`, with its gradient and Hessian.

        The value is minus infinity if the baseline does not converge. If that happens on a step
        from extreme hazard ratios, the coefficients diverge, and `OptimizationError` is raised.
        """
        coefficient_count = len(coefficients)
        total = Derivatives(
            0.0, np.zeros(coefficient_count), np.zeros((coefficient_count, coefficient_count))
        )
        try:
            for maximum in self.maximise_baselines(coefficients):
                total = total.add_weighted(1.0, self._differentiate_stratum(maximum))
        except ConvergenceError, np.linalg.LinAlgError:
            last_coefficients = self._last_coefficients
            if np.ptp(last_coefficients @ self.design_matrix) > _DIVERGENT_LINEAR_PREDICTOR_RANGE:
                raise OptimizationError(last_coefficients, np.nan, last_coefficients) from None
            return total._replace(value=-np.inf)
        self._last_coefficients = coefficients
        return total

    def _differentiate_stratum(self, maximum: StratumMaximum) -> Derivatives:
        """Return the profile log-likelihood of the stratum of `maximum`, with its derivatives."""
        weights = maximum.stratum.weights
        covariates = self.design_matrix[:, maximum.stratum.row_indices]
        return Derivatives(
            float(weights @ maximum.row_logliks),
            covariates * weights @ maximum.differentiate_rows(maximum.hazard.cumsum()),
            -maximum.compute_profile_information([TermBlock(covariates)]),
        )

    def compute_row_scores(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the weighted efficient scores at `coefficients`, of shape (coefficients, rows)."""
        scores = np.empty_like(self.design_matrix)
        for maximum in self.maximise_baselines(coefficients):
            row_indices = maximum.stratum.row_indices
            stratum_scores = maximum.compute_efficient_scores(self.design_matrix[:, row_indices])
            scores[:, row_indices] = stratum_scores * maximum.stratum.weights
        return scores
