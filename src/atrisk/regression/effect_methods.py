"""The methods of a fit that test, compare and tabulate the effects of its covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from numpy.typing import ArrayLike

from atrisk.core.call_repr import record_call
from atrisk.core.types import DataLike
from atrisk.inference.fitted_model import FittedModel
from atrisk.regression.contrasts import ContrastOptions, tabulate_contrasts
from atrisk.regression.covariate_settings import Setting
from atrisk.regression.effect_estimates import EffectEstimates
from atrisk.regression.effect_tables import build_coefficient_table
from atrisk.regression.publication_table import PublicationTable
from atrisk.regression.subgroups import Subgroups, estimate_subgroups
from atrisk.regression.term_tests import ModelRefitter, format_term_tests, tabulate_term_tests


@dataclass(frozen=True, eq=False, repr=False)
class EffectMethods(FittedModel):
    """The base class of `Fit` that defines its tests, contrasts and tables of effects."""

    _refit_model: ModelRefitter | None = None  # refits the model; None if it was loaded from a file

    def anova(self, test: str = "wald", *, sequential: bool = False) -> pd.DataFrame:
        """Test each term, with all its coefficients together, on the fitted rows.

        A term is tested after all others except the interactions that contain it (type II tests),
        so the results do not depend on reference levels or on centring. Under robust standard
        errors, the p-value of a term with several coefficients has a small-sample correction.

        Args:
            test: "wald", or "lr" for likelihood-ratio tests. Under robust standard errors or
                sampling weights, those have Rao and Scott's second-order correction.
            sequential: Whether to test each term after only those before it (type I tests).

        Returns:
            A table indexed by term, with the columns statistic, df and p.value. It includes terms
            on other parameters, such as "cure:sex". A Wald test of an infinite estimate is NaN.

        Raises:
            ModelError: If `test` is unknown, or is "lr" for a saved model or a two-stage fit.
            ConvergenceError: If the likelihood has no maximum without a term.
        """
        return tabulate_term_tests(self, test, sequential, self._refit_model)

    def contrast(
        self,
        a: Setting,
        b: Setting,
        times: ArrayLike | None = None,
        *,
        kind: str | None = None,
        given: float = 0.0,
        effect: str = "marginal",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Compare two covariate settings, by their hazard or time ratio and by their survival.

        Covariates that the settings omit are equal in both, and cancel from the ratio. Curves are
        averaged over their values in the fitted rows, as in `standardise`.

        Args:
            a: The values of some covariates, such as `{"arm": "treated", "age": 70}`.
            b: The reference values of the same covariates.
            times: The times at which to also compare survival, risk and restricted mean survival
                time (RMST), or the mean number of recurrent events. That needs a value for every
                covariate if the model is saved, or fitted to start-stop rows or partitioned data.
            kind: One quantity to compare: "ratio" for the hazard or time ratio, "survival", "risk",
                "rmst", "cumhaz" or "mcf". By default, all that apply except "cumhaz".
            given: A time to which both settings are known to have survived.
            effect: "marginal" or "conditional" curves under a random effect, as in `predict`.
            level: The confidence level.

        Returns:
            A table of `a` divided by `b` and `a` minus `b`, with the columns quantity (such as
            "hazard ratio" or "rmst difference"), time if `times` is given, estimate, std.error,
            conf.low, conf.high and p.value. The hazard or time ratio comes first.

        Raises:
            ModelError: If an argument is invalid, the settings omit a covariate on which the result
                depends, or the effects change with time and `times` is None.
            DataError: If a setting has an invalid value or an unknown level.
        """
        self.require_standard_errors("contrast()")
        return tabulate_contrasts(self, a, b, ContrastOptions(times, kind, given, effect, level))

    def table(
        self,
        labels: Mapping[str, str] | None = None,
        *,
        per: Mapping[str, float] | None = None,
        times: ArrayLike | None = None,
        level: float = 0.95,
        digits: int = 2,
    ) -> PublicationTable:
        """Format the hazard or time ratios for a paper, with reference rows and event counts.

        A spline is shown at the quartiles of its column. A model that is saved or fitted to
        partitioned data has no counts.

        Args:
            labels: Text for columns and levels, as in `{"sex": "Sex", "sex=f": "Female"}`.
            per: The increment of each numeric term's ratio, as in `{"age": 10}`. By default 1.
            times: The times at which to show a smoothly time-varying term. By default, the
                quartiles of the event times.
            level: The confidence level.
            digits: The number of decimals of a ratio.

        Returns:
            A table with the methods `to_html`, `to_markdown`, `to_latex` and `write`.

        Raises:
            ModelError: If `labels` or `per` has an unknown key, or another argument is invalid.
        """
        estimates = EffectEstimates.from_fit(self, level, self._refit_model)
        return build_coefficient_table(estimates, labels, per, times, level, digits)

    @record_call
    def subgroups(
        self,
        treatment: str,
        by: str | Sequence[str],
        data: DataLike,
        *,
        test: str = "wald",
        level: float = 0.95,
    ) -> Subgroups:
        """Estimate the effect of a treatment in subgroups, and test whether it differs among them.

        For each variable in `by`, the model is refitted with that variable and its interaction with
        the treatment, and with all its other terms and options. Rows that lack that variable are
        omitted from that fit alone.

        Args:
            treatment: The name of a factor or numeric term of the model.
            by: Columns or expressions that define subgroups, as in `["sex", "age >= 65"]`. They
                need not be in the model.
            data: The data that the model was fitted to, from which `by` is read.
            test: The test of interaction, "wald" or "lr", as in `anova`.
            level: The confidence level.

        Returns:
            The effects and tests, with a table and a forest plot.

        Raises:
            ModelError: If the fitted rows are not in memory, or the treatment is not a term with a
                constant ratio.
            DataError: If `data` is not the fitted data, or a variable has one or too many levels.
            ConvergenceError: If a model with an interaction has no maximum.
        """
        self.require_standard_errors("subgroups()")
        return estimate_subgroups(self, self._refit_model, treatment, by, data, test, level)

    def _list_effect_sections(self) -> list[list[str]]:
        """Return the report's table of effects and its tests by term, as lines of text."""
        if self.coef.empty:
            return []
        if self.profiled_estimates.is_penalised and self.has_rows:
            tests = format_term_tests("Penalised likelihood-ratio tests", self.anova("lr"))
        else:
            tests = format_term_tests("Wald tests", self.anova())
        return [self.table().format_lines(), tests]
