"""The `weight_type` option, which distinguishes sampling weights from frequency weights."""

from typing import Literal

from atrisk.errors import ModelError, get_choice

type WeightType = Literal["sampling", "frequency"]

_WEIGHT_TYPES: dict[str, WeightType] = {"sampling": "sampling", "frequency": "frequency"}


def parse_weight_type(weight_type: str | None, weight_column: str | None) -> WeightType | None:
    """Return `weight_type` as "sampling", "frequency" or None.

    Raise ModelError if it is invalid, or is given without a `weight_column`.
    """
    if weight_type is None:
        return None
    if weight_column is None:
        raise ModelError(f'weight_type={weight_type!r} needs a column of weights: weights="name".')
    return get_choice("weight_type", weight_type, _WEIGHT_TYPES)
