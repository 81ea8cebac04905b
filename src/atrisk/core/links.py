"""Link functions, which map estimates to a scale on which they are approximately normal."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

type ElementwiseFunction = Callable[[np.ndarray], np.ndarray]


class Link(NamedTuple):
    """A link function, defined by its inverse and the derivative of that inverse.

    Confidence intervals are computed on the link scale, and `inverse` maps them to the natural one.
    """

    inverse: ElementwiseFunction
    inverse_derivative: ElementwiseFunction


def _expit(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _compute_risk_derivative(log_cumhaz: np.ndarray) -> np.ndarray:
    """Return the derivative of 1 - exp(-exp(`log_cumhaz`))."""
    return np.exp(log_cumhaz - np.exp(log_cumhaz))


IDENTITY_LINK = Link(np.asarray, np.ones_like)
LOG_LINK = Link(np.exp, np.exp)
LOGIT_LINK = Link(_expit, lambda x: _expit(x) * _expit(-x))

# For a survival probability and for a risk, the link scale is the log cumulative hazard.
LOG_LOG_LINK = Link(lambda x: np.exp(-np.exp(x)), lambda x: -_compute_risk_derivative(x))
COMPLEMENTARY_LOG_LOG_LINK = Link(lambda x: -np.expm1(-np.exp(x)), _compute_risk_derivative)
