"""The saved forms of copulas, frailties and Gaussian random effects, and of their summaries."""

import inspect
from annotationlib import Format
from typing import Self

import numpy as np

from atrisk.core.lazy import LazyValue
from atrisk.frailties import Frailty
from atrisk.models.clustered.copula_parameterization import COPULAS, CopulaParameterization
from atrisk.models.clustered.frailty import SharedFrailty
from atrisk.models.clustered.frailty_parameterization import (
    FRAILTY_DISTRIBUTIONS,
    FrailtyParameterization,
)
from atrisk.models.clustered.gaussian.effects import GaussianEffects
from atrisk.models.clustered.nested_copula import CopulaSampler
from atrisk.models.clustered.summary import CopulaSummary, RandomEffectSummary
from atrisk.serialization.codec import CustomMargins, SavedObject
from atrisk.serialization.estimates import SavedDependenceSummary
from atrisk.serialization.fields import find_builtin_name, validate_name


class SavedFrailtyDistribution(SavedObject, frozen=True):
    """A built-in frailty distribution with the values of its parameters."""

    name: str
    parameters: dict[str, float | list[float]]

    def __post_init__(self) -> None:
        validate_name(self.name, FRAILTY_DISTRIBUTIONS)
        frailty_class = FRAILTY_DISTRIBUTIONS[self.name]
        # Raises TypeError for a missing or unknown parameter, which msgspec also reports.
        inspect.signature(frailty_class, annotation_format=Format.STRING).bind(**self.parameters)

    @classmethod
    def from_object(cls, frailty: Frailty) -> Self:
        return cls(
            name=_find_frailty_name(type(frailty)),
            parameters={
                name: np.asarray(value, float).tolist() for name, value in vars(frailty).items()
            },
        )

    def to_object(self, custom_margins: CustomMargins) -> Frailty:
        return FRAILTY_DISTRIBUTIONS[self.name](**self.parameters)


class SavedSharedFrailty(SavedObject, frozen=True):
    """The shared frailty of a parametric model. The model's coefficients hold its estimates."""

    distribution: str
    point_count: int  # of a discrete distribution
    fixed_parameters: tuple[float | tuple[float, ...], ...]  # those that are not estimated

    def __post_init__(self) -> None:
        validate_name(self.distribution, FRAILTY_DISTRIBUTIONS)

    @classmethod
    def from_object(cls, model: SharedFrailty) -> Self:
        return cls(
            distribution=_find_frailty_name(model.parameterization.family),
            point_count=model.parameterization.support_point_count,
            fixed_parameters=model.parameterization.fixed_parameters,
        )

    def to_object(self, custom_margins: CustomMargins) -> SharedFrailty:
        parameterization = FrailtyParameterization(
            family=FRAILTY_DISTRIBUTIONS[self.distribution],
            support_point_count=self.point_count,
            fixed_parameters=self.fixed_parameters,
        )
        return SharedFrailty(parameterization=parameterization)


class SavedCopula(SavedObject, frozen=True):
    """A copula's family and parameterisation. The model that contains it holds its estimates."""

    family: str
    component_count: int  # of a mixture
    log_scale: tuple[bool, ...]  # whether each parameter is estimated as its logarithm
    has_terms: bool  # whether the dependence varies with covariates

    def __post_init__(self) -> None:
        validate_name(self.family, COPULAS)

    @classmethod
    def from_object(cls, sampler: CopulaSampler) -> Self:
        return cls(
            family=find_builtin_name("copula", sampler.parameterization.family, COPULAS),
            component_count=sampler.parameterization.component_count,
            log_scale=sampler.uses_log_link,
            has_terms=sampler.has_terms,
        )

    def to_object(self, custom_margins: CustomMargins) -> CopulaSampler:
        return CopulaSampler(
            parameterization=CopulaParameterization(
                family=COPULAS[self.family], component_count=self.component_count
            ),
            uses_log_link=self.log_scale,
            has_terms=self.has_terms,
        )


class SavedGaussianEffects(SavedObject, frozen=True):
    """The Gaussian random effects of a parametric model."""

    predictor_index: int | None  # of the linear predictor that they shift; None for the log hazard

    @classmethod
    def from_object(cls, effects: GaussianEffects) -> Self:
        return cls(predictor_index=effects.shifted_predictor_index)

    def to_object(self, custom_margins: CustomMargins) -> GaussianEffects:
        return GaussianEffects(shifted_predictor_index=self.predictor_index)


class SavedCopulaSummary(SavedDependenceSummary, frozen=True):
    """The dependence estimates of a copula."""

    @classmethod
    def from_object(cls, summary: CopulaSummary) -> Self:
        return cls._from_summary(summary)

    def to_object(self, custom_margins: CustomMargins) -> CopulaSummary:
        return CopulaSummary(
            title=self.title,
            estimates=self._build_estimates_table(),
            independence_test=self.test.to_object(),
            is_null_on_boundary=self.null_on_boundary,
        )


class SavedRandomEffectSummary(SavedDependenceSummary, frozen=True):
    """The dependence estimates of a shared frailty or of Gaussian random effects."""

    theta_definition: str
    frailty: SavedFrailtyDistribution | None

    @classmethod
    def from_object(cls, summary: RandomEffectSummary) -> Self:
        frailty = summary.frailty
        return cls._from_summary(
            summary,
            theta_definition=summary.theta_definition,
            frailty=None if frailty is None else SavedFrailtyDistribution.from_object(frailty),
        )

    def to_object(self, custom_margins: CustomMargins) -> RandomEffectSummary:
        return RandomEffectSummary(
            title=self.title,
            estimates=self._build_estimates_table(),
            independence_test=self.test.to_object(),
            is_null_on_boundary=self.null_on_boundary,
            theta_definition=self.theta_definition,
            get_frailty=None
            if self.frailty is None
            else LazyValue.from_value(self.frailty.to_object(custom_margins)),
        )


def _find_frailty_name(frailty_class: type[Frailty]) -> str:
    return find_builtin_name("frailty distribution", frailty_class, FRAILTY_DISTRIBUTIONS)
