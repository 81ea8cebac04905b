"""The elastic net estimates along a decreasing sequence of penalties."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.errors import ConvergenceError
from atrisk.models.penalised.model import PenalisedModel
from atrisk.optimize.elastic_net import FINAL_TOLERANCE, PATH_TOLERANCE, ElasticNetSolver
from atrisk.optimize.newton import OptimizationError

_PENALTY_COUNT = 100
_MIN_L1_RATIO = 1e-3  # no ridge penalty sets the coefficients to 0, so its path starts as this one
_WARM_START_STRIDE = 6  # along the default penalties, on the way to a single fit


class PenaltyPath:
    """The estimates of `model` as a function of the penalty, with glmnet's objective.

    Attributes:
        model: The model and its data.
        penalties: The default sequence. It starts where every penalised coefficient is 0.
    """

    def __init__(self, model: PenalisedModel, l1_ratio: float, standardise: bool) -> None:
        self.model = model
        self._total_weight = model.dataset.data_summary.total_weight
        scales = model.scaling.scales
        factors = model.is_penalised.astype(float)
        if not standardise:
            factors[: len(scales)] /= scales
        self._l1_factors = l1_ratio * factors
        self._l2_factors = (1 - l1_ratio) * np.square(factors)

        _, gradient = model.likelihood.compute_first_order(model.start)
        scaled_gradient = gradient[model.is_penalised] / factors[model.is_penalised]
        lasso_limit = max(np.abs(scaled_gradient).max() / self._total_weight, 1e-12)
        is_wide = len(scales) >= model.dataset.data_summary.total_weight
        if model.dataset.weight_type == "sampling":
            is_wide = len(scales) >= len(model.dataset)
        self.penalties = np.geomspace(
            lasso_limit * (1 + 1e-9) / max(l1_ratio, _MIN_L1_RATIO),
            lasso_limit * (1e-2 if is_wide else 1e-4),
            _PENALTY_COUNT,
        )

    def iterate_solutions(
        self, solver: ElasticNetSolver, penalties: np.ndarray, tolerance: float = PATH_TOLERANCE
    ) -> Iterator[np.ndarray]:
        """Yield the coordinates of `solver` at each of `penalties`, until one has no maximum."""
        for penalty in penalties:
            try:
                yield solver.maximise(
                    penalty * self._l1_factors, penalty * self._l2_factors, tolerance
                )
            except OptimizationError:
                return

    def solve(self, penalty: float) -> tuple[np.ndarray, float]:
        """Return the coordinates and the unpenalised log-likelihood at `penalty`."""
        solver = self._build_solver()
        warm_penalties = self.penalties[self.penalties > penalty][::_WARM_START_STRIDE]
        solved_count = sum(1 for _ in self.iterate_solutions(solver, warm_penalties, 1e-4))
        if solved_count == len(warm_penalties):
            for x in self.iterate_solutions(solver, np.array([penalty]), FINAL_TOLERANCE):
                return x, solver.loglik
        raise build_convergence_error(penalty)

    def tabulate(self, penalties: np.ndarray | None) -> pd.DataFrame:
        """Return the coefficients by penalty, for decreasing `penalties` or the default ones.

        The default sequence ends early if a penalty has no maximum.
        """
        sequence = self.penalties if penalties is None else penalties
        scales = self.model.scaling.scales
        solutions = self.iterate_solutions(self._build_solver(), sequence)
        rows = [x[: len(scales)] / scales for x in solutions]
        if not rows or (penalties is not None and len(rows) < len(sequence)):
            raise build_convergence_error(sequence[len(rows)])
        column_names = self.model.dataset.covariates.matrices[MAIN_MATRIX_NAME].columns
        index = pd.Index(sequence[: len(rows)], name="penalty")
        return pd.DataFrame(np.array(rows), index, column_names)

    def _build_solver(self) -> ElasticNetSolver:
        return ElasticNetSolver(self.model.likelihood, self.model.start, self._total_weight)


def build_convergence_error(penalty: float) -> ConvergenceError:
    """Return the error that the penalised likelihood has no maximum at `penalty`."""
    return ConvergenceError(
        f"The penalised likelihood has no maximum at penalty={penalty:.4g}: the terms fit the "
        'event times almost exactly, or another parameter diverges. Use a larger penalty or "cv". '
        'With more columns than rows, a small penalty needs scale="ph" or dist="cox".'
    )
