"""The saved form of a parametric model: its family, linear predictors and coefficients."""

from typing import Self

import numpy as np

from atrisk.errors import ModelError
from atrisk.models.parametric.custom_families import CustomFamily
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.family_lookup import FAMILIES, get_family
from atrisk.models.parametric.linear_predictors import LinearPredictorSpec
from atrisk.models.parametric.predictor import ParametricPredictor
from atrisk.serialization.codec import (
    CustomMargins,
    SavedObject,
    SavedPredictor,
    SavedStruct,
    Tagged,
)
from atrisk.serialization.estimates import LINKS, LinkName
from atrisk.serialization.fields import (
    FloatMatrix,
    FloatVector,
    find_builtin_name,
    validate_lengths,
    validate_name,
)


class SavedFamily(SavedStruct, frozen=True):
    """The serialised form of a distribution family, such as Weibull, in a saved model file.

    A user-defined family is stored as its name and parameter names, without its code.
    """

    name: str
    custom_parameters: list[str] | None  # None for a built-in family
    scale: str
    cure: bool
    knots: FloatVector
    typical_time: float

    def __post_init__(self) -> None:
        if self.custom_parameters is None:
            validate_name(self.name, FAMILIES)

    @classmethod
    def from_object(cls, family: RegressionFamily) -> Self:
        is_custom = isinstance(family, CustomFamily)
        return cls(
            name=family.title if is_custom else find_builtin_name("family", type(family), FAMILIES),
            custom_parameters=list(family.links) if is_custom else None,
            scale=family.scale,
            cure=family.cure,
            knots=np.array(family.knots, float),
            typical_time=float(family.typical_time),
        )

    def to_object(self, custom_margins: CustomMargins) -> RegressionFamily:
        family_class = self._find_family_class(custom_margins)
        return family_class(
            scale=self.scale,
            cure=self.cure,
            knots=tuple(self.knots),
            typical_time=self.typical_time,
        )

    def _find_family_class(self, custom_margins: CustomMargins) -> type[RegressionFamily]:
        """Return the built-in family class, or that of the matching class in `custom_margins`."""
        if self.custom_parameters is None:
            return FAMILIES[self.name]
        for margin_class in custom_margins:
            family = get_family(margin_class, None, False)
            if family.title == self.name and list(family.links) == self.custom_parameters:
                return type(family)
        raise ModelError(
            f"The model has the custom distribution {self.name!r}, with parameters "
            f"{self.custom_parameters}. Pass that class, as in load(path, dist=TheClass)."
        )


class SavedLinearPredictor(SavedStruct, frozen=True):
    """The saved linear predictor of one parameter of a distribution."""

    name: str
    link: LinkName
    matrix: str | None  # the name of its design matrix
    strata: list[str]  # those after the first, if it differs between strata

    @classmethod
    def from_object(cls, spec: LinearPredictorSpec) -> Self:
        return cls(
            name=spec.name,
            link=find_builtin_name("link", spec.link, LINKS),
            matrix=spec.matrix_name,
            strata=list(spec.strata),
        )

    def to_object(self) -> LinearPredictorSpec:
        return LinearPredictorSpec(
            name=self.name, link=LINKS[self.link], matrix_name=self.matrix, strata=self.strata
        )


class SavedParametricPredictor(SavedPredictor, frozen=True):
    """The serialised form of a fitted parametric model, with any copula or random effect."""

    family: SavedFamily
    linear_predictors: list[SavedLinearPredictor]
    coefficients: FloatVector
    covariance_factor: FloatMatrix
    cluster_model: Tagged[SavedObject] | None
    cluster_columns: list[str]
    has_background_hazard: bool = False
    time_varying_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        validate_lengths(len(self.coefficients), covariance_factor=self.covariance_factor)

    @classmethod
    def from_object(cls, predictor: ParametricPredictor) -> Self:
        cluster_model = predictor.cluster_sampler
        return cls(
            family=SavedFamily.from_object(predictor.family),
            linear_predictors=[
                SavedLinearPredictor.from_object(spec) for spec in predictor.predictor_specs
            ],
            coefficients=np.asarray(predictor.coefficients),
            covariance_factor=np.asarray(predictor.covariance_factor),
            cluster_model=None if cluster_model is None else Tagged.from_object(cluster_model),
            cluster_columns=list(predictor.cluster_columns),
            has_background_hazard=predictor.has_background_hazard,
            time_varying_columns=tuple(predictor.time_varying_names),
        )

    def to_object(self, custom_margins: CustomMargins) -> ParametricPredictor:
        cluster_model = None
        if self.cluster_model is not None:
            cluster_model = self.cluster_model.saved.to_object(custom_margins)
        return ParametricPredictor(
            family=self.family.to_object(custom_margins),
            predictor_specs=[saved.to_object() for saved in self.linear_predictors],
            coefficients=self.coefficients,
            covariance_factor=self.covariance_factor,
            cluster_sampler=cluster_model,
            cluster_columns=self.cluster_columns,
            has_background_hazard=self.has_background_hazard,
            time_varying_names=self.time_varying_columns,
        )
