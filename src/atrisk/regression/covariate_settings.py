"""The design matrices of covariate settings, which may give values to only some columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from atrisk.data.covariates import CovariateReader, Covariates
from atrisk.errors import ModelError, format_items
from atrisk.formula.term_structure import list_model_terms, restrict_encoder
from atrisk.prediction.new_data import build_table, read_complete_rows
from atrisk.prediction.settings import validate_model_columns

type Setting = Mapping[str, Any]  # one value for each of some data columns


def validate_settings(reader: CovariateReader, compared: Setting, reference: Setting) -> None:
    """Raise ModelError unless `compared` and `reference` give one value to the same model columns.

    `reader` holds the terms of the model.
    """
    for setting in (compared, reference):
        if not isinstance(setting, Mapping) or not setting:
            raise ModelError(f'Give each setting as in {{"arm": "treated"}}, not {setting!r}.')
        validate_model_columns(setting, reader.columns)
        for name, value in setting.items():
            if np.ndim(value) or pd.isna(value):
                raise ModelError(f"Give {name!r} one value in each setting, not {value!r}.")
    if unpaired_columns := sorted(compared.keys() ^ reference.keys()):
        raise ModelError(f"Give {format_items(unpaired_columns)} a value in both settings.")


def list_modifying_columns(reader: CovariateReader, columns: Collection[str]) -> list[str]:
    """Return the other data columns on whose values the effect of `columns` depends.

    They share a term of `reader`, its offsets or its strata with one of `columns`.
    """
    column_groups = [
        term.data_columns
        for encoder in reader.encoders.values()
        for term in list_model_terms(encoder)
    ]
    for expressions in (reader.offsets, reader.strata):
        column_groups.append([name for expression in expressions for name in expression.columns])
    modifying_columns = (
        name
        for column_group in column_groups
        if not set(columns).isdisjoint(column_group)
        for name in column_group
        if name not in columns
    )
    return list(dict.fromkeys(modifying_columns))


def encode_settings(reader: CovariateReader, settings: Sequence[Setting]) -> Covariates:
    """Return a row of covariates for each of `settings`, which all name the same data columns.

    The matrices have only the terms of `reader` that those columns determine. The offset or the
    strata are None unless the columns determine them too.
    """
    columns = set(settings[0])
    encoders = {
        name: restrict_encoder(encoder, columns) for name, encoder in reader.encoders.items()
    }
    has_offsets = all(columns.issuperset(offset.columns) for offset in reader.offsets)
    has_strata = all(columns.issuperset(stratum.columns) for stratum in reader.strata)
    restricted_reader = replace(
        reader,
        terms={name: encoder.terms for name, encoder in encoders.items()},
        encoders=encoders,
        offsets=reader.offsets if has_offsets else [],
        strata=reader.strata if has_strata else [],
        stratum_encoder=reader.stratum_encoder if has_strata else None,
    )
    setting_rows: list[Mapping[str, Any]] = [dict(setting) for setting in settings]
    setting_table = build_table(restricted_reader, setting_rows)
    complete_rows = read_complete_rows(restricted_reader, setting_table, given=0.0)
    if not complete_rows.is_complete.all():
        raise ModelError(f"A setting has a missing value in {format_items(sorted(columns))}.")
    return complete_rows.covariates


def fill_with_zeros(reader: CovariateReader, covariates: Covariates) -> Covariates:
    """Return `covariates` from `encode_settings`, with 0 in the other columns of `reader`."""
    matrices = {
        name: matrix.reindex(columns=reader.encoders[name].column_names, fill_value=0.0)
        for name, matrix in covariates.matrices.items()
    }
    return covariates._replace(matrices=matrices)


def assign_setting(population: Covariates, setting_row: Covariates) -> Covariates:
    """Return `population` with the values in `setting_row`, one row from `encode_settings`."""
    row_count = population.row_count
    matrices = {}
    for name, matrix in population.matrices.items():
        setting_matrix = setting_row.matrices[name]
        matrix_values = matrix.to_numpy(float, copy=True)
        column_indices = matrix.columns.get_indexer(setting_matrix.columns)
        matrix_values[:, column_indices] = setting_matrix.to_numpy()
        matrices[name] = pd.DataFrame(matrix_values, columns=matrix.columns, copy=False)
    offset = setting_row.offset
    strata = setting_row.stratum_indices
    return population._replace(
        matrices=matrices,
        offset=population.offset if offset is None else offset.repeat(row_count),
        stratum_indices=population.stratum_indices if strata is None else strata.repeat(row_count),
    )
