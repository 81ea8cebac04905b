"""Removal from fits of everything that could reveal a subject's data in a saved model."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from atrisk.data.covariates import CovariateReader
from atrisk.regression.result import Fit

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def anonymise_fits(fits: Sequence[Fit]) -> list[Fit]:
    """Return copies of `fits` without data that could identify a subject.

    `fits` is one fit, or one for each competing cause. A warning names anything that is removed.
    """
    predictors, is_stratum_kept, notes = fits[0].predictor.anonymise(
        [fit.predictor for fit in fits]
    )
    for note in notes:
        warnings.warn(
            f"{note}. To keep them, save with exact=True.", skip_file_prefixes=(_PACKAGE_DIRECTORY,)
        )
    anonymised_fits = []
    for fit, predictor in zip(fits, predictors, strict=True):
        reader = fit._reader
        if is_stratum_kept is not None:
            reader = _select_strata(reader, is_stratum_kept)
        anonymised_fit = replace(
            fit, predictor=predictor, _reader=reader, notes=[*fit.notes, *notes]
        )
        vars(anonymised_fit)["call"] = fit.call  # not a dataclass field, so `replace` omits it
        anonymised_fits.append(anonymised_fit)
    return anonymised_fits


def _select_strata(reader: CovariateReader, is_kept: np.ndarray) -> CovariateReader:
    """Return a copy of the covariate `reader` with only the strata that `is_kept` marks.

    Factor levels that occur only in the other strata are removed too.
    """
    if reader.stratum_encoder is None or is_kept.all():
        return reader
    if not is_kept.any():
        return replace(reader, strata=[], stratum_encoder=None)
    stratum_encoder = reader.stratum_encoder
    kept_levels: list[pd.Index] = []
    kept_level_codes = []
    for index, levels in enumerate(stratum_encoder.levels):
        old_level_codes = stratum_encoder.combinations.get_level_values(index)[is_kept]
        used_level_codes, new_level_codes = np.unique(old_level_codes, return_inverse=True)
        kept_levels.append(levels[used_level_codes])
        kept_level_codes.append(new_level_codes)
    kept_encoder = replace(
        stratum_encoder,
        levels=kept_levels,
        combinations=pd.MultiIndex.from_arrays(kept_level_codes),
        labels=[stratum_encoder.labels[index] for index in np.flatnonzero(is_kept)],
    )
    return replace(reader, stratum_encoder=kept_encoder)
