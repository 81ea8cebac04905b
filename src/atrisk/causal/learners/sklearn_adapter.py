"""Fit a scikit-learn estimator reproducibly, with weights and fractional responses."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from atrisk.causal.numerics.arrays import Array


def train_estimator(
    learner: Any, x: Array, y: Array, weights: Array, seed: int
) -> Callable[[Array], Array]:
    """Fit a clone of the scikit-learn `learner` to `x` and `y`, and return its predict function.

    Column 0 of `x` is the intercept. `weights` are the row weights, and `seed` fills any unset
    `random_state`.
    """
    from sklearn.base import clone, is_classifier

    model = _set_seeds(clone(learner), seed)
    weights = weights / weights.mean()
    if not is_classifier(model):
        _fit_weighted(model, x[:, 1:], y, weights, seed)
        return partial(_predict_mean, model)
    # A fractional response is a success and a failure, weighted by their proportions.
    class_proportions = np.column_stack([y.max() - y, y - y.min()]) / np.ptp(y)
    rows, labels = np.nonzero(class_proportions)
    _fit_weighted(model, x[rows, 1:], labels, weights[rows] * class_proportions[rows, labels], seed)
    return partial(_predict_scaled_probability, model, y.min(), np.ptp(y))


def _predict_mean(model: Any, x: Array) -> Array:
    return np.ravel(model.predict(x[:, 1:]))


def _predict_scaled_probability(
    model: Any, response_minimum: float, response_range: float, x: Array
) -> Array:
    return response_minimum + response_range * (model.predict_proba(x[:, 1:]) @ model.classes_)


def _set_seeds(component: Any, seed: int) -> Any:
    """Return `component` with `seed` as every `random_state` in it that is None.

    Besides nested estimators, that includes cross-validation splitters and the candidates in a
    parameter grid, which `get_params` does not descend into. Only estimators change in place.
    """
    if isinstance(component, type):
        return component
    if hasattr(component, "get_params"):
        for name, value in component.get_params(deep=False).items():
            seeded_value = (
                seed if name == "random_state" and value is None else _set_seeds(value, seed)
            )
            if seeded_value is not value:
                component.set_params(**{name: seeded_value})
    elif type(component) in (list, tuple):
        seeded_items = [_set_seeds(item, seed) for item in component]
        if any(
            seeded_item is not original_item
            for seeded_item, original_item in zip(seeded_items, component, strict=True)
        ):
            return type(component)(seeded_items)
    elif isinstance(component, Mapping):
        return {key: _set_seeds(value, seed) for key, value in component.items()}
    elif getattr(component, "random_state", 0) is None and hasattr(component, "split"):
        component = copy.copy(component)
        component.random_state = seed
    return component


def _fit_weighted(model: Any, x: Array, y: Array, weights: Array, seed: int) -> None:
    """Fit `model` to `x` and `y` with the row `weights`.

    If it takes no `sample_weight`, the rows are resampled by weight with `seed`.
    """
    from sklearn import config_context
    from sklearn.utils.validation import has_fit_parameter

    final_estimator = model
    parameter_prefix = ""
    while hasattr(final_estimator, "steps"):  # a pipeline
        name, final_estimator = final_estimator.steps[-1]
        parameter_prefix += f"{name}__"
    if np.ptp(weights) == 0:
        model.fit(x, y)
    elif has_fit_parameter(final_estimator, "sample_weight"):
        # Metadata routing rejects the step__parameter form, and would change which steps get it.
        with config_context(enable_metadata_routing=False):
            model.fit(x, y, **{f"{parameter_prefix}sample_weight": weights})
    else:  # systematic resampling: the expected count of each row equals its weight
        systematic_sampling_points = (
            np.arange(int(weights.sum())) + np.random.default_rng(seed).random()
        )
        rows = np.searchsorted(weights.cumsum()[:-1], systematic_sampling_points)
        model.fit(x[rows], y[rows])
