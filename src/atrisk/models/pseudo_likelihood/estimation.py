"""Maximum pseudo-likelihood estimation of a copula, with parameters for each node of its tree."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from atrisk.compilation.batching import compute_batch_size, split_indices
from atrisk.compilation.execution import expect_calls
from atrisk.compilation.runtime import jit
from atrisk.core.confidence_level import CRITICAL_VALUE_95
from atrisk.errors import ConvergenceError
from atrisk.likelihood import CompiledModel, compile_model, marginal
from atrisk.margins import Exponential, Margin, Uniform
from atrisk.models.clustered.copula_parameterization import (
    CopulaParameterization,
    compute_node_parameters,
    compute_tau_interval,
)
from atrisk.models.pseudo_likelihood.pseudo_observations import PseudoObservations
from atrisk.models.pseudo_likelihood.result import CopulaFit
from atrisk.models.pseudo_likelihood.trees import (
    IndexTree,
    iterate_nodes,
    list_leaves,
    to_named_tree,
)
from atrisk.optimize.newton import Derivatives, OptimizationError, OptimizeResult, find_maximum

# Row log-likelihoods, and the gradients of their weighted sum in the parameters and in cumhaz.
type _Gradients = tuple[Array, Array, Array]


def fit_pseudo_likelihood(
    parameterization: CopulaParameterization,
    tree: IndexTree,
    observations: PseudoObservations,
    survival: bool,
) -> CopulaFit:
    """Fit the copula family of `parameterization`, nested as in `tree`, to `observations`.

    The standard errors account for the estimation of the margins. `survival` says whether the
    copula applies to survival functions, instead of distribution functions.
    """
    leaves_by_node = [set(list_leaves(node)) for node in iterate_nodes(tree)]
    if len(leaves_by_node) > 1:
        parameterization.validate_nestable()
    derivative_kernel = _build_derivative_kernel(parameterization, tree)
    batches = _split_into_batches(observations)

    def compute_derivatives(parameters: np.ndarray) -> Derivatives:
        parameter_count = len(parameters)
        # The sum of `cumhaz` cancels the kernel's unit exponential marginal densities.
        total_derivatives = Derivatives(
            observations.cumhaz.sum(),
            np.zeros(parameter_count),
            np.zeros((parameter_count, parameter_count)),
        )
        for cumhaz, is_censored, weights in batches:
            with expect_calls(2 * len(batches)):
                outputs, tangents = derivative_kernel(parameters, cumhaz, is_censored, weights)
            logliks, gradient, hessian = jax.device_get((outputs[0], outputs[1], tangents[1]))
            total_derivatives = total_derivatives.add_weighted(
                1, Derivatives(float(logliks @ weights), gradient, hessian)
            )
        return total_derivatives

    lower_bound = parameterization.get_lower_bound(len(observations.column_names) == 2)
    initial_values = np.tile(parameterization.build_initial_coordinates(), len(leaves_by_node))
    try:
        solution = find_maximum(compute_derivatives, initial_values, lower_bound)
    except OptimizationError:
        raise ConvergenceError(
            f"The {parameterization.title} has no estimate. Some columns have (nearly) the same "
            "ranks, or their dependence is stronger than this family allows."
        ) from None

    row_count = observations.row_count
    batch_parameter_derivatives = [derivative_kernel(solution.x, *batch)[1] for batch in batches]
    scores = np.concatenate([tangents[0] for tangents in batch_parameter_derivatives])[:row_count]
    score_derivatives = np.concatenate([tangents[2] for tangents in batch_parameter_derivatives])[
        :row_count
    ]
    margin_influence = observations.compute_margin_influence(score_derivatives)
    covariance_factor = solution.covariance @ (scores.T + margin_influence)
    table = _tabulate_nodes(
        parameterization,
        leaves_by_node,
        observations.column_names,
        solution,
        covariance_factor,
        is_tau_nonnegative=lower_bound == 0,
    )
    return CopulaFit(
        family=parameterization.title,
        tree=to_named_tree(tree, observations.column_names),
        table=table,
        loglik=solution.value,
        n=row_count,
        dropped=observations.dropped_count,
        survival=survival,
        model=_compile_tree_model(parameterization, tree, Uniform(), survival),
        params=solution.x,
    )


def _tabulate_nodes(
    parameterization: CopulaParameterization,
    leaves_by_node: list[set[int]],
    column_names: list[str],
    solution: OptimizeResult,
    covariance_factor: np.ndarray,
    is_tau_nonnegative: bool,
) -> pd.DataFrame:
    """Tabulate each copula node's parameters and Kendall's tau, with their standard errors.

    `parameterization` defines the family, and `leaves_by_node` indexes the `column_names` under
    each node. `covariance_factor` is a square root of the covariance of `solution.x`.
    `is_tau_nonnegative` keeps tau's confidence interval from extending below 0.
    """
    # A node's coordinates are the sum of its own increments and those of its ancestors.
    ancestor_indicators = np.array(
        [[leaves <= other_leaves for other_leaves in leaves_by_node] for leaves in leaves_by_node],
        float,
    )
    increment_summation_matrix = np.kron(
        ancestor_indicators, np.eye(len(parameterization.parameter_names))
    )
    estimates, jacobians = compute_node_parameters(
        parameterization, increment_summation_matrix, solution.x
    )
    standard_errors = np.linalg.norm(jacobians @ covariance_factor, axis=2)
    standard_errors[standard_errors == 0] = np.nan
    columns: dict[str, np.ndarray] = {}
    for index, name in enumerate([*parameterization.parameter_names, "tau"]):
        columns[name] = estimates[:, index]
        columns[f"{name}_se"] = standard_errors[:, index]
    columns["tau_low"], columns["tau_high"] = compute_tau_interval(
        columns["tau"], columns["tau_se"], CRITICAL_VALUE_95, is_tau_nonnegative
    )
    is_free = solution.is_free.reshape(len(leaves_by_node), -1)
    columns["at_boundary"] = np.logical_not(is_free.any(axis=1))
    labels = [", ".join(column_names[i] for i in sorted(leaves)) for leaves in leaves_by_node]
    return pd.DataFrame(columns, pd.Index(labels, name="node"))


def _compile_tree_model(
    parameterization: CopulaParameterization, tree: IndexTree, margin: Margin, survival: bool
) -> CompiledModel:
    """Compile the nested copula `tree`, in the family of `parameterization`.

    Every column has the distribution `margin`. With `survival`, the copula applies to survival
    functions instead of distribution functions. The model's parameters are each node's increase in
    the copula coordinates over its parent, in pre-order.
    """
    node_parameter_count = len(parameterization.parameter_names)

    def build_model(parameters: Array, obs: Any) -> Any:
        node_parameter_increments = iter(parameters.reshape(-1, node_parameter_count))

        def build_node(node: int | IndexTree, parent_coordinates: Array | float) -> Any:
            if not isinstance(node, tuple):
                return marginal(margin, obs=obs[node])
            coordinates = parent_coordinates + next(node_parameter_increments)
            copula = parameterization.build_copula(list(coordinates))
            return copula([build_node(child, coordinates) for child in node])

        return build_node(tree, 0.0)

    parameter_count = node_parameter_count * len(list(iterate_nodes(tree)))
    return compile_model(build_model, template=np.zeros(parameter_count), survival=survival)


@functools.lru_cache(maxsize=8)
def _build_derivative_kernel(
    parameterization: CopulaParameterization, tree: IndexTree
) -> Callable[..., tuple[_Gradients, _Gradients]]:
    """Compile the log-likelihood derivatives of the nested copula `tree` of `parameterization`.

    The returned function takes (parameters, cumhaz, is_censored, weights). It returns two tuples:
    (row log-likelihoods, gradient in the parameters, gradient in `cumhaz`), and the derivatives of
    those three with respect to the parameters, on a last axis.
    """
    model = _compile_tree_model(parameterization, tree, Exponential(1.0), survival=True)

    def compute_second_derivatives(
        parameters: Array, cumhaz: Array, is_censored: Array, weights: Array
    ) -> tuple[_Gradients, _Gradients]:
        def compute_logliks(parameters: Array, cumhaz: Array) -> Array:
            return model.eval(cumhaz, parameters, censored_mask=is_censored)

        def compute_gradients(parameters: Array) -> _Gradients:
            logliks, vjp = jax.vjp(compute_logliks, parameters, cumhaz)
            parameter_gradient, cumhaz_gradient = vjp(weights)
            return logliks, parameter_gradient, cumhaz_gradient

        def compute_jvp(tangent: Array) -> tuple[Any, ...]:
            return jax.jvp(compute_gradients, (parameters,), (tangent,))

        return jax.vmap(compute_jvp, out_axes=(None, -1))(jnp.eye(len(parameters)))

    return jit(compute_second_derivatives)


def _split_into_batches(
    observations: PseudoObservations,
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Return equal-sized batches of (cumhaz, is_censored, weights), with weight 0 for padding."""
    row_count, column_count = observations.has_event.shape
    # The derivatives with respect to `cumhaz` double the memory of each row.
    batch_size = compute_batch_size(row_count, 2 * column_count)
    return [
        (observations.cumhaz[indices], ~observations.has_event[indices], 1.0 * (indices >= 0))
        for indices in split_indices(np.arange(row_count), batch_size)
    ]
