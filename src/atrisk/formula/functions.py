"""The functions and operators of a formula, grouped by how their value depends on the rows.

Formulas may pass arguments by keyword, so the parameter names here are part of the public syntax.
"""

import ast
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from atrisk.formula.factors import (
    build_coded_factor,
    cross_factors,
    cut_into_intervals,
    relevel_factor,
)
from atrisk.formula.transforms import TRANSFORM_NAMES
from atrisk.io.dates import DAYS_PER_UNIT, compute_elapsed_time

type FormulaFunction = Callable[..., Any]

_BOLTZMANN_CONSTANT = 8.617333262e-5  # eV per kelvin
_ZERO_CELSIUS = 273.15  # kelvin
_DEFAULT_QUANTILES = (0, 0.25, 0.5, 0.75, 1)


def _call_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    """Return `ufunc(*operands)`, rejecting an extra operand, which NumPy would use as `out`."""
    if len(operands) != ufunc.nin:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} argument(s), not {len(operands)}")
    return ufunc(*operands)


def _evaluate_ifelse(condition: Any, yes: Any, no: Any) -> Any:
    """Return `yes` where `condition` is true and `no` elsewhere, as R's `ifelse` does."""
    branch_values = np.where(condition, yes, no)
    is_text_column = branch_values.dtype.kind in "OU" and branch_values.ndim
    return pd.Series(branch_values, dtype=object) if is_text_column else branch_values[()]


def _round_values(x: Any, decimals: float = 0) -> Any:
    """Round `x` to `decimals` digits. `decimals` is a float because all formula constants are."""
    return np.round(x, int(decimals))


def _compute_arrhenius_term(celsius: Any) -> Any:
    """Return 1 / kT in 1/eV for a temperature in `celsius`, or NaN at or below absolute zero.

    Its coefficient in an accelerated failure time model is the activation energy in eV.
    """
    kelvin = celsius + _ZERO_CELSIUS
    return 1 / (_BOLTZMANN_CONSTANT * kelvin * np.where(kelvin > 0, 1.0, np.nan))


def _compute_r_quantiles(x: Any, probs: Any = _DEFAULT_QUANTILES) -> Any:
    """Return the quantiles of `x` at the probabilities `probs`, as R's `quantile` does."""
    return np.quantile(x, probs)


def _compute_numpy_quantiles(x: Any, q: Any = _DEFAULT_QUANTILES, method: Any = "linear") -> Any:
    """Return the quantiles of `x` at the probabilities `q`, by NumPy's interpolation `method`."""
    return np.quantile(x, q, method=method)


OPERATORS: dict[type, FormulaFunction] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
COMPARISONS: dict[type, FormulaFunction] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda x, values: pd.Series(x).isin(np.atleast_1d(values)),
}
_UFUNCS = {
    f"np.{name}": partial(_call_ufunc, value)
    for name, value in vars(np).items()
    if isinstance(value, np.ufunc) and value.signature is None and value.nout == 1
}
_UNPREFIXED_UFUNC_NAMES = ("abs", "exp", "exp2", "floor", "log10", "log1p", "log2", "sign", "sqrt")

# Each argument is a numeric column or a scalar.
NUMERIC_FUNCTIONS: dict[str, FormulaFunction] = {
    **_UFUNCS,
    **{name: _UFUNCS[f"np.{name}"] for name in _UNPREFIXED_UFUNC_NAMES},
    "as_integer": _UFUNCS["np.trunc"],
    "as_numeric": _UFUNCS["np.positive"],
    "ceiling": _UFUNCS["np.ceil"],
    "arrhenius": _compute_arrhenius_term,
    "exp10": lambda x: 10.0**x,
    "log": lambda x, base=math.e: np.log(x) / np.log(base),
    "np.clip": lambda x, a_min, a_max: np.clip(x, a_min, a_max),
    "np.round": _round_values,
    "pmax": lambda *operands: reduce(np.maximum, operands),
    "pmin": lambda *operands: reduce(np.minimum, operands),
    "round": _round_values,
}
# Each argument is a column or a scalar, and may be text.
ELEMENTWISE_FUNCTIONS: dict[str, FormulaFunction] = {
    **NUMERIC_FUNCTIONS,
    **{unit: partial(compute_elapsed_time, unit) for unit in DAYS_PER_UNIT},
    "ifelse": _evaluate_ifelse,
    "interaction": cross_factors,
    "np.where": _evaluate_ifelse,
}
# The first argument is a column, mapped row by row. The others are constants.
COLUMN_FUNCTIONS: dict[str, FormulaFunction] = {
    "C": build_coded_factor,
    "I": lambda x: x,
    "cut": cut_into_intervals,
    "factor": build_coded_factor,
    "np.digitize": np.digitize,
    "np.interp": np.interp,
    "np.isin": COMPARISONS[ast.In],
    "relevel": relevel_factor,
}
_NUMPY_REDUCTIONS: dict[str, FormulaFunction] = {
    "max": lambda x: x.max(),
    "mean": lambda x: x.mean(),
    "median": partial(_compute_numpy_quantiles, q=0.5),
    "min": lambda x: x.min(),
    "percentile": lambda x, q: np.percentile(x, q),
    "quantile": _compute_numpy_quantiles,
    "std": lambda x, *, ddof=0: x.std(ddof=ddof),
    "sum": lambda x: x.sum(),
    "var": lambda x, *, ddof=0: x.var(ddof=ddof),
}
# The first argument is a column, reduced to a constant that a fit stores.
REDUCTIONS: dict[str, FormulaFunction] = {
    **{f"np.{name}": function for name, function in _NUMPY_REDUCTIONS.items()},
    **{f"np.nan{name}": function for name, function in _NUMPY_REDUCTIONS.items()},
    **{name: _NUMPY_REDUCTIONS[name] for name in ("max", "mean", "median", "min", "sum")},
    "quantile": _compute_r_quantiles,
    "sd": lambda x: x.std(ddof=1),
    "var": lambda x: x.var(ddof=1),
}


def _concatenate_constants(*constants: Any) -> list[Any]:
    """Return the elements of the scalars and vectors `constants` as one list, like R's `c`."""
    return [element for constant in constants for element in np.ravel(constant).tolist()]


def _convert_to_float_array(values: Any) -> np.ndarray:
    return np.array(values, float)


# Every argument is a constant.
VECTOR_CONSTRUCTORS: dict[str, FormulaFunction] = {
    "c": _concatenate_constants,
    "np.array": _convert_to_float_array,
}
CONTRAST_NAMES = {
    "contr.SAS",
    "contr.custom",
    "contr.diff",
    "contr.helmert",
    "contr.poly",
    "contr.sum",
    "contr.treatment",
    "Diff",
    "Helmert",
    "Poly",
    "Sum",
    "Treatment",
}
CONSTANTS = {"np.e": math.e, "np.inf": math.inf, "np.nan": math.nan, "np.pi": math.pi}
STATEFUL_FUNCTION_NAMES = {*REDUCTIONS, *TRANSFORM_NAMES}
FUNCTION_NAMES = {
    *ELEMENTWISE_FUNCTIONS,
    *COLUMN_FUNCTIONS,
    *STATEFUL_FUNCTION_NAMES,
    *VECTOR_CONSTRUCTORS,
    *CONTRAST_NAMES,
}
