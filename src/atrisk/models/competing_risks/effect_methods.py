"""The methods of a competing risks regression that test, compare and tabulate its effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.prediction import concat_keyed_tables
from atrisk.errors import parse_choice
from atrisk.models.competing_risks.prediction_methods import IncidenceMethods
from atrisk.models.competing_risks.tables import join_cause_tables
from atrisk.regression.covariate_settings import Setting, validate_settings
from atrisk.regression.publication_table import PublicationTable
from atrisk.regression.time_varying_ratios import parse_effect_times

_CAUSE_SPECIFIC_NOTE = "Ratios are cause-specific, with the other causes treated as censoring."


@dataclass(frozen=True, eq=False, repr=False)
class CauseEffectMethods(IncidenceMethods):
    """The base class of `CompetingFit` that defines its tests, contrasts and table of effects."""

    def anova(self, test: str = "wald", *, sequential: bool = False) -> pd.DataFrame:
        """Test each term in the model of each cause, as `Fit.anova` does.

        Args:
            test: "wald", or "lr" for likelihood-ratio tests.
            sequential: Whether to test each term after only those before it (type I tests).

        Returns:
            A table indexed by cause and term, with the columns statistic, df and p.value.

        Raises:
            ModelError: If `test` is unknown, or is "lr" for a saved model.
            ConvergenceError: If a likelihood has no maximum without a term.
        """
        cause_tables = {
            cause: fit.anova(test, sequential=sequential) for cause, fit in self.fits.items()
        }
        return pd.concat(cause_tables, names=["cause"])

    def contrast(
        self,
        a: Setting,
        b: Setting,
        times: ArrayLike | None = None,
        *,
        kind: str | None = None,
        given: float = 0.0,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Compare two covariate settings, by each cause's hazard ratio and cumulative incidence.

        Covariates that the settings omit cancel from the ratio. The cumulative incidence is
        averaged over their values in the fitted rows, as in `standardise`.

        Args:
            a: The values of some covariates, such as `{"arm": "treated", "age": 70}`.
            b: The reference values of the same covariates.
            times: The times at which to also compare the cumulative incidence. That needs a value
                for every covariate if the model is saved, or fitted to start-stop rows.
            kind: One quantity to compare: "ratio" for the hazard or time ratio, or "risk".
            given: A time up to which both settings are free of all causes. A Fine-Gray model does
                not take it.
            level: The confidence level.

        Returns:
            A table with a "cause" column and the columns of `Fit.contrast`.

        Raises:
            ModelError: If an argument is invalid, the settings omit a covariate on which the result
                depends, or the effects change with time and `times` is None.
            DataError: If a setting has an invalid value or an unknown level.
        """
        kinds = self._list_contrast_kinds(a, b, times is not None, kind)
        cause_tables = {}
        for cause, fit in self.fits.items():
            contrast_tables = []
            if "ratio" in kinds:
                contrast_tables.append(
                    fit.contrast(a, b, times, kind="ratio", given=given, level=level)
                )
            if "risk" in kinds:
                model = self._build_incidence_models()[cause]
                incidence_fit = replace(fit, predictor=model.predictor, _sampling=model._sampling)
                contrast_tables.append(
                    incidence_fit.contrast(a, b, times, kind="risk", given=given, level=level)
                )
            cause_tables[cause] = pd.concat(contrast_tables)
        return concat_keyed_tables("cause", cause_tables)

    def table(
        self,
        labels: Mapping[str, str] | None = None,
        *,
        per: Mapping[str, float] | None = None,
        times: ArrayLike | None = None,
        level: float = 0.95,
        digits: int = 2,
    ) -> PublicationTable:
        """Format the ratios and event counts of the causes side by side, for a paper.

        Args:
            labels: Text for columns and levels, as in `{"sex": "Sex", "sex=f": "Female"}`.
            per: The increment of each numeric term's ratio, as in `{"age": 10}`. By default 1.
            times: The times at which to show a smoothly time-varying term. By default, the
                quartiles of the event times of the most frequent cause.
            level: The confidence level.
            digits: The number of decimals of a ratio.

        Returns:
            A table as from `Fit.table`, whose `frame` has a row for each cause and line.

        Raises:
            ModelError: If `labels` or `per` has an unknown key, or another argument is invalid.
        """
        most_frequent_fit = max(self.fits.values(), key=lambda fit: fit.event_count)
        times = parse_effect_times(most_frequent_fit, times) or None
        cause_tables: dict[Any, PublicationTable] = {
            cause: fit.table(labels, per=per, times=times, level=level, digits=digits)
            for cause, fit in self.fits.items()
        }
        notes = [_CAUSE_SPECIFIC_NOTE] if most_frequent_fit._sampling.is_cause_specific else []
        return join_cause_tables(cause_tables, most_frequent_fit.interpretation.ratio_label, notes)

    def _list_contrast_kinds(
        self, compared: Setting, reference: Setting, has_times: bool, kind: str | None
    ) -> list[str]:
        """Return `kind` in a list, or else the kinds that apply to `compared` and `reference`."""
        if kind is not None:
            return [parse_choice("kind", kind, "ratio", "risk")]
        if not has_times:
            return ["ratio"]
        reader = self._first_fit._reader
        validate_settings(reader, compared, reference)
        stratum_columns = [name for expression in reader.strata for name in expression.columns]
        if any(compared.get(name) != reference.get(name) for name in stratum_columns):
            return ["risk"]
        return ["ratio", "risk"]
