"""Measures of the discrimination, accuracy and calibration of predictions from any tool."""

from atrisk.metrics.accuracy import brier_score, integrated_brier_score, log_likelihood
from atrisk.metrics.calibration_tables import calibration, calibration_curve
from atrisk.metrics.discrimination import auc, concordance

__all__ = [
    "auc",
    "brier_score",
    "calibration",
    "calibration_curve",
    "concordance",
    "integrated_brier_score",
    "log_likelihood",
]
