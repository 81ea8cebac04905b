"""The wording that summaries, plots, checks and reports use for the coefficients of a fit."""

from typing import NamedTuple

from atrisk.inference.parameters import ParameterRole, Parameters
from atrisk.prediction.predictor import Predictor

SCALE_TITLES = {
    "aft": "accelerated failure time",
    "ph": "proportional hazards",
    "po": "proportional odds",
}
_RATIO_NAMES = {"aft": "time ratio", "ph": "hazard ratio", "po": "odds ratio"}
_UNNAMED_RATIO = "exp(coef)"
_CONSTANT_EFFECT_ASSUMPTIONS = SCALE_TITLES | {"aft": "constant time ratios"}


class Interpretation(NamedTuple):
    """The phrases that describe the coefficients of a fit.

    Attributes:
        title: The form of the model, as in "proportional hazards".
        ratio_name: The name of an exponentiated coefficient, as in "hazard ratio".
        assumption: What the model assumes about the change in effects over time.
        is_constant: Whether the ratio is constant over time, among the rows that it compares.
        explanation: Sentences that qualify the ratio, if it needs any.
    """

    title: str
    ratio_name: str
    assumption: str
    is_constant: bool
    explanation: str | None = None

    @property
    def coefficient_name(self) -> str:
        """The name of a coefficient, as in "log hazard ratio"."""
        return f"log {self.ratio_name}" if self.is_constant else "coef"

    @property
    def ratio_label(self) -> str:
        """The name of an exponentiated coefficient, capitalised for an axis label."""
        return self.ratio_name.capitalize() if self.has_named_ratio else self.ratio_name

    @property
    def has_named_ratio(self) -> bool:
        """Whether `ratio_name` names a ratio, which holds for the terms with constant effects."""
        return self.ratio_name != _UNNAMED_RATIO


def interpret_effects(predictor: Predictor, parameters: Parameters) -> Interpretation:
    """Return the phrases, such as "hazard ratio", that describe the coefficients of a fit.

    `predictor` is the fitted model, and `parameters` holds its estimates.
    """
    ratio_name = "odds ratio" if predictor.has_discrete_times else _RATIO_NAMES[predictor.scale]
    assumption = _CONSTANT_EFFECT_ASSUMPTIONS[predictor.scale]
    if predictor.is_net_survival:
        ratio_name = f"{'net' if predictor.scale == 'aft' else 'excess'} {ratio_name}"
    ancillary_names = list(parameters.get_names(ParameterRole.ANCILLARY))
    if time_variation_reason := predictor.explain_varying_effects(ancillary_names):
        explanation = (
            "Each coef acts on the location parameter alone, so compare predictions at chosen "
            "times."
        )
        if predictor.time_varying_columns:
            explanation = "For ratios at chosen times, use table() or contrast()."
        is_mixture = predictor.has_cure_fraction or (
            predictor.has_random_effect and predictor.scale == "po"
        )
        if is_mixture or not predictor.time_varying_columns:
            ratio_name = _UNNAMED_RATIO
        elif predictor.has_random_effect:
            ratio_name = f"conditional {ratio_name}"
        return Interpretation(
            "time-varying effects",
            ratio_name,
            "the fitted time-varying effects",
            is_constant=False,
            explanation=f"Effects change with time, since {time_variation_reason}. {explanation}",
        )
    if predictor.models_subdistribution:
        title = "proportional subdistribution hazards"
        return Interpretation(title, "subdistribution hazard ratio", title, is_constant=True)
    if predictor.has_cure_fraction:
        subgroup_phrase = (
            "among the uncured of one cluster"
            if predictor.has_random_effect
            else "among the uncured"
        )
        return Interpretation(
            f"{ratio_name}s {subgroup_phrase}",
            f"latency {ratio_name}",
            f"the fitted effects {subgroup_phrase}",
            is_constant=True,
            explanation=f"Each {ratio_name} applies {subgroup_phrase}. In the whole population, "
            "effects change with time.",
        )
    if predictor.has_random_effect:
        return Interpretation(
            f"conditional {SCALE_TITLES[predictor.scale]}",
            f"conditional {ratio_name}",
            f"{assumption} given the random effect",
            is_constant=True,
        )
    return Interpretation(SCALE_TITLES[predictor.scale], ratio_name, assumption, is_constant=True)
