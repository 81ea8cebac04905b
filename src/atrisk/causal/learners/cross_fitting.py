"""Out-of-fold predictions from learners."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from scipy.special import logit

from atrisk.causal.learners.training import Predictor
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.design_matrix import DesignMatrix
from atrisk.errors import AtriskError, ModelError


@contextmanager
def add_error_context(model_title: str) -> Iterator[None]:
    """Convert a learner's `ValueError` to a `ModelError` that starts with `model_title`."""
    try:
        yield
    except AtriskError:
        raise
    except ValueError as error:
        raise ModelError(
            f"{model_title} failed in its learner: {str(error).rstrip('.')}. Change the learner's "
            "settings, or use another learner for that model."
        ) from error


@dataclass(eq=False)
class CrossFit:
    """A cross-fitted model, in which `predictors[k]` was trained without the subjects in fold k."""

    title: str
    predictors: list[Predictor]
    subject_folds: Array
    _cached_predictions: dict[DesignMatrix, Array] = field(default_factory=dict)

    def predict_mean(self, design: DesignMatrix) -> Array:
        """Return the out-of-fold prediction for each row of `design`."""
        if design not in self._cached_predictions:
            x = design.to_dense()
            folds = np.resize(self.subject_folds, len(x))  # a simulated cohort repeats the subjects
            with add_error_context(self.title):
                predictions_by_fold = [
                    self.predictors[fold](x[folds == fold]) for fold in np.unique(folds)
                ]
            predictions = np.concatenate(predictions_by_fold)[
                folds.argsort(kind="stable").argsort()
            ]
            if not np.isfinite(predictions).all():
                raise ModelError(
                    f"{self.title} has predictions that are not all finite. Choose another learner."
                )
            self._cached_predictions[design] = predictions
        return self._cached_predictions[design]

    def predict_logit(self, design: DesignMatrix) -> Array:
        """Return the logit of the out-of-fold prediction for each row of `design`."""
        return logit(self.predict_mean(design))
