"""`SurvivalRegressor`, which wraps `atrisk.fit` as a scikit-learn estimator."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from atrisk.api.fit import fit
from atrisk.errors import DataError
from atrisk.formula.size_limits import MAX_FORMULA_LENGTH, validate_column_count
from atrisk.metrics import concordance
from atrisk.sklearn.outcome import Outcome

_MAX_TERMS_LENGTH = MAX_FORMULA_LENGTH - 100  # leaves room for the response


class SurvivalRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A Cox or parametric survival regression, optionally penalised, for scikit-learn.

    Each column of `X` is a term. The text and categorical columns of a pandas frame are factors.

    Args:
        dist: "cox", or a parametric family. It and the other options are those of `atrisk.fit`.
        penalty: A positive number, "cv", "cv_1se", or None for no penalty.
        l1_ratio: The lasso's proportion of the penalty, from 0 (ridge) to 1 (lasso).
        standardise: Whether the penalty applies to the coefficients per standard deviation.
        unpenalised: The columns to exempt from the penalty. Those of an array are "x0", "x1", ...
        scale: "aft", "ph" or "po".
        knots: The knots of `dist="spline"` or `"piecewise"`.
        ties: The method for tied times of a Cox model.

    Attributes:
        fit_: The fitted `atrisk.Fit`.
        coef_: Its coefficients, as an array.
    """

    def __init__(
        self,
        dist: str | type = "cox",
        *,
        penalty: float | str | None = None,
        l1_ratio: float = 1.0,
        standardise: bool = True,
        unpenalised: str | Sequence[str] | None = None,
        scale: str | None = None,
        knots: int | Sequence[float] | None = None,
        ties: str | None = None,
    ) -> None:
        self.dist = dist
        self.penalty = penalty
        self.l1_ratio = l1_ratio
        self.standardise = standardise
        self.unpenalised = unpenalised
        self.scale = scale
        self.knots = knots
        self.ties = ties

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: An array or a data frame of shape (rows, features), without missing values.
            y: A result of `make_outcome`, a pandas frame with the same names, scikit-survival's
                structured array, an array with the columns time and event, or uncensored times.
            sample_weight: The weight of each row, as in `atrisk.fit`.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: If the data or an option is invalid.
            ConvergenceError: If the likelihood has no maximum.
        """
        outcome = Outcome.from_target(y, sample_weight)
        features = self._read_features(X, reset=True)
        check_consistent_length(features, *outcome.columns.values())
        options = self.get_params(deep=False)
        if self.penalty is None:  # a parameter grid may cross None with the other options
            options |= {"l1_ratio": 1.0, "standardise": True, "unpenalised": None}
        self.fit_ = fit(
            f"{outcome.response} ~ {_format_terms(list(features.columns))}",
            pd.concat([features, pd.DataFrame(outcome.columns)], axis=1),
            **options,
            **outcome.options,
        )
        self.coef_ = self.fit_.coef.to_numpy()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the risk score of each row of `X`, which is higher for earlier events.

        It is the linear predictor, with its sign reversed for an accelerated failure time model.
        """
        features = self._read_features(X, reset=False)
        linear_predictor = self.fit_.predict(features, "linear")["estimate"].to_numpy(copy=True)
        return -linear_predictor if self.fit_.predictor.scale == "aft" else linear_predictor

    def predict_survival(self, X: Any, times: ArrayLike, given: float = 0.0) -> np.ndarray:
        """Return the survival probabilities of `X`, with shape (rows, `times`).

        They are conditional on survival to `given`. Those of a Cox model are NaN after the end of
        its follow-up.
        """
        features = self._read_features(X, reset=False)
        predictions = self.fit_.predict(features, "survival", times=times, given=given)
        return predictions["estimate"].to_numpy(copy=True).reshape(len(features), -1)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return the concordance of the predictions for `X` with the outcome `y`.

        It is Harrell's, or Uno's under delayed entry, with the row weights `sample_weight`. For
        interval censoring, use `make_scorer("log_likelihood")`.
        """
        outcome = Outcome.from_target(y, sample_weight)
        table = concordance(
            outcome.response, outcome.columns, score=self.predict(X), **outcome.options
        )
        return float(table["estimate"].iloc[0])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def _read_features(self, X: Any, reset: bool) -> pd.DataFrame:
        """Validate `X`, and return it with the column names of the formula.

        With `reset`, record its columns. Otherwise check them against the fitted ones.
        """
        if not reset:
            check_is_fitted(self)
        is_frame = isinstance(X, pd.DataFrame)
        if is_frame and not all(map(pd.api.types.is_numeric_dtype, X.dtypes)):
            validate_data(self, X, reset=reset, skip_check_array=True)
            features: pd.DataFrame = X.reset_index(drop=True)
            if missing_names := list(features.columns[features.isna().any()]):
                raise DataError(f"X has NaN in {missing_names}. Impute it, or drop those rows.")
        else:
            min_row_count = 2 if reset else 1
            array = validate_data(
                self, X, reset=reset, dtype=float, ensure_min_samples=min_row_count
            )
            features = pd.DataFrame(array)
        if reset:
            validate_column_count(features.shape[1])
            names = list(X.columns) if is_frame else []
            if not _are_usable_names(names):
                names = [f"x{index}" for index in range(features.shape[1])]
            self._column_names = names
        return features.set_axis(self._column_names, axis=1)


def _format_terms(column_names: Sequence[str]) -> str:
    """Return the right side of a formula with a term for each of `column_names`."""
    return "+".join(f"`{name}`" for name in column_names)


def _are_usable_names(names: Sequence[Any]) -> bool:
    """Return whether `names` are distinct strings that can be quoted in one formula."""
    are_quotable = all(
        isinstance(name, str) and name and name.isprintable() and not set(name) & set("`\\")
        for name in names
    )
    return (
        are_quotable
        and 0 < len(set(names)) == len(names)
        and len(_format_terms(names)) <= _MAX_TERMS_LENGTH
    )
