"""Exact gamma, positive stable and exponentially tilted stable random variates, in NumPy.

Arguments and results are logarithms where they can leave the range of a float. Array arguments
are broadcast against each other.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import erf, erfinv

type Parameter = np.ndarray | float
type Proposal = Callable[..., tuple[np.ndarray, np.ndarray]]

MAX_STABLE_INDEX = 1 - 2.0**-53
# Above this log mean, a variate's coefficient of variation is below 1e-12.
_MAX_LOG_MEAN = 55.0
# Up to this mass, a proposal from the stable distribution is accepted with probability exp(-mass).
_MAX_MASS_FOR_STABLE_PROPOSAL = 1.5
_LOG_SINC_COEFFICIENTS = 1 / 6, 1 / 180, 1 / 2835, 1 / 37800  # of -log(sin(u) / u), in u^2


def sample_log_exponential(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return the logs of standard exponential variates from `rng`, in an array of `shape`."""
    return np.log(np.maximum(rng.standard_exponential(shape), np.finfo(float).tiny))


def sample_by_rejection(
    rng: np.random.Generator, propose: Proposal, *parameters: np.ndarray
) -> np.ndarray:
    """Return one accepted proposal for each element of the equally long vectors `parameters`.

    `propose(rng, *parameters)` returns proposals and their log acceptance probabilities.
    """
    variates = np.empty(len(parameters[0]))
    pending_indices = np.arange(len(variates))
    while len(pending_indices):
        # Several proposals for each of the last few elements save iterations.
        indices = pending_indices.repeat(min(max(512 // len(pending_indices), 1), 16))
        proposals, log_acceptance = propose(rng, *(parameter[indices] for parameter in parameters))
        if np.isnan(log_acceptance).all():
            raise FloatingPointError("The acceptance probability of a random variate is NaN.")
        is_accepted = rng.standard_exponential(len(indices)) > -log_acceptance
        variates[indices[is_accepted]] = proposals[is_accepted]
        is_pending = np.ones(len(variates), bool)
        is_pending[indices[is_accepted]] = False
        pending_indices = pending_indices[is_pending[pending_indices]]
    return variates


def sample_log_gamma(rng: np.random.Generator, log_shape: np.ndarray) -> np.ndarray:
    """Return log X for gamma variates X with scale 1 and shape exp(`log_shape`)."""
    clipped_log_shape = np.clip(log_shape, -600, _MAX_LOG_MEAN)
    shape = np.exp(clipped_log_shape)
    # Gamma(a) = Gamma(a + 1) U^(1 / a), whose log does not underflow at a small shape.
    log_variates = np.log(rng.standard_gamma(shape + 1))
    log_variates -= rng.standard_exponential(shape.shape) / shape
    return log_variates + np.maximum(log_shape - _MAX_LOG_MEAN, 0)


def sample_log_stable(
    rng: np.random.Generator, log_mass: np.ndarray, alpha: Parameter
) -> np.ndarray:
    """Return log X, where E[exp(-t X)] = exp(-exp(`log_mass`) t^`alpha`), by Kanter (1975)."""
    log_mass, index = np.broadcast_arrays(log_mass, np.minimum(alpha, MAX_STABLE_INDEX))
    angle = np.pi * (1 - rng.random(log_mass.shape))
    log_scale = log_mass + _compute_log_zolotarev(angle, index)
    log_ratio = sample_log_exponential(rng, log_mass.shape) - np.log1p(-index) - log_scale
    return np.log(index) + log_scale - (1 - index) / index * log_ratio


def sample_log_tilted_stable(
    rng: np.random.Generator, log_mass: np.ndarray, alpha: Parameter
) -> np.ndarray:
    """Return log X, where E[exp(-t X)] = exp(-exp(`log_mass`) ((1 + t)^`alpha` - 1)).

    The expected time for each variate is bounded over all masses and all `alpha` in (0, 1].
    """
    log_mass, index = np.broadcast_arrays(log_mass, np.minimum(alpha, MAX_STABLE_INDEX))
    is_small = log_mass <= np.log(_MAX_MASS_FOR_STABLE_PROPOSAL)
    log_variates = np.empty(log_mass.shape)
    log_variates[is_small] = sample_by_rejection(
        rng, _propose_stable, log_mass[is_small], index[is_small]
    )
    large_log_mass, index = log_mass[~is_small], index[~is_small]
    log_mean = large_log_mass + np.log(index)
    mass = np.exp(np.minimum(log_mean, _MAX_LOG_MEAN)) / index
    log_variates[~is_small] = log_mean + sample_by_rejection(
        rng, _propose_from_envelope, mass, index, *_compute_tangents(mass, index)
    )
    return log_variates


def _propose_stable(
    rng: np.random.Generator, log_mass: np.ndarray, alpha: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return log X for stable variates X with `log_mass` and `alpha`, and the log tilt -X."""
    log_variates = sample_log_stable(rng, log_mass, alpha)
    return log_variates, -np.exp(np.minimum(log_variates, 700))


def _compute_log_zolotarev(angle: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Return log z(`angle`), which is non-negative, to full relative precision.

    z(u) = sinc(alpha u)^alpha sinc((1 - alpha) u)^(1 - alpha) / sinc(u) is Zolotarev's function,
    divided by its value at 0. It is symmetric about `alpha` = 1/2.
    """
    beta = np.minimum(alpha, 1 - alpha)
    log_complement = np.log1p(-beta)
    sine = np.sin(beta * angle)
    # sin((1 - beta) u) / sin(u) - 1
    sine_ratio_increment = -2 * np.sin(beta * angle / 2) ** 2 - sine / np.tan(angle)
    sinc_ratio = sine * (1 - beta) / (beta * np.sin((1 - beta) * angle))
    log_values = beta * np.log(sinc_ratio) + np.log1p(sine_ratio_increment) - log_complement

    is_small = angle < 0.05
    angle, beta, log_complement = angle[is_small], beta[is_small], log_complement[is_small]
    log_values[is_small] = sum(
        coefficient * angle ** (power - 1) * (-np.expm1(power * log_complement) - beta**power)
        for power, coefficient in zip((3, 5, 7, 9), _LOG_SINC_COEFFICIENTS, strict=True)
    )
    return log_values


# In Kanter's representation, a tilted stable variate of mass m is alpha m z(u) exp(-(1 - alpha) y),
# where (u, y) has a density proportional to
#
#     z(u) exp(alpha y - m z(u) (1 + g(y))),
#     g(y) = (1 - alpha) exp(alpha y) + alpha exp(-(1 - alpha) y) - 1.
#
# Since z >= 1, log z >= alpha (1 - alpha) u^2 / 2 and g is convex and non-negative, the density is
# bounded by a normal density in u times a two-sided exponential density in y.


def _compute_convex_term(y: np.ndarray, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return g(`y`), the convex function in the tilted stable density, and its derivative."""
    rising_exponent, falling_exponent = alpha * y, (alpha - 1) * y
    rising_term = np.expm1(np.minimum(rising_exponent, 300))
    falling_term = np.expm1(np.minimum(falling_exponent, 300))
    convex_term = (1 - alpha) * (rising_term - rising_exponent)
    convex_term += alpha * (falling_term - falling_exponent)
    return convex_term, alpha * (1 - alpha) * (rising_term - falling_term)


def _compute_tangents(mass: np.ndarray, alpha: np.ndarray) -> list[np.ndarray]:
    """Return the intercept and gradient of a left and then a right tangent to `mass` * g(y).

    Each touches where the density of y is about 1 / e of its maximum.
    """

    def solve_positive_branch(level: np.ndarray) -> np.ndarray:
        return np.log1p(level + np.sqrt(2 * level))  # exp(x) - 1 - x = level, approximately

    def solve_negative_branch(level: np.ndarray) -> np.ndarray:
        return level + np.sqrt(2 * level)  # exp(-x) - 1 + x = level, approximately

    rising_weight, falling_weight = mass * (1 - alpha), mass * alpha
    right_level = 0.4 + 1.2 / (1 + rising_weight)  # the gradient must exceed alpha
    left_y = -np.minimum(
        solve_negative_branch(0.4 / rising_weight) / alpha,
        solve_positive_branch(0.4 / falling_weight) / (1 - alpha),
    )
    right_y = np.minimum(
        solve_positive_branch(right_level / rising_weight) / alpha,
        solve_negative_branch(right_level / falling_weight) / (1 - alpha),
    )
    coefficients = []
    for y in (left_y, right_y):
        convex_term, derivatives = _compute_convex_term(y, alpha)
        coefficients += [mass * (convex_term - y * derivatives), mass * derivatives]
    return coefficients


def _propose_from_envelope(
    rng: np.random.Generator, mass: np.ndarray, alpha: np.ndarray, *tangents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Propose log(X / E[X]) for tilted stable X, and return the log acceptance probabilities too.

    `mass` must exceed 1, and `tangents` is the result of `_compute_tangents(mass, alpha)`.
    """
    angle_scale = np.sqrt((mass - 1) * alpha * (1 - alpha) / 2)
    uniforms = 1 - rng.random(len(mass))
    angle = np.minimum(erfinv(uniforms * erf(np.pi * angle_scale)) / angle_scale, np.pi)
    log_zolotarev = _compute_log_zolotarev(angle, alpha)

    left_intercept, left_gradient, right_intercept, right_gradient = tangents
    intersection = (left_intercept - right_intercept) / (right_gradient - left_gradient)
    left_rate, right_rate = alpha - left_gradient, right_gradient - alpha
    is_right = rng.random(len(mass)) * (left_rate + right_rate) < left_rate
    signed_rate = np.where(is_right, right_rate, -left_rate)
    y = intersection + rng.standard_exponential(len(mass)) / signed_rate

    tangent = np.maximum(left_intercept + left_gradient * y, right_intercept + right_gradient * y)
    convex_term, _ = _compute_convex_term(y, alpha)
    angle_term = log_zolotarev - mass * np.expm1(log_zolotarev) + (angle_scale * angle) ** 2
    log_acceptance = angle_term + tangent - mass * np.exp(log_zolotarev) * convex_term
    return log_zolotarev - (1 - alpha) * y, log_acceptance
