"""Wald and likelihood-ratio tests of each term of a regression."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.tables import format_numbers, format_p_value, format_table
from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.errors import ConvergenceError, ModelError, format_items, get_choice
from atrisk.inference.covariance import compute_covariance_factor
from atrisk.inference.fitted_model import FittedModel
from atrisk.optimize.newton import OptimizationError
from atrisk.regression.coefficient_terms import (
    list_ancillary_terms,
    list_effect_terms,
    map_to_first_periods,
)
from atrisk.regression.sandwich_correction import compute_corrected_factor, count_independent_units

# Fits the same model to the fitted rows in a mask, with another design matrix for the main formula.
type ModelRefitter = Callable[[np.ndarray, pd.DataFrame], FittedModel]


class TermHypothesis(NamedTuple):
    """The null hypothesis that a term's coefficients are 0, in a model without some other terms.

    Attributes:
        term_name: The name of the term.
        tested_indices: The indices of its coefficients among the fit's parameters.
        omitted_indices: The indices of the coefficients that are 0 under both hypotheses.
        reference_indices: For a coefficient that is compared with another instead of with 0, as
            that of a later period is with the first, the index of the other.
    """

    term_name: str
    tested_indices: list[int]
    omitted_indices: list[int]
    reference_indices: Mapping[int, int] = {}

    @property
    def constrained_indices(self) -> list[int]:
        """The indices of the coefficients that the null hypothesis involves."""
        indices = self.tested_indices + self.omitted_indices
        references = (self.reference_indices.get(index, index) for index in indices)
        return list(dict.fromkeys([*indices, *references]))

    def build_contrast_matrix(self, covariance_factor: np.ndarray) -> np.ndarray:
        """Return the combinations of the constrained coefficients that the hypothesis tests.

        They are the tested estimates minus their regression on the omitted ones, and so estimate
        the term's coefficients in the model without the omitted terms. `covariance_factor` has a
        row for each of `constrained_indices`, and the result has a column for each.
        """
        tested_count = len(self.tested_indices)
        constrained_indices = self.constrained_indices
        indices = self.tested_indices + self.omitted_indices
        differencing_matrix = np.eye(len(indices), len(constrained_indices))
        for row, index in zip(differencing_matrix, indices, strict=True):
            if index in self.reference_indices:
                row[constrained_indices.index(self.reference_indices[index])] = -1
        difference_factor = differencing_matrix @ covariance_factor
        standard_errors = np.linalg.norm(difference_factor, axis=1)
        scaled_factor = difference_factor / standard_errors[:, None]
        tested_factor, omitted_factor = np.split(scaled_factor, [tested_count])
        regression_coefficients = np.linalg.lstsq(omitted_factor.T, tested_factor.T)[0]
        weights = np.hstack([np.eye(tested_count), -regression_coefficients.T]) / standard_errors
        return weights @ differencing_matrix


def list_term_hypotheses(fit: FittedModel, sequential: bool = False) -> list[TermHypothesis]:
    """Return a hypothesis for each term of `fit`, including the terms on other parameters.

    Each omits the interactions that contain its term or, if `sequential`, all later terms of its
    formula. Coefficients that the user fixed are not tested.
    """
    parameters = fit.parameters
    index_by_name = {
        name: i for i, name in enumerate(parameters.names) if name not in parameters.fixed_names
    }
    terms_by_prefix = {"": list_effect_terms(fit)}
    terms_by_prefix |= {f"{name}:": terms for name, terms in list_ancillary_terms(fit).items()}
    reference_indices = _map_to_first_period_indices(fit)
    hypotheses = []
    for prefix, terms in terms_by_prefix.items():
        indices_by_term = [
            [index_by_name[label] for label in term.labels if label in index_by_name]
            for term in terms
        ]
        interaction_indices = [i for i, term in enumerate(terms) if len(term.variables) > 1]
        for term_index, term in enumerate(terms):
            omitted_term_indices = (
                range(term_index + 1, len(terms))
                if sequential
                else [i for i in interaction_indices if term.is_marginal_to(terms[i])]
            )
            omitted_indices = [index for i in omitted_term_indices for index in indices_by_term[i]]
            if tested_indices := indices_by_term[term_index]:
                hypotheses.append(
                    TermHypothesis(
                        prefix + term.name, tested_indices, omitted_indices, reference_indices
                    )
                )
    return hypotheses


def _map_to_first_period_indices(fit: FittedModel) -> dict[int, int]:
    """Return `map_to_first_periods(fit)`, with parameter indices in place of names."""
    names = list(fit.parameters.names)
    return {
        names.index(name): names.index(first_name)
        for name, first_name in map_to_first_periods(fit).items()
    }


def tabulate_term_tests(
    fit: FittedModel, test: str, sequential: bool = False, refit_model: ModelRefitter | None = None
) -> pd.DataFrame:
    """Return the table of `Fit.anova` for `fit`, with its options `test` and `sequential`.

    `refit_model` fits the same model to other design matrices.
    """
    fit.require_standard_errors("anova()")
    if sequential:
        fit.require_maximum_likelihood("sequential=True")
    is_wald = get_choice("test", test, {"wald": True, "lr": False})
    hypotheses = list_term_hypotheses(fit, sequential)
    if is_wald:
        test_results = [compute_wald_test(fit, hypothesis) for hypothesis in hypotheses]
    else:
        test_results = compute_likelihood_ratio_tests(fit, hypotheses, refit_model)
    statistics, p_values = np.reshape(test_results, (-1, 2)).T
    degrees_of_freedom = np.array(
        [len(hypothesis.tested_indices) for hypothesis in hypotheses], int
    )
    for index, hypothesis in enumerate(hypotheses):
        if smooth_term := fit.smooth_terms.get(hypothesis.term_name):
            degrees_of_freedom[index] = smooth_term.df
    return pd.DataFrame(
        {"statistic": statistics, "df": degrees_of_freedom, "p.value": p_values},
        pd.Index([hypothesis.term_name for hypothesis in hypotheses], name="term"),
    )


def format_term_tests(title: str, tests: pd.DataFrame) -> list[str]:
    """Return the table `tests` from `tabulate_term_tests` as text lines, headed `title`."""
    cells_by_row = [
        [term, *format_numbers(statistic), str(df), "-" if np.isnan(p) else format_p_value(p)]
        for term, statistic, df, p in tests.itertuples()
    ]
    return format_table([title, "chi-squared", "df", "p"], cells_by_row)


def compute_wald_test(fit: FittedModel, hypothesis: TermHypothesis) -> tuple[float, float]:
    """Return the Wald statistic and p-value of `hypothesis` about `fit`.

    Both are NaN if an estimate that it involves is infinite. Under robust standard errors, the
    p-value for several coefficients is that of Hotelling's test with the corrected covariance.
    """
    from scipy.special import chdtrc, fdtrc  # SciPy is slow to import

    fit.require_standard_errors("A table or test of effects")
    if smooth_term := fit.smooth_terms.get(hypothesis.term_name):
        return smooth_term.statistic, smooth_term.p_value
    indices = hypothesis.constrained_indices
    estimates = fit.parameters.values[indices]
    covariance_factor = fit.parameters.covariance_factor[indices]
    if not (np.isfinite(estimates).all() and np.isfinite(covariance_factor).all()):
        return np.nan, np.nan
    contrast_matrix = hypothesis.build_contrast_matrix(covariance_factor)
    contrasts = contrast_matrix @ estimates
    df = len(contrasts)
    statistic = _compute_quadratic_form(contrasts, contrast_matrix @ covariance_factor)
    if not fit.robust or df == 1:
        return statistic, float(chdtrc(df, statistic))
    corrected_factor = compute_corrected_factor(fit, indices, contrast_matrix)
    unit_count = count_independent_units(fit)
    residual_df = unit_count - df
    f_statistic = (
        _compute_quadratic_form(contrasts, corrected_factor) / df * residual_df / unit_count
    )
    return statistic, float(fdtrc(df, residual_df, f_statistic))


def _compute_quadratic_form(estimates: np.ndarray, covariance_factor: np.ndarray) -> float:
    """Return the Wald statistic of `estimates`, or NaN if `covariance_factor` is rank deficient."""
    whitened_estimates, _, rank, _ = np.linalg.lstsq(covariance_factor, estimates)
    return float(whitened_estimates @ whitened_estimates) if rank == len(estimates) else np.nan


def compute_likelihood_ratio_tests(
    fit: FittedModel, hypotheses: Sequence[TermHypothesis], refit_model: ModelRefitter | None
) -> list[tuple[float, float]]:
    """Return the likelihood-ratio statistic and p-value of each of `hypotheses` about `fit`.

    Under robust standard errors they have Rao and Scott's correction. `refit_model` refits a model
    whose likelihood cannot be maximised under constraints.
    """
    from scipy.special import chdtrc, fdtrc  # SciPy is slow to import

    fit.require_maximum_likelihood('test="lr"')
    if fit.get_training_state().problem is None and fit.robust:
        raise ModelError(
            'These estimates maximise no single likelihood, so they have no test="lr". Use '
            'test="wald".'
        )

    @cache
    def compute_loglik(zero_indices: frozenset[int]) -> float:
        return _maximise_with_zeros(fit, sorted(zero_indices), refit_model)

    test_results = []
    for hypothesis in hypotheses:
        alternative_loglik = compute_loglik(frozenset(hypothesis.omitted_indices))
        null_loglik = compute_loglik(
            frozenset(hypothesis.tested_indices + hypothesis.omitted_indices)
        )
        design_effects = _compute_design_effects(fit, hypothesis)
        statistic = max(2 * (alternative_loglik - null_loglik), 0.0) / design_effects.mean()
        df = len(design_effects)
        p_value = chdtrc(df, statistic)
        if fit.robust and df > 1:
            # Satterthwaite's approximation to a sum of chi-squared variables with unequal weights.
            effective_df = design_effects.sum() ** 2 / np.square(design_effects).sum()
            p_value = fdtrc(effective_df, count_independent_units(fit) - df, statistic / df)
        test_results.append((float(statistic), float(p_value)))
    return test_results


def _maximise_with_zeros(
    fit: FittedModel, zero_indices: list[int], refit_model: ModelRefitter | None
) -> float:
    """Return the maximum log-likelihood of `fit` with the parameters at `zero_indices` set to 0.

    The coefficient of a later period is set to that of the first instead.
    If `fit` has no single optimisation problem or an infinite estimate, `refit_model` fits its rows
    without those columns.
    """
    training_state = fit.get_training_state()
    if not zero_indices:
        return float(training_state.solution.value)
    names = [fit.parameters.names[index] for index in zero_indices]
    if training_state.problem is not None and np.isfinite(fit.coef).all():
        constraints = training_state.jacobian.copy()
        for index, first_index in _map_to_first_period_indices(fit).items():
            constraints[index] -= constraints[first_index]
        try:
            return training_state.problem.maximise_with_linear_constraints(
                training_state.solution, constraints[zero_indices]
            ).value
        except OptimizationError:
            raise ConvergenceError(
                f'The likelihood has no maximum without {format_items(names)}. Use test="wald".'
            ) from None
    dataset = fit.get_dataset()
    main_matrix = dataset.covariates.matrices[MAIN_MATRIX_NAME]
    if refit_model is None or not set(names) <= set(main_matrix.columns):
        raise ModelError(
            f'The model cannot be refitted without {format_items(names)}. Use test="wald".'
        )
    return refit_model(np.ones(len(dataset), bool), main_matrix.drop(columns=names)).loglik


def _compute_design_effects(fit: FittedModel, hypothesis: TermHypothesis) -> np.ndarray:
    """Return the eigenvalues of the robust covariance relative to the model-based covariance.

    The covariances are those of the estimates that `hypothesis` tests. Under the null hypothesis,
    the likelihood-ratio statistic is a sum of squared normal variables with these weights. They are
    1 unless `fit` has robust standard errors, and NaN if it also has an infinite estimate.
    """
    indices = hypothesis.constrained_indices
    if not fit.robust:
        return np.ones(len(hypothesis.tested_indices))
    if not np.isfinite(fit.parameters.values[indices]).all():
        return np.full(len(hypothesis.tested_indices), np.nan)
    training_state = fit.get_training_state()
    coordinate_factor = compute_covariance_factor(training_state.solution)
    model_factor = training_state.jacobian[indices] @ coordinate_factor
    contrast_matrix = hypothesis.build_contrast_matrix(model_factor)
    robust_factor = compute_corrected_factor(fit, indices, contrast_matrix)
    relative_factor = np.linalg.lstsq(contrast_matrix @ model_factor, robust_factor)[0]
    singular_values = np.linalg.svdvals(relative_factor)
    return np.square(singular_values[: len(contrast_matrix)])
