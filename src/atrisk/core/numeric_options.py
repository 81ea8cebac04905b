"""Parsing of options whose values are non-negative numbers, such as `times` and `given`."""

import operator

import numpy as np

from atrisk.errors import ModelError

MAX_VALUE_COUNT = 1_000_000  # per option


def parse_nonnegative_numbers(option_name: str, values: object) -> np.ndarray:
    """Return `values` as a non-empty vector of finite, non-negative floats.

    Raises:
        ModelError: If that is not possible. The message names `option_name`.
    """
    if (value_count := operator.length_hint(values)) > MAX_VALUE_COUNT:
        raise ModelError(
            f"{option_name} has {value_count:,} values, and the limit is {MAX_VALUE_COUNT:,}."
        )
    try:
        array = np.atleast_1d(np.asarray(values, float))
    except TypeError, ValueError:
        array = np.array([np.nan])
    if array.ndim > 1 or not array.size or not ((array >= 0) & (array < np.inf)).all():
        raise ModelError(f"{option_name} takes finite numbers from 0 up, not {values!r}.")
    return array


def parse_nonnegative_number(option_name: str, value: object) -> float:
    """Return `value` as one finite, non-negative float. A ModelError names `option_name`."""
    array = parse_nonnegative_numbers(option_name, value)
    if array.size > 1:
        raise ModelError(f"{option_name} takes one number, not {array.size}.")
    return array.item()
