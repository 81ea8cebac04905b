"""Stateful transforms, such as splines, whose knots and centres come from the training data."""

import inspect
import math
from typing import Any

import numpy as np

from atrisk.errors import ModelError
from atrisk.formula.size_limits import MAX_COLUMNS
from atrisk.formula.smooth_basis import compute_smooth_basis

MAX_SPLINE_DEGREE = 20
SCALING_NAMES = {"center", "scale", "standardize"}
BASIS_NAMES = {"bs", "cc", "cr", "cs", "ns", "poly", "pspline", "rcs"}
TRANSFORM_NAMES = {*SCALING_NAMES, *BASIS_NAMES}
QUANTILE_PROBABILITIES = 0.025, 0.25, 0.5, 0.75, 0.975  # at which results display a spline
# By number of knots, the probability of the first knot in Harrell (2015), table 2.3.
_RCS_TAIL_PROBABILITIES = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}


def apply_transform(
    name: str, arguments: list[Any], keywords: dict[str, Any], state: dict[str, Any] | None
) -> tuple[Any, dict[str, Any]]:
    """Apply the transform `name`, such as "bs" or "scale", and return its value and its state.

    The state holds knots or centres as JSON-compatible values. If `state` is None, it is computed
    from the non-missing rows. `arguments` and `keywords` are those of the call, starting with the
    column or basis to transform.
    """
    from formulaic.transforms import TRANSFORMS

    natural_splines = {
        "ns": _compute_natural_spline_basis,
        "pspline": compute_smooth_basis,
        "rcs": _compute_restricted_cubic_basis,
    }
    transform: Any = natural_splines.get(name) or TRANSFORMS[name]
    if "boundary_knots" in keywords:
        keywords = dict(keywords)
        keywords["lower_bound"], keywords["upper_bound"] = sorted(keywords.pop("boundary_knots"))
    signature = inspect.signature(transform)
    transform_options = dict(signature.bind(*arguments, **keywords).arguments)
    input_values = transform_options.pop(next(iter(signature.parameters)))
    if not isinstance(input_values, dict):  # a dict holds the columns of a basis
        input_values = np.asarray(input_values, float)
    _normalize_basis_options(name, transform_options, state or {})
    if name == "bs":
        transform_options.setdefault("extrapolation", "raise" if state is None else "extend")
    if state is not None:
        return transform(input_values, **transform_options, _state=_deserialize_state(state)), state

    has_missing = (
        not isinstance(input_values, dict)
        and input_values.ndim == 1
        and np.isnan(input_values).any()
    )
    observed_values = (
        input_values[~np.isnan(np.asarray(input_values))] if has_missing else input_values
    )
    if name in ("bs", "cr", "cs", "ns", "pspline"):
        transform_options = _compute_boundary_knots(observed_values) | transform_options
    if name in ("cc", "cr", "cs"):  # unconstrained, these bases are collinear with the intercept
        transform_options.setdefault("constraints", "center")
    state = {}
    transformed_values = transform(observed_values, **transform_options, _state=state)
    if has_missing:
        transformed_values = transform(input_values, **transform_options, _state=state)
    return transformed_values, _serialize_state(state)


def compute_rounded_quantiles(values: np.ndarray) -> list[float]:
    """Return the quantiles of `values` at `QUANTILE_PROBABILITIES`, ignoring NaN.

    They are rounded at the second significant digit of the interquartile range, or of a positive
    variable's own value if that is finer, so that they are readable and disclose no exact value.
    """
    quantiles = np.nanquantile(values, QUANTILE_PROBABILITIES).tolist()
    spread = quantiles[3] - quantiles[1] or quantiles[4] - quantiles[0] or 1.0
    is_positive = quantiles[0] > 0
    return [
        round(value, 1 - math.floor(math.log10(min(spread, value) if is_positive else spread))) + 0
        for value in quantiles
    ]


def _normalize_basis_options(name: str, options: dict[str, Any], state: dict[str, Any]) -> None:
    """Convert `df` and `degree` in `options` to integers and sort its `knots`, in place.

    `options` are the arguments of the transform `name`, such as "bs", and `state` its stored knots.
    Raise ModelError if the degree, `df` or number of knots exceeds its limit.
    """
    for option_name in ("df", "degree"):
        if (option_value := options.get(option_name)) is None:
            continue
        max_option_value = (
            MAX_SPLINE_DEGREE if (name, option_name) == ("bs", "degree") else MAX_COLUMNS
        )
        if not 0 <= option_value <= max_option_value or option_value % 1:
            raise ModelError(
                f"In {name}(), {option_name} must be a whole number up to {max_option_value:,}, "
                f"not {option_value}. The terms can expand to at most {MAX_COLUMNS:,} columns."
            )
        options[option_name] = int(option_value)
    if options.get("knots") is not None:
        options["knots"] = np.sort(np.ravel(options["knots"])).tolist()
    if len(state.get("knots") or options.get("knots") or ()) > MAX_COLUMNS:
        raise ModelError(f"{name}() has more than {MAX_COLUMNS:,} knots.")


