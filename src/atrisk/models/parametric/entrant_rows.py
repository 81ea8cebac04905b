"""Residuals and score tests of left-truncated clusters that share a random effect."""

import numpy as np

from atrisk.core.records import Records
from atrisk.models.parametric.cluster_sampler import FrailtySampler
from atrisk.models.parametric.curves import RowCurves
from atrisk.models.parametric.posterior_curves import PosteriorCurves, differentiate_posteriors
from atrisk.models.parametric.row_diagnostics import DiagnosticCurves, ParametricRows
from atrisk.prediction.effect_posteriors import ClusterRecords


class EntrantRows(ParametricRows):
    """Rows whose curves are conditional on the entry of every row of their cluster.

    That selection favours small random effects. A row's curve therefore depends on the estimates
    through the other rows too, and its gradient includes those terms.
    """

    def _build_curves(self) -> DiagnosticCurves:
        curves, matrices = self._predictor.build_row_curves(self.dataset.covariates, self.entry)
        covariance_factor = self._predictor.covariance_factor
        identity = np.eye(covariance_factor.shape[1])
        predictor_loadings = self._predictor.compute_predictor_loadings(matrices)
        family_predictor_count = 1 + len(curves.family.parameters)
        random_effect = curves.random_effect
        if isinstance(random_effect, FrailtySampler) and not random_effect.is_normal:
            conditional_curves = RowCurves(
                curves.family,
                curves.linear_predictors[:family_predictor_count],
                np.zeros(self.row_count),
            )
            peer_terms = self._sum_over_peers(conditional_curves, predictor_loadings)
            curves = curves._replace(
                linear_predictors=np.vstack([curves.linear_predictors, peer_terms[:, 0]]),
                random_effect=random_effect.with_peer_cumhaz(),
            )
            return DiagnosticCurves(
                curves, [*matrices, peer_terms[:, 1:]], np.vstack([covariance_factor, identity])
            )

        clusters = ClusterRecords(
            Records(self.entry, np.full(self.row_count, np.inf)),
            list(self.dataset.cluster_codes_by_level.values()),
            np.arange(self.row_count),
        )
        posteriors, effect_loadings = differentiate_posteriors(curves, predictor_loadings, clusters)
        family_matrices = matrices[:family_predictor_count]
        family_coefficient_count = sum(matrix.shape[1] for matrix in family_matrices)
        return DiagnosticCurves(
            PosteriorCurves(curves, posteriors, self.entry, self.entry),
            [*family_matrices, *effect_loadings],
            np.vstack([covariance_factor[:family_coefficient_count], identity, identity]),
        )

    def _sum_over_peers(
        self, conditional_curves: RowCurves, predictor_loadings: list[np.ndarray]
    ) -> np.ndarray:
        """Sum the cumulative hazards at entry over the other rows of each row's cluster.

        They are those of `conditional_curves`. The result has a column for the sum, and then its
        loadings, which follow from the (rows, factors) `predictor_loadings`.
        """
        log_cumhaz, gradients = conditional_curves.evaluate(np.arange(self.row_count), self.entry)
        gradient_loading_pairs = zip(gradients.T, predictor_loadings, strict=False)
        log_loadings = sum(
            gradient[:, None] * matrix for gradient, matrix in gradient_loading_pairs
        )
        row_terms = np.column_stack([np.ones(self.row_count), log_loadings])
        row_terms *= np.exp(log_cumhaz)[:, None]
        (cluster_codes,) = self.dataset.cluster_codes_by_level.values()
        cluster_terms = np.transpose([np.bincount(cluster_codes, column) for column in row_terms.T])
        return cluster_terms[cluster_codes] - row_terms
