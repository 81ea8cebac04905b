"""The options of a regression, and the interface through which the runner fits any model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from atrisk.data.covariates import MAIN_MATRIX_NAME
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import parse_choice
from atrisk.formula.parser import Formula
from atrisk.formula.terms import Terms
from atrisk.inference.interpretation import SCALE_TITLES
from atrisk.regression.result import Fit
from atrisk.regression.time_varying import TimeVaryingOption

if TYPE_CHECKING:
    from atrisk.frailties import Frailty


type FrailtyOption = str | Frailty | None  # an alias is evaluated lazily, so JAX is not imported


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The parsed formula and the keyword arguments of `atrisk.fit`, which documents them."""

    formula: Formula
    dist: str | type = "weibull"
    scale: str | None = None
    entry: str | None = None
    right_truncation: str | None = None
    weights: str | None = None
    weight_type: str | None = None
    ancillary: str | Mapping[str, str] | None = None
    cure: bool | str = False
    knots: int | Sequence[float] | None = None
    fixed: Mapping[str, float] | None = None
    background_hazard: str | None = None
    time_varying: TimeVaryingOption | None = None
    ties: str | None = None
    firth: bool = False
    penalty: float | str | None = None
    l1_ratio: float = 1.0
    standardise: bool = True
    unpenalised: str | Sequence[str] | None = None
    cv_folds: int | None = None
    cv_seed: int | None = None
    frailty: FrailtyOption = None
    points: int | Sequence[float] | None = None
    approximation: str | None = None
    effects_on: str | None = None
    time_at_risk: bool = False
    copula: str | None = None
    dependence: str | Mapping[str, str] | None = None
    cluster: str | None = None
    robust: bool | None = None
    censoring: str | None = None
    censoring_copula: str | None = None
    censoring_dist: str | type | None = None
    tau: float | None = None
    administrative: str | float | None = None
    # The options that only `atrisk.competing` takes.
    cause: str | None = None
    model: str | None = None  # None for cause-specific hazards
    landmark: float | None = None
    censoring_groups: str | None = None
    variance: str | None = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            object.__setattr__(self, "scale", parse_choice("scale", self.scale, *SCALE_TITLES))


class ModelSpec(ABC):
    """The validated options of one kind of regression model, with the method that fits it.

    `atrisk.registry.MODEL_KINDS` lists the subclasses.
    """

    allows_events_at_zero: ClassVar[bool] = False
    # Whether the dataset of one cause keeps the event types of all the competing causes.
    retains_competing_events: ClassVar[bool] = False

    def __init__(self, options: FitOptions) -> None:
        self.options = options

    def get_terms(self) -> dict[str, Terms]:
        """Return the terms of each design matrix that the model needs, by the matrix's name."""
        return {MAIN_MATRIX_NAME: self.options.formula.terms}

    def validate_dataset(self, dataset: SurvivalDataset) -> None:  # noqa: B027
        """Raise if rows of `dataset` are invalid for this model. It runs on every partition."""

    @abstractmethod
    def fit(self, dataset: SurvivalDataset, robust: bool) -> Fit:
        """Fit the model to `dataset`, with sandwich standard errors if `robust`."""
