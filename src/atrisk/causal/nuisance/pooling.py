"""Regressions whose coefficients are shared by several visits, and their terms.

A term's regressors have the shape (regressors, subjects).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from atrisk.causal.data.history import History
from atrisk.causal.data.likelihood_factors import Factor
from atrisk.causal.data.series import VariableSeries
from atrisk.causal.nuisance.terms import FormulaTerms
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.glm import GLM


class VisitBlock(NamedTuple):
    """One visit's rows in a regression pooled over visits: its likelihood factor and subjects."""

    factor: Factor
    subject_indices: Array


@dataclass(frozen=True)
class SeriesTerm:
    """A regression term derived from the time-varying variable `series`.

    A `kind` of "value" is the measurement `lag` visits before the latest. A "trend" is the latest
    value times the step. A "sum" or "mean" is over all values so far. The term is 0 before the
    first measurement.
    """

    series: VariableSeries
    kind: Literal["value", "trend", "sum", "mean"] = "value"
    lag: int = 0

    def get_column_index(self, factor: Factor) -> int:
        """Return the index in `series.column_names` that the term reads at the visit of `factor`.

        For a sum or mean it is the last such index. It is negative if there is no such column.
        """
        return self.series.count_preceding_columns(factor) - 1 - self.lag

    def build_regressors(self, history: History, block: VisitBlock) -> Array:
        """Return the term's regressors in `history`, for the visit and subjects of `block`."""
        index = self.get_column_index(block.factor)
        rows = block.subject_indices
        if index < 0:
            return np.zeros((self.series.regressor_count, len(rows)))
        if self.kind in ("sum", "mean"):
            running_sum = self.series.get_running_sum(history, index + 1).take(rows, axis=1)
            return running_sum / (
                index + 1 if self.kind == "mean" else len(self.series.column_names)
            )
        regressors = self.series.get_regressors(history, index).take(rows, axis=1)
        return regressors * (block.factor.step / 10) if self.kind == "trend" else regressors


@dataclass(frozen=True, eq=False)
class TimeTerm:
    """A term that depends on time alone. `values_by_step` has the shape (regressors, steps)."""

    values_by_step: Array

    def build_regressors(self, history: History, block: VisitBlock) -> Array:
        """Return the term's regressors for the visit and subjects of `block`."""
        regressors = self.values_by_step[:, block.factor.step, None]
        return regressors.repeat(len(block.subject_indices), axis=1)


@dataclass(frozen=True, eq=False)
class PooledFormulaTerm:
    """A formula with one encoding at all visits. `terms_by_factor` is keyed by factor name."""

    terms_by_factor: Mapping[str, FormulaTerms]

    def build_regressors(self, history: History, block: VisitBlock) -> Array:
        """Return the regressors, without the intercept, for the visit and subjects of `block`."""
        rows = block.subject_indices
        design = self.terms_by_factor[block.factor.name].build_design(history, rows[-1] + 1, {})
        return design.base[rows, 1:].T


type PooledTerm = SeriesTerm | TimeTerm | PooledFormulaTerm


def stack_regressors(term: PooledTerm, history: History, blocks: Sequence[VisitBlock]) -> Array:
    """Return the regressors of `term` in `history`, concatenated over the visits in `blocks`.

    The result has the shape (regressors, subjects of all visits).
    """
    return np.concatenate([term.build_regressors(history, block) for block in blocks], axis=1)


@dataclass(eq=False)
class PooledModel:
    """One regression pooled over visits, whose rows are the subjects of each of `blocks` in turn.

    `fit` uses the study's sampling weights.
    """

    blocks: Sequence[VisitBlock]
    terms: Sequence[PooledTerm]
    subject_indices: Array  # of each stacked row
    fit: GLM

    def get_block_slices(self) -> list[slice]:
        """Return the slice of the design matrix's rows that belongs to each visit."""
        stop_rows = np.cumsum([len(block.subject_indices) for block in self.blocks]).tolist()
        return [slice(start, stop) for start, stop in pairwise([0, *stop_rows])]


class Stratum(NamedTuple):
    """One visit's model for one `level` of the previous treatment, or for all if it is None.

    If `model` is None, the mean is `constant_mean`. `subject_indices` and `stacked_rows` locate the
    stratum's observed subjects in the study and in `model`.
    """

    level: int | None
    subject_indices: Array
    model: PooledModel | None = None
    stacked_rows: slice = slice(0)
    constant_mean: Array | float = 0.0


@dataclass(eq=False)
class PooledFactor:
    """The selected models of one column at one visit, with an entry in `strata` for each.

    The strata are the levels of the column `stratified_by`. If that is None, there is one stratum.
    """

    stratified_by: str | None
    strata: list[Stratum] = field(default_factory=list)

    def list_series_terms(self) -> list[SeriesTerm]:
        """Return the distinct covariate and treatment terms in the models of all strata."""
        terms = (term for stratum in self.strata if stratum.model for term in stratum.model.terms)
        return list(dict.fromkeys(term for term in terms if isinstance(term, SeriesTerm)))
