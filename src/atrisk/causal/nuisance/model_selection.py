"""The choice of which factors have pooled models, and of the settings for selecting their terms."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.series import VariableSeries
from atrisk.causal.nuisance.catalog import ModelCatalog
from atrisk.causal.nuisance.formulas import FormulaBuilder
from atrisk.causal.nuisance.forward_selection import SelectionSettings
from atrisk.causal.nuisance.pooling import PooledFactor, PooledFormulaTerm, SeriesTerm
from atrisk.causal.nuisance.screening import has_treatment_interaction
from atrisk.causal.nuisance.visit_grouping import fit_pooled_factors
from atrisk.causal.numerics.cache import Cache
from atrisk.causal.options import Model
from atrisk.errors import ModelError
from atrisk.formula.scope import Scope

MAX_STRATA = 4
MAX_POOLED_ELEMENTS = 10**8  # rows times lagged columns

# Detects which earlier columns a factor depends on, whatever model the options specify for it.
_SCREENING_MODEL = Model(history="auto", pooled="auto")


class ModelSelector:
    """Chooses from the data the terms and pooling of the nuisance models in `catalog`."""

    def __init__(self, catalog: ModelCatalog, formulas: FormulaBuilder) -> None:
        self._catalog = catalog
        self._formulas = formulas
        self._study = catalog.study
        self._cache = Cache()

    def get_pooled_factor(self, factor: Factor) -> PooledFactor | None:
        """Return the forward-selected, possibly pooled, models of the likelihood `factor`.

        Return None if it has a fixed regression at its own visit instead.
        """

        def select_model_if_needed() -> PooledFactor | None:
            model = self._catalog.get_model(factor)
            return self._select_model(factor, model) if self._needs_selection(factor) else None

        return self._cache.get_or_compute(("pooled", factor.name), select_model_if_needed)

    def _needs_selection(self, factor: Factor) -> bool:
        """Return whether the model of `factor` is pooled over visits or has data-selected terms."""
        model = self._catalog.get_model(factor)
        if model.learner is not None or self._catalog.options.stratify:
            return False
        if factor.role == "outcome" and not self._study.layout.is_survival:
            return False
        if model.pooled is False and (model.formula is not None or model.history != "auto"):
            return False
        if model.pooled == "auto" and model.history == "all" and model.formula is None:
            return False
        if model.pooled is not True and self._catalog.uses_full_history(factor):
            may_stratify = factor.role == "treatment" and model.pooled and model.formula is None
            return bool(may_stratify) and self._has_treatment_interaction
        return True

    @cached_property
    def _has_treatment_interaction(self) -> bool:
        return has_treatment_interaction(self._study)

    @cached_property
    def last_dependent_steps(self) -> dict[str | VariableSeries, int]:
        """The index of the last visit whose forward-selected models use each predictor.

        A key is a column name, or a variable for its running sum or mean. An iterated outcome
        regression must include every predictor that a later model uses.
        """
        last_step_by_predictor: dict[str | VariableSeries, int] = {}
        for factor in self._catalog.modelled_factors:
            if (pooled_factor := self._select_model(factor, _SCREENING_MODEL)) is None:
                continue
            step = factor.step - (factor.role == "covariate")
            used_predictors: list[Any] = [pooled_factor.stratified_by]
            for term in pooled_factor.list_series_terms():
                if (index := term.get_column_index(factor)) >= 0:
                    is_running_sum_or_mean = term.kind in ("sum", "mean")
                    series = term.series
                    used_predictors.append(
                        series if is_running_sum_or_mean else series.column_names[index]
                    )
            last_step_by_predictor |= {
                predictor: max(step, last_step_by_predictor.get(predictor, -1))
                for predictor in used_predictors
            }
        return last_step_by_predictor

    def _get_coding_key(self, factor: Factor) -> Hashable:
        """Return a key of the categories of the column of `factor`, to compare between visits.

        For a treatment it includes those of the previous one. Only visits with equal keys are
        pooled.
        """
        history = self._study.history
        if factor.name not in history.variables:
            return None
        columns = [factor.name]
        if factor.role == "treatment":
            columns.append(self._study.get_previous_treatment(factor) or "")
        return tuple(history.get_discrete_labels(name) if name else "first" for name in columns)

    def _get_pooling_key(self, factor: Factor, is_screening: bool) -> Hashable:
        """Return a key shared by the visits of one variable that can be pooled in a regression.

        If `is_screening`, the default data-driven model replaces the one in the options.
        """
        model = _SCREENING_MODEL if is_screening else self._catalog.get_model(factor)
        coding_key = self._cache.get_or_compute(
            ("coding", factor.name), lambda: self._get_coding_key(factor)
        )
        # Formulas that differ only in their columns have the same code.
        formula_code = model.formula and self._cache.get_or_compute(
            ("code", factor.name),
            lambda: Scope().translate_to_python(self._formulas.parse_formula(factor)[0].text),
        )
        is_glm = model.learner is None
        return coding_key, model.formula, model.history, model.pooled, formula_code, is_glm

    def _select_model(self, factor: Factor, model: Model) -> PooledFactor | None:
        """Select and fit `model` for `factor` and the visits that can be pooled with it.

        Return None if the column of `factor` is constant.
        """
        history = self._study.history
        if factor.name in history.variables:
            discrete_values = history.get_discrete_values(factor.name)
            if discrete_values is not None and len(discrete_values) < 2:
                return None
        is_screening = model is _SCREENING_MODEL
        process_key = self._catalog.get_process_key(factor)
        pooling_key = self._get_pooling_key(factor, is_screening)

        def fit_factor_group() -> dict[str, PooledFactor]:
            poolable_factors = [
                other_factor
                for other_factor in self._catalog.factors_by_process[process_key]
                if self._get_pooling_key(other_factor, is_screening) == pooling_key
            ]
            return fit_pooled_factors(
                self._study, poolable_factors, self._build_settings(poolable_factors, model)
            )

        cache_key = "selection", process_key, pooling_key
        return self._cache.get_or_compute(cache_key, fit_factor_group)[factor.name]

    def _build_settings(self, factors: Sequence[Factor], model: Model) -> SelectionSettings:
        """Return the forward selection settings that `model` implies for pooling `factors`."""
        assert model.pooled is not None
        if model.formula is not None:
            formula_term = PooledFormulaTerm(self._formulas.build_terms(factors))
            return SelectionSettings(
                (formula_term,), (), selects_history=False, pooled=model.pooled, is_stratified=False
            )
        last_factor = factors[-1]
        is_stratified = model.pooled is not False and self._can_stratify(last_factor)
        required_terms = [] if is_stratified else [SeriesTerm(self._study.treatment_series)]
        preferred_terms = []
        if model.history == "auto":
            preferred_terms = self._list_preferred_terms(last_factor)
        else:
            history_depth = (
                self._study.layout.visit_count if model.history == "all" else model.history
            )
            assert isinstance(history_depth, int)
            required_terms += self._list_recent_terms(last_factor, history_depth)
            row_count = sum(factor.at_risk_count for factor in factors)
            if len(required_terms) * row_count > MAX_POOLED_ELEMENTS and history_depth > 1:
                raise ModelError(
                    f"A pooled {last_factor.role} model with history={model.history!r} has over "
                    f"{MAX_POOLED_ELEMENTS:,} matrix elements. Lower history, or pass pooled=False."
                )
        return SelectionSettings(
            tuple(required_terms),
            tuple(preferred_terms),
            selects_history=model.history == "auto",
            pooled=model.pooled,
            is_stratified=is_stratified,
        )

    def _can_stratify(self, factor: Factor) -> bool:
        """Return whether the model of `factor` can be stratified by the previous treatment.

        Both must be discrete treatments, and the previous one have at most `MAX_STRATA` levels.
        """
        variables = self._study.history.variables
        previous_treatment = self._study.get_previous_treatment(factor)
        if factor.role != "treatment" or previous_treatment is None:
            return False
        previous_levels = variables[previous_treatment].levels
        return (
            previous_levels is not None
            and len(previous_levels) <= MAX_STRATA
            and variables[factor.name].levels is not None
        )

    def _list_recent_terms(self, factor: Factor, visit_count: int) -> list[SeriesTerm]:
        """Return a term for each past column of `factor` from the last `visit_count` visits."""
        recent_columns = set(self._catalog.list_recent_columns(factor, visit_count))
        return [
            SeriesTerm(series, lag=lag)
            for series in self._study.series
            for lag, name in enumerate(series.list_preceding_columns(factor))
            if name in recent_columns
        ]

    def _list_preferred_terms(self, factor: Factor) -> list[SeriesTerm]:
        """Return the terms that the model of `factor` includes untested, unless events are few.

        They are the latest covariates and, for treatment or censoring, the predictors of the
        hazard.
        """
        study = self._study
        preferred_terms = [
            SeriesTerm(series)
            for series in study.covariate_series
            if series.count_preceding_columns(factor) and series.regressor_count
        ]
        if factor.role in ("treatment", "censoring") and study.layout.is_survival:
            # Omitting a predictor of the outcome is costly even if it predicts treatment weakly.
            hazard_model = self._select_model(study.likelihood_factors[-1], _SCREENING_MODEL)
            preferred_terms += [
                term
                for term in (hazard_model.list_series_terms() if hazard_model else [])
                if term.series is not study.treatment_series and term.kind != "trend"
            ]
        return list(dict.fromkeys(preferred_terms))
