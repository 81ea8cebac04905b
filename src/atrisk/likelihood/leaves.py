"""The leaves of a model tree: a margin, and references to the cells of `obs` with its data."""

import operator
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import numpy as np

from atrisk.compilation.runtime import jax_scope
from atrisk.errors import ModelError
from atrisk.likelihood.tree_batching import MAX_LEAVES
from atrisk.margins import Margin
from atrisk.margins.adapters import prepare_distribution

_MAX_SLICE_CELLS = 4 * MAX_LEAVES  # a leaf reads at most four cells


@dataclass(frozen=True)
class CellReference:
    """A symbolic index into a row of observations, which a model function receives as `obs`."""

    index: tuple[int, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        """Return a reference to `obs[key]`, or a list of references if `key` ends in a slice."""
        *leading_keys, last_key = key if isinstance(key, tuple) else (key,)
        try:
            index_prefix = (*self.index, *map(operator.index, leading_keys))
            if isinstance(last_key, slice):
                indices = range(last_key.start or 0, last_key.stop, last_key.step or 1)
                # The row length is unknown, so a slice cannot mix positive and negative indices.
                if not indices or (indices[0] < 0) != (indices[-1] < 0):
                    self._raise_usage_error()
                if len(indices) > _MAX_SLICE_CELLS:
                    raise ModelError(f"A slice of obs has a limit of {_MAX_SLICE_CELLS:,} cells.")
                return [CellReference((*index_prefix, index)) for index in indices]
            return CellReference((*index_prefix, operator.index(last_key)))
        except TypeError:
            self._raise_usage_error()

    def __str__(self) -> str:
        return f"obs[{', '.join(map(str, self.index))}]"

    def _raise_usage_error(self, *_: Any, **__: Any) -> NoReturn:
        raise ModelError(
            "In a model function, obs is a placeholder with no values. Index it with integers, as "
            "in obs[0], obs[i, j] or obs[2:5], and pass the result to marginal(). Transform the "
            "data before eval; for covariates, pass covariate_template= to compile_model."
        )

    __iter__ = __len__ = __bool__ = __array__ = __neg__ = __lt__ = __gt__ = _raise_usage_error
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _raise_usage_error
    __truediv__ = __rtruediv__ = __pow__ = _raise_usage_error


type CellOrConstant = CellReference | float


@dataclass(frozen=True, eq=False)
class Leaf:
    """One event time of a multivariate model: its marginal distribution and its data.

    The fields other than `margin` are each a constant or a reference to an element of `obs`.
    """

    margin: Any
    lower: CellOrConstant
    upper: CellOrConstant
    entry: CellOrConstant
    censored: CellOrConstant

    @property
    def time_cell(self) -> CellOrConstant:
        """The element of `obs` with this leaf's time: `lower`, or `upper` if that is a constant."""
        return self.lower if isinstance(self.lower, CellReference) else self.upper


@jax_scope
def marginal(
    dist: Any,
    *,
    obs: CellOrConstant | None = None,
    censored: CellReference | bool = False,
    lower: CellOrConstant | None = None,
    upper: CellOrConstant | None = None,
    entry: CellOrConstant = 0.0,
) -> Leaf:
    """Return a leaf of a model tree, with marginal distribution `dist`.

    Pass either `obs`, or `lower` and `upper`. Each keyword argument is a cell of the row, such as
    `obs[0]`, or a constant.

    Args:
        dist: An `atrisk.margins.Margin` with scalar parameters, or a continuous distribution from
            a JAX library such as NumPyro or TensorFlow Probability.
        obs: The event time, or the censoring time if `censored`.
        censored: Whether the time is right-censored.
        lower: The lower bound of an event in (`lower`, `upper`]. The default is 0.
        upper: The upper bound of that interval. The default is `inf`.
        entry: The left truncation (delayed entry) time. The row's likelihood is conditional on
            this leaf surviving to it.

    Returns:
        A leaf, to pass to a copula or a frailty, or to return from the model function.

    Raises:
        ModelError: If both or neither of `obs` and the bounds are given, or `dist` is not a
            continuous distribution with scalar parameters.
    """
    if (obs is None) == (lower is None and upper is None):
        raise ModelError("marginal() needs either obs=, or lower= and upper=, but not both.")
    if obs is not None:
        lower = upper = obs
    record_fields = (
        0.0 if lower is None else lower,
        np.inf if upper is None else upper,
        entry,
        censored,
    )
    cells_or_constants = (
        field if isinstance(field, CellReference) else float(field) for field in record_fields
    )
    if not isinstance(dist, Margin):
        return Leaf(prepare_distribution(dist), *cells_or_constants)
    parameters = jax.tree.leaves(vars(dist))
    if any(np.ndim(parameter) for parameter in parameters if not isinstance(parameter, Margin)):
        raise ModelError(
            f"In marginal(), each parameter of {type(dist).__name__} must be a scalar, or a list "
            "of scalars if the parameter is a vector."
        )
    return Leaf(dist, *cells_or_constants)
