"""The specification of a Cox regression."""

from typing import ClassVar

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, get_choice
from atrisk.models.cox.estimation import fit_cox
from atrisk.models.cox.predictor import EXACT_TIES
from atrisk.regression.infinite_estimates import fit_allowing_infinite_estimates
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions, ModelSpec

_TIE_METHODS = {"efron": "Efron", "breslow": "Breslow", "exact": EXACT_TIES}


class CoxSpec(ModelSpec):
    """A Cox model for independent rows."""

    allows_events_at_zero: ClassVar[bool] = True

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        tie_method = "efron" if options.ties is None else options.ties
        self.ties = get_choice("ties", tie_method, _TIE_METHODS)
        if options.firth and self.ties == EXACT_TIES:
            raise ModelError('firth=True requires ties="efron" or "breslow".')

    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        if not self.options.firth:
            return fit_allowing_infinite_estimates(
                dataset, lambda groups: fit_cox(dataset, self.ties, robust, eventless_groups=groups)
            )
        if robust or dataset.weight_type == "sampling":
            raise ModelError(
                "firth=True gives profile likelihood intervals, which assume independent rows "
                "without sampling weights. Leave out cluster= and robust=, and give only counts as "
                "weights. For a few clusters, use strata()."
            )
        return fit_cox(dataset, self.ties, robust, firth=True)
