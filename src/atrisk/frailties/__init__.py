"""Distributions of a shared frailty, the latent factor that multiplies a cluster's hazards."""

from atrisk.frailties.base import Cluster, Frailty
from atrisk.frailties.discrete import Discrete
from atrisk.frailties.lognormal import LogNormal
from atrisk.frailties.power_variance import Gamma, InverseGaussian, PowerVariance
from atrisk.frailties.stable import Stable

__all__ = [
    "Cluster",
    "Discrete",
    "Frailty",
    "Gamma",
    "InverseGaussian",
    "LogNormal",
    "PowerVariance",
    "Stable",
]
