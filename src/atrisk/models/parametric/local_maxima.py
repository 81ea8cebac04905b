"""The search for the best regular local maximum of an unbounded likelihood."""

import itertools
from contextlib import suppress

import numpy as np

from atrisk.errors import ConvergenceError
from atrisk.models.parametric.families import Weibull
from atrisk.models.parametric.likelihood import InMemoryLikelihood, RegressionLikelihood
from atrisk.models.parametric.multistart import MultiStartOptimizer
from atrisk.models.parametric.weibull_extensions import WeibullExtension, WeibullPilot
from atrisk.optimize.newton import Derivatives, OptimizationError, OptimizeResult
from atrisk.optimize.problem import OptimizationProblem

# From each start. A run that approaches a singularity would otherwise take thousands.
_MAX_EVALUATIONS = 120


class LocalMaximumOptimizer(MultiStartOptimizer):
    """Fits a `WeibullExtension` from several starts, ignoring divergent and degenerate results."""

    family: WeibullExtension

    def maximise_likelihood(self) -> tuple[RegressionLikelihood, OptimizeResult]:
        """Return (likelihood, its highest regular maximum), or raise `ConvergenceError`."""
        local_likelihood = self._build_likelihood(stride=1)
        likelihood = self.extend_to_partitions(local_likelihood, None)
        problem = self.build_problem(likelihood)
        unit_count = self.dataset.data_summary.sample_size
        ancillary_indices = self.coefficient_boundaries[1 : 1 + len(self.family.links)]
        best_maximum = None
        for initial_point in self._rank_initial_values(local_likelihood):
            with suppress(OptimizationError):
                maximum = _maximise_within_limit(problem, initial_point)
                ancillary = self.reparameterization.to_parameters(maximum.x)[ancillary_indices]
                if self.family.is_degenerate(ancillary, unit_count):
                    continue
                # The margin keeps the first of two maxima that differ only in their labels.
                margin = 1e-6 * problem.objective_scale
                if best_maximum is None or maximum.value > best_maximum.value + margin:
                    best_maximum = maximum
        if best_maximum is None:
            raise ConvergenceError(self.family.convergence_hint)
        return likelihood, best_maximum

    def _list_initial_values(self, likelihood: InMemoryLikelihood) -> list[np.ndarray]:
        """Return candidate parameter vectors, with the coefficients of a Weibull fit."""
        designs = self.designs[:2]  # of the location and the shape
        pilot_optimizer = MultiStartOptimizer(
            Weibull("aft"), designs, self.predictor_specs[:2], self.dataset
        )
        try:
            pilot_parameters = pilot_optimizer.maximise_likelihood()[1].x
        except OptimizationError:
            raise ConvergenceError(
                f"The {self.family.title} fit starts from a Weibull fit, which has no finite "
                'estimate. Fit dist="weibull" to see the cause.'
            ) from None
        intercept_indices = self.coefficient_boundaries[:-1]
        data_summary = self.dataset.data_summary
        pilot = WeibullPilot(
            log_scale=pilot_parameters[0],
            shape=np.exp(pilot_parameters[intercept_indices[1]]),
            event_proportion=data_summary.event_weight / data_summary.total_weight,
            first_event_time=self.dataset.collect_events().records.upper.min(),
        )
        initial_points = []
        for intercepts in self.family.propose_from_pilot(pilot):
            initial_point = np.zeros(self.coefficient_boundaries[-1])  # any cure fraction is 1/2
            initial_point[: intercept_indices[1]] = pilot_parameters[: intercept_indices[1]]
            initial_point[intercept_indices[: len(intercepts)]] = intercepts
            initial_points.append(initial_point)
        return initial_points


def _maximise_within_limit(problem: OptimizationProblem, start: np.ndarray) -> OptimizeResult:
    """Return the maximum of `problem` near `start`, or raise if it takes too many evaluations."""
    evaluation_counter = itertools.count(1)

    def evaluate_objective(x: np.ndarray) -> Derivatives:
        if next(evaluation_counter) > _MAX_EVALUATIONS:
            raise OptimizationError(x, -np.inf, None)
        return problem.objective(x)

    return problem._replace(objective=evaluate_objective).maximise(start)
