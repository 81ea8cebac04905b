"""Newton's method: bounds, failures and sign-invariant parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from atrisk.optimize.newton import Derivatives, OptimizationError, find_maximum


def test_stops_at_lower_bound():
    negative_hessian = np.array([[2.0, 1.0], [1.0, 2.0]])

    def evaluate_quadratic(x):
        offset = x - np.array([1.0, -1.0])
        gradient = -negative_hessian @ offset
        return Derivatives(offset @ gradient / 2, gradient, -negative_hessian)

    # With x[1] at its bound of 0, 2 (x[0] - 1) + (0 + 1) = 0 gives x[0] = 1/2.
    result = find_maximum(evaluate_quadratic, np.ones(2), np.array([-np.inf, 0.0]))
    np.testing.assert_allclose(result.x, [0.5, 0.0])
    np.testing.assert_allclose(result.covariance, [[0.5, 0], [0, 0]])


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: Derivatives(-np.exp(-x[0]), np.exp(-x), -np.exp(-x)[None]),
        lambda x: Derivatives(x[0] ** 2, 2 * x, np.array([[2.0]])),
    ],
    ids=["supremum_at_infinity", "starts_at_minimum"],
)
def test_raises_when_no_maximum_exists(objective):
    with pytest.raises(OptimizationError):
        find_maximum(objective, np.zeros(1))


@pytest.mark.parametrize("initial_value", [0.01, 0.12, 0.5, -3.0])
@pytest.mark.parametrize("mean_square", [0.8, 1.04])
def test_converges_quickly_for_standard_deviation_parameter(initial_value, mean_square):
    # A normal likelihood with variance 1 + x^2 is highest where that equals the mean square.
    def compute_log_likelihood(x):
        return -50 * (jnp.log1p(x[0] ** 2) + mean_square / (1 + x[0] ** 2))

    evaluated_points = []

    def compute_derivatives(x):
        evaluated_points.append(x)
        return Derivatives(
            np.array(compute_log_likelihood(x)),
            np.array(jax.grad(compute_log_likelihood)(x)),
            np.array(jax.hessian(compute_log_likelihood)(x)),
        )

    result = find_maximum(compute_derivatives, np.array([initial_value]), is_sign_invariant=True)
    assert abs(result.x[0]) == pytest.approx(max(mean_square - 1, 0) ** 0.5, abs=1e-9)
    assert len(evaluated_points) <= 9
    assert result.covariance == pytest.approx(-1 / compute_derivatives(result.x).hessian, rel=1e-5)
