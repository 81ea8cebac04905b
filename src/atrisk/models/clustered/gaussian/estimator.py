"""Posterior estimates of each unit's Gaussian effects, and their distribution under truncation."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from atrisk.core.confidence_level import compute_critical_value
from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.models.clustered.gaussian.conditional_likelihood import (
    ConditionalLikelihood,
    find_run_starts,
)
from atrisk.models.clustered.gaussian.integration import iterate_posteriors
from atrisk.models.clustered.layouts import compute_unit_indices
from atrisk.models.parametric.dependence import FitState


class GaussianEffectEstimator(NamedTuple):
    """The estimator of each group's posterior Gaussian random effects in a fitted model."""

    dataset: SurvivalDataset
    state: FitState
    term_names: list[str]
    effect_labels: list[str]  # for each level and term
    covariance_factors: np.ndarray  # (levels, terms, terms)

    def _compute_moments(self, is_selection: bool) -> pd.DataFrame:
        """Tabulate the posterior moments of each group's random effects.

        They are conditional on the truncation if `is_selection`, and otherwise on the observed
        times. The table has a row for each group and effect. Its columns are `row` (the index of a
        data row of the group), `mean`, `mean_square` and `effect` (an index into `effect_labels`).
        """
        covariance_factor = block_diag(*self.covariance_factors)

        def tabulate_batch(
            observed: ConditionalLikelihood, selection: ConditionalLikelihood
        ) -> list[pd.DataFrame]:
            tables = []
            for posterior in iterate_posteriors(selection if is_selection else observed):
                means, second_moments = posterior.compute_moments()
                first_rows = posterior.row_indices[
                    find_run_starts(posterior.likelihood.row_unit_indices)
                ]
                first_group_indices = find_run_starts(posterior.likelihood.unit_cluster_indices)
                for effect, coefficients in enumerate(covariance_factor):
                    columns = {
                        "row": first_rows,
                        "mean": means @ coefficients,
                        "mean_square": second_moments @ coefficients @ coefficients,
                        "effect": effect,
                    }
                    table = pd.DataFrame(columns)
                    # The first effect belongs to the cluster, so its units would repeat it.
                    tables.append(table if effect else table.iloc[first_group_indices])
            return tables

        all_tables = []
        for batch, tables in self.state.likelihood.map_batches(
            tabulate_batch, self.state.parameters
        ):
            (dataset_rows,) = batch.indices.rows
            all_tables += [table.assign(row=dataset_rows[table["row"]]) for table in tables]
        return pd.concat(all_tables, ignore_index=True)

    def tabulate_posterior_effects(self, level: float) -> pd.DataFrame:
        """Tabulate each group's posterior random effects: mean, standard deviation and interval.

        `level` is the probability of the interval, which is a normal approximation.
        """
        dataset = self.dataset
        moments = self._compute_moments(is_selection=False)
        moments["unit"] = compute_unit_indices(dataset.cluster_codes_by_level)[-2][moments["row"]]
        moments = moments.sort_values(["effect", "unit"], ignore_index=True)
        effect_level_indices, term_indices = np.divmod(
            moments["effect"].to_numpy(), len(self.term_names)
        )
        table = pd.DataFrame(index=moments.index)
        for depth, (name, codes) in enumerate(dataset.cluster_codes_by_level.items()):
            labels = pd.Series(
                dataset.cluster_labels_by_level[name][codes[moments["row"]]], dtype=object
            )
            table[name] = labels.where(effect_level_indices >= depth)
        if len(self.term_names) > 1:
            table["term"] = np.array(self.term_names)[term_indices]

        mean = moments["mean"]
        standard_error = np.sqrt(np.maximum(moments["mean_square"] - mean**2, 0))
        half_width = compute_critical_value(level) * standard_error
        columns: dict[str, Any] = {
            "estimate": mean,
            "std.error": standard_error,
            "conf.low": mean - half_width,
            "conf.high": mean + half_width,
        }
        return table.assign(**columns).set_index(list(table.columns))

    def tabulate_entrant_distribution(self) -> pd.DataFrame:
        """Return each effect's mean and standard deviation, before and after truncation."""
        moments = self._compute_moments(is_selection=True)
        effects = moments["effect"]
        weights = pd.Series(self.dataset.row_weights[moments["row"]])
        normalised_weights = weights / weights.groupby(effects).transform("sum")
        mean = (normalised_weights * moments["mean"]).groupby(effects).sum()
        mean_square = (normalised_weights * moments["mean_square"]).groupby(effects).sum()
        entrant_sd = np.sqrt(np.maximum(mean_square - mean**2, 0))
        source_sd = np.linalg.norm(self.covariance_factors, axis=2).ravel()
        table = pd.DataFrame(
            {"mean": [*np.zeros_like(source_sd), *mean], "sd": [*source_sd, *entrant_sd]},
            pd.MultiIndex.from_product([["source", "entrants"], self.effect_labels]),
        )
        return table.droplevel(1) if len(source_sd) == 1 else table
