"""The public functions `save` and `load`."""

from collections.abc import Sequence
from typing import Any

import msgspec

from atrisk.core.result import ResultBase
from atrisk.core.types import StrPath
from atrisk.errors import ModelError
from atrisk.serialization.codec import (
    SavedResult,
    Tagged,
    decode_content,
    encode_content,
    get_codec,
)
from atrisk.serialization.document import build_corruption_error, read_document, write_document
from atrisk.serialization.migration import MigrationError, migrate_content


def save(fit: ResultBase, path: StrPath, *, exact: bool = False) -> None:
    """Write a fitted regression to a JSON file. If that fails, an existing file is unchanged.

    Args:
        fit: The result of `fit` or `competing`.
        path: The file to write.
        exact: Whether to keep a Cox model's baseline hazard at full precision and in every
            stratum. Subjects' covariates can be recovered from such a file.

    Raises:
        ModelError: This type of result cannot be saved, or it has a custom frailty or copula.
        DataError: The file cannot be written.
    """
    if not isinstance(fit, ResultBase) or fit.saved_kind is None:
        raise ModelError(
            f"A {type(fit).__name__} cannot be saved. save() takes a fitted regression, such as "
            "the result of fit() or competing()."
        )
    if not exact:
        fit = get_codec(fit.saved_kind, SavedResult).anonymise(fit)
    write_document(encode_content(Tagged.from_object(fit)), path)


def load(path: StrPath, dist: type | Sequence[type] = ()) -> Any:
    """Read a saved model, without running any code from the file.

    Args:
        path: A file that `save` wrote, in this release or an earlier one.
        dist: The custom `Margin` class or classes that the fit used, if any.

    Returns:
        A result of the class that was saved, such as `Fit` or `CompetingFit`. It prints and
        predicts as the original did, but has no training data.

    Raises:
        DataError: The file cannot be read, is damaged, or has a newer format.
        ModelError: The formula has syntax or functions that are not allowed, or `dist` lacks the
            model's custom distribution.
    """
    custom_margins = [dist] if isinstance(dist, type) else dist
    content, format_version = read_document(path)
    try:
        saved_result = decode_content(migrate_content(content, format_version))
    except (MigrationError, msgspec.ValidationError, RecursionError) as error:
        raise build_corruption_error(path, str(error)) from None
    return saved_result.to_object(custom_margins)
