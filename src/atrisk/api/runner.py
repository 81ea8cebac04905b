"""The one path from options and data to a fitted regression, for every kind of model."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from atrisk.api.capabilities import (
    list_dataset_features,
    list_option_features,
    remove_incompatible_features,
    select_model_kind,
    validate_features,
)
from atrisk.core.types import DataLike
from atrisk.data.covariates import MAIN_MATRIX_NAME, CovariateReader
from atrisk.data.event_types import parse_end_reason
from atrisk.data.reading import read_dataset
from atrisk.data.response import SamplingColumns
from atrisk.data.row_selection import select_dataset_rows
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.data.variance_options import VarianceOptions, parse_cluster_levels
from atrisk.distributed.partitions import is_partitioned
from atrisk.distributed.pilot import read_pilot_sample
from atrisk.errors import DataError
from atrisk.numerics.blas import limit_blas_threads
from atrisk.prediction.predictor import Predictor
from atrisk.progress import show_progress
from atrisk.registry import DependenceKind, Feature, ModelKind
from atrisk.regression.result import Fit
from atrisk.regression.spec import FitOptions, ModelSpec
from atrisk.regression.validation.resampling import Refitter


class PreparedModel(NamedTuple):
    """A model specification with its validated dataset, ready to fit."""

    spec: ModelSpec
    dataset: SurvivalDataset
    robust: bool

    @show_progress("Fitting")
    def fit(self) -> Fit:
        """Fit `spec` to `dataset`, with a BLAS thread limit based on the size of the data."""
        matrices = self.dataset.covariates.matrices.values()
        with limit_blas_threads(len(self.dataset), sum(matrix.shape[1] for matrix in matrices)):
            fit = self.spec.fit(self.dataset, self.robust)
        return replace(
            fit, _refit_model=self.refit_rows, _refitter=Refitter(self.dataset, self.fit_predictor)
        )

    def fit_predictor(self, dataset: SurvivalDataset) -> Predictor:
        """Return the predictor of `spec` fitted to `dataset`, a resample of the rows."""
        return self._replace(dataset=dataset).fit().predictor

    def refit_rows(self, row_mask: np.ndarray, main_matrix: pd.DataFrame) -> Fit:
        """Fit the rows of `dataset` in `row_mask`, with the design matrix `main_matrix`."""
        dataset = select_dataset_rows(self.dataset, row_mask)
        matrices = dataset.covariates.matrices | {MAIN_MATRIX_NAME: main_matrix}
        covariates = dataset.covariates._replace(matrices=matrices)
        return self._replace(dataset=replace(dataset, covariates=covariates)).fit()


def prepare_model(
    options: FitOptions, data: DataLike, requires_events: bool = True
) -> PreparedModel:
    """Select the model that `options` describe, read `data`, and check that they combine.

    Data with no event raises DataError if `requires_events`.
    """
    model_kind, dependence_kind = select_model_kind(options)
    has_cluster_model = dependence_kind in (DependenceKind.COPULA, DependenceKind.RANDOM_EFFECT)
    cluster_levels = parse_cluster_levels(options.cluster, options.formula, has_cluster_model)
    option_features = list_option_features(options)
    model_kind = remove_incompatible_features(model_kind, option_features)
    validate_features(model_kind, option_features)
    variance_options = VarianceOptions.from_options(
        options.robust,
        options.weight_type,
        options.weights,
        bool(cluster_levels) and not has_cluster_model,
    )
    spec: ModelSpec = pkgutil.resolve_name(model_kind.spec_path)(options)
    dataset = _read_dataset(model_kind, spec, data, cluster_levels)
    if requires_events and not dataset.data_summary.event_weight:
        raise DataError(
            f"None of the {len(dataset)} rows has an event, so there is nothing to fit. Check "
            "how events are coded. To bound life after a test with no failures, use reliability()."
        )
    dataset, robust = variance_options.resolve(dataset)
    dataset_features = list_dataset_features(dataset, robust)
    if Feature.INTERVAL_CENSORING in model_kind.variants.keys() & dataset_features:
        model_kind = model_kind.variants[Feature.INTERVAL_CENSORING]
        validate_features(model_kind, option_features)
        spec = pkgutil.resolve_name(model_kind.spec_path)(options)
    validate_features(model_kind, dataset_features)
    return PreparedModel(spec, dataset, robust)


def _read_dataset(
    model_kind: ModelKind, spec: ModelSpec, data: DataLike, cluster_levels: Sequence[str]
) -> SurvivalDataset:
    """Read the rows that `spec` needs from `data`, or only a pilot sample if it is partitioned.

    `cluster_levels` names the cluster columns, outermost first.
    """
    options = spec.options
    formula = options.formula
    sampling_columns = SamplingColumns(
        options.entry, options.right_truncation, options.weights, options.background_hazard
    )
    reader = CovariateReader(spec.get_terms(), formula.offsets, formula.strata)
    if is_partitioned(data, Feature.PARTITIONS in model_kind.features):
        validate_features(model_kind, [Feature.PARTITIONS])
        return read_pilot_sample(
            formula, data, sampling_columns, reader, cluster_levels, spec.validate_dataset
        )
    end_reason = parse_end_reason(
        options.administrative if options.cause is None else options.cause
    )
    requires_positive_times = not spec.allows_events_at_zero
    dataset = read_dataset(
        formula,
        data,
        sampling_columns,
        reader,
        cluster_levels,
        requires_positive_times,
        end_reason,
        options.landmark,
    )
    spec.validate_dataset(dataset)
    return dataset
