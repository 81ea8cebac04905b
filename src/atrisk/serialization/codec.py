"""The base classes of saved forms, and their conversion to and from the values of JSON.

To make a class saveable, give it a `saved_kind`, subclass `SavedResult`, `SavedPredictor` or
`SavedDependenceSummary` with its fields, and list that subclass in `atrisk.registry.CODECS`.
"""

import pkgutil
from collections.abc import Sequence
from typing import Any, Self, get_args, get_origin

import msgspec
import numpy as np
import pandas as pd

from atrisk.core.result import ResultBase
from atrisk.errors import ModelError
from atrisk.prediction.predictor import Predictor
from atrisk.registry import CODECS
from atrisk.serialization.document import JsonObject
from atrisk.serialization.fields import decode_array

# The custom `Margin` classes that the caller of `load` supplies, since a file holds no code.
type CustomMargins = Sequence[type]


class SavedStruct(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """A JSON object in a saved model. Its field names are the keys in the file.

    msgspec checks each field's type. `__post_init__` checks what types cannot express, such as
    array shapes, and raises ValueError, which `load` reports with the object's location.
    """


class SavedObject(SavedStruct, frozen=True):
    """The serialisable form of a runtime class, registered in `atrisk.registry.CODECS`."""

    @classmethod
    def from_object(cls, value: Any, /) -> Self:
        """Return the saved form of the runtime object `value`."""
        raise NotImplementedError

    def to_object(self, custom_margins: CustomMargins) -> Any:
        """Return the deserialised object. `custom_margins` lists user-defined distributions."""
        raise NotImplementedError


class SavedResult(SavedObject, frozen=True):
    """The serialised form of a result, such as a fit: the top-level content of a model file."""

    @classmethod
    def anonymise(cls, result: Any, /) -> ResultBase:
        """Return `result` without anything from which a subject's data can be recovered."""
        return result


class SavedPredictor(SavedObject, frozen=True):
    """The saved form of a `Predictor`."""

    def to_object(self, custom_margins: CustomMargins) -> Predictor:
        raise NotImplementedError


class Tagged[T: SavedObject]:
    """A field that holds any registered subclass of `T`, identified in the file by its "kind".

    A msgspec tagged union would need to import every subclass, and therefore JAX.
    """

    def __init__(self, kind: str, saved: T) -> None:
        self.kind = kind
        self.saved = saved

    @staticmethod
    def from_object(value: Any, kind: str | None = None) -> Tagged[Any]:
        """Serialise `value` with the class registered for `kind`, by default `value.saved_kind`."""
        kind = kind or value.saved_kind
        if kind is None:
            raise ModelError(f"A fit with a {type(value).__name__} cannot be saved.")
        return Tagged(kind, get_codec(kind, SavedObject).from_object(value))


def get_codec[T: SavedObject](kind: str, base_class: type[T]) -> type[T]:
    """Import and return the serialisation class for `kind`, which must subclass `base_class`."""
    if kind not in CODECS:
        raise ModelError(f"No codec is registered for the kind {kind!r}")
    codec = pkgutil.resolve_name(CODECS[kind])
    if not issubclass(codec, base_class):
        raise ModelError(f"Expected a kind of {base_class.__name__}, got {kind!r}")
    return codec


def encode_content(result: Tagged[SavedResult]) -> JsonObject:
    """Return `result` as dictionaries, lists and scalars, in which floats may be NaN or inf."""
    return msgspec.to_builtins(result, enc_hook=_encode_custom_type)


def decode_content(content: JsonObject) -> SavedResult:
    """Parse the JSON `content` of a model file. Raise `msgspec.ValidationError` if invalid."""
    return _convert_json_value(content, Tagged[SavedResult]).saved


def _convert_json_value(value: object, target_type: Any) -> Any:
    # Lax mode reads "nan", "inf" and "-inf" as floats, and 1.0 as an integer.
    return msgspec.convert(value, target_type, strict=False, dec_hook=_decode_custom_type)


def _encode_custom_type(value: object) -> object:
    """Convert `value`, whose type msgspec does not support, to one that it does."""
    if isinstance(value, Tagged):
        return {"kind": value.kind, **msgspec.structs.asdict(value.saved)}
    if isinstance(value, np.ndarray | np.generic | pd.Index | pd.Series):
        return value.tolist()
    raise ModelError(f"The fit cannot be saved: JSON cannot hold its value {value!r}.")


def _decode_custom_type(field_type: Any, value: object) -> object:
    """Convert the JSON `value` to `field_type`, which is an array type or a `Tagged` type."""
    if get_origin(field_type) is np.ndarray:
        return decode_array(field_type, value)
    if get_origin(field_type) is Tagged:
        return _decode_tagged(value, *get_args(field_type))
    raise NotImplementedError(f"A saved model cannot have a field of type {field_type}.")


def _decode_tagged[T: SavedObject](value: object, base_class: type[T]) -> Tagged[T]:
    """Convert the JSON object `value` to the subclass of `base_class` that its "kind" names."""
    if not isinstance(value, dict) or not isinstance(kind := value.get("kind"), str):
        raise ValueError("Expected an object with a `kind`")
    fields = {key: field for key, field in value.items() if key != "kind"}
    try:
        return Tagged(kind, _convert_json_value(fields, get_codec(kind, base_class)))
    except msgspec.ValidationError as error:
        # The location in `error` is relative to `value`, and msgspec appends that of `value`.
        raise ValueError(f"{error}, in the {kind!r} object") from None
