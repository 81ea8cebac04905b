"""Example data sets that are distributed with the package."""

from importlib import resources
from importlib.resources.abc import Traversable

import pandas as pd

from atrisk.errors import DataError, format_suggestion


def load(name: str) -> pd.DataFrame:
    """Load an example data set.

    Args:
        name: "cracks", "feedback", "gbsg", "heart", "mgus", "motors", "myeloma", "pbc",
            "retinopathy", "rotterdam" or "veteran".

    Returns:
        A new data frame with the data set's rows.

    Raises:
        DataError: If no data set is called `name`.
    """
    with _get_resource(name, ".csv").open("rb") as file:
        return pd.read_csv(file)


def describe(name: str) -> str:
    """Return the documentation of an example data set.

    Args:
        name: The name of a data set, as for `load`.

    Returns:
        Text that describes the data set's columns and cites its source.

    Raises:
        DataError: If no data set is called `name`.
    """
    return _get_resource(name, ".txt").read_text(encoding="utf-8")


def _get_resource(name: str, suffix: str) -> Traversable:
    """Return the packaged file with extension `suffix` for the data set `name`."""
    directory = resources.files(__name__)
    dataset_names = sorted(
        file.name.removesuffix(".csv") for file in directory.iterdir() if file.name.endswith(".csv")
    )
    if name not in dataset_names:
        raise DataError(f"There is no data set {name!r}. {format_suggestion(name, dataset_names)}")
    return directory.joinpath(name + suffix)
