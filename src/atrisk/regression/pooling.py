"""`pool`: one analysis from the fits to multiply imputed datasets."""

from collections.abc import Iterable

import numpy as np

from atrisk.core.call_repr import record_call
from atrisk.errors import ModelError, format_items
from atrisk.regression.pooled_fit import PooledFit
from atrisk.regression.result import Fit


@record_call
def pool(fits: Iterable[Fit]) -> PooledFit:
    """Combine the fits of one model to multiply imputed datasets by Rubin's rules.

    Intervals and tests have Barnard and Rubin's degrees of freedom.

    Args:
        fits: The result of `atrisk.fit` for each of two or more completed datasets. They may have
            been loaded from files.

    Returns:
        The pooled coefficients, with methods for tests, contrasts, predictions, tables and plots.

    Raises:
        ModelError: If there are fewer than two fits, or they differ in their model, number of rows,
            levels or knots, or an estimate is infinite.
    """
    fit_list = list(fits) if isinstance(fits, Iterable) else []
    if len(fit_list) < 2 or not all(isinstance(fit, Fit) for fit in fit_list):
        raise ModelError(
            "Give a list of two or more results of fit(), one for each imputed dataset. For "
            "competing risks, pool each cause's element of fits."
        )
    for number, fit in enumerate(fit_list, 1):
        fit.require_maximum_likelihood("pool()")
        _validate_same_model(fit, fit_list[0], number)
    return PooledFit(fit_list)


def _validate_same_model(fit: Fit, first_fit: Fit, number: int) -> None:
    """Raise ModelError unless `fit`, which is fit `number`, estimates what `first_fit` does."""
    first_properties = _list_model_properties(first_fit)
    for name, value in _list_model_properties(fit).items():
        if value != first_properties[name]:
            raise ModelError(
                f"Fits 1 and {number} differ in their {name}: {first_properties[name]!r} and "
                f"{value!r}. Fit the same model to each completed dataset."
            )
    for name, encoder in fit._reader.encoders.items():
        first_state = first_fit._reader.encoders[name].transform_state
        if calls := encoder.transform_state.list_differing_calls(first_state):
            raise ModelError(
                f"Fits 1 and {number} differ in the knots or centres of {format_items(calls)}, "
                "so their coefficients cannot be averaged. State them in the formula, as in "
                "ns(age, knots=c(50, 60), Boundary.knots=c(30, 80)) or I((age - 60) / 10)."
            )
    if infinite_names := list(fit.coef.index[~np.isfinite(fit.coef)]):
        raise ModelError(
            f"Fit {number} has no finite estimate for {format_items(infinite_names)}. Merge the "
            "level without events, or fit with firth=True."
        )


def _list_model_properties(fit: Fit) -> dict[str, object]:
    """Return the properties of `fit` that every imputation must share, by their description."""
    return {
        "formula": fit.formula,
        "distribution": fit.predictor.title,
        "scale": fit.interpretation.title,
        "dependence": fit.dependence_summary and fit.dependence_summary.title,
        "use of robust standard errors": fit.robust,
        "number of rows": fit.n,
        "parameters": fit.parameters.names,
    }
