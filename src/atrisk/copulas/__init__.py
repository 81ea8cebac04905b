"""Archimedean copulas: the built-in families, and the `copula` decorator for custom generators."""

from atrisk.copulas.amh import AMH
from atrisk.copulas.base import Copula, Node, copula
from atrisk.copulas.clayton import Clayton
from atrisk.copulas.family import Family
from atrisk.copulas.frank import Frank
from atrisk.copulas.gumbel import Gumbel
from atrisk.copulas.inverse_gaussian import InverseGaussian
from atrisk.copulas.joe import Joe
from atrisk.copulas.mixture import ExponentialMixture
from atrisk.copulas.outer_power import BB1, BB6, OuterPower
from atrisk.copulas.power_variance import PowerVariance
from atrisk.copulas.two_parameter import BB3, BB7

__all__ = [
    "AMH",
    "BB1",
    "BB3",
    "BB6",
    "BB7",
    "Clayton",
    "Copula",
    "ExponentialMixture",
    "Family",
    "Frank",
    "Gumbel",
    "InverseGaussian",
    "Joe",
    "Node",
    "OuterPower",
    "PowerVariance",
    "copula",
]
