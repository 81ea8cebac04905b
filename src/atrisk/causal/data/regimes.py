"""Treatment regimes, and the subjects whose observed treatments follow them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from atrisk.causal.data.rules import AbsentLevelError, Rule, RuleDefinition
from atrisk.causal.data.study import Study
from atrisk.causal.numerics.arrays import Array, take_first_rows
from atrisk.errors import DataError, ModelError, format_items

MAX_EXTRAPOLATED_PROPORTION = 0.25  # of shifted doses, outside the range of the observed doses

# One rule for all visits, or a rule for each.
type RegimeDefinition = RuleDefinition | Sequence[RuleDefinition | None] | Array


class SupportLimit(NamedTuple):
    """The index `step` of the first visit at which positivity fails for a regime, and why."""

    step: int
    reason: str


class Regime:
    """A treatment regime applied to the subjects of a study.

    Attributes:
        rules: The rule of each step that has a treatment.
        is_modified_policy: Whether a rule reads the treatment that would otherwise be given. The
            rules then see the observed history, and otherwise the treatments assigned earlier.
        assigned_treatments: The coded treatments under the regime, by column name.
        preimage_masks: By step, for a modified policy on levels, a (levels, subjects) mask of the
            levels that the rule maps to each subject's observed treatment.
        agreement_masks: By step, whose observed treatment the regime could have assigned.
        adherence_masks: By step, whose treatments agree at that step and at all earlier ones.
        follower_indices: By step, the adherent subjects who also remain uncensored.
        support_limit: The first step with too few followers, if there is one.
    """

    def __init__(self, name: str, definition: RegimeDefinition, study: Study) -> None:
        self.name = name
        self._study = study
        self.rules = {
            step: Rule(rule, study, step, name)
            for step, rule in _map_rules_to_steps(name, definition, study).items()
        }
        self.is_modified_policy = any(rule.is_modified_policy for rule in self.rules.values())
        self.assigned_treatments: dict[str, Any] = {}
        self.support_limit: SupportLimit | None = None
        self.preimage_masks: dict[int, Array] = {}
        self.agreement_masks: list[Array] = []
        self.adherence_masks: list[Array] = []
        self.follower_indices: list[Array] = []
        is_adherent = study.weights > 0
        for step, uncensored_count in enumerate(study.uncensored_counts):
            self.agreement_masks.append(self._apply_rule(step))
            is_adherent = is_adherent[: study.at_risk_counts[step]] & self.agreement_masks[step]
            self.adherence_masks.append(is_adherent)
            self.follower_indices.append(np.flatnonzero(is_adherent[:uncensored_count]))
        self._update_support_limit()

    @property
    def supported_step_count(self) -> int:
        """The number of leading steps (visits) at which enough subjects follow the regime."""
        return len(self.follower_indices) if self.support_limit is None else self.support_limit.step

    def _apply_rule(self, step: int) -> Array:
        """Store the treatments assigned at visit index `step`, and return a mask of who adheres."""
        row_count = self._study.at_risk_counts[step]
        if self.support_limit is None:
            try:
                if rule := self.rules.get(step):
                    replacements = {} if self.is_modified_policy else self.assigned_treatments
                    treatments = rule.assign_treatment(self._study.history, row_count, replacements)
                    self.assigned_treatments[rule.treatment.name] = treatments
                return self._compute_agreement_mask(step)
            except AbsentLevelError as error:
                self.support_limit = SupportLimit(step, str(error))
        return np.zeros(row_count, bool)

    def _compute_agreement_mask(self, step: int) -> Array:
        """Return a mask of the subjects whose observed treatment is possible under the regime.

        It covers the subjects at risk at visit index `step`, and only that visit's treatment.
        """
        rule = self.rules.get(step)
        row_count = self._study.at_risk_counts[step]
        if rule is None or rule.treatment.levels is None:
            return np.ones(row_count, bool)
        history = self._study.history
        treatment_name = rule.treatment.name
        observed_treatments = history.values[treatment_name]
        if not rule.is_modified_policy:
            return observed_treatments == self.assigned_treatments[treatment_name]
        level_codes = np.arange(len(rule.treatment.levels), dtype=float)
        self.preimage_masks[step] = np.array(
            [
                rule.assign_treatment(history, row_count, {treatment_name: level_code})
                == observed_treatments
                for level_code in level_codes
            ]
        )
        return np.logical_or.reduce(self.preimage_masks[step])

    def find_eligible_indices(self, step: int) -> Array:
        """Return the indices of the subjects at risk at visit `step` who adhered until then."""
        is_adherent = self.adherence_masks[step - 1] if step else self._study.weights
        return np.flatnonzero(is_adherent[: self._study.at_risk_counts[step]])

    def get_assigned_treatments(self, step: int, only_current: bool) -> dict[str, Any]:
        """Return the regime's treatments by column name, for the subjects at risk at `step`.

        The treatments of earlier steps are included unless `only_current`.
        """
        row_count = self._study.at_risk_counts[step]
        treatment_columns = [
            rule.treatment.name
            for rule_step, rule in self.rules.items()
            if rule_step == step or (rule_step < step and not only_current)
        ]
        return {
            name: take_first_rows(self.assigned_treatments[name], row_count)
            for name in treatment_columns
        }

    def _update_support_limit(self) -> None:
        """Set `support_limit` to the first visit whose adherent subjects span under two clusters.

        Raise `DataError` if the regime shifts too many doses outside the observed range.
        """
        study = self._study
        for step, visit in enumerate(study.layout.visits[: self.supported_step_count]):
            follower_clusters = study.clusters[self.follower_indices[step]]
            if len(follower_clusters) == 0 or (follower_clusters == follower_clusters[0]).all():
                follower_phrase = {0: "Nobody", 1: "Only one person"}.get(
                    len(follower_clusters), "Only one cluster"
                )
                self.support_limit = SupportLimit(
                    step,
                    f"{follower_phrase} follows regime {self.name!r} and is uncensored after "
                    f"{visit.label}, so the data cannot identify its outcome. Choose a regime "
                    "closer to practice, or end the study earlier.",
                )
                return
            if step in self.rules and (dose_variable := self.rules[step].treatment).levels is None:
                observed_doses = study.history.values[dose_variable.name]
                if (
                    extrapolated_proportion := self.compute_extrapolation_proportion(step)
                ) > MAX_EXTRAPOLATED_PROPORTION:
                    raise DataError(
                        f"Regime {self.name!r} moves {extrapolated_proportion:.0%} of "
                        f"{study.layout.describe_column(dose_variable.name)} outside the doses "
                        f"seen, {observed_doses.min():g} to {observed_doses.max():g}. "
                        "Choose a smaller shift."
                    )

    def compute_extrapolation_proportion(self, step: int) -> float:
        """Return the proportion of doses assigned at visit `step` outside the observed range."""
        name = self.rules[step].treatment.name
        observed_doses = self._study.history.values[name]
        shifted_doses = self.assigned_treatments[name]
        return float(
            np.mean((shifted_doses < observed_doses.min()) | (shifted_doses > observed_doses.max()))
        )


def _map_rules_to_steps(regime_name: str, rules: Any, study: Study) -> dict[int, Any]:
    """Return a regime's treatment rule by visit index, for the visits that have a treatment.

    `rules` is one rule for all visits, or a list with an entry per treatment column or per visit of
    `study`. `regime_name` is for the error message.
    """
    visits = study.layout.visits
    treatment_steps = [step for step, visit in enumerate(visits) if visit.treatment]
    if not isinstance(rules, list | tuple | np.ndarray):
        return dict.fromkeys(treatment_steps, rules)
    if len(rules) == len(treatment_steps):
        return dict(zip(treatment_steps, rules, strict=True))
    if len(rules) == study.layout.visit_count:
        treatment_visit_numbers = {visits[step].number for step in treatment_steps}
        # A visit without a treatment column must have no rule, or repeat the previous rule.
        if all(
            rules[visit_number] is None
            or (visit_number > 0 and rules[visit_number] == rules[visit_number - 1])
            for visit_number in range(len(rules))
            if visit_number not in treatment_visit_numbers
        ):
            return {step: rules[visits[step].number] for step in treatment_steps}
    raise ModelError(
        f"Regime {regime_name!r} has {len(rules)} entries, but treatment is decided at "
        f"{len(treatment_steps)} visit(s): "
        f"{format_items(visits[step].treatment for step in treatment_steps)}. "
        "Give one entry for each."
    )


def build_regimes(definitions: Mapping[str, RegimeDefinition], study: Study) -> list[Regime]:
    """Validate the named regime `definitions`, and apply each to `study`."""
    if not isinstance(definitions, Mapping) or not definitions:
        raise ModelError('regimes must name each regime, as in {"always": 1, "never": 0}.')
    return [Regime(name, definition, study) for name, definition in definitions.items()]
