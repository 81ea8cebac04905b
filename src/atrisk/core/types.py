"""Type aliases for the arguments of public functions."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pandas as pd


class FrameLike(Protocol):
    """A data frame of another library, such as Polars, PyArrow or Dask."""

    @property
    def columns(self) -> Any: ...


class SourceLike(Protocol):
    """The structural type of `atrisk.Source`, which holds data and the options for reading it."""

    @property
    def data(self) -> Any: ...


type StrPath = str | os.PathLike[str]
type DataLike = (
    pd.DataFrame | FrameLike | SourceLike | Mapping[str, Any] | StrPath | Sequence[StrPath]
)
