"""Checks of whether a reduced model is a special case of a full model."""

import numpy as np
import pandas as pd

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.groupings import encode_grouping, list_groupings
from atrisk.errors import ModelError
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import ParameterRole
from atrisk.regression.result import Fit


def is_nested(reduced: Fit, full: Fit) -> bool:
    """Return whether `reduced` is a special case of `full`, a fit to the same data."""
    return (
        _contains_baseline(full, reduced)
        and _contains_dependence(full, reduced)
        and _contains_terms(full, reduced)
        and _satisfies_fixed_values(full, reduced)
    )


def count_boundary_parameters(fit: Fit) -> int:
    """Count the cure and dependence parameters of `fit` whose null value is on a boundary."""
    dependence = fit.dependence_summary
    dependence_boundary_count = 0 if dependence is None else dependence.count_boundary_parameters()
    return fit.predictor.has_cure_fraction + dependence_boundary_count


def get_dependence_terms(fit: Fit) -> set[str]:
    """Return the names of the coefficients of covariates on the dependence of `fit`."""
    names = fit.parameters.get_names(ParameterRole.DEPENDENCE)
    return {name for name in names if name.startswith("dependence[")}


def _satisfies_fixed_values(full: Fit, reduced: Fit) -> bool:
    """Return whether every parameter that the fit `full` fixes has the same value in `reduced`."""
    full_fixed_values = full.parameters.compute_fixed_values()
    if not full_fixed_values:
        return True
    full_predictor, reduced_predictor = full.predictor, reduced.predictor
    return (
        (full_predictor.title, full_predictor.scale)
        == (reduced_predictor.title, reduced_predictor.scale)
        and set(reduced.parameters.names) <= set(full.parameters.names)
        and full_fixed_values.items() <= reduced.parameters.compute_fixed_values().items()
    )


def _contains_baseline(full: Fit, reduced: Fit) -> bool:
    """Return whether the baseline distribution of `reduced` is a special case of that of `full`."""
    designs = reduced.get_training_state().designs
    varying_parameters = {name for name, design in designs.items() if len(design.matrix) > 1}
    return full.predictor.contains_baseline(reduced.predictor, varying_parameters)


def _contains_dependence(full: Fit, reduced: Fit) -> bool:
    """Return whether the copula or frailty of the fit `reduced` is a special case of `full`'s."""
    full_dependence = full.dependence_summary
    reduced_dependence = reduced.dependence_summary
    if reduced_dependence is None:
        # A frailty distribution with no free parameters does not contain independence.
        return (
            full_dependence is None
            or len(full.parameters.get_indices(ParameterRole.DEPENDENCE)) > 0
        )
    if full_dependence is None or not reduced_dependence.structures & full_dependence.special_cases:
        return False
    if not full_dependence.is_within_clusters:
        return True
    return (
        _get_level_names(reduced_dependence.estimates)
        <= _get_level_names(full_dependence.estimates)
        and get_dependence_terms(reduced) <= get_dependence_terms(full)
        and _contains_clusters(full, reduced)
    )


def _get_level_names(estimates: pd.DataFrame) -> set[str]:
    """Return the cluster level names that index the table of dependence `estimates`.

    A random intercept's label, such as "id: Intercept", becomes "id".
    """
    return {label.removesuffix(": Intercept") for label in estimates.index}


def _contains_clusters(full: Fit, reduced: Fit) -> bool:
    """Return whether each clustering of rows in the fit `reduced` also occurs in the fit `full`.

    Equal column names do not imply this. If the rows are not in memory, it is assumed.
    """
    if not (reduced.has_rows and full.has_rows):
        return True
    return _encode_groupings(reduced) <= _encode_groupings(full)


def _encode_groupings(fit: Fit) -> set[bytes]:
    """Return the rows' cluster indices at each cluster level of `fit`, as comparable bytes.

    Clusters are numbered by first appearance, so the result does not depend on their labels.
    """
    dataset = fit.get_dataset()
    return {
        encode_grouping(dataset.cluster_codes_by_level, columns).tobytes()
        for columns in list_groupings(dataset)
    }


def _contains_terms(full: Fit, reduced: Fit) -> bool:
    """Return whether the design matrices of `full` span the terms and offset of `reduced`."""
    full_designs = full.get_training_state().designs
    is_in_memory = reduced.has_rows and full.has_rows
    if not is_in_memory:
        _validate_term_names(full, reduced)
    elif not _contains_offset(full, reduced):
        return False

    def is_spanned_by_full_model(
        design: WhitenedDesignMatrix, name: str, full_parameter_name: str
    ) -> bool:
        if full_parameter_name not in full_designs:
            return len(design.matrix) == 1 and name != "cure"
        if is_in_memory:
            return full_designs[full_parameter_name].spans_vectors(design.matrix)
        return full_designs[full_parameter_name].has_matching_moments(design)

    full_parameter_names = full.predictor.map_parameter_names(reduced.predictor)
    return all(
        is_spanned_by_full_model(design, name, full_parameter_name)
        for name, design in reduced.get_training_state().designs.items()
        for full_parameter_name in full_parameter_names.get(name, [name])
    )


def _contains_offset(full: Fit, reduced: Fit) -> bool:
    """Return whether the terms of `full` span the difference between the two fits' offsets."""
    reduced_offset = reduced.get_dataset().covariates.offset
    full_offset = full.get_dataset().covariates.offset
    if reduced_offset is None and full_offset is None:
        return True
    if full.predictor.scale != reduced.predictor.scale:
        return False
    offset_difference = (0 if reduced_offset is None else reduced_offset) - (
        0 if full_offset is None else full_offset
    )
    return (
        full.get_training_state()
        .designs[MAIN_MATRIX_NAME]
        .spans_vectors(np.atleast_2d(offset_difference))
    )


def _validate_term_names(full: Fit, reduced: Fit) -> None:
    """Raise ModelError unless the fit `full` has every term of `reduced` and the same offsets.

    For partitioned data, a term is identified only by its name, mean and standard deviation.
    """

    def get_offset_keys(fit: Fit) -> set[tuple[str, str]]:
        offsets = fit.get_training_state().dataset.covariate_reader.offsets
        return {(offset.name, fit.predictor.scale) for offset in offsets}

    def get_term_names(fit: Fit) -> set[str]:
        return set(fit.parameters.get_names(ParameterRole.EFFECT, ParameterRole.ANCILLARY))

    has_same_offsets = get_offset_keys(reduced) == get_offset_keys(full)
    if not (has_same_offsets and get_term_names(reduced) <= get_term_names(full)):
        raise ModelError(
            "For data in partitions, the larger model must name every term of the smaller, and "
            "have the same offsets. Otherwise use compare(), which gives AIC and BIC."
        )
