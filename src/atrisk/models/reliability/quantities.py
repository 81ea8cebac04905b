"""The quantities of a reliability analysis, and the options that request them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from atrisk.core.prediction import PredictionRequest
from atrisk.errors import ModelError

MAX_BOUNDED_QUANTITIES = 500  # conditions times quantities, each of which needs several fits


class LifeQuantity(NamedTuple):
    """A quantile, the mean or the reliability of a life distribution.

    Its link scale is that of `predict`: the log, or the log cumulative hazard for reliability.
    """

    kind: str  # "quantile", "mean" or "survival"
    point: float = np.nan  # the probability of a quantile, or the time of a reliability

    @property
    def label(self) -> str:
        """The name of the quantity, as in "B10", "mean life" or "reliability"."""
        if self.kind == "quantile":
            return f"B{100 * self.point:.6g}"
        return "mean life" if self.kind == "mean" else "reliability"

    @property
    def time(self) -> float:
        """The time of a reliability, and otherwise NaN."""
        return self.point if self.kind == "survival" else np.nan

    def build_request(self) -> PredictionRequest:
        """Return the request that predicts this quantity."""
        if self.kind == "survival":
            return PredictionRequest.from_options("survival", self.point, None, 0.95)
        if self.kind == "quantile":
            return PredictionRequest.from_options("quantile", None, self.point, 0.95)
        return PredictionRequest.from_options("median", None, None, 0.95)._replace(
            kind="mean", target="mean"
        )


def list_quantities(p: ArrayLike | None, times: ArrayLike | None) -> list[LifeQuantity]:
    """Return the quantiles at the probabilities `p`, the mean, and the reliability at `times`."""
    quantities = []
    if p is not None:
        probabilities = PredictionRequest.from_options("quantile", None, p, 0.95).points
        quantities += [LifeQuantity("quantile", point) for point in probabilities.tolist()]
    quantities.append(LifeQuantity("mean"))
    if times is not None:
        time_points = PredictionRequest.from_options("survival", times, None, 0.95).points
        if not time_points.all():
            raise ModelError("times must be above 0, since the reliability at time 0 is 1.")
        quantities += [LifeQuantity("survival", point) for point in time_points.tolist()]
    return quantities
