"""The likelihood of padded clusters under a nested copula, and sampling from that copula."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.batching import pad_last_axis, round_up_to_power_of_two
from atrisk.compilation.runtime import jit
from atrisk.copulas import Family
from atrisk.core.links import IDENTITY_LINK, Link
from atrisk.core.records import Records
from atrisk.likelihood.copula_likelihood import CopulaLikelihood
from atrisk.likelihood.frailty_integral import FrailtyRule
from atrisk.likelihood.frailty_sampling import sample_level_cumhaz
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.sampling import sample_cumulative_hazards
from atrisk.likelihood.tree_batching import IndexedNode
from atrisk.models.clustered.copula_parameterization import CopulaParameterization
from atrisk.models.clustered.layouts import build_layouts, split_row_indices
from atrisk.models.parametric.batches import BatchParameters
from atrisk.numerics.nan_masking import mask_invalid

LOGLIK_TOLERANCE = 1e-6  # per cluster; too small to change an estimate
_FRAILTY_RULES = (  # by refinement level
    FrailtyRule(96, 192, 320, min_variance=1e-9, supports_narrow_intervals=False),
    FrailtyRule(640, 768, 768, min_variance=1e-9),
)
# Up to this many intervals in a cluster, inclusion-exclusion is faster than those rules.
MAX_DIFFERENCED_INTERVALS = 4
_FISHER_Z_LINK = Link(np.tanh, lambda z: 1 - np.tanh(z) ** 2)


class NestedCopulaLikelihood(NamedTuple):
    """The nested copula likelihood of clusters that are padded to the same group sizes.

    The optimiser estimates the increase of each cluster level's copula parameter over that of the
    enclosing level.
    """

    parameterization: CopulaParameterization
    uses_log_link: tuple[bool, ...]  # by level: whether the coordinate is the log of the increment
    shape: tuple[int, ...]  # by level: the number of members of a unit
    max_orders: tuple[int, ...]  # by level: a bound on the exact events in a unit
    interval_counts: tuple[int, int] = (0, 0)  # as `count_interval_records` returns
    use_quadrature: bool = False  # slow to compile, so used only if differencing is inaccurate
    frailty_refinement: int | None = None  # the level of the integral over the frailties, if used

    def build_refinement(self) -> NestedCopulaLikelihood | None:
        """Return a copy with a finer or a more general quadrature over the censoring intervals.

        The result is None if there are no intervals, or if the most general one is in use.
        """
        if self.frailty_refinement is not None and self.frailty_refinement + 1 < len(
            _FRAILTY_RULES
        ):
            return self._replace(frailty_refinement=self.frailty_refinement + 1)
        can_refine = any(self.interval_counts) and not self.use_quadrature
        return self._replace(use_quadrature=True, frailty_refinement=None) if can_refine else None

    def build_evaluator(
        self, coordinates: Sequence[Array], is_selection: bool = False
    ) -> NestedCopulaEvaluator:
        """Return the evaluator of the nested copula at the optimiser's `coordinates`.

        Each coordinate is a scalar, or has a value for each row of one padded cluster.
        `is_selection` means that it evaluates the truncation condition, which has no exact events.
        """
        build_tree = partial(self._build_tree, is_selection=is_selection)
        if any(self.uses_log_link):  # a level with terms has a positive increment in each slot
            return NestedCopulaEvaluator.from_tree(build_tree(coordinates))
        return NestedCopulaEvaluator.from_function(
            build_tree(coordinates), build_tree, list(coordinates)
        )

    def _build_tree(self, coordinates: Sequence[Array], is_selection: bool) -> IndexedNode:
        """Return the copula tree of one padded cluster, with a leaf for each row position in order.

        `coordinates` holds each level's copula parameter on the optimiser's scale. `is_selection`
        is true if the tree evaluates the truncation probability, which has no exact events.
        """
        leaf_indices = itertools.count()
        increments = _compute_increments(coordinates, self.uses_log_link)
        # The nodes of a level with a scalar increment share one copula.
        node_cache: dict[tuple[int, int], tuple[Array, Family]] = {}

        def build_node(depth: int, first_leaf_index: int, parent_coordinate: Any) -> IndexedNode:
            increment_index = first_leaf_index * increments[depth].ndim
            if (depth, increment_index) not in node_cache:
                coordinate = parent_coordinate + jnp.ravel(increments[depth])[increment_index]
                is_nestable = self.parameterization.is_nestable
                copula = self.parameterization.build_copula(
                    [coordinate] if is_nestable else coordinates
                )
                node_cache[depth, increment_index] = coordinate, copula
            coordinate, copula = node_cache[depth, increment_index]
            member_count = self.shape[depth]
            max_order = 1 if is_selection else self.max_orders[depth]
            if depth + 1 == len(self.shape):
                leaves = [next(leaf_indices) for _ in range(member_count)]
                return IndexedNode(copula, leaves, [], max_order)
            leaves_per_child = math.prod(self.shape[depth + 1 :])
            children = [
                build_node(depth + 1, first_leaf_index + child * leaves_per_child, coordinate)
                for child in range(member_count)
            ]
            return IndexedNode(copula, [], children, max_order)

        return build_node(0, 0, 0.0)

    def log_probability(
        self, parameters: BatchParameters, records: Records, is_selection: bool
    ) -> Array:
        """Return each cluster's joint log probability at `parameters`, with shape (clusters,).

        `records` holds a time interval for each row: its truncation interval if `is_selection`, and
        otherwise its observed event time or censoring interval.
        """

        def evaluate_clusters(predictors: Any, coordinates: Any, records: Records) -> Array:
            evaluator = self.build_evaluator(coordinates, is_selection)
            interval_count = self.interval_counts[is_selection]
            refinement = self.frailty_refinement
            frailty_rule = None if refinement is None else _FRAILTY_RULES[refinement]
            likelihood = CopulaLikelihood(
                evaluator, True, interval_count, LOGLIK_TOLERANCE, self.use_quadrature, frailty_rule
            )
            logliks = likelihood.log_likelihood(parameters.family.build_margin(predictors), records)
            is_valid = evaluator.stack.copulas.first.is_in_range(len(records.lower))  # type: ignore[attr-defined]
            return mask_invalid(is_valid, logliks)

        if not parameters.dependence[0].ndim:
            return evaluate_clusters(parameters.predictors, parameters.dependence, records)
        # With dependence terms each cluster has its own copula, and so its own coefficient tables.
        arguments = jnp.broadcast_arrays(*parameters.predictors), parameters.dependence, records
        single_cluster_arguments = jax.tree.map(lambda array: array[..., None], arguments)
        return jax.vmap(evaluate_clusters, 1)(*single_cluster_arguments)[:, 0]


def _compute_increments(coordinates: Sequence[Array], uses_log_link: Sequence[bool]) -> list[Array]:
    """Return the increase of each level's copula parameter over that of the enclosing level.

    It is the level's entry in `coordinates`, exponentiated where `uses_log_link` is true.
    """
    return [
        jnp.exp(coordinate) if is_log_scale else coordinate
        for coordinate, is_log_scale in zip(coordinates, uses_log_link, strict=False)
    ]


class CopulaSampler(NamedTuple):
    """The `ClusterSampler` of a copula, which leaves each row's marginal distribution unchanged."""

    parameterization: CopulaParameterization
    uses_log_link: tuple[bool, ...]  # by level: whether the coordinate is the log of the increment
    has_terms: bool  # whether any level has dependence terms
    shifted_predictor_index: None = None

    @property
    def saved_kind(self) -> str:
        return "copula"

    @property
    def links(self) -> dict[str, Link]:
        """The link function of each quantity that `predict` can return for the innermost level."""
        return {"theta": IDENTITY_LINK, "tau": _FISHER_Z_LINK} if self.has_terms else {}

    def compute_parameter(self, name: str, coordinates: np.ndarray) -> tuple[Any, Any]:
        """Return each row's innermost copula parameter, and its gradient in `coordinates`.

        The parameter is theta if `name` is "theta", and otherwise arctanh(tau). `coordinates`
        (levels, rows) is on the optimiser's scale, and the gradient has shape (rows, levels).
        """
        return jax.device_get(_compute_innermost_parameter(self, name, coordinates.T))

    def propose_draws(
        self, rng: np.random.Generator, coordinates: np.ndarray, unit_indices: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's random effect (always 0) and sampled cumulative hazard at the event.

        `coordinates` (parameters, rows) holds the copula parameters on the optimiser's scale.
        `unit_indices` has each row's group index at each cluster level.
        """
        cumhaz = sample_level_cumhaz(rng, self._build_level_copulas(coordinates), unit_indices)
        if cumhaz is None:  # negative dependence has no frailty
            cumhaz = self._sample_by_inversion(rng, coordinates, unit_indices)
        return np.zeros(len(cumhaz)), cumhaz

    def _build_level_copulas(self, coordinates: np.ndarray) -> list[Family]:
        """Return the copula of each cluster level, with NumPy parameters.

        `coordinates` (parameters, rows) is on the optimiser's scale. With dependence terms, each
        copula parameter has a value for each row.
        """
        if not self.has_terms:
            return _build_constant_copulas(self, coordinates[:, 0])
        padded_coordinates = pad_last_axis(
            coordinates, round_up_to_power_of_two(coordinates.shape[1]), 0.0
        )
        row_copulas = _build_row_copulas(self, padded_coordinates)
        return jax.tree.map(lambda thetas: thetas[: coordinates.shape[1]], row_copulas)

    def _sample_by_inversion(
        self, rng: np.random.Generator, coordinates: np.ndarray, unit_indices: list[np.ndarray]
    ) -> np.ndarray:
        """Return each row's cumulative hazard at the event, drawn by conditional inversion.

        `coordinates` (parameters, rows) holds the copula parameters on the optimiser's scale.
        `unit_indices` has each row's group index at each cluster level.
        """
        row_count = len(unit_indices[0])
        level_codes = {
            str(depth): level_unit_indices for depth, level_unit_indices in enumerate(unit_indices)
        }
        cumhaz = np.empty(row_count)
        for layout in build_layouts(level_codes, np.ones(row_count, bool)):
            max_orders = tuple(math.prod(layout.shape[depth:]) for depth in range(len(level_codes)))
            likelihood = NestedCopulaLikelihood(
                self.parameterization, self.uses_log_link, layout.shape, max_orders
            )
            for rows in split_row_indices(layout):
                batch_coordinates = coordinates[:, rows] if self.has_terms else coordinates[:, 0]
                exponentials = rng.exponential(size=rows.shape)
                cumhaz_draws = _sample_batch(likelihood, batch_coordinates, exponentials)
                cumhaz[rows[rows >= 0]] = np.asarray(cumhaz_draws)[rows >= 0]
        return cumhaz


@partial(jit, static_argnums=0, returns_numpy=True)
def _build_constant_copulas(sampler: CopulaSampler, coordinates: Array) -> list[Family]:
    """Return each cluster level's copula, at the vector `coordinates` of `sampler`'s parameters."""
    parameterization = sampler.parameterization
    if not parameterization.is_nestable:
        return [parameterization.build_copula(list(coordinates))]
    increments = _compute_increments(list(coordinates), sampler.uses_log_link)
    return [parameterization.build_copula([total]) for total in itertools.accumulate(increments)]


@partial(jit, static_argnums=0, returns_numpy=True)
def _build_row_copulas(sampler: CopulaSampler, coordinates: Array) -> list[Family]:
    """Return each level's copula with a theta for each row of `coordinates` (levels, rows)."""
    return jax.vmap(partial(_build_constant_copulas, sampler), 1)(coordinates)


@partial(jit, static_argnums=(0, 1))
def _compute_innermost_parameter(
    sampler: CopulaSampler, name: str, row_coordinates: Array
) -> tuple[Array, Array]:
    """Return each row's innermost copula parameter, and its gradient in `row_coordinates`.

    The parameter is theta if `name` is "theta", and otherwise arctanh(tau). `row_coordinates`
    (rows, levels) holds the parameters of `sampler` on the optimiser's scale.
    """

    def evaluate_row(coordinates: Array) -> Array:
        increments = jnp.stack(_compute_increments(list(coordinates), sampler.uses_log_link))
        theta, tau = sampler.parameterization.to_natural_parameters(increments.sum(keepdims=True))
        return theta if name == "theta" else jnp.arctanh(tau)

    return jax.vmap(jax.value_and_grad(evaluate_row))(row_coordinates)


@partial(jit, static_argnums=0)
def _sample_batch(
    likelihood: NestedCopulaLikelihood, coordinates: Array, exponentials: Array
) -> Array:
    """Transform independent standard `exponentials` to dependent cumulative hazards.

    Their copula is that of `likelihood`, at the optimiser's parameters `coordinates`.
    `exponentials` and the result have shape (padded cluster size, clusters).
    """

    def sample_clusters(coordinates: Array, exponentials: Array) -> Array:
        evaluator = likelihood.build_evaluator(list(coordinates))
        return sample_cumulative_hazards(evaluator, exponentials)

    if coordinates.ndim == 1:
        return sample_clusters(coordinates, exponentials)
    return jax.vmap(sample_clusters, (2, 1), 1)(coordinates, exponentials[..., None])[..., 0]
