"""The options that determine the variance estimator: `cluster`, `robust` and `weight_type`."""

from typing import NamedTuple

from atrisk.data.survival_dataset import SurvivalDataset
from atrisk.data.weights import WeightType, parse_weight_type
from atrisk.errors import DataError, ModelError
from atrisk.formula.parser import Formula
from atrisk.formula.scanning import split_top_level

MAX_CLUSTER_LEVELS = 6


class VarianceOptions(NamedTuple):
    """The `robust` and `weight_type` options, which are resolved once the weights are read."""

    robust: bool | None  # None selects the default
    weight_type: WeightType | None
    has_unmodelled_clusters: bool  # clusters with neither a copula nor a random effect

    @staticmethod
    def from_options(
        robust: bool | None,
        weight_type: str | None,
        weights: str | None,
        has_unmodelled_clusters: bool,
    ) -> VarianceOptions:
        """Validate the user's `robust` and `weight_type` options, and return them as an instance.

        `weights` names the weight column, if any. `has_unmodelled_clusters` is true if there are
        clusters but no copula or random effect, which makes robust standard errors the default.
        """
        if robust not in (None, True, False):
            raise ModelError(
                f'robust must be True or False, not {robust!r}. Specify clusters with cluster="id".'
            )
        robust = None if robust is None else bool(robust)
        parsed_weight_type = parse_weight_type(weight_type, weights)
        if robust is False and parsed_weight_type == "sampling":
            raise ModelError(
                "Sampling weights need robust standard errors. Leave out robust=False, or give "
                'weight_type="frequency" if the weights are counts.'
            )
        return VarianceOptions(robust, parsed_weight_type, has_unmodelled_clusters)

    def resolve(self, dataset: SurvivalDataset) -> tuple[SurvivalDataset, bool]:
        """Return `dataset` with its weight type set, and whether standard errors are robust."""
        if self.robust is False:
            return dataset.with_weight_type("frequency", robust=False), False
        is_robust = self.robust or self.has_unmodelled_clusters
        dataset = dataset.with_weight_type(self.weight_type, is_robust)
        is_robust = is_robust or dataset.weight_type == "sampling"
        if is_robust and dataset.data_summary.cluster_count == 1:
            cluster_column = dataset.cluster_labels.name
            raise DataError(
                f"Robust standard errors need more than one value of {cluster_column!r}."
            )
        if is_robust and dataset.is_start_stop and not dataset.cluster_codes_by_level:
            message_prefix = (
                "Robust errors" if self.robust else "Sampling weights need robust errors, which"
            )
            raise ModelError(
                f"{message_prefix} sum the scores of each subject's start-stop rows. "
                'Add cluster="id". If each subject has one row, write Surv(stop, event) with '
                "entry=."
            )
        return dataset, is_robust


def parse_cluster_levels(cluster: str | None, formula: Formula, is_required: bool) -> list[str]:
    """Return the cluster columns, outermost first, from the `cluster` option or the `formula`.

    The columns of several random terms follow each other. If there are no columns, the result is
    empty, or a ModelError is raised if `is_required`.
    """
    random_effect_grouping = "/".join(term.grouping_text for term in formula.random_terms) or None
    cluster_specifications = [
        text for text in (cluster, formula.cluster, random_effect_grouping) if text is not None
    ]
    if len(set(map(str, cluster_specifications))) > 1:
        raise ModelError("Name the clusters once: with cluster=, or in the formula.")
    if not cluster_specifications:
        if is_required:
            raise ModelError(
                "A copula or a frailty needs the column that identifies clusters. Add "
                'cluster="id", '
                "or for a frailty add + (1 | id) to the formula."
            )
        return []
    cluster_specification = cluster_specifications[0]
    columns = [name.strip("`") for name in split_top_level(str(cluster_specification), "/")]
    has_duplicate_columns = len(set(columns)) < len(columns)
    if has_duplicate_columns and len(formula.random_terms) > 1:
        raise ModelError(
            "Each column may group only one random term. (1 | a/b) includes (1 | a), and a random "
            "slope belongs with its intercept, as in (1 + x | a)."
        )
    if (
        not isinstance(cluster_specification, str)
        or has_duplicate_columns
        or len(columns) > MAX_CLUSTER_LEVELS
    ):
        raise ModelError(
            f'cluster must name up to {MAX_CLUSTER_LEVELS} different columns, as in "id" or '
            '"centre/patient".'
        )
    return columns
