"""The likelihood of dependent event and dropout times, of which only the earlier is observed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.batching import compute_batch_size, split_indices
from atrisk.copulas.stirling_kernel import StirlingKernel
from atrisk.core.records import Records
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator
from atrisk.likelihood.tree_batching import IndexedNode
from atrisk.models.parametric.batch_derivatives import LikelihoodContributions
from atrisk.models.parametric.batches import Batch, BatchIndices, BatchParameters
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.likelihood import InMemoryLikelihood
from atrisk.models.parametric.multistart import MultiStartOptimizer
from atrisk.optimize.newton import Derivatives

MAX_BATCH_ROWS = 2**12  # also the size of the subsample that approximates the profile likelihood


class _FamilyPair(NamedTuple):
    """The event and dropout families, with the event's linear predictors ordered first."""

    event: RegressionFamily
    dropout: RegressionFamily

    @property
    def event_predictor_count(self) -> int:
        """The number of linear predictors of the event family, including its location."""
        return 1 + len(self.event.parameters)

    @property
    def parameters(self) -> list[str]:
        """The parameter names of both families, except the location of the event time."""
        return [*self.event.parameters, "dropout", *self.dropout.parameters]

    def validate_parameters(self, linear_predictors: Iterable[np.ndarray]) -> None:
        """Raise if the fitted `linear_predictors` are invalid for either family."""
        predictor_values = list(linear_predictors)
        self.event.validate_parameters(iter(predictor_values[: self.event_predictor_count]))
        self.dropout.validate_parameters(iter(predictor_values[self.event_predictor_count :]))


class _EventDropoutLikelihood(NamedTuple):
    """A `ClusterLikelihood` in which each row is a pair of an event time and a dropout time."""

    copula: type[StirlingKernel]

    def log_probability(
        self, parameters: BatchParameters, records: Records, is_selection: bool
    ) -> Array:
        """Return each row's joint log-likelihood of event and dropout under `parameters`.

        `records.lower` is the end of follow-up: one of the two times is exact there unless both are
        censored. With `is_selection`, the result is the log probability that both exceed it.
        """
        families = cast(_FamilyPair, parameters.family)
        time = records.lower
        margins = (
            families.event.build_margin(parameters.predictors[: families.event_predictor_count]),
            families.dropout.build_margin(parameters.predictors[families.event_predictor_count :]),
        )
        event_and_dropout_masks = [cast(Array, parameters.event_types) == code for code in range(2)]
        evaluator = NestedCopulaEvaluator.from_tree(
            IndexedNode(self.copula(parameters.dependence[0]), [0, 1], [], 1)
        )
        cumhaz = jnp.concatenate([margin.cumhaz(time) for margin in margins])
        is_exact = jnp.concatenate(event_and_dropout_masks) & (not is_selection)
        log_copula_derivative = evaluator.compute_log_partial_with_error(cumhaz, is_exact)[0]
        if is_selection:
            return log_copula_derivative
        return log_copula_derivative + sum(
            margin.log_cumhaz_derivative(time, mask)[0]
            for margin, mask in zip(margins, event_and_dropout_masks, strict=True)
        )

    def build_refinement(self) -> None:
        """Return None, since the likelihood has no quadrature rule to refine."""
        return None


class DependentCensoringLikelihood(InMemoryLikelihood):
    """The joint log-likelihood of the event and dropout times of every `stride`-th row.

    Its parameters are the event coefficients, the dropout coefficients in the coordinates of
    `dropout_optimizer`, and the copula parameter theta.
    """

    def __init__(
        self,
        event_optimizer: MultiStartOptimizer,
        dropout_optimizer: MultiStartOptimizer,
        copula: type[StirlingKernel],
        stride: int = 1,
    ) -> None:
        dataset = event_optimizer.dataset
        super().__init__(
            cast(RegressionFamily, _FamilyPair(event_optimizer.family, dropout_optimizer.family)),
            [*event_optimizer.designs, *dropout_optimizer.designs],
            dataset,
            _generate_batches(copula, len(dataset), stride),
        )
        self._dropout_reparameterization = dropout_optimizer.reparameterization
        self._dropout_slice = slice(event_optimizer.coefficient_boundaries[-1], -1)

    def _to_family_parameters(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Convert the dropout coefficients in `parameters` from their optimiser's coordinates.

        Returns the whole converted vector, and its Jacobian with respect to `parameters`.
        """
        dropout_slice = self._dropout_slice
        family_parameters = parameters.copy()
        family_parameters[dropout_slice] = self._dropout_reparameterization.to_parameters(
            parameters[dropout_slice]
        )
        jacobian = np.eye(len(parameters))
        jacobian[dropout_slice, dropout_slice] = self._dropout_reparameterization.compute_jacobian(
            parameters[dropout_slice]
        )
        return family_parameters, jacobian

    def __call__(self, parameters: np.ndarray) -> Derivatives:
        """Return the log-likelihood at `parameters`, with its gradient and Hessian."""
        dropout_slice = self._dropout_slice
        family_parameters, jacobian = self._to_family_parameters(parameters)
        family_derivatives = super().__call__(family_parameters)
        derivatives = family_derivatives.change_basis(jacobian)
        # The reparameterisation is nonlinear, so its block of the Hessian has a second-order term.
        dropout_derivatives = Derivatives(
            0,
            family_derivatives.gradient[dropout_slice],
            family_derivatives.hessian[dropout_slice, dropout_slice],
        )
        derivatives.hessian[dropout_slice, dropout_slice] = (
            self._dropout_reparameterization.transform_derivatives(
                parameters[dropout_slice], dropout_derivatives
            ).hessian
        )
        return derivatives

    def validate_parameters(self, parameters: np.ndarray) -> None:
        """Raise if `parameters` give an invalid event or dropout distribution for any row."""
        family_parameters, _ = self._to_family_parameters(parameters)
        super().validate_parameters(family_parameters)

    def compute_contributions(self, parameters: np.ndarray) -> LikelihoodContributions:
        """Return each row's log-likelihood terms and its score with respect to `parameters`."""
        family_parameters, jacobian = self._to_family_parameters(parameters)
        contributions = super().compute_contributions(family_parameters)
        return contributions._replace(scores=jacobian.T @ contributions.scores)


def _generate_batches(copula: type[StirlingKernel], row_count: int, stride: int) -> Iterator[Batch]:
    """Yield every `stride`-th of `row_count` rows in padded batches, evaluated under `copula`."""
    row_likelihood = _EventDropoutLikelihood(copula)
    batch_size = min(compute_batch_size(row_count), MAX_BATCH_ROWS)
    for row_indices in split_indices(np.arange(0, row_count, stride), batch_size):
        yield Batch(row_likelihood, BatchIndices(row_indices[None]), row_indices)
