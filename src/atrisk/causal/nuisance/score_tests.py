"""Cluster-robust score tests for adding regressors to a GLM, and counts of independent events."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from atrisk.causal.data.study import Study
from atrisk.causal.nuisance.pooling import VisitBlock
from atrisk.causal.numerics.arrays import Array
from atrisk.causal.numerics.families import LINEAR, Family
from atrisk.causal.numerics.glm import GLM
from atrisk.causal.numerics.linear_algebra import compute_gram_matrix, invert_information

MIN_EVENTS_PER_COEFFICIENT = 3
MIN_TEST_CLUSTERS = 100  # with fewer, a cluster-robust score test has too little power


def get_test_clusters(study: Study) -> Array:
    """Return each subject's cluster index for score tests, or its own index if clusters are few."""
    if study.cluster_count >= MIN_TEST_CLUSTERS:
        return study.clusters
    return np.arange(study.subject_count)


def build_visit_cluster_indices(study: Study, blocks: Sequence[VisitBlock]) -> Array:
    """Return an integer for each row of a pooled regression that identifies its visit and cluster.

    `blocks` lists the subjects of `study` at each visit.
    """
    clusters = get_test_clusters(study)
    return np.concatenate(
        [
            clusters[block.subject_indices] + study.subject_count * index
            for index, block in enumerate(blocks)
        ]
    )


def count_events(family: Family, y: Array, cluster_indices: Array) -> float:
    """Return the number of clusters with a response `y` other than the most frequent category.

    `cluster_indices` holds the cluster of each row. For a continuous response, as in a linear
    `family`, the result is half the number of clusters.
    """
    if family is LINEAR or (y != y.astype(int)).any():
        return np.count_nonzero(np.bincount(cluster_indices)) / 2
    levels = y.astype(int) if y.ndim == 1 else (y @ np.arange(1, y.shape[1] + 1)).astype(int)
    is_event = levels != np.bincount(levels).argmax()
    return float(np.count_nonzero(np.bincount(cluster_indices[is_event])))


def compute_p_value(statistic: float, df: int) -> float:
    """Return the upper tail probability of a chi-squared `statistic`, or 1 if `df` is 0."""
    return float(chdtrc(df, statistic)) if df else 1.0


class ScoreTest:
    """Score tests of additional regressors for `fit`, whose rows belong to `clusters`.

    `residuals` and `variances` are weighted, and have the shape (response columns, rows).
    """

    def __init__(self, fit: GLM, clusters: Array) -> None:
        self._x = fit.x
        self._clusters = clusters
        row_count = len(fit.weights)
        mean = fit.fitted_values.reshape(row_count, -1).T
        self.residuals = fit.weights * (fit.y.reshape(row_count, -1).T - mean)
        unweighted_variances = np.ones_like(mean) if fit.family is LINEAR else mean * (1 - mean)
        self.variances = fit.weights * unweighted_variances
        self._inverse_informations = [
            invert_information(compute_gram_matrix(fit.x, variance)) for variance in self.variances
        ]
        self._dispersion = self.compute_dispersion(clusters)

    def compute_dispersion(self, clusters: Array) -> float:
        """Return the sum of squared residual totals by cluster, divided by the model variance.

        `clusters` holds the cluster index of each row.
        """
        sum_of_squares = sum(
            np.sum(np.bincount(clusters, residual) ** 2) for residual in self.residuals
        )
        return float(sum_of_squares / (self.variances.sum() or 1) or 1.0)

    def compute_statistic(self, regressors: Array) -> tuple[float, int]:
        """Return the chi-squared statistic and degrees of freedom for adding `regressors`.

        `regressors` has the shape (regressors, observations). The statistic is the smaller of the
        cluster-robust and model-based ones, because the robust variance is far too small for a rare
        indicator whose rows have no events.
        """
        cluster_scores = []
        model_statistic = 0.0
        for residual, variance, inverse_information in zip(
            self.residuals, self.variances, self._inverse_informations, strict=True
        ):
            weighted_regressors = regressors * variance
            cross_products = weighted_regressors @ self._x
            projection_coefficients = cross_products @ inverse_information
            information = weighted_regressors @ regressors.T
            efficient_information = information - projection_coefficients @ cross_products.T
            is_estimable = efficient_information.diagonal() > 1e-7 * information.diagonal() + 1e-6
            row_scores = (
                regressors[is_estimable] - projection_coefficients[is_estimable] @ self._x.T
            ) * residual
            score = row_scores.sum(axis=1)
            inverse_score_covariance = invert_information(
                efficient_information[np.ix_(is_estimable, is_estimable)]
            )
            model_statistic += score @ inverse_score_covariance @ score
            cluster_scores += [np.bincount(self._clusters, scores) for scores in row_scores]
        if not cluster_scores:
            return 0.0, 0
        score_matrix = np.array(cluster_scores)
        inverse_score_covariance = invert_information(score_matrix @ score_matrix.T)
        score = score_matrix.sum(axis=1)
        statistic = min(
            score @ inverse_score_covariance @ score, model_statistic / self._dispersion
        )
        return float(statistic), int(np.count_nonzero(inverse_score_covariance.diagonal()))
