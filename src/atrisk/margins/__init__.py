"""Marginal distributions of a single event time, and the `Margin` base class for custom ones."""

from atrisk.margins.base import Margin, positive
from atrisk.margins.hazards import Gompertz, PiecewiseExponential, RoystonParmar
from atrisk.margins.location_scale import Gamma, GeneralisedGamma, LogLogistic, LogNormal
from atrisk.margins.odds_spline import RoystonParmarOdds
from atrisk.margins.transformed import Cured
from atrisk.margins.uniform import Uniform
from atrisk.margins.weibull import Exponential, Weibull

__all__ = [
    "Cured",
    "Exponential",
    "Gamma",
    "GeneralisedGamma",
    "Gompertz",
    "LogLogistic",
    "LogNormal",
    "Margin",
    "PiecewiseExponential",
    "RoystonParmar",
    "RoystonParmarOdds",
    "Uniform",
    "Weibull",
    "positive",
]
