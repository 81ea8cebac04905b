"""Profile likelihood intervals and tests, for coefficients whose Wald statistics are invalid.

Those are infinite estimates, and the estimates of a penalised likelihood.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from atrisk.core.confidence_level import compute_critical_value
from atrisk.errors import ConvergenceError, ModelError
from atrisk.inference.training_state import TrainingState
from atrisk.optimize.newton import OptimizationError
from atrisk.optimize.problem import OptimizationProblem

SAVED_LEVEL = 0.95  # the confidence level of the intervals in a saved model
_MAX_ITERATIONS = 60
_MAX_FIRST_ORDER_STEPS = 12
_MAX_STEP = 5.0  # in the linear predictor of a group without events


class Divergence(NamedTuple):
    """How one coefficient tends to infinity.

    Attributes:
        direction: The change in the optimiser's coordinates that moves the linear predictor of the
            rows without events by 1, towards a hazard of 0.
        design_effect: The divisor of likelihood-ratio statistics, which is 1 for independent rows.
    """

    direction: np.ndarray
    design_effect: float


@dataclass(frozen=True, eq=False)
class ProfiledEstimates:
    """The coefficients of a fit that are reported with likelihood-ratio intervals and tests.

    Attributes:
        indices: The index of each such coefficient in the fit's `Parameters`.
        is_penalised: Whether the profiled likelihood is penalised.
        divergences: The path of each infinite coefficient, by index. Empty in a saved model.
        intervals: The intervals computed so far, by index and confidence level.
        signed_roots: The signed roots of the likelihood-ratio statistics computed so far, by index.
    """

    indices: frozenset[int]
    is_penalised: bool = False
    divergences: Mapping[int, Divergence] = field(default_factory=dict)
    intervals: dict[tuple[int, float], np.ndarray] = field(default_factory=dict)
    signed_roots: dict[int, float] = field(default_factory=dict)

    def get_interval(self, state: TrainingState | None, index: int, level: float) -> np.ndarray:
        """Return the two bounds of coefficient `index` at confidence `level`, computing them once.

        `state` is the training state of the fit, or None for a saved model.
        """
        if (index, level) not in self.intervals:
            if state is None or state.problem is None:
                raise ModelError(
                    f"A saved model has profile likelihood intervals only at level={SAVED_LEVEL}. "
                    f"For level={level}, fit it again."
                )
            try:
                self.intervals[index, level] = self._compute_interval(
                    state, state.problem, index, compute_critical_value(level)
                )
            except OptimizationError:
                raise _build_profile_error() from None
        return self.intervals[index, level]

    def get_signed_root(self, state: TrainingState | None, index: int) -> float:
        """Return the signed root of the likelihood-ratio statistic for coefficient `index` being 0.

        It is computed once, from the training `state` of the fit.
        """
        if index not in self.signed_roots:
            assert state is not None  # a saved model stores every statistic
            assert state.problem is not None
            gradient = state.jacobian[index]
            estimate = gradient @ state.solution.x
            direction, design_effect = self.divergences.get(index) or (
                state.solution.covariance @ gradient,
                1.0,
            )
            start = state.solution.x - estimate / (gradient @ direction) * direction
            try:
                _, null_loglik, _ = _maximise_others(
                    state, state.problem, start, gradient, direction
                )
            except OptimizationError:
                raise _build_profile_error() from None
            statistic = max(2 * (state.solution.value - null_loglik), 0) / design_effect
            sign = np.sign(gradient @ direction if index in self.divergences else estimate)
            self.signed_roots[index] = float(sign * np.sqrt(statistic))
        return self.signed_roots[index]

    def _compute_interval(
        self, state: TrainingState, problem: OptimizationProblem, index: int, critical_value: float
    ) -> np.ndarray:
        """Return the bounds of coefficient `index` for the normal quantile `critical_value`."""
        gradient = state.jacobian[index]
        if divergence := self.divergences.get(index):
            loglik_decrease = divergence.design_effect * critical_value**2 / 2
            bound = _find_finite_bound(state, problem, gradient, divergence, loglik_decrease)
            return np.sort([bound, np.sign(gradient @ divergence.direction) * np.inf])
        return find_profile_offsets(state, index, critical_value) + float(
            gradient @ state.solution.x
        )


def find_profile_offsets(state: TrainingState, index: int, critical_value: float) -> np.ndarray:
    """Return the two profile likelihood bounds of parameter `index`, minus its estimate in `state`.

    They are on the link scale, for the normal quantile `critical_value`, and may be infinite.
    """
    assert state.problem is not None
    gradient = state.jacobian[index]
    offsets = []
    for sign in (-1, 1):
        endpoint = state.problem.find_profile_bound(state.solution, sign * gradient, critical_value)
        offsets.append(
            sign * np.inf if endpoint is None else gradient @ (endpoint - state.solution.x)
        )
    return np.array(offsets)


def _find_finite_bound(
    state: TrainingState,
    problem: OptimizationProblem,
    gradient: np.ndarray,
    divergence: Divergence,
    loglik_decrease: float,
) -> float:
    """Return the coefficient value at which its profile is `loglik_decrease` below the supremum.

    The coefficient is `gradient @ x` in the coordinates of `problem`, and is infinite along
    `divergence`. The result is infinite, with the other sign, if the profile never falls that far.
    """
    # The deficit is about the expected number of events in the group, so its logarithm is nearly
    # linear in the distance along the divergence, and Newton's method needs few steps.
    rate = gradient @ divergence.direction
    x = state.solution.x
    distance = 0.0
    outside_distance = -np.inf
    inside_distance = np.inf
    for _ in range(_MAX_ITERATIONS):
        start = x + (distance - gradient @ x / rate) * divergence.direction
        x, loglik, derivative = _maximise_others(
            state, problem, start, gradient, divergence.direction
        )
        deficit = state.solution.value - loglik
        if abs(deficit / loglik_decrease - 1) < 1e-7 or inside_distance - outside_distance < 1e-9:
            return float(distance * rate)
        if deficit > loglik_decrease:
            outside_distance = distance
        else:
            inside_distance = distance
        step = -_MAX_STEP if deficit < loglik_decrease else _MAX_STEP
        if deficit > 1e-6 * loglik_decrease and derivative * rate > 0:
            step = np.log(deficit / loglik_decrease) * deficit / (derivative * rate)
        distance += float(np.clip(step, -_MAX_STEP, _MAX_STEP))
        if not outside_distance < distance < inside_distance:
            distance = (outside_distance + inside_distance) / 2
    return float(-np.sign(rate) * np.inf)


@np.errstate(all="ignore")
def _maximise_others(
    state: TrainingState,
    problem: OptimizationProblem,
    start: np.ndarray,
    gradient: np.ndarray,
    direction: np.ndarray,
) -> tuple[np.ndarray, float, float]:
    """Maximise `problem` from `start`, holding the coefficient `gradient @ x`.

    Return the maximiser, the maximum, and its derivative in the coefficient, which changes along
    `direction`. If Hessians are expensive, steps with the covariance in `state` are tried first.
    """
    if problem.first_order_objective is not None:
        unit_direction = direction / (gradient @ direction)
        x = start
        for _ in range(_MAX_FIRST_ORDER_STEPS):
            loglik, score = problem.first_order_objective(x)
            derivative = float(score @ unit_direction)
            constrained_score = score - derivative * gradient
            step = state.solution.covariance @ constrained_score
            if constrained_score @ step < 1e-9 * problem.objective_scale:
                return x, loglik, derivative
            x = x + step - (gradient @ step) * unit_direction
    solution, derivative = problem.maximise_with_held_combination(start, gradient)
    return solution.x, solution.value, derivative


def _build_profile_error() -> ConvergenceError:
    return ConvergenceError(
        "The profile likelihood of a coefficient cannot be maximised. Merge rare levels, or use "
        "fewer terms."
    )
