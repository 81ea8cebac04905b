"""Joint and conditional probabilities, each computed as the likelihood of re-censored data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from atrisk.core.records import Records
from atrisk.likelihood.leaf_margins import LeafMargins

# Takes records of shape (leaves, rows), and a leaf index and a scalar argument for each row.
type RecordTransform = Callable[[Records, Array, Array], Records]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ProbabilityQuery:
    """Joint or conditional probabilities, each computed as the likelihood of re-censored data.

    For probability i, `transform` changes the observed event-time bounds, given `leaf_indices[i]`
    and `arguments[i]`, such as the time at which to censor that leaf.
    """

    transform: RecordTransform = field(metadata={"static": True})
    leaf_indices: Any
    arguments: Any

    def transform_records(self, records: Records, margins: LeafMargins) -> Records:
        """Return the time bounds in `records` after `transform`, with one query for each row.

        A lower bound of -inf becomes the time origin: 0, or a negative lower bound of the support
        of `margins`.
        """
        lower, upper, entry = self.transform(records, self.leaf_indices, self.arguments)
        time_origin = jnp.minimum(margins.support()[0], 0.0)
        return Records(jnp.where(lower == -jnp.inf, time_origin, lower), upper, entry)


def right_censor_all_leaves(records: Records, leaf_index: Array, argument: Array) -> Records:
    """Return `records` with every event time right-censored at its lower bound.

    The likelihood of the result is the joint survival function. `leaf_index` and `argument` are
    unused, but required by `RecordTransform`.
    """
    return Records(records.lower, jnp.full_like(records.lower, jnp.inf))


def left_censor_all_leaves(records: Records, leaf_index: Array, argument: Array) -> Records:
    """Return `records` with every event time left-censored at its lower bound.

    The likelihood of the result is the joint distribution function. `leaf_index` and `argument` are
    unused, but required by `RecordTransform`.
    """
    return Records(jnp.full_like(records.lower, -jnp.inf), records.lower)


def right_censor_leaf(records: Records, leaf_index: Array, time: Array) -> Records:
    """Return the event-time bounds `records`, with leaf `leaf_index` right-censored at `time`."""
    is_target_leaf = _build_leaf_indices(records) == leaf_index
    lower = jnp.where(is_target_leaf, time, records.lower)
    upper = jnp.where(is_target_leaf, jnp.inf, records.upper)
    return Records(lower, upper, records.entry)


def condition_on_previous_leaves(records: Records, leaf_index: Array, direction: Array) -> Records:
    """Return the event-time bounds `records`, censored for one step of the Rosenblatt transform.

    Leaves before `leaf_index` keep their exact times, and those after it are marginalised out. Leaf
    `leaf_index` is right-censored at its time if `direction` is 1, left-censored if it is -1, and
    marginalised out if it is 0.
    """
    is_previous_leaf = _build_leaf_indices(records) < leaf_index
    is_target_leaf = _build_leaf_indices(records) == leaf_index
    return Records(
        jnp.where(is_previous_leaf | (is_target_leaf & (direction > 0)), records.lower, -jnp.inf),
        jnp.where(is_previous_leaf | (is_target_leaf & (direction < 0)), records.lower, jnp.inf),
    )


def _build_leaf_indices(records: Records) -> Array:
    return jnp.arange(len(records.lower))[:, None]