def _compute_boundary_knots(values: Any) -> dict[str, Any]:
    """Return the default `lower_bound` and `upper_bound` options for a spline of `values`.

    They are the minimum and maximum, rounded outwards at the second significant digit of the range.
    The exact extremes would disclose two subjects' values in a saved model.
    """
    minimum = float(values.min())
    maximum = float(values.max())
    if not 0 < maximum - minimum < math.inf:
        raise ModelError(f"A spline needs finite values that vary, not {minimum} to {maximum}.")
    decimals = 1 - math.floor(math.log10(maximum - minimum))
    rounding_step = 10.0**-decimals
    rounded_minimum = round(minimum, decimals)
    rounded_maximum = round(maximum, decimals)
    return {
        "lower_bound": round(
            rounded_minimum - rounding_step * (rounded_minimum > minimum), decimals
        ),
        "upper_bound": round(
            rounded_maximum + rounding_step * (rounded_maximum < maximum), decimals
        ),
    }


def _compute_natural_spline_basis(
    x: np.ndarray,
    df: int | None = None,
    knots: Any = None,
    *,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    _state: Any = None,
) -> dict[int, np.ndarray]:
    """Return the natural cubic spline basis of R's `ns` at `x`, as columns numbered from 1.

    The basis is linear beyond `lower_bound` and `upper_bound`. The interior `knots` default to
    `df - 1` equally spaced quantiles. `_state` stores all knots, following formulaic's convention.
    """
    from scipy.interpolate import BSpline

    if "knots" not in _state:
        if knots is None:
            values_within_bounds = x[(x >= lower_bound) & (x <= upper_bound)]
            knot_quantile_probabilities = np.linspace(0, 1, (df or 1) + 1)[1:-1]
            knots = np.quantile(values_within_bounds, knot_quantile_probabilities).tolist()
        _state["knots"] = [lower_bound, *knots, upper_bound]
    knots = np.array(_state["knots"], float)
    if not (np.diff(knots) > 0).all():
        raise ModelError(f"The knots of ns() must differ: {knots.tolist()}. Lower df.")

    # Omit the first B-spline, which the intercept replaces, and project the others onto the
    # subspace whose second derivative is zero at both boundary knots.
    padded_knots = np.pad(knots, 3, mode="edge")
    b_spline_coefficients = np.eye(len(knots) + 2)[:, 1:]
    boundary_second_derivatives = BSpline(padded_knots, b_spline_coefficients, 3)(knots[[0, -1]], 2)
    constraint_null_space = np.linalg.qr(boundary_second_derivatives.T, mode="complete").Q[:, 2:]
    spline = BSpline(padded_knots, b_spline_coefficients @ constraint_null_space, 3)
    clipped_x = np.clip(x, knots[0], knots[-1])
    basis = spline(clipped_x) + (x - clipped_x)[:, None] * spline(clipped_x, 1)
    return dict(enumerate(basis.T, 1))


def _compute_restricted_cubic_basis(
    x: np.ndarray, parms: Any = 5, *, _state: Any = None
) -> dict[int, np.ndarray]:
    """Return a basis at `x` that spans the restricted cubic spline of `rcs` in R's rms.

    `parms` is the number of knots, from 3 to 7, or a list of them. `_state` stores the knots.
    """
    if "knots" not in _state:
        if np.size(parms) >= 3:
            _state["knots"] = sorted(map(float, parms))
        elif np.ndim(parms) == 0 and parms in _RCS_TAIL_PROBABILITIES:
            tail_probability = _RCS_TAIL_PROBABILITIES[parms]
            probabilities = np.linspace(tail_probability, 1 - tail_probability, int(parms))
            _state["knots"] = np.quantile(x, probabilities).tolist()
        else:
            raise ModelError(f"rcs() takes from 3 to 7 knots, or a list of knots, not {parms}.")
        if len(set(_state["knots"])) < len(_state["knots"]):
            raise ModelError(f"The knots of rcs() must differ: {_state['knots']}. Use fewer.")
    _normalize_basis_options("rcs", {}, _state)
    return _compute_natural_spline_basis(x, _state=_state)


def _serialize_state(state: Any) -> Any:
    """Return a JSON-compatible copy of a transform's fitted `state`, such as its knots."""
    if isinstance(state, dict):
        return {str(key): _serialize_state(value) for key, value in state.items()}
    if isinstance(state, list | tuple):
        return [_serialize_state(item) for item in state]
    return state.tolist() if isinstance(state, np.ndarray | np.generic) else state


def _deserialize_state(state: Any) -> Any:
    """Return a copy of a transform's JSON-compatible `state`, with the types formulaic expects.

    A spline's constraints become a matrix, and a polynomial's keys become integers.
    """
    if isinstance(state, list) and np.ndim(state) == 2:
        return np.array(state)
    if not isinstance(state, dict):
        return state
    return {
        int(key) if key.isdigit() else key: _deserialize_state(value)
        for key, value in state.items()
    }
