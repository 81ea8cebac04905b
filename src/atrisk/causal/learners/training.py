"""Training of one learner, or a super learner, as a model of a conditional mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from atrisk.causal.learners.sklearn_adapter import train_estimator
from atrisk.causal.numerics.arrays import Array, assign_folds
from atrisk.causal.numerics.families import LINEAR, LOGISTIC, Family
from atrisk.causal.numerics.glm import fit_glm
from atrisk.errors import ModelError, get_choice

# Probabilities that do not come from a logistic model are clipped this far from 0 and 1.
MIN_PROBABILITY = 1e-5


class SklearnEstimator(Protocol):
    """A scikit-learn regressor, or a classifier that has `predict_proba`."""

    def fit(self, x: Any, y: Any, /) -> Any: ...

    def get_params(self, deep: bool = ...) -> dict[str, Any]: ...


type Learner = str | SuperLearner | SklearnEstimator
type Predictor = Callable[[Array], Array]


class TrainingData(NamedTuple):
    """The rows on which a learner is trained. Column 0 of `x` is the intercept."""

    x: Array
    y: Array
    weights: Array
    clusters: Array

    def take_rows(self, rows: Array) -> TrainingData:
        """Return the subset that the index or mask `rows` selects."""
        return TrainingData(*(array[rows] for array in self))


@dataclass(frozen=True)
class SuperLearner:
    """The convex combination of learners with the least cross-validated squared error.

    Args:
        learners: The candidates, each "glm", "boosting", "forest" or a scikit-learn estimator.
        folds: The number of cross-validation folds, at least 2.

    Raises:
        ModelError: If `learners` is empty or has an invalid entry, or `folds` is under 2.
    """

    learners: Sequence[Learner | None] = ("glm", "boosting")
    folds: int = 5

    def __post_init__(self) -> None:
        if not isinstance(self.learners, list | tuple) or not self.learners or self.folds < 2:
            raise ModelError("A super learner needs a list of learners and at least two folds.")
        object.__setattr__(self, "learners", tuple(map(resolve_learner, self.learners)))

    def train(self, family: Family, data: TrainingData, seed: int) -> Predictor:
        """Choose the learners' weights by cross-validation, and train those with positive weight.

        Args:
            family: The GLM family of the response.
            data: The regressors, response, weights and clusters.
            seed: The seed of the folds and of the learners.

        Returns:
            A function from a design matrix to the predicted mean of each row.
        """
        from scipy.optimize import nnls

        folds = assign_folds(data.clusters, self.folds, seed)
        predictions = np.empty((len(folds), len(self.learners)))
        for fold in np.unique(folds):
            is_held_out = folds == fold
            training_data = data.take_rows(~is_held_out)
            for index, learner in enumerate(self.learners):
                predictor = train_learner(learner, family, training_data, seed)
                predictions[is_held_out, index] = predictor(data.x[is_held_out])
        # If the ensemble weights sum to 1, the ensemble's error is the weighted sum of the errors.
        # The last row of the system penalises any other sum. Rescaling the solution satisfies the
        # constraint exactly, and gives the constrained minimum.
        sqrt_weights = np.sqrt(data.weights / data.weights.sum())
        weighted_errors = (predictions - data.y[:, None]) * sqrt_weights[:, None]
        least_squares_matrix = np.vstack([weighted_errors, np.ones(len(self.learners))])
        ensemble_weights = nnls(least_squares_matrix, np.append(np.zeros(len(weighted_errors)), 1))[
            0
        ]
        weighted_predictors = [
            (weight, train_learner(learner, family, data, seed))
            for weight, learner in zip(
                ensemble_weights / ensemble_weights.sum(), self.learners, strict=True
            )
            if weight > 0
        ]
        return partial(_predict_ensemble, weighted_predictors)


def _build_gradient_boosting() -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor

    return HistGradientBoostingRegressor(max_depth=3, learning_rate=0.05, early_stopping=False)


def _build_random_forest() -> Any:
    from sklearn.ensemble import RandomForestRegressor

    return RandomForestRegressor(min_samples_leaf=10, max_features=0.5)


LEARNER_FACTORIES: dict[str, Callable[[], Any]] = {
    "glm": lambda: None,
    "boosting": _build_gradient_boosting,
    "forest": _build_random_forest,
    "super": SuperLearner,
}


def resolve_learner(learner: Any) -> Learner | None:
    """Validate `learner`, a name or an instance, and return the instance, or None for the GLM."""
    if isinstance(learner, str):
        return get_choice("learner", learner, LEARNER_FACTORIES)()
    if learner is None or isinstance(learner, SuperLearner):
        return learner
    has_estimator_methods = hasattr(learner, "fit") and hasattr(learner, "get_params")
    if isinstance(learner, type) or not has_estimator_methods:
        raise ModelError(
            f"{learner!r} is not a learner. Pass an instance of a scikit-learn estimator, a "
            f"SuperLearner, or one of {', '.join(LEARNER_FACTORIES)}."
        )
    from sklearn.base import is_classifier

    prediction_method = "predict_proba" if is_classifier(learner) else "predict"
    if not hasattr(learner, prediction_method):
        raise ModelError(
            f"{type(learner).__name__} has no {prediction_method}(), so it cannot estimate a "
            "probability or a mean. Choose another learner, or wrap a classifier in "
            "CalibratedClassifierCV."
        )
    return learner


def train_learner(
    learner: Learner | None, family: Family, data: TrainingData, seed: int
) -> Predictor:
    """Train `learner`, or a GLM if it is None, on `data`, and return its predictor of the mean."""
    if not len(data.y):
        raise ModelError("Too few people or clusters are at risk to split into folds. Use a GLM.")
    if data.y.ndim == 2:  # a multinomial response is fitted one-versus-rest
        level_indicators = [1 - data.y.sum(axis=1), *data.y.T]
        predictors = [
            train_learner(learner, LOGISTIC, data._replace(y=y), seed) for y in level_indicators
        ]
        return partial(_predict_level_probabilities, predictors)
    predictor: Predictor
    if np.ptp(data.y) == 0:
        predictor = partial(_predict_constant, data.y[0])
    elif learner is None or data.x.shape[1] == 1:
        fit = fit_glm(family, data.x, data.y, data.weights)
        predictor = partial(_predict_glm, family, fit.coefficients)
    elif isinstance(learner, SuperLearner):
        predictor = learner.train(family, data, seed)
    else:
        predictor = train_estimator(learner, data.x, data.y, data.weights, seed)
    return predictor if family is LINEAR else partial(_predict_clipped_probability, predictor)


# Predictors are partial applications of these functions, because closures cannot be pickled.


def _predict_ensemble(weighted_predictors: Sequence[tuple[float, Predictor]], x: Array) -> Array:
    return np.sum([weight * predictor(x) for weight, predictor in weighted_predictors], axis=0)


def _predict_level_probabilities(predictors: Sequence[Predictor], x: Array) -> Array:
    probabilities = np.column_stack([predictor(x) for predictor in predictors])
    return probabilities[:, 1:] / probabilities.sum(axis=1, keepdims=True)


def _predict_constant(value: float, x: Array) -> Array:
    return np.full(len(x), value)


def _predict_glm(family: Family, coefficients: Array, x: Array) -> Array:
    return family.compute_mean(x @ coefficients)


def _predict_clipped_probability(predictor: Predictor, x: Array) -> Array:
    return np.clip(predictor(x), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
