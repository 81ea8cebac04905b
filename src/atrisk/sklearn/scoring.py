"""Scorers that evaluate a survival estimator with `atrisk.metrics`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from atrisk import metrics
from atrisk.core.numeric_options import parse_nonnegative_numbers
from atrisk.errors import ModelError, get_choice
from atrisk.sklearn.outcome import Outcome

# The function of each metric of predicted risks, and the sign that makes a higher score better.
_RISK_METRICS: dict[str, tuple[Callable[..., pd.DataFrame], int]] = {
    "auc": (metrics.auc, 1),
    "neg_brier_score": (metrics.brier_score, -1),
    "neg_integrated_brier_score": (metrics.integrated_brier_score, -1),
    "log_likelihood": (metrics.log_likelihood, 1),
}


@dataclass(frozen=True)
class SurvivalScorer:
    """A scorer for scikit-learn's `scoring=`. `make_scorer` documents its attributes."""

    metric: str
    times: tuple[float, ...] | None
    weighting: str | None
    tau: float | None

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the score of the fitted `estimator` on `X`, `y` and any `sample_weight`."""
        outcome = Outcome.from_target(y, sample_weight)
        if self.metric == "concordance":
            table = metrics.concordance(
                outcome.response,
                outcome.columns,
                score=estimator.predict(X),
                weighting=self.weighting,
                tau=self.tau,
                **outcome.options,
            )
            return float(table["estimate"].iloc[0])
        compute_metric, sign = _RISK_METRICS[self.metric]
        times = outcome.choose_times() if self.times is None else np.array(self.times)
        risks = 1 - _predict_survival(estimator, X, times, outcome.start_time)
        table = compute_metric(
            outcome.response, outcome.columns, risks=risks, times=times, **outcome.options
        )
        return sign * float(table["estimate"].mean())

    def _accept_sample_weight(self) -> bool:
        """Return True. A scikit-learn search asks this of each scorer in a dictionary."""
        return True


def make_scorer(
    metric: str = "concordance",
    *,
    times: ArrayLike | None = None,
    weighting: str | None = None,
    tau: float | None = None,
) -> SurvivalScorer:
    """Build a scorer for `GridSearchCV` or `cross_validate`, for which higher is better.

    Args:
        metric: "concordance", "auc", "neg_brier_score", "neg_integrated_brier_score", or
            "log_likelihood", which alone is valid under interval censoring.
        times: The prediction horizons, over which "auc" and "neg_brier_score" are averaged. By
            default, up to 10 quantiles of the event times in each test set.
        weighting: For "concordance", "harrell" or "uno".
        tau: For "concordance", the last event time to count.

    Returns:
        A function of a fitted estimator or pipeline, `X` and `y`. Under delayed entry it conditions
        the predictions on survival to the earliest entry.

    Raises:
        ModelError: If `metric` is unknown, or does not take one of the options.
    """
    metric = get_choice("metric", metric, {name: name for name in ("concordance", *_RISK_METRICS)})
    if metric == "concordance" and times is not None:
        raise ModelError('"concordance" takes no times. To limit follow-up, give tau.')
    if metric != "concordance" and (weighting, tau) != (None, None):
        raise ModelError(f'weighting and tau apply to "concordance", not to {metric!r}.')
    time_points = None if times is None else tuple(parse_nonnegative_numbers("times", times))
    return SurvivalScorer(metric, time_points, weighting, tau)


def _predict_survival(estimator: Any, X: Any, times: np.ndarray, given: float) -> np.ndarray:
    """Return `predict_survival` of the regressor in `estimator`, inside any pipeline or search."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if isinstance(estimator, Pipeline):
        features = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return _predict_survival(estimator[-1], features, times, given)
    survival: np.ndarray = estimator.predict_survival(X, times, given)
    return survival
