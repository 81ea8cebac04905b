"""The specification of a Cox model with a shared frailty or several random intercepts."""

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError, get_choice
from atrisk.models.clustered.validation import validate_cluster_count, validate_start_stop_rows
from atrisk.models.cox.frailty.estimation import fit_cox_frailty
from atrisk.models.cox.mixed.estimation import fit_mixed_cox
from atrisk.models.cox.spec import CoxSpec
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions


class CoxFrailtySpec(CoxSpec):
    """A Cox model with a shared gamma or lognormal frailty, or several random intercepts."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        frailty = options.frailty
        self._distribution = "lognormal" if frailty is None else str(frailty).casefold()
        if self._distribution not in ("gamma", "lognormal"):
            from atrisk.models.clustered.frailty_parameterization import (  # imports JAX
                FRAILTY_DISTRIBUTIONS,
            )

            if isinstance(frailty, str):
                get_choice("frailty", frailty, FRAILTY_DISTRIBUTIONS)  # raises for a misspelt name
            raise ModelError(
                "A Cox model does not support frailty distributions other than gamma and "
                'lognormal. Use dist="spline", whose baseline hazard is nearly as flexible.'
            )

    def validate_dataset(self, dataset: SurvivalDataset) -> None:
        validate_start_stop_rows(dataset, self.options.time_at_risk)

    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        validate_cluster_count(dataset)
        use_laplace = self.options.approximation is not None
        if len(dataset.cluster_codes_by_level) == 1:
            return fit_cox_frailty(dataset, self.ties, self._distribution, use_laplace)
        if self._distribution != "lognormal":
            raise ModelError(
                "Crossed and nested random intercepts are normally distributed. Leave out frailty=."
            )
        return fit_mixed_cox(dataset, self.ties, use_laplace)
