"""The specification of a Cox model with a copula. It imports JAX."""

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.models.clustered.copula import CopulaDependence
from atrisk.models.clustered.copula_parameterization import CopulaParameterization
from atrisk.models.cox.spec import CoxSpec
from atrisk.models.cox.two_stage import fit_two_stage
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions


class CoxCopulaSpec(CoxSpec):
    """Cox margins with a copula for each cluster, fitted in two stages."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        self._parameterization = CopulaParameterization.from_options(
            str(options.copula), options.points
        )

    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        return fit_two_stage(dataset, self.ties, CopulaDependence(self._parameterization, dataset))
