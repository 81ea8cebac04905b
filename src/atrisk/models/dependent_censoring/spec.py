"""The specification of a joint model of the times to the event and to dropout."""

from atrisk.data.event_types import DROPOUT, classify_dropouts
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, ModelError
from atrisk.formula.terms import Terms
from atrisk.models.dependent_censoring.model import DependentCensoringModel
from atrisk.models.parametric.spec import ParametricSpec
from atrisk.registry import MODEL_KINDS, DependenceKind
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions


class DependentCensoringSpec(ParametricSpec):
    """Parametric event and dropout times, with a copula for their dependence."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        if (str(options.censoring_dist).casefold(), DependenceKind.NONE) in MODEL_KINDS:
            raise ModelError(
                f"censoring_dist={options.censoring_dist!r} is not a parametric family. "
                'Informative censoring needs parametric families, such as "spline".'
            )
        self._dropout_terms = (
            options.formula.terms if options.censoring is None else Terms(options.censoring)
        )

    def get_terms(self) -> dict[str, Terms]:
        """Return the terms of each design matrix, including that of the dropout time."""
        return super().get_terms() | {DROPOUT: self._dropout_terms}

    def build_model(self, dataset: SurvivalDataset, robust: bool) -> DependentCensoringModel:
        """Return the joint model of `dataset`, which can be fitted at several values of tau."""
        dataset = classify_dropouts(dataset, self.options.administrative)
        event_types = dataset.get_event_types()
        if not event_types.get_mask(DROPOUT).any():
            raise DataError(
                f"There is no dropout to model: {event_types.description}. Omit censoring=."
            )
        family = self.family.with_knots(self.options.knots, dataset)
        return DependentCensoringModel(self.options, family, dataset, robust)

    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        """Fit the joint model to `dataset`, estimating tau unless the options fix it."""
        return self.build_model(dataset, robust).fit(self.options.tau)
