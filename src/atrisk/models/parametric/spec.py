"""The specification of a parametric regression."""

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import ModelError
from atrisk.formula.terms import Terms
from atrisk.models.parametric.dependence import Dependence
from atrisk.models.parametric.estimation import fit_parametric
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.family_lookup import get_family
from atrisk.models.parametric.linear_predictors import parse_ancillary_terms
from atrisk.models.parametric.time_varying import (
    parse_time_varying_terms,
    validate_time_varying_columns,
)
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions, ModelSpec


class ParametricSpec(ModelSpec):
    """A parametric family for independent rows. Subclasses add a dependence structure."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(options)
        self.family = get_family(options.dist, options.scale, bool(options.cure))
        if options.background_hazard is not None and options.right_truncation is not None:
            raise ModelError(
                "Right truncation needs the cumulative background hazard, and background_hazard= "
                "gives one rate. Leave out one of the two."
            )
        self._ancillary_terms = parse_ancillary_terms(options.ancillary, options.cure)
        self._time_varying_terms = parse_time_varying_terms(options, self.family)

    def get_terms(self) -> dict[str, Terms]:
        return super().get_terms() | self._ancillary_terms | self._time_varying_terms

    def build_dependence(
        self, family: RegressionFamily, dataset: SurvivalDataset
    ) -> Dependence | None:
        """Return the dependence structure to fit together with `family`, if there is one."""
        return None

    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        validate_time_varying_columns(self.options, dataset)
        family = self.family.with_knots(self.options.knots, dataset)
        return fit_parametric(
            dataset, family, self.build_dependence(family, dataset), robust, self.options.fixed
        )
