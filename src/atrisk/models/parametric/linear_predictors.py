"""The linear predictor of each parameter of a family: its covariates, strata and labels."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.core.links import IDENTITY_LINK, Link
from atrisk.data.covariates import MAIN_MATRIX_NAME, Covariates
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.errors import DataError, ModelError, format_suggestion
from atrisk.formula.terms import Terms
from atrisk.inference.design_matrix import WhitenedDesignMatrix
from atrisk.inference.parameters import ParameterRole
from atrisk.models.parametric.families import RegressionFamily
from atrisk.models.parametric.time_varying import (
    get_time_function_label,
    get_time_varying_matrix_name,
)

MAX_STRATA = 100
LOCATION_PREDICTOR_NAME = "linear"  # the name of the predictor that the main formula defines
_ANCILLARY_PREFIX = "ancillary"


class LinearPredictorSpec(NamedTuple):
    """The linear predictor of one parameter: its link function, design matrix and strata."""

    name: str
    link: Link
    matrix_name: str | None  # the name of its design matrix, or None if it has no terms
    strata: Sequence[str]  # the strata after the first, if the parameter differs between strata

    @staticmethod
    def build_intercept_only(name: str) -> LinearPredictorSpec:
        """Return the predictor of a parameter `name` that has only an intercept."""
        return LinearPredictorSpec(name, IDENTITY_LINK, None, ())

    def build_columns(self, covariates: Covariates) -> pd.DataFrame:
        """Return this linear predictor's design matrix for `covariates`, without the intercept.

        Its columns are the formula's terms, and then any stratum indicators.
        """
        frames = [] if self.matrix_name is None else [covariates.matrices[self.matrix_name]]
        if self.strata:
            stratum_indicators = covariates.get_stratum_indices()[:, None] == 1 + np.arange(
                len(self.strata)
            )
            indicator_names = [f"strata[{stratum}]" for stratum in self.strata]
            frames.append(pd.DataFrame(1.0 * stratum_indicators, columns=indicator_names))
        if not frames:
            return pd.DataFrame(np.empty((covariates.row_count, 0)))
        if len(frames) == 1:
            return frames[0]
        return pd.concat([frame.reset_index(drop=True) for frame in frames], axis=1)

    def build_design(self, dataset: SurvivalDataset) -> WhitenedDesignMatrix:
        """Return the design matrix for `dataset`, whitened over the rows of every partition."""
        moments = dataset.get_pooled_moments(self.matrix_name, len(self.strata))
        return WhitenedDesignMatrix.from_covariates(self.build_columns(dataset.covariates), moments)

    def list_labels(
        self, column_names: pd.Index, intercept_name: str
    ) -> list[tuple[str, ParameterRole, Link]]:
        """Return (name, role, link function) for the intercept and for each of `column_names`.

        The intercept is called `intercept_name` in the main formula's linear predictor, and
        otherwise after its distribution parameter.
        """
        is_location = self.name == LOCATION_PREDICTOR_NAME
        prefix = "" if is_location else f"{self.name}:"
        term_role = ParameterRole.EFFECT if is_location else ParameterRole.ANCILLARY
        term_count = len(column_names) - len(self.strata)
        term_names = [prefix + name for name in column_names[:term_count]]
        if function_label := get_time_function_label(self.name, self.matrix_name):
            term_role = ParameterRole.EFFECT
            term_names = [f"{name}:{function_label}" for name in column_names[:term_count]]
        return [
            (intercept_name if is_location else self.name, ParameterRole.BASELINE, self.link),
            *((name, term_role, IDENTITY_LINK) for name in term_names),
            *(
                (prefix + name, ParameterRole.BASELINE, IDENTITY_LINK)
                for name in column_names[term_count:]
            ),
        ]


def parse_ancillary_terms(
    ancillary: str | Mapping[str, str] | None, cure: bool | str | None
) -> dict[str, Terms]:
    """Parse the formulas of the fit options `ancillary` and `cure`, by design matrix name.

    An ancillary formula's key is "ancillary:NAME" if it applies to the distribution parameter NAME,
    and "ancillary" if it applies to all of them.
    """
    formulas: dict[str, str | None]
    if isinstance(ancillary, Mapping):
        formulas = {f"{_ANCILLARY_PREFIX}:{name}": text for name, text in ancillary.items()}
    else:
        formulas = {_ANCILLARY_PREFIX: ancillary}
    if not isinstance(cure, bool | np.bool_ | None):
        formulas[f"{_ANCILLARY_PREFIX}:cure"] = cure
    return {name: Terms(text) for name, text in formulas.items() if text is not None}


def build_predictor_specs(
    family: RegressionFamily, matrix_names: Collection[str], strata: list[str]
) -> list[LinearPredictorSpec]:
    """Return the specification of a linear predictor for each parameter of `family`.

    The location parameter comes first. `matrix_names` names the dataset's design matrices, which
    determine the parameters that have covariates. `strata` lists its stratum labels.
    """
    # By parameter name. The key None holds the matrix that applies to all ancillary parameters.
    matrix_name_by_parameter: dict[str | None, str] = {}
    for matrix_name in matrix_names:
        prefix, _, parameter_name = matrix_name.partition(":")
        if prefix == _ANCILLARY_PREFIX:
            matrix_name_by_parameter[parameter_name or None] = matrix_name
    _validate_ancillary_options(family, matrix_name_by_parameter, len(strata))

    # As in R's survreg, strata on the "aft" scale have separate shapes and a common intercept.
    location_strata = strata[1:] if family.scale != "aft" else []
    specs = [
        LinearPredictorSpec(
            LOCATION_PREDICTOR_NAME, IDENTITY_LINK, MAIN_MATRIX_NAME, location_strata
        )
    ]
    for index, (name, link) in enumerate(family.parameters.items()):
        if name in family.links:
            ancillary_matrix_name = matrix_name_by_parameter.get(
                name, matrix_name_by_parameter.get(None)
            ) or get_time_varying_matrix_name(index, matrix_names)
            specs.append(LinearPredictorSpec(name, link, ancillary_matrix_name, strata[1:]))
        else:  # the cure fraction
            specs.append(LinearPredictorSpec(name, link, matrix_name_by_parameter.get(name), []))
    return specs


def _validate_ancillary_options(
    family: RegressionFamily, parameter_names: Collection[str | None], stratum_count: int
) -> None:
    """Raise unless `family` allows covariates on `parameter_names`, and `stratum_count` strata.

    None in `parameter_names` stands for every ancillary (non-location) parameter.
    """
    if stratum_count > MAX_STRATA:
        raise DataError(
            f"There are {stratum_count:,} strata, and a parametric fit supports {MAX_STRATA}. Use "
            'dist="cox", which has no limit.'
        )
    requires_ancillary_parameter = None in parameter_names or (
        stratum_count > 1 and family.scale == "aft"
    )
    if requires_ancillary_parameter and not family.links:
        raise ModelError(
            f"The {family.title.lower()} family has no shape for ancillary= or strata() to change. "
            "Add the column to the formula as a term."
        )
    for name in parameter_names:
        if name is not None and name not in family.parameters:
            raise ModelError(
                f"There is no parameter {name!r}. {format_suggestion(name, family.parameters)}"
            )
