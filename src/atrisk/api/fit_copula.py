"""`fit_copula`: a copula for several columns, by maximum pseudo-likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import pandas as pd

from atrisk.compilation.runtime import jax_scope
from atrisk.core.call_repr import record_call
from atrisk.core.types import DataLike
from atrisk.errors import ModelError
from atrisk.models.clustered.copula_parameterization import CopulaParameterization
from atrisk.models.pseudo_likelihood.estimation import fit_pseudo_likelihood
from atrisk.models.pseudo_likelihood.pseudo_observations import read_pseudo_observations
from atrisk.models.pseudo_likelihood.result import CopulaFit
from atrisk.models.pseudo_likelihood.tree_learning import learn_tree
from atrisk.models.pseudo_likelihood.trees import NamedTree, parse_tree
from atrisk.progress import show_progress


@record_call
@jax_scope
@show_progress("Fitting")
def fit_copula(
    data: DataLike,
    columns: Sequence[str],
    *,
    events: Sequence[str] | None = None,
    copula: str | Sequence[str] = "clayton",
    tree: NamedTree | Literal["learn"] | None = None,
    survival: bool | None = None,
    points: int | None = None,
) -> CopulaFit:
    """Fit a copula to `columns` by maximum pseudo-likelihood.

    Each margin is estimated by its ranks, or by its Kaplan-Meier curve if it is right-censored.

    Args:
        data: A data frame, a mapping of columns, or the path of a file. Rows with a missing value
            are dropped.
        columns: The names of 2 to 200 continuous columns.
        events: For right-censored times, the event indicator column of each of `columns`.
        copula: The name of a family in `atrisk.copulas`, or "mixture". Given several names, the
            fit with the lowest AIC is returned.
        tree: The nesting structure as nested lists of `columns`, such as `[["a", "b"], "c"]`, or
            "learn" to estimate it. By default all the columns are children of one node.
        survival: Whether the copula applies to survival functions instead of distribution
            functions. By default True if `events` is given.
        points: For `copula="mixture"`, the number of exponential components.

    Returns:
        The fitted copula, with each node's parameters and Kendall's tau.

    Raises:
        DataError: If a column is absent, is not numeric, or has fewer than three distinct
            uncensored values.
        ModelError: If an argument is invalid, or a family with several parameters is nested.
        ConvergenceError: If the pseudo-likelihood has no maximum.
    """
    survival = events is not None if survival is None else bool(survival)
    if events is not None and not survival:
        raise ModelError(
            "With events=, the copula must apply to survival functions. Omit survival=False."
        )
    parameterizations = _parse_copula_names(copula, points)
    observations = read_pseudo_observations(data, columns, events, survival)
    column_names = observations.column_names
    fits = []
    for parameterization in parameterizations:
        if isinstance(tree, str) and tree == "learn":
            parameterization.validate_nestable()
            column_index_tree = learn_tree(parameterization, observations)
        else:
            column_index_tree = parse_tree(column_names if tree is None else tree, column_names)
        fits.append(
            fit_pseudo_likelihood(parameterization, column_index_tree, observations, survival)
        )
    fits.sort(key=lambda fit: fit.aic)
    comparison_rows = [(fit.family, len(fit.params), fit.loglik, fit.aic) for fit in fits]
    return replace(
        fits[0], comparison=pd.DataFrame(comparison_rows, columns=["model", "df", "logLik", "AIC"])
    )


def _parse_copula_names(
    copula: str | Sequence[str], points: int | None
) -> list[CopulaParameterization]:
    """Return the parameterisation of each family named in `copula`.

    If "mixture" is among the names, `points` applies to it alone.
    """
    family_names = [
        str(name).casefold() for name in ([copula] if isinstance(copula, str) else copula)
    ]
    if not family_names:
        raise ModelError('copula must name at least one family, such as "clayton".')
    has_mixture = "mixture" in family_names
    return [
        CopulaParameterization.from_options(
            name, None if has_mixture and name != "mixture" else points
        )
        for name in family_names
    ]
