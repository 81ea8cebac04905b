"""The evaluation of a copula likelihood that integrates over frailties, during its optimisation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from atrisk.likelihood.frailty_integral import CONTINUOUS_FRAILTIES
from atrisk.models.clustered.nested_copula import NestedCopulaLikelihood
from atrisk.models.parametric.batch_derivatives import BatchEvaluator
from atrisk.optimize.newton import Derivatives

_MAX_REJECTED_STEPS = 4
_STEP_TIMES_CLUSTER_SIZE = 1e-3
_EXTRAPOLATION_WEIGHTS = 4, -6, 4, -1  # of a cubic, from steps 1 to 4 to step 0


class FrailtyIntegralEvaluator(BatchEvaluator):
    """A `BatchEvaluator` of a `NestedCopulaLikelihood`, adapted to its integral over frailties.

    As the outermost theta tends to 0, a continuous frailty becomes a point mass, and the integral's
    derivatives lose their precision. The likelihood itself is smooth in theta, so it is then
    extrapolated from four larger values, with a relative error of about 1e-12.
    """

    _rejected_step_count = 0

    @property
    def _likelihood(self) -> NestedCopulaLikelihood:
        assert isinstance(self.batch.cluster_likelihood, NestedCopulaLikelihood)
        return self.batch.cluster_likelihood

    def compute_derivatives(
        self, coefficients: np.ndarray, shared_parameters: np.ndarray, is_large_step: bool
    ) -> Derivatives:
        """Return the batch's log-likelihood with its gradient and Hessian, as the base class does.

        Where the coarsest rule fails after a large step (`is_large_step`), the step has usually
        overshot. The first few such results are NaN, because a shorter step is much cheaper than
        compiling a finer rule.
        """
        if (
            self._likelihood.frailty_refinement is None
            or not is_large_step
            or self._refinement_level
            or self._rejected_step_count >= _MAX_REJECTED_STEPS
        ):
            return super().compute_derivatives(coefficients, shared_parameters, is_large_step)
        likelihoods = self._likelihoods_by_accuracy
        self._likelihoods_by_accuracy = likelihoods[:1]
        try:
            derivatives = super().compute_derivatives(coefficients, shared_parameters, True)
        finally:
            self._likelihoods_by_accuracy = likelihoods
        self._rejected_step_count += bool(np.isnan(derivatives.value))
        return derivatives

    def _evaluate_with_refinement(
        self, kernel: Callable[..., Any], coefficients: np.ndarray, shared_parameters: np.ndarray
    ) -> Any:
        evaluate = super()._evaluate_with_refinement
        likelihood = self._likelihood
        theta_index = len(shared_parameters) - len(likelihood.shape)
        step = _STEP_TIMES_CLUSTER_SIZE / len(self.batch.indices.rows)
        if (
            likelihood.frailty_refinement is None
            or likelihood.parameterization.family not in CONTINUOUS_FRAILTIES
            or any(likelihood.uses_log_link)  # theta is then positive
            or shared_parameters[theta_index] >= step
        ):
            return evaluate(kernel, coefficients, shared_parameters)
        shift = step * (np.arange(len(shared_parameters)) == theta_index)
        outputs = [
            evaluate(kernel, coefficients, shared_parameters + multiple * shift)
            for multiple in range(1, len(_EXTRAPOLATION_WEIGHTS) + 1)
        ]
        return tuple(
            np.tensordot(_EXTRAPOLATION_WEIGHTS, values, 1) for values in zip(*outputs, strict=True)
        )
