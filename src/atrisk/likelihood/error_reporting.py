"""Diagnosis of NaN results. Compiled code cannot raise, so the cause is found after it has run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from atrisk.compilation.runtime import jit
from atrisk.core.records import Records
from atrisk.core.row_violations import RowViolation, raise_for_violations
from atrisk.errors import ModelError
from atrisk.frailties import Frailty
from atrisk.likelihood.copula_likelihood import count_bounded_leaves
from atrisk.likelihood.leaf_margins import LeafMargins
from atrisk.likelihood.leaves import CellReference, Leaf
from atrisk.likelihood.nested_copula import NestedCopulaEvaluator, has_custom_generator
from atrisk.likelihood.observation_reader import ObservationReader
from atrisk.likelihood.probability_queries import ProbabilityQuery
from atrisk.likelihood.tree_batching import IndexedNode
from atrisk.likelihood.univariate import (
    apply_left_truncation,
    build_parameter_range_error,
    build_support_violation,
)
from atrisk.margins import Margin
from atrisk.margins.continuity import build_discrete_error


def _evaluate_as_kernel(function: Callable[[], Any]) -> Any:
    """Return the arrays of `function()` in NumPy, without compiling each of its operations."""
    return jax.device_get(jit(function)())


def validate_model_parameters(dependence: IndexedNode | Frailty, leaves: list[Leaf]) -> None:
    """Raise `ModelError` unless the parameters of the model define a distribution.

    `dependence` is its copula tree or frailty, and `leaves` holds its marginal distributions.
    """

    def check_margins() -> tuple[jax.Array, jax.Array]:
        margins = LeafMargins(leaves, use_tail_integral=False)
        return margins.is_valid(), margins.is_discrete()

    are_margins_valid, is_discrete = _evaluate_as_kernel(check_margins)
    if not are_margins_valid:
        _raise_for_discrete_margin(leaves, is_discrete)
        atrisk_margins = (leaf.margin for leaf in leaves if isinstance(leaf.margin, Margin))
        invalid_margin = next(margin for margin in atrisk_margins if not margin.is_valid())
        raise build_parameter_range_error(invalid_margin)
    if isinstance(dependence, Frailty):
        dependence.validate_parameters()
    else:
        NestedCopulaEvaluator.validate_parameters(dependence)


def _raise_for_discrete_margin(leaves: list[Leaf], is_discrete: np.ndarray) -> None:
    if is_discrete.any():
        raise build_discrete_error(type(leaves[int(is_discrete.argmax())].margin))


def _validate_censored_mask(censored_mask: np.ndarray) -> None:
    """Raise `DataError` if `censored_mask`, with rows first, has a value other than 0 or 1."""
    censoring_flags = censored_mask.reshape(len(censored_mask), -1)
    is_invalid = (censoring_flags != 0) & (censoring_flags != 1)
    violation = RowViolation(
        is_invalid.any(1), "have a flag that is not 0 or 1", "Use True for right-censored times."
    )
    first_invalid_flags = censoring_flags[np.arange(len(censoring_flags)), is_invalid.argmax(1)]
    raise_for_violations([violation], {"censored_mask": first_invalid_flags})


class FailedEvaluation(NamedTuple):
    """The concrete inputs of an evaluation that returned NaN for the rows in `is_failed`.

    With `has_covariates`, `dependence` and `leaves` are those of the first failed row.
    """

    dependence: IndexedNode | Frailty
    leaves: list[Leaf]
    survival: bool
    rows: np.ndarray
    censored_mask: np.ndarray | None
    query: ProbabilityQuery | None
    is_failed: np.ndarray
    has_covariates: bool

    def raise_for_invalid_input(self) -> None:
        """Raise `ModelError` for an invalid parameter, or `DataError` for invalid event times."""
        validate_model_parameters(self.dependence, self.leaves)
        if self.censored_mask is not None:
            _validate_censored_mask(self.censored_mask)
        self._validate_censoring_indicators()

        records = self._read_records()
        violations: list[RowViolation] = []

        def find_violation_masks() -> tuple[jax.Array, list[Any]]:
            margins = LeafMargins(self.leaves)
            lower, _ = apply_left_truncation(records)
            times = lower if self.survival else jnp.asarray(records.upper)
            cumhaz = margins.cumhaz(times, self.survival)
            log_jacobian = margins.log_cumhaz_derivative(lower, records.is_exact, self.survival)
            is_on_boundary = ~((cumhaz >= 0) & (cumhaz < np.inf) & jnp.isfinite(log_jacobian))
            is_on_boundary |= (cumhaz == 0) & records.is_exact & self.is_failed
            violations[:] = (
                *margins.find_violations(records),
                build_support_violation(is_on_boundary),
            )
            is_point_mass = margins.has_point_mass(records.lower) & records.is_exact
            if self.has_covariates:
                is_point_mass &= self.is_failed
            return is_point_mass.any(1), [violation.mask for violation in violations]

        has_point_mass, violation_masks = _evaluate_as_kernel(find_violation_masks)
        _raise_for_discrete_margin(self.leaves, has_point_mass)
        for violation, mask in zip(violations, violation_masks, strict=True):
            row_mask: np.ndarray | bool = True
            if self.has_covariates:
                # Other rows have other margins, so only a check that the first row fails applies.
                row_mask = self.is_failed & mask[:, self.is_failed.argmax(), None]
            self._raise_for_first_invalid_leaf(violation._replace(mask=mask & row_mask))

    def build_accuracy_error(self) -> ModelError:
        """Return the error for rows that are valid, but cannot be computed accurately."""
        failed_row = self.is_failed.argmax()
        if isinstance(self.dependence, Frailty):
            cause = (
                "Under this frailty they have zero probability, or their integral does not "
                "converge."
            )
        else:
            row_records = jax.tree.map(lambda x: x[:, failed_row, None], self._read_records())
            cause = _describe_copula_failure(self.dependence, self.survival, row_records)
        return ModelError(
            f"{self.is_failed.sum()} of {len(self.is_failed)} rows, first row {failed_row}, cannot "
            f"be computed accurately. {cause}"
        )

    def _validate_censoring_indicators(self) -> None:
        """Raise `DataError` if a cell that is given as `censored=` is a number but not 0 or 1."""
        cells = np.moveaxis(self.rows, 0, -1)
        for leaf in self.leaves:
            if isinstance(leaf.censored, CellReference):
                flags = cells[leaf.censored.index]
                violation = RowViolation(
                    (flags != 0) & (flags != 1) & ~np.isnan(flags),
                    "have a censoring flag that is not 0 or 1",
                    "Use 1 for a right-censored time, and 0 for an exact time.",
                )
                raise_for_violations([violation], {str(leaf.censored): flags})

    def _read_records(self) -> Records:
        """Return the evaluated time bounds and entry times, as arrays of shape (leaves, rows)."""
        records = ObservationReader(self.leaves).read_numpy_records(self.rows, self.censored_mask)
        if self.query is None:
            return records
        return jax.device_get(self.query.transform_records(records, LeafMargins(self.leaves)))

    def _raise_for_first_invalid_leaf(self, violation: RowViolation) -> None:
        """Raise `DataError` if the data of any leaf (event time) fails a validation check.

        `violation` holds the check's failure mask and message. The error shows the first such leaf.
        """
        violation_mask, message, hint = violation
        is_violated = np.asarray(violation_mask)
        if not is_violated.any():
            return
        leaf_index = int(is_violated.any(1).argmax())
        leaf = self.leaves[leaf_index]
        values_by_cell = {
            str(source): np.moveaxis(self.rows, 0, -1)[source.index]
            for source in (leaf.lower, leaf.upper, leaf.entry, leaf.censored)
            if isinstance(source, CellReference)
        }
        raise_for_violations([RowViolation(is_violated[leaf_index], message, hint)], values_by_cell)


def _describe_copula_failure(tree: IndexedNode, survival: bool, row_records: Records) -> str:
    """Return the most likely reason why the copula `tree` is inaccurate on one row.

    `row_records` holds that row's time bounds. `survival` is whether the copula applies to survival
    functions.
    """
    if has_custom_generator(tree):
        return (
            "The generator's formula loses precision to cancellation. Use a built-in family, or "
            "write the formula with expm1 and log1p so that it subtracts no nearly equal terms. "
            "If two nested nodes are meant to be equal, pass both the same parameter objects."
        )

    def inspect_evaluator() -> tuple[jax.Array | None, bool]:
        evaluator = NestedCopulaEvaluator.from_tree(tree)
        return evaluator.build_kernel(
            evaluator.stack
        ).has_frailty(), evaluator.perturbed is not None

    has_frailty, can_cancel = _evaluate_as_kernel(inspect_evaluator)
    if has_frailty is not None and not has_frailty.all():
        return "Under this negative dependence they have zero or almost zero probability."
    if count_bounded_leaves(row_records, survival):
        censoring_types = "left- or interval-censored" if survival else "censored or left-truncated"
        hint = "" if survival else " With survival=True, right censoring needs no integral."
        return (
            f"The {censoring_types} leaves need an integral, which does not converge when the "
            f"dependence is this strong or the records are this improbable.{hint}"
        )
    if can_cancel:
        return (
            "The composition of two nested generators loses precision to cancellation. If they "
            "are meant to be equal, pass both the same parameter objects, which merges the nodes."
        )
    return "At these parameters the computation exceeds the floating-point range."
