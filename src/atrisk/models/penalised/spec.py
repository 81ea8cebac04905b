"""The specification that Cox and parametric models with a penalty share."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, format_suggestion
from atrisk.formula.term_structure import list_model_terms
from atrisk.models.penalised.cross_validation import cross_validate_penalty
from atrisk.models.penalised.model import PenalisedModel
from atrisk.models.penalised.options import PenaltyOptions
from atrisk.models.penalised.path import PenaltyPath
from atrisk.models.penalised.smoothing import find_smooth_blocks, fit_smooth_model
from atrisk.regression.penalised_fit import PenalisedFit
from atrisk.regression.penalty_summary import PenaltySummary
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions, ModelSpec


class PenalisedSpec(ModelSpec):
    """A model with an elastic net penalty, or else with smooth terms."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        self._penalty_options = None
        if options.penalty is not None:
            self._penalty_options = PenaltyOptions.from_options(options)

    @abstractmethod
    def build_model(self, dataset: SurvivalDataset, is_penalised: np.ndarray) -> PenalisedModel:
        """Return the model of `dataset`, with a penalty on the columns `is_penalised`."""

    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        if self._penalty_options is not None:
            return self._fit_elastic_net(dataset, self._penalty_options)
        blocks = find_smooth_blocks(dataset)
        is_penalised = np.zeros(dataset.covariates.matrices[MAIN_MATRIX_NAME].shape[1], bool)
        for block in blocks:
            is_penalised[block.nonlinear_indices] = True
        return fit_smooth_model(self.build_model(dataset, is_penalised), blocks, robust)

    def _fit_elastic_net(self, dataset: SurvivalDataset, options: PenaltyOptions) -> PenalisedFit:
        """Fit `dataset` with the penalty in `options`, or the one that cross-validation selects."""
        is_penalised = _mark_penalised_columns(dataset, options.unpenalised)
        model = self.build_model(dataset, is_penalised)
        path = PenaltyPath(model, options.l1_ratio, options.standardise)
        cross_validation = None
        if isinstance(options.penalty, str):
            cross_validation = cross_validate_penalty(path, options.cv_folds, options.cv_seed)
            penalty = cross_validation.select_penalty(options.penalty == "cv_1se")
        else:
            penalty = options.penalty
        x, loglik = path.solve(penalty)
        predictor, parameters = model.build_estimates(x, None)
        fit = Fit.from_training(
            predictor,
            parameters,
            model.build_training_state(x, loglik),
            robust=False,
            criteria=(np.nan, np.nan),
        )
        column_names = dataset.covariates.matrices[MAIN_MATRIX_NAME].columns
        summary = PenaltySummary(
            penalty,
            options.l1_ratio,
            options.standardise,
            list(column_names[~is_penalised]),
            model.scaling.scales,
            cross_validation,
        )
        # The notes of `fit` concern standard errors.
        return PenalisedFit.from_fit(replace(fit, notes=[]), summary, path.tabulate)


def _mark_penalised_columns(dataset: SurvivalDataset, unpenalised: list[str]) -> np.ndarray:
    """Return whether each column of `dataset` is outside the terms and columns `unpenalised`."""
    column_names = dataset.covariates.matrices[MAIN_MATRIX_NAME].columns
    labels_by_name = {name: [name] for name in column_names}
    if unpenalised:
        terms = list_model_terms(dataset.covariate_reader.encoders[MAIN_MATRIX_NAME])
        labels_by_name |= {term.name: list(term.labels) for term in terms}
    labels_by_key = {name.replace(" ", ""): labels for name, labels in labels_by_name.items()}
    unpenalised_labels = []
    for name in unpenalised:
        if name.replace(" ", "") not in labels_by_key:
            raise ModelError(
                f"unpenalised= names {name!r}, which is not a term of the formula. "
                f"{format_suggestion(name, labels_by_name)}"
            )
        unpenalised_labels += labels_by_key[name.replace(" ", "")]
    is_penalised = ~column_names.isin(unpenalised_labels)
    if not is_penalised.any():
        raise ModelError("penalty= applies to none of the formula's terms. Leave it out.")
    return is_penalised
