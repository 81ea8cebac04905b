"""The likelihood of a cluster of censored, left-truncated event times under a shared frailty."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from atrisk.core.records import Records
from atrisk.frailties import Frailty
from atrisk.frailties.base import ContinuousFrailty
from atrisk.frailties.laplace import LaplaceTransformFrailty, PopulationAveragedMargins
from atrisk.frailties.sufficient_statistics import FrailtyStatistics, SegmentIndex
from atrisk.likelihood.copula_likelihood import DEFAULT_TOLERANCE, CopulaLikelihood
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.tree_batching import IndexedNode
from atrisk.likelihood.univariate import apply_left_truncation
from atrisk.numerics.loops import get_device_block_size
from atrisk.numerics.nan_masking import is_any_in_batch, mask_invalid

_COARSE_QUADRATURE_NODE_COUNT = 64
_FINE_QUADRATURE_NODE_COUNT = 1536
_LEAVES_PER_BLOCK = 8192


def is_laplace_transform_only(frailty: Frailty | type[Frailty]) -> bool:
    """Return whether `frailty` has a Laplace transform but no density to integrate over.

    Interval-censored times under such a frailty are evaluated through its equivalent copula.
    """
    frailty_class = frailty if isinstance(frailty, type) else type(frailty)
    return issubclass(frailty_class, LaplaceTransformFrailty) and not issubclass(
        frailty_class, ContinuousFrailty
    )


class SharedFrailtyLikelihood(NamedTuple):
    """The log-likelihood of clusters under a shared frailty, conditional on every member's entry.

    Attributes:
        frailty: The frailty distribution at its current parameters.
        leaf_count: The number of members of each cluster.
        max_bounded_leaves: The largest number of left- or interval-censored members in any cluster.
        tolerance: The error allowed in a log-likelihood that is computed as an Archimedean copula.
        use_quadrature: If false, clusters that need high-order numerical integration,
            which is slow to compile, are NaN.
    """

    frailty: Frailty
    leaf_count: int
    max_bounded_leaves: int
    tolerance: float = DEFAULT_TOLERANCE
    use_quadrature: bool = True

    @property
    def rows_per_block(self) -> int:
        """The number of rows to evaluate at a time."""
        return max(get_device_block_size(_LEAVES_PER_BLOCK) // self.leaf_count, 1)

    def mask_invalid_parameters(self, values: Array) -> Array:
        """Return `values`, or NaN if a frailty parameter is out of range."""
        return mask_invalid(self.frailty.is_valid(), values)

    def log_likelihood(self, margins: Any, records: Records) -> Array:
        """Return each row's log-likelihood, or NaN where it cannot be computed accurately.

        `margins` is a `Margin` or a `LeafMargins`, conditional on a frailty of 1. `records` holds
        the event-time bounds and entry times, with shape (leaves, rows).
        """
        frailty = self.frailty
        if (
            self.max_bounded_leaves
            and isinstance(frailty, LaplaceTransformFrailty)
            and is_laplace_transform_only(frailty)
        ):
            tree = IndexedNode(frailty.copula, list(range(self.leaf_count)), [], self.leaf_count)
            copula_likelihood = CopulaLikelihood(
                NestedCopulaEvaluator.from_tree(tree),
                True,
                self.max_bounded_leaves,
                self.tolerance,
                self.use_quadrature,
            )
            return copula_likelihood.log_likelihood(
                PopulationAveragedMargins(frailty, margins), records
            )

        is_exact = records.is_exact
        lower, entry = apply_left_truncation(records)
        upper = records.upper if self.max_bounded_leaves else None
        statistics = FrailtyStatistics.from_records(margins, lower, upper, is_exact, SegmentIndex())
        log_probability = self._integrate_over_frailty(statistics)
        if entry is not None:
            entry_statistics = FrailtyStatistics.from_records(
                margins, entry, None, is_exact & False, SegmentIndex()
            )
            log_probability -= self._integrate_over_frailty(entry_statistics)
        return log_probability + margins.log_cumhaz_derivative(lower, is_exact, True).sum(0)

    def _integrate_over_frailty(self, statistics: FrailtyStatistics) -> Array:
        """Return each cluster's log marginal likelihood from its sufficient `statistics`.

        If coarse quadrature gives NaN and `use_quadrature` is set, a finer rule is used.
        """

        def build_integrator(node_count: int) -> Callable[[Frailty, FrailtyStatistics], Array]:
            def integrate(frailty: Frailty, statistics: FrailtyStatistics) -> Array:
                return frailty.log_marginal_likelihood(statistics, self.leaf_count, node_count)

            return integrate

        integrate_on_coarse_grid = build_integrator(_COARSE_QUADRATURE_NODE_COUNT)
        integrate_on_fine_grid = build_integrator(_FINE_QUADRATURE_NODE_COUNT)
        has_interval_censoring = statistics.log_increments is not None
        if not (
            self.use_quadrature
            and self.frailty.requires_quadrature(has_interval_censoring, self.leaf_count)
        ):
            return integrate_on_coarse_grid(self.frailty, statistics)
        coarse_log_likelihoods = integrate_on_coarse_grid(
            *lax.stop_gradient((self.frailty, statistics))
        )
        return lax.cond(
            is_any_in_batch(jnp.isnan(coarse_log_likelihoods)),
            jax.checkpoint(integrate_on_fine_grid),
            jax.checkpoint(integrate_on_coarse_grid),
            self.frailty,
            statistics,
        )
