"""The nesting of parametric families, which determines when a likelihood ratio test is valid."""

from collections.abc import Collection

import numpy as np

from atrisk import margins
from atrisk.models.parametric.custom_families import CustomFamily
from atrisk.models.parametric.families import (
    Exponential,
    Gamma,
    GeneralisedGamma,
    Gompertz,
    LogLogistic,
    LogNormal,
    RegressionFamily,
    Weibull,
)
from atrisk.models.parametric.spline_families import Piecewise, Spline

# A built-in margin that is passed as dist= is the same family with another parameterisation.
_FAMILY_BY_MARGIN: dict[type[margins.Margin], type[RegressionFamily]] = {
    margins.Exponential: Exponential,
    margins.Weibull: Weibull,
    margins.Gamma: Gamma,
    margins.Gompertz: Gompertz,
}
_CONTAINING_FAMILIES: dict[type[RegressionFamily], set[type[RegressionFamily]]] = {
    Exponential: {Weibull, Gamma, Gompertz, Piecewise, GeneralisedGamma, Spline},
    Weibull: {GeneralisedGamma, Spline},
    LogNormal: {GeneralisedGamma},
    Gamma: {GeneralisedGamma},
}


def is_special_case(
    inner: RegressionFamily, outer: RegressionFamily, varying_parameters: Collection[str]
) -> bool:
    """Return whether the family `inner` is nested in the family `outer`.

    `varying_parameters` names the parameters of `inner` that have covariates.
    """
    if type(inner) is type(outer) and inner.scale == outer.scale:
        is_same_knot = np.isclose(np.array(inner.knots)[:, None], outer.knots, rtol=1e-9, atol=0)
        return bool(is_same_knot.any(1).all())
    inner_class = _get_equivalent_class(inner)
    outer_class = _get_equivalent_class(outer)
    if outer.scale == "po":  # a log-logistic distribution has log odds linear in log time
        return inner_class is LogLogistic and inner.links.keys().isdisjoint(varying_parameters)
    if inner.scale != outer.scale and inner_class not in (Exponential, Weibull):
        return False
    # Terms on a shape define a different model in another parameterisation. The exception is the
    # lognormal, whose sigma is also that of the generalised gamma.
    has_shape_terms = any(name in varying_parameters for name in inner.links)
    if has_shape_terms and inner_class is not LogNormal:
        return False
    return outer_class is inner_class or outer_class in _CONTAINING_FAMILIES.get(inner_class, ())


def map_knot_parameters(inner: RegressionFamily, outer: RegressionFamily) -> dict[str, list[str]]:
    """Map the parameter names of the piecewise or spline family `inner` to those of `outer`.

    `outer` has the knots of `inner` and more, so one piece can map to several. The result is empty
    if the two families differ in class or have no knots.
    """
    if not (type(inner) is type(outer) and inner.knots):
        return {}
    knot_indices = np.abs(np.subtract.outer(inner.knots, outer.knots)).argmin(1).tolist()
    inner_names = list(inner.links)
    outer_names = list(outer.links)
    if isinstance(inner, Spline):  # its last knot has no coefficient
        return {
            name: [outer_names[index]]
            for name, index in zip(inner_names, knot_indices[:-1], strict=True)
        }
    piece_stop_indices = [*knot_indices[1:], None]
    return {
        name: outer_names[start:stop]
        for name, start, stop in zip(inner_names, knot_indices, piece_stop_indices, strict=True)
    }


def _get_equivalent_class(family: RegressionFamily) -> type[RegressionFamily]:
    """Return the built-in class with the same distributions as `family`, or else its class."""
    if isinstance(family, CustomFamily):
        return _FAMILY_BY_MARGIN.get(family.margin_class, type(family))
    return type(family)
