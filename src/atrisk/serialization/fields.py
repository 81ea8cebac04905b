"""The field types of saved forms, and the checks of their values."""

from collections.abc import Collection, Mapping
from typing import Any, get_args

import msgspec
import numpy as np

from atrisk.errors import ModelError, format_items

type IntVector = np.ndarray[tuple[int], np.dtype[np.int64]]
type FloatVector = np.ndarray[tuple[int], np.dtype[np.float64]]
type FloatMatrix = np.ndarray[tuple[int, int], np.dtype[np.float64]]
type Label = bool | int | float | str  # a level of a factor, or a cause


def decode_array(array_type: Any, value: object) -> np.ndarray:
    """Convert the nested lists `value` to `array_type`, such as `FloatMatrix`.

    Raise ValueError unless they have its dimensions and element type. JSON does not record the
    column count of a matrix without rows, so that has the shape (0, 0).
    """
    shape_type, dtype_type = get_args(array_type)
    dimension_count = len(get_args(shape_type))
    (dtype,) = get_args(dtype_type)
    list_type: Any = int if dtype is np.int64 else float
    for _ in range(dimension_count):
        list_type = list[list_type]
    try:
        elements = msgspec.convert(value, list_type, strict=False)
        return np.array(elements, dtype) if elements else np.empty((0,) * dimension_count, dtype)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"Invalid array ({error})") from None


def restore_columns(matrix: np.ndarray, column_count: int) -> np.ndarray:
    """Return `matrix` with `column_count` columns. JSON omits that count if there are no rows."""
    return matrix.reshape(len(matrix), column_count)


def validate_lengths(expected_length: int, /, **fields: Collection[object]) -> None:
    """Raise ValueError unless each of `fields` has `expected_length` elements, or rows."""
    for name, values in fields.items():
        if len(values) != expected_length:
            raise ValueError(f"`{name}` has length {len(values)}, expected {expected_length}")


def validate_column_counts(expected_count: int, /, **matrices: np.ndarray) -> None:
    """Raise ValueError unless each of `matrices` has `expected_count` columns, or no rows."""
    for name, matrix in matrices.items():
        if len(matrix) and matrix.shape[1] != expected_count:
            raise ValueError(f"`{name}` has {matrix.shape[1]} columns, expected {expected_count}")


def validate_indices(length: int, /, **fields: np.ndarray) -> None:
    """Raise ValueError unless every value in the arrays `fields` is in `range(length)`."""
    for name, indices in fields.items():
        if ((indices < 0) | (indices >= length)).any():
            raise ValueError(f"`{name}` has a value outside the range 0 to {length - 1}")


def validate_name(name: str, known_names: Collection[str]) -> None:
    """Raise ValueError unless `name` is one of `known_names`."""
    if name not in known_names:
        raise ValueError(f"Unknown name {name!r}, expected one of {format_items(known_names, 20)}")


def find_builtin_name[K: str](description: str, value: object, builtins: Mapping[K, object]) -> K:
    """Return the key under which `builtins` holds the object `value`.

    Otherwise raise ModelError, in which `description` names the type of object, such as "link".
    """
    for name, builtin in builtins.items():
        if builtin is value:
            return name
    custom_name = value.__name__ if isinstance(value, type) else value
    raise ModelError(
        f"A fit with a custom {description} ({custom_name}) cannot be saved, since the file holds "
        "no code. Keep the script that fits it."
    )
