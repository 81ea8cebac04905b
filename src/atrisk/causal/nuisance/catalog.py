"""The likelihood factors that an analysis models, and the model that its options give each."""

from collections.abc import Hashable, Mapping

from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.study import Study
from atrisk.causal.nuisance.screening import is_full_history_estimable
from atrisk.causal.numerics.cache import Cache
from atrisk.causal.options import AnalysisOptions, Model
from atrisk.errors import ModelError, format_suggestion


class ModelCatalog:
    """An index of the likelihood factors of `study`, and of their models under `options`.

    Attributes:
        modelled_factors: The likelihood factors that are not represented empirically.
        outcome_factors: By step, a pseudo-factor for the iterated outcome regression. It has an
            `at_risk_count` of 0.
        classifier_factors: By step, the treatments whose density ratio comes from a classifier of
            assigned against observed treatments. Their past columns include the treatment itself.
    """

    def __init__(self, study: Study, options: AnalysisOptions) -> None:
        self.study = study
        self.options = options
        self._validate_model_keys()
        self._cache = Cache()
        self._factors_by_role_and_step = {
            (factor.role, factor.step): factor for factor in study.likelihood_factors
        }
        self._series_by_column = {
            name: series for series in study.series for name in series.column_names
        }
        self.modelled_factors = [
            factor for factor in study.likelihood_factors if not factor.is_empirical
        ]
        self.factors_by_process: dict[Hashable, list[Factor]] = {}
        for factor in self.modelled_factors:
            self.factors_by_process.setdefault(self.get_process_key(factor), []).append(factor)
        visits = study.layout.visits
        final_outcome = study.likelihood_factors[-1].name
        outcome_names = {visit.number: visit.outcome for visit in visits if visit.outcome}
        self.outcome_factors = [
            Factor(
                outcome_names.get(visit.number, final_outcome),
                "outcome",
                step,
                study.get_history_columns(step),
                at_risk_count=0,
            )
            for step, visit in enumerate(visits)
        ]
        self.classifier_factors = {
            factor.step: factor._replace(past_columns=study.get_history_columns(factor.step))
            for factor in study.likelihood_factors
            if factor.role == "treatment"
            and (options.uses_lmtp_algorithm or study.history.variables[factor.name].levels is None)
        }

    def _validate_model_keys(self) -> None:
        """Raise if a model option is a mapping with a key that is not a column of that role."""
        aliases = self.study.layout.visits[0].aliases
        for role in ("treatment", "censoring", "outcome", "covariate"):
            if isinstance(models := getattr(self.options, f"{role}_model"), Mapping):
                roles = (role, "competing") if role == "outcome" else (role,)
                valid_names = [
                    factor.name for factor in self.study.likelihood_factors if factor.role in roles
                ]
                valid_names += [alias for alias, name in aliases.items() if name in valid_names]
                if unknown_names := [name for name in models if name not in valid_names]:
                    raise ModelError(
                        f"{role}_model names {unknown_names[0]!r}, which is not one of the study's "
                        f"{role} columns. {format_suggestion(unknown_names[0], valid_names)}"
                    )

    def find_factor(self, role: str, step: int) -> Factor | None:
        """Return the likelihood factor with `role` (e.g. "treatment") at visit `step`, or None."""
        return self._factors_by_role_and_step.get((role, step))

    def get_model(self, factor: Factor) -> Model:
        """Return the model that the options specify for `factor`, with defaults filled in."""
        layout = self.study.layout
        column_names = [factor.name, layout.get_source_name(factor.name)]
        visit_number = layout.visits[factor.step].number
        return self._cache.get_or_compute(
            ("model", factor.name, visit_number),
            lambda: self.options.resolve_model(
                factor.role, column_names, visit_number, layout.visit_count
            ),
        )

    def get_process_key(self, factor: Factor) -> Hashable:
        """Return a key shared by the likelihood factors of one variable at successive visits."""
        is_after_visit_outcome = self.study.layout.is_repeated_visit(factor.step)
        return factor.role, self._series_by_column.get(factor.name), is_after_visit_outcome

    def format_title(self, factor: Factor) -> str:
        """Return the name of the model of `factor` in messages."""
        return f"The {factor.role} model at {self.study.layout.visits[factor.step].label}"

    def uses_full_history(self, factor: Factor) -> bool:
        """Return whether there are enough data to regress the column of `factor` on its whole past.

        The result is the same for all visits of that variable.
        """
        process_key = self.get_process_key(
            factor._replace(step=0) if factor.at_risk_count == 0 else factor
        )
        return self._cache.get_or_compute(
            ("full history", process_key),
            lambda: is_full_history_estimable(self.study, self.factors_by_process[process_key]),
        )

    def list_recent_columns(self, factor: Factor, visit_count: int) -> list[str]:
        """Return the past columns of `factor` from at most `visit_count` visits earlier.

        The baseline covariates and the latest treatment are always included.
        """
        first_visit_number = self.study.layout.visits[factor.step].number - visit_count
        previous_treatment = self.study.get_previous_treatment(factor)
        variables = (self.study.history.variables[name] for name in factor.past_columns)
        return [
            variable.name
            for variable in variables
            if variable.role == "baseline"
            or variable.visit_number >= first_visit_number
            or variable.name == previous_treatment
        ]
