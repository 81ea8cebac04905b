"""Vectorised evaluation of the margins of all the leaves of a model tree."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.core.records import Records
from atrisk.core.row_violations import RowViolation
from atrisk.likelihood.leaves import Leaf
from atrisk.likelihood.univariate import find_record_violations
from atrisk.margins import Margin
from atrisk.margins.adapters import DistributionAdapter
from atrisk.margins.continuity import PROBE_TIMES
from atrisk.numerics.stacking import StackedObjects, get_structure_key, group_indices_by_key


class LeafMargins:
    """The margins of `leaves`, with the methods of `Margin` on arrays of shape (leaves, rows).

    Margins that differ only in their parameter values are evaluated as one group. Without
    `use_tail_integral`, another library's distribution is NaN where its survival is inaccurate.
    """

    def __init__(self, leaves: Sequence[Leaf], use_tail_integral: bool = True) -> None:
        self._leaf_count = len(leaves)
        self._margin_groups: list[tuple[np.ndarray, Margin]] = []  # leaf indices, and their margin
        for leaf_indices in group_indices_by_key(get_structure_key(leaf.margin) for leaf in leaves):
            stacked_margins = StackedObjects.from_instances(
                [leaves[index].margin for index in leaf_indices]
            )
            if isinstance(stacked_margins.first, Margin):
                self._margin_groups.append((np.array(leaf_indices), stacked_margins.broadcast()))
                continue
            try:
                adapter = DistributionAdapter(stacked_margins, len(leaf_indices), use_tail_integral)
                adapter.trace_methods()
                self._margin_groups.append((np.array(leaf_indices), adapter))
            except jax.errors.JAXTypeError:  # the distribution needs Python scalars as parameters
                for index in leaf_indices:
                    adapter = DistributionAdapter(
                        StackedObjects.from_instances([leaves[index].margin]), 1, use_tail_integral
                    )
                    self._margin_groups.append((np.array([index]), adapter))

    def _map_margin_groups(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Return `function(margin, *arrays)` for all leaves, in leaf order.

        `function` is called once for each group of leaves whose margins differ only in parameter
        values, with those leaves' entries of `arrays`.
        """
        if len(self._margin_groups) == 1:
            _, margin = self._margin_groups[0]
            return function(margin, *arrays)
        inverse_permutation = np.argsort(
            np.concatenate([indices for indices, _ in self._margin_groups])
        )
        group_results = [
            function(margin, *jax.tree.map(operator.itemgetter(indices), arrays))
            for indices, margin in self._margin_groups
        ]
        return jax.tree.map(
            lambda *group_arrays: jnp.concatenate(group_arrays)[inverse_permutation], *group_results
        )

    def cumhaz(self, t: Array, survival: bool = True) -> Array:
        """Return each leaf's cumulative hazard -log S(`t`) if `survival`, or else -log F(`t`).

        `survival` is whether the copula applies to survival functions S or to CDFs F.
        """

        def evaluate_margin_group(margin: Margin, t: Array) -> Array:
            return margin.cumhaz(t, survival)

        return self._map_margin_groups(evaluate_margin_group, t)

    def log_cumhaz_derivative(self, t: Array, is_exact: Array, survival: bool) -> Array:
        """Return log |dH/dt| at the uncensored times `t`, marked by `is_exact`, and 0 elsewhere.

        H is -log S(t) for the survival function S if `survival`, and otherwise -log F(t).
        """

        def evaluate_margin_group(margin: Margin, t: Array, is_exact: Array) -> Array:
            return margin.log_cumhaz_derivative(t, is_exact, survival)

        return self._map_margin_groups(evaluate_margin_group, t, is_exact)

    def log_cumhaz_increment(self, lower: Array, upper: Array) -> Array:
        """Return the log of the increment in cumulative hazard from `lower` to `upper`."""

        def evaluate_margin_group(margin: Margin, lower: Array, upper: Array) -> Array:
            return margin.log_cumhaz_increment(lower, upper)

        return self._map_margin_groups(evaluate_margin_group, lower, upper)

    def support(self) -> tuple[Array, Array]:
        """Return the lower and upper bounds of each leaf's support, with shape (leaves, 1)."""

        def evaluate_margin_group(margin: Margin, shape_template: Array) -> tuple[Array, ...]:
            return tuple(
                jnp.broadcast_to(bound, shape_template.shape) for bound in margin.support()
            )

        return self._map_margin_groups(evaluate_margin_group, np.zeros((self._leaf_count, 1)))

    def find_violations(self, records: Records) -> list[RowViolation]:
        """Validate the event-time bounds and entry times in `records` against each leaf's margin.

        Return one `RowViolation` for each check, whose mask marks the entries that fail it.
        """
        return find_record_violations(self.support(), records)

    def has_point_mass(self, t: Array) -> Array:
        """Return whether each leaf's distribution function is discontinuous at its times `t`."""

        def evaluate_margin_group(margin: Margin, t: Array) -> Array:
            return jnp.broadcast_to(margin.has_point_mass(t), t.shape)

        return self._map_margin_groups(evaluate_margin_group, t)

    def is_discrete(self) -> Array:
        """Return whether each leaf's margin has a point mass at one of `PROBE_TIMES`."""
        return self.has_point_mass(jnp.tile(PROBE_TIMES, (self._leaf_count, 1))).any(1)

    def is_valid(self) -> Array:
        """Return whether all margins are continuous and have their parameters in range."""
        are_parameters_in_range = jnp.stack(
            [margin.is_valid().all() for _, margin in self._margin_groups]
        ).all()
        return are_parameters_in_range & ~self.is_discrete().any()
