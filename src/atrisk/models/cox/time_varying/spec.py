"""The specification of a Cox regression with time-varying effects."""

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.models.cox.spec import CoxSpec
from atrisk.models.cox.time_varying.estimation import fit_time_varying_cox
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions
from atrisk.regression.time_varying import parse_time_varying


class TimeVaryingCoxSpec(CoxSpec):
    """A Cox model for independent rows, some of whose coefficients are functions of time."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        assert options.time_varying is not None
        self._forms_by_term = parse_time_varying(options.time_varying, options.formula.terms)

    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        return fit_time_varying_cox(dataset, self._forms_by_term, self.ties, robust)
