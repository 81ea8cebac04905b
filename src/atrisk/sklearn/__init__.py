"""A scikit-learn estimator and scorers for survival outcomes."""

from atrisk.sklearn.estimator import SurvivalRegressor
from atrisk.sklearn.outcome import make_outcome
from atrisk.sklearn.scoring import SurvivalScorer, make_scorer

__all__ = ["SurvivalRegressor", "SurvivalScorer", "make_outcome", "make_scorer"]
