"""The single-visit regressions of an analysis, each built when it is first needed."""

from dataclasses import dataclass, field
from functools import cached_property

from atrisk.causal.data.history import History
from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.regimes import Regime
from atrisk.causal.data.study import Study
from atrisk.causal.learners.training import Learner
from atrisk.causal.nuisance.catalog import ModelCatalog
from atrisk.causal.nuisance.formulas import FormulaBuilder
from atrisk.causal.nuisance.model_selection import ModelSelector
from atrisk.causal.nuisance.terms import FormulaTerms, MainTerms
from atrisk.causal.numerics.arrays import Array, assign_folds
from atrisk.causal.numerics.cache import Cache
from atrisk.causal.numerics.design_matrix import DesignMatrix
from atrisk.causal.options import AnalysisOptions, Model
from atrisk.progress import is_interactive


@dataclass(eq=False)
class Regression:
    """The learner and terms for regressing one column on its past, at a single visit.

    `row_count` is the number of subjects at risk there.

    If `allows_ridge`, a logistic fit that separates is repeated with a weak ridge penalty.
    """

    title: str
    learner: Learner | None
    terms: MainTerms | FormulaTerms
    history: History
    row_count: int
    allows_ridge: bool
    _regime_designs: dict[object, DesignMatrix] = field(default_factory=dict)

    @cached_property
    def observed_design(self) -> DesignMatrix:
        """The design matrix with the observed treatments."""
        return self.terms.build_design(self.history, self.row_count, {})

    def get_regime_design(self, regime: Regime, step: int, only_current: bool) -> DesignMatrix:
        """Return the design matrix with the treatments of `regime` up to `step`.

        If `only_current`, treatments before `step` keep their observed values.
        """
        cache_key = regime, only_current
        if cache_key not in self._regime_designs:
            self._regime_designs[cache_key] = self.terms.replace_treatments(
                self.observed_design,
                self.history,
                regime.get_assigned_treatments(step, only_current),
            )
        return self._regime_designs[cache_key]


class ModelPlan:
    """The structure of every nuisance model of an analysis, which its replicates share.

    `flexible_roles` holds the roles of the factors that have a learner other than the GLM.
    """

    def __init__(self, study: Study, options: AnalysisOptions) -> None:
        self.study = study
        self.options = options
        self.shows_progress = is_interactive() if options.progress is None else options.progress
        self.catalog = catalog = ModelCatalog(study, options)
        self.formulas = FormulaBuilder(catalog)
        self.selector = ModelSelector(catalog, self.formulas)
        self.cache = Cache()
        self.flexible_roles: set[str] = set()
        for factor in (*catalog.outcome_factors, *catalog.modelled_factors):
            model = catalog.get_model(factor)
            if model.learner is not None:
                self.flexible_roles.add(factor.role)
            if model.formula is not None:
                self._validate_formula(factor)

    def _validate_formula(self, factor: Factor) -> None:
        """Raise any error in the formula of `factor` before a model is fitted."""
        if factor.role == "outcome":
            self.get_regression(factor)
        elif factor.role == "treatment":
            self.formulas.parse_formula(self.catalog.classifier_factors.get(factor.step, factor))
        else:
            self.formulas.parse_formula(factor)

    @cached_property
    def subject_folds(self) -> Array:
        """The cross-fitting fold of each subject."""
        return assign_folds(self.study.clusters, self.options.folds, [self.options.seed, 1])

    def get_regression(self, factor: Factor) -> Regression:
        """Return the regression of the column of `factor` on its past, not pooled over visits."""
        if factor.role == "outcome":
            factor = self.catalog.outcome_factors[factor.step]
        key = "regression", factor.name, factor.step, len(factor.past_columns)
        return self.cache.get_or_compute(key, lambda: self._build_regression(factor))

    def get_outcome_regression(self, step: int) -> Regression:
        """Return the iterated outcome regression at `step`."""
        return self.get_regression(self.catalog.outcome_factors[step])

    def _build_regression(self, factor: Factor) -> Regression:
        model = self.catalog.get_model(factor)
        history = self.study.history
        terms: MainTerms | FormulaTerms
        if model.formula is None:
            terms = self._build_main_terms(factor, model)
            column_names = list(terms.column_names)
        else:
            terms = self.formulas.build_terms([factor])[factor.name]
            column_names = [
                name for name in terms.source_columns.values() if name in history.variables
            ]
        has_covariates = any(history.variables[name].role != "treatment" for name in column_names)
        return Regression(
            self.catalog.format_title(factor),
            model.learner,
            terms,
            history,
            row_count=self.study.at_risk_counts[factor.step],
            allows_ridge=factor.role == "outcome" and has_covariates and model.history != "all",
        )

    def _build_main_terms(self, factor: Factor, model: Model) -> MainTerms:
        """Return the main-effect terms for regressing the column of `factor` on earlier columns.

        `model.history` determines which earlier columns are included.
        """
        history = self.study.history
        column_names = list(factor.past_columns)
        running_means = []
        if isinstance(model.history, int):
            column_names = self.catalog.list_recent_columns(factor, model.history)
        elif model.history == "auto" and not self.catalog.uses_full_history(factor):
            preceding_column_counts = {
                series: series.count_preceding_columns(factor) for series in self.study.series
            }
            latest_columns = {
                series.column_names[column_count - 1]
                for series, column_count in preceding_column_counts.items()
                if column_count
            }
            last_dependent_steps = self.selector.last_dependent_steps
            column_names = [
                name
                for name in column_names
                if name in latest_columns or last_dependent_steps.get(name, -1) >= factor.step
            ]
            running_means = [
                (series, column_count)
                for series, column_count in preceding_column_counts.items()
                if column_count > 1 and last_dependent_steps.get(series, -1) >= factor.step
            ]
        if self.options.stratify:  # among followers, the covariates determine the treatment
            column_names = [
                name for name in column_names if history.variables[name].role != "treatment"
            ]
            running_means = [
                (series, column_count)
                for series, column_count in running_means
                if series.role != "treatment"
            ]
        dose_bases = {}
        if model.learner is None and not self.options.uses_lmtp_algorithm:
            dose_bases = {
                name: basis for name in column_names if (basis := history.get_dose_basis(name))
            }
        return MainTerms(column_names, dose_bases, running_means)
