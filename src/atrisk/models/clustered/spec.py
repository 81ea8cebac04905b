"""The specifications of parametric models with dependence within clusters."""

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.formula.parser import RandomTerm
from atrisk.formula.terms import Terms
from atrisk.models.clustered.copula import CopulaDependence, parse_dependence_terms
from atrisk.models.clustered.copula_parameterization import CopulaParameterization
from atrisk.models.clustered.frailty import FrailtyDependence
from atrisk.models.clustered.frailty_parameterization import (
    FRAILTY_DISTRIBUTIONS,
    FrailtyParameterization,
)
from atrisk.models.clustered.gaussian.dependence import RANDOM_SLOPES, GaussianDependence
from atrisk.models.clustered.validation import validate_cluster_count, validate_start_stop_rows
from atrisk.models.parametric.dependence import Dependence
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.spec import ParametricSpec
from atrisk.regression.spec import FitOptions


class CopulaSpec(ParametricSpec):
    """Parametric margins with a copula, whose parameter may depend on covariates."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        self._copula = CopulaParameterization.from_options(str(options.copula), options.points)
        self._dependence_terms = parse_dependence_terms(options.dependence)

    def get_terms(self) -> dict[str, Terms]:
        return super().get_terms() | self._dependence_terms

    def build_dependence(self, family: RegressionFamily, dataset: SurvivalDataset) -> Dependence:
        return CopulaDependence(self._copula, dataset)


class RandomEffectSpec(ParametricSpec):
    """A parametric family with a shared frailty or Gaussian random effects."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        if options.frailty is not None and options.effects_on is not None:
            raise ModelError("A frailty multiplies the hazard. Leave out frailty= or effects_on=.")
        if options.frailty is None and options.points is not None:
            raise ModelError('points= requires frailty="discrete".')
        self._random_term = options.formula.random_term or RandomTerm.from_text("1", "id")

    def get_terms(self) -> dict[str, Terms]:
        return super().get_terms() | {RANDOM_SLOPES: self._random_term.slope_terms}

    def validate_dataset(self, dataset: SurvivalDataset) -> None:
        validate_start_stop_rows(dataset, self.options.time_at_risk)

    def build_dependence(self, family: RegressionFamily, dataset: SurvivalDataset) -> Dependence:
        options = self.options
        random_term = self._random_term
        validate_cluster_count(dataset)
        if options.frailty is None:
            return GaussianDependence(
                random_term, str(options.effects_on or "linear"), family, dataset
            )
        frailty = FrailtyParameterization.from_options(options.frailty, options.points)
        if (
            len(dataset.cluster_codes_by_level) == 1
            and random_term.has_intercept
            and not random_term.slope_terms.columns
        ):
            return FrailtyDependence(frailty, dataset)
        if frailty != FrailtyParameterization(FRAILTY_DISTRIBUTIONS["lognormal"]):
            raise ModelError(
                f"A {frailty.family.title} frailty takes (1 | id) alone. For slopes or nested "
                'levels, use frailty="lognormal", or leave out frailty=.'
            )
        return GaussianDependence(random_term, "hazard", family, dataset)
