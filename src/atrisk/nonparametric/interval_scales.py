"""The scales on which confidence intervals for a probability are computed."""

import numpy as np

from atrisk.core.links import IDENTITY_LINK, LOG_LINK, LOGIT_LINK, ElementwiseFunction, Link
from atrisk.core.prediction import CurveEstimates
from atrisk.errors import parse_choice

DEFAULT_CONF_TYPE = "log-log"


def _invert_arcsine(angle: np.ndarray) -> np.ndarray:
    clipped_angle: np.ndarray = np.clip(angle, 0, np.pi / 2)
    return np.sin(clipped_angle) ** 2


# Each transformation of a probability, with the link that holds its inverse.
_TRANSFORMATIONS: dict[str, tuple[ElementwiseFunction, Link]] = {
    "log": (np.log, LOG_LINK),
    "plain": (np.asarray, IDENTITY_LINK),
    "logit": (lambda p: np.log(p) - np.log1p(-p), LOGIT_LINK),
    "arcsin": (lambda p: np.arcsin(p**0.5), Link(_invert_arcsine, lambda x: np.sin(2 * x))),
}


def parse_conf_type(conf_type: str) -> str:
    """Return the canonical name of the scale `conf_type`, or raise ModelError if it is unknown."""
    return parse_choice("conf_type", conf_type, DEFAULT_CONF_TYPE, *_TRANSFORMATIONS)


@np.errstate(all="ignore")
def apply_interval_scale(
    estimates: CurveEstimates, conf_type: str, critical_value: float, transforms_risk: bool = False
) -> CurveEstimates:
    """Return the log cumulative hazards `estimates`, with bounds from the scale `conf_type`.

    The bounds are `critical_value` standard errors from the transformed survival probability or,
    if `transforms_risk`, from the transformed risk.
    """
    if conf_type == DEFAULT_CONF_TYPE:
        return estimates
    transform, link = _TRANSFORMATIONS[conf_type]
    cumhaz = np.exp(estimates.value)
    survival = np.exp(-cumhaz)
    standard_error = survival * cumhaz * estimates.standard_error
    centre = transform(-np.expm1(-cumhaz) if transforms_risk else survival)
    half_width = critical_value * standard_error / link.inverse_derivative(centre)
    half_width = np.where(standard_error == 0, 0.0, half_width)
    lower = link.inverse(centre - half_width).clip(0, 1)
    upper = link.inverse(centre + half_width).clip(0, 1)
    if transforms_risk:
        lower_cumhaz, upper_cumhaz = -np.log1p(-lower), -np.log1p(-upper)
    else:
        lower_cumhaz, upper_cumhaz = 0 - np.log(upper), 0 - np.log(lower)
    return estimates._replace(explicit_bounds=(np.log(lower_cumhaz), np.log(upper_cumhaz)))
