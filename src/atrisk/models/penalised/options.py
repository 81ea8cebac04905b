"""Validation of the options of an elastic net penalty."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from atrisk.errors import ModelError
from atrisk.regression.spec import FitOptions

_MAX_FOLDS = 1_000


class PenaltyOptions(NamedTuple):
    """The options of the same names of `atrisk.fit`, with their defaults filled in."""

    penalty: float | str
    l1_ratio: float
    standardise: bool
    unpenalised: list[str]
    cv_folds: int
    cv_seed: int

    @staticmethod
    def from_options(options: FitOptions) -> PenaltyOptions:
        """Return the penalty options in `options`, or raise ModelError if one is invalid."""
        penalty = _parse_penalty(options.penalty)
        if not (isinstance(options.l1_ratio, Real) and 0 <= options.l1_ratio <= 1):
            raise ModelError(
                f"l1_ratio must be from 0 (ridge) to 1 (lasso), not {options.l1_ratio!r}."
            )
        if not isinstance(options.standardise, bool | np.bool_):
            raise ModelError(f"standardise must be True or False, not {options.standardise!r}.")
        if options.robust:
            raise ModelError("A fit with penalty= has no standard errors. Leave out robust=.")
        if not isinstance(penalty, str) and (options.cv_folds, options.cv_seed) != (None, None):
            raise ModelError('cv_folds= and cv_seed= require penalty="cv" or "cv_1se".')
        folds = 10 if options.cv_folds is None else options.cv_folds
        if not (isinstance(folds, Integral) and 3 <= folds <= _MAX_FOLDS):
            raise ModelError(
                f"cv_folds must be an integer from 3 to {_MAX_FOLDS:,}, not {folds!r}."
            )
        seed = 0 if options.cv_seed is None else options.cv_seed
        if not (isinstance(seed, Integral) and seed >= 0):
            raise ModelError(f"cv_seed must be a non-negative integer, not {seed!r}.")
        names = [] if options.unpenalised is None else options.unpenalised
        if isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        return PenaltyOptions(
            penalty,
            float(options.l1_ratio),
            bool(options.standardise),
            list(map(str, names)),
            int(folds),
            int(seed),
        )


def _parse_penalty(penalty: object) -> float | str:
    """Return the option `penalty` as a positive number or the name of a selection rule."""
    if isinstance(penalty, str) and penalty.casefold() in ("cv", "cv_1se"):
        return penalty.casefold()
    is_number = isinstance(penalty, int | float | np.number) and not isinstance(penalty, bool)
    if is_number and isinstance(penalty, Real) and 0 < float(penalty) < math.inf:
        return float(penalty)
    raise ModelError(
        f'penalty must be a positive number, "cv" or "cv_1se", not {penalty!r}. For no penalty, '
        "leave it out."
    )
