"""The saved form of a `CovariateReader`: the terms, with their levels, knots and centres."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import pandas as pd
from msgspec import Meta

from atrisk.data.covariates import CovariateReader, StratumEncoder
from atrisk.formula.expression import Expression
from atrisk.formula.terms import TermEncoder, Terms
from atrisk.formula.transform_state import TransformState
from atrisk.serialization.codec import SavedStruct
from atrisk.serialization.fields import Label, validate_lengths


class SavedDesignMatrix(SavedStruct, frozen=True):
    """The terms of one design matrix, with the levels and transforms that encode new rows."""

    name: str
    terms: str
    columns: list[str]
    levels: dict[str, list[Label]]  # by column of the data
    transforms: dict[str, dict[str, Any]]  # by stateful call
    categories: dict[str, list[Label]]  # by call that returns a factor

    @classmethod
    def from_object(cls, name: str, encoder: TermEncoder) -> Self:
        return cls(
            name=name,
            terms=encoder.terms.text,
            columns=encoder.column_names,
            levels=_encode_levels(encoder.levels),
            transforms=encoder.transform_state.transforms,
            categories=_encode_levels(encoder.transform_state.categories),
        )

    def to_object(self) -> TermEncoder:
        return TermEncoder(
            terms=Terms(self.terms, is_main_formula=True),
            levels=_decode_levels(self.levels),
            column_names=self.columns,
            transform_state=TransformState(
                transforms=self.transforms, categories=self.categories, is_fitted=True
            ),
        )


class SavedExpressionState(SavedStruct, frozen=True):
    """The fitted transform parameters and factor levels of an offset or stratum expression."""

    transforms: dict[str, dict[str, Any]]
    levels: dict[str, list[Label]] | None

    @classmethod
    def from_object(cls, expression: Expression) -> Self:
        return cls(
            transforms=expression.transform_state.transforms,
            levels=None if expression.levels is None else _encode_levels(expression.levels),
        )

    def to_object(self, text: str) -> Expression:
        """Return the formula expression `text` with these transform parameters and levels."""
        levels = None if self.levels is None else _decode_levels(self.levels)
        return Expression(text).with_state(TransformState(transforms=self.transforms), levels)


class SavedGroups(SavedStruct, frozen=True):
    """The serialised strata of a fit. Each is a combination of values of the `strata()` terms."""

    levels: Annotated[list[list[Label]], Meta(min_length=1)]  # by expression
    combinations: Annotated[list[tuple[int, ...]], Meta(min_length=1)]  # indices into `levels`
    labels: list[str]

    def __post_init__(self) -> None:
        validate_lengths(len(self.labels), combinations=self.combinations)
        for combination in self.combinations:
            validate_lengths(len(self.levels), combination=combination)

    @classmethod
    def from_object(cls, stratum_encoder: StratumEncoder) -> Self:
        return cls(
            levels=[_encode_labels(levels) for levels in stratum_encoder.levels],
            combinations=stratum_encoder.combinations.tolist(),
            labels=stratum_encoder.labels,
        )

    def to_object(self) -> StratumEncoder:
        return StratumEncoder(
            levels=[pd.Index(levels) for levels in self.levels],
            combinations=pd.MultiIndex.from_tuples(self.combinations),
            labels=self.labels,
        )


class SavedCovariates(SavedStruct, frozen=True):
    """The serialised `CovariateReader`, which encodes terms, offsets and strata for new data."""

    matrices: list[SavedDesignMatrix]
    offsets: list[str]
    strata: list[str]
    groups: SavedGroups | None
    missing_codes: list[Label]
    expressions: dict[str, SavedExpressionState]  # by the text of an offset or a stratum

    @classmethod
    def from_object(cls, reader: CovariateReader) -> Self:
        return cls(
            matrices=[
                SavedDesignMatrix.from_object(name, encoder)
                for name, encoder in reader.encoders.items()
            ],
            offsets=[expression.text for expression in reader.offsets],
            strata=[expression.text for expression in reader.strata],
            groups=None
            if reader.stratum_encoder is None
            else SavedGroups.from_object(reader.stratum_encoder),
            missing_codes=_encode_labels(reader.missing_codes),
            expressions={
                expression.text: SavedExpressionState.from_object(expression)
                for expression in (*reader.offsets, *reader.strata)
            },
        )

    def to_object(self) -> CovariateReader:
        encoders = {matrix.name: matrix.to_object() for matrix in self.matrices}
        return CovariateReader(
            terms={name: encoder.terms for name, encoder in encoders.items()},
            offsets=[self._build_expression(text) for text in self.offsets],
            strata=[self._build_expression(text) for text in self.strata],
            encoders=encoders,
            stratum_encoder=None if self.groups is None else self.groups.to_object(),
            missing_codes=self.missing_codes,
        )

    def _build_expression(self, text: str) -> Expression:
        """Return the offset or stratum expression `text` with its saved transforms and levels.

        A file in format version 1 stores neither, so they are then empty.
        """
        empty_state = SavedExpressionState(transforms={}, levels=None)
        return self.expressions.get(text, empty_state).to_object(text)


def _encode_labels(labels: Sequence[Any] | pd.Index) -> list[Label]:
    """Return the category `labels` of a factor for JSON: numbers unchanged, others as strings."""
    return [
        label if isinstance(label, int | float) else str(label)
        for label in pd.Index(labels).tolist()
    ]


def _encode_levels(levels: Mapping[str, Sequence[Any] | pd.Index]) -> dict[str, list[Label]]:
    return {name: _encode_labels(labels) for name, labels in levels.items()}


def _decode_levels(levels: Mapping[str, list[Label]]) -> dict[str, pd.Index]:
    return {name: pd.Index(labels) for name, labels in levels.items()}
