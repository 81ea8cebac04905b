"""The options of `atrisk curve` that add tests, contrasts or pseudo-values to its output."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import atrisk as ar
from atrisk.cli.options import OptionalText, OptionGroup, declare_flag, declare_option
from atrisk.cli.parsing import split_commas
from atrisk.cli.results import ResultWithTables, TableResult
from atrisk.core.result import ResultBase
from atrisk.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class CurveAnalysisOptions(OptionGroup):
    """The options of the methods of `Curve` and `Incidence`."""

    rho: Annotated[
        float | None, declare_option("Weight early events in the log-rank or Gray's test.", "RHO")
    ] = None
    gamma: Annotated[
        float | None, declare_option("Weight late events in the log-rank test.", "GAMMA")
    ] = None
    trend: Annotated[
        OptionalText, declare_option("Test for trend, with these group scores: 1,2,3.", "LIST")
    ] = None
    pairwise: Annotated[
        OptionalText,
        declare_option("Pairwise log-rank tests, adjusted by holm, bonferroni or bh.", "METHOD"),
    ] = None
    contrast: Annotated[
        OptionalText,
        declare_option("Compare the groups' survival, risk, rmst, rmtl or mcf.", "KIND"),
    ] = None
    ratio: Annotated[bool, declare_flag("ratio", "Report --contrast as a ratio.")] = False
    reference: Annotated[
        OptionalText, declare_option("Reference group of --contrast.", "GROUP")
    ] = None
    given: Annotated[
        float | None, declare_option("Condition --contrast on survival to this time.", "TIME")
    ] = None
    pseudo_values: Annotated[
        OptionalText,
        declare_option("Output each row's pseudo-value of survival, risk, rmst or rmtl.", "KIND"),
    ] = None
    times: Annotated[
        OptionalText,
        declare_option("Times of estimates, --contrast or --pseudo-values: 12,24.", "LIST"),
    ] = None

    def analyse_curve(self, curve: ar.Curve | ar.Incidence) -> ResultBase:
        """Return `curve` with the tables that these options request, or its pseudo-values."""
        option_names = self.to_keywords().keys()
        if self.pseudo_values is not None:
            if option_names != {"pseudo_values", "times"}:
                raise ModelError("--pseudo-values takes --times, and no test or contrast.")
            pseudo_value_table = curve.pseudo_values(
                self.pseudo_values, times=split_commas(self.times)
            )
            return TableResult("pseudo_values", pseudo_value_table)
        tables_by_name = self._run_tests(curve)
        if self.contrast is not None:
            tables_by_name["contrasts"] = curve.contrast(
                self.contrast,
                times=split_commas(self.times),
                scale="ratio" if self.ratio else "difference",
                reference=self.reference,
                given=self.given or 0.0,
            )
        elif option_names & {"ratio", "reference", "given"}:
            raise ModelError("--ratio, --reference and --given need --contrast KIND.")
        elif self.times is not None:
            tables_by_name["estimates"] = curve.predict(times=split_commas(self.times))
        if not tables_by_name:
            return curve
        all_titles = {
            "estimates": "Estimates at chosen times",
            "weighted_tests": "Weighted tests",
            "pairwise_tests": f"Pairwise log-rank tests, adjusted by {self.pairwise}",
            "contrasts": f"{'Ratios of' if self.ratio else 'Differences in'} {self.contrast}",
        }
        titles = {name: all_titles[name] for name in tables_by_name}
        return ResultWithTables(
            curve, tables_by_name, titles, "estimates" if self.contrast is None else "contrasts"
        )

    def _run_tests(self, curve: ar.Curve | ar.Incidence) -> dict[str, pd.DataFrame]:
        """Return by name the tables of the requested tests of `curve`."""
        import pandas as pd  # slow to import, and --help does not need it

        if isinstance(curve, ar.Incidence):
            if self.to_keywords().keys() & {"gamma", "trend", "pairwise"}:
                raise ModelError("With --cause the test is Gray's, which takes only --rho.")
            if self.rho is None:
                return {}
            return {"weighted_tests": curve.gray_test(rho=self.rho).reset_index()}
        exponents: dict[str, Any] = {"rho": self.rho or 0.0, "gamma": self.gamma or 0.0}
        tests = [curve.logrank(**exponents)] if any(exponents.values()) else []
        if self.trend is not None:
            tests.append(curve.logrank(trend=split_commas(self.trend), **exponents))
        tables_by_name = {}
        if tests:
            columns = ["test", "statistic", "df", "p.value"]
            tables_by_name["weighted_tests"] = pd.DataFrame(tests, columns=columns)
        if self.pairwise is not None:
            tables_by_name["pairwise_tests"] = curve.pairwise_logrank(
                adjust=self.pairwise, **exponents
            )
        return tables_by_name
