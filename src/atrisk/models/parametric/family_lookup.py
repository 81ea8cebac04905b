"""The parametric families by name, and the family that `dist` selects."""

from atrisk.errors import ModelError, get_choice
from atrisk.inference.interpretation import SCALE_TITLES
from atrisk.margins.base import Margin
from atrisk.models.parametric import families, spline_families, weibull_extensions
from atrisk.models.parametric.custom_families import build_custom_family
from atrisk.models.parametric.families import RegressionFamily
from atrisk.registry import MODEL_KINDS, PARAMETRIC_BASELINE

FAMILIES: dict[str, type[RegressionFamily]] = {
    "exponential": families.Exponential,
    "weibull": families.Weibull,
    "lognormal": families.LogNormal,
    "loglogistic": families.LogLogistic,
    "gompertz": families.Gompertz,
    "gamma": families.Gamma,
    "gengamma": families.GeneralisedGamma,
    "piecewise": spline_families.Piecewise,
    "spline": spline_families.Spline,
    "threshold_weibull": weibull_extensions.ThresholdWeibull,
    "mixture_weibull": weibull_extensions.MixtureWeibull,
}


def get_family(dist: object, scale: str | None, cure: bool) -> RegressionFamily:
    """Return the family for `dist`, which is a key of `FAMILIES` or a subclass of `Margin`.

    `scale` is "aft", "ph", "po", or None for the family's default. `cure` adds a cure fraction.
    """
    family_class = _get_family_class(dist)
    default_scale = family_class.supported_scales[0]
    if scale is None:
        return family_class(default_scale, cure)
    if scale not in family_class.supported_scales:
        alternative = '"spline", which has it' if scale == "po" else '"weibull", which has both'
        raise ModelError(
            f"The {family_class.title} family has no {SCALE_TITLES[scale]} form. Leave out scale=, "
            f'which gives "{default_scale}", or use dist={alternative}.'
        )
    return family_class(scale, cure)


def _get_family_class(dist: object) -> type[RegressionFamily]:
    if isinstance(dist, Margin):
        raise ModelError(f"Give dist the class, {type(dist).__name__}, without parameters.")
    if isinstance(dist, type) and issubclass(dist, Margin):
        return build_custom_family(dist)
    # The other baselines never reach this function, but an error should suggest them.
    names = [*FAMILIES, *(name for name, _ in MODEL_KINDS if name != PARAMETRIC_BASELINE)]
    return get_choice("dist", dist, {name: FAMILIES.get(name, RegressionFamily) for name in names})
