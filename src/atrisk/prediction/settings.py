"""The covariate settings that an option such as `at={"arm": ["a", "b"]}` defines."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from atrisk.errors import ModelError, format_suggestion


def validate_model_columns(column_names: Iterable[str], model_columns: Collection[str]) -> None:
    """Raise ModelError for the first of `column_names` that is not among `model_columns`."""
    for name in column_names:
        if name not in model_columns:
            raise ModelError(f"The model has no {name!r}. {format_suggestion(name, model_columns)}")


def list_settings(
    at: Mapping[str, Any], model_columns: Collection[str], max_setting_count: int
) -> list[dict[str, Any]]:
    """Return a `{column: value}` dictionary for every combination of the values in `at`.

    `at` maps some of `model_columns` to one or more values. Raise ModelError if there are more than
    `max_setting_count` combinations.
    """
    validate_model_columns(at, model_columns)
    value_lists = [np.atleast_1d(column_values).tolist() for column_values in at.values()]
    setting_count = math.prod(map(len, value_lists))
    if not setting_count:
        raise ModelError("at= needs at least one value for each of its columns.")
    if setting_count > max_setting_count:
        raise ModelError(
            f"at= defines {setting_count:,} settings, and the limit is {max_setting_count:,}."
        )
    combinations = itertools.product(*value_lists)
    return [dict(zip(at, combination, strict=True)) for combination in combinations]
