"""The list of a fit's plots, and those of its records, random effects and cluster tree."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from atrisk.core.report_content import PlotSpec
from atrisk.errors import ModelError
from atrisk.inference.fitted_model import FittedModel
from atrisk.plotting import style
from atrisk.plotting.records import RECORDS_CAPTION, draw_records
from atrisk.plotting.tree import draw_tree, format_tau
from atrisk.regression.curve_plots import (
    draw_fitted_curves,
    draw_predicted_curves,
    has_fitted_curve,
)
from atrisk.regression.effect_estimates import EffectEstimates
from atrisk.regression.effect_plots import list_effect_plots
from atrisk.regression.hazard_ratio_plots import list_hazard_ratio_plots
from atrisk.regression.probability_plot import PROBABILITY_CAPTION, draw_probability_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MAX_LABELLED_CLUSTERS = 30
_MAX_DRAWN_CLUSTERS = 400


def list_fit_plots(fit: FittedModel) -> dict[str, PlotSpec]:
    """Return each `PlotSpec` of `fit` by name, with `in_report` set if it applies to `fit`."""
    predictor = fit.predictor
    plots = list_hazard_ratio_plots(fit)
    plots |= list_effect_plots(fit, partial(EffectEstimates.from_fit, fit))
    return plots | {
        "fitted": PlotSpec(
            partial(draw_fitted_curves, fit),
            "The model's average curve (dashed), over the nonparametric estimate.",
            in_report=fit.has_rows and has_fitted_curve(fit),
        ),
        "effects": PlotSpec(
            partial(_draw_random_effects, fit),
            "The effects of the outermost clusters, given their records, in order.",
            in_report=fit.has_rows and predictor.has_random_effect,
            report_options={"names": False},  # a cluster label can identify a patient
        ),
        "tree": PlotSpec(
            partial(_draw_cluster_tree, fit),
            "The nesting, drawn with two members at each level, and Kendall's tau within each.",
            in_report=len(predictor.cluster_columns) > 1 and not predictor.has_random_effect,
        ),
        "records": PlotSpec(partial(_draw_fitted_records, fit), RECORDS_CAPTION, fit.has_rows),
        "probability": PlotSpec(
            partial(draw_probability_plot, fit), PROBABILITY_CAPTION, in_report=False
        ),
        "survival": PlotSpec(
            partial(draw_predicted_curves, fit),
            "Each new row's survival or mean number of recurrent events, with pointwise intervals.",
            in_report=False,
        ),
    }


def _draw_fitted_records(fit: FittedModel, ax: Axes, *, most: int = 60) -> float:
    """Draw the follow-up of up to `most` rows of `fit` on `ax`, and return the figure height."""
    return draw_records(fit.get_dataset(), ax, most=most)


def _draw_random_effects(
    fit: FittedModel, ax: Axes, *, level: float = 0.95, names: bool = True
) -> float:
    """Draw the sorted random effects of `fit` on `ax`, and return the figure height in inches.

    Only the outermost clusters are drawn, with intervals at `level`. If `names` is true, they are
    labelled, provided that there are at most `_MAX_LABELLED_CLUSTERS`.
    """
    table = fit.effects(level)
    index_columns = table.index.to_frame(index=False)
    has_random_terms = "term" in index_columns
    # Keep the first random term, or else the rows that name no inner cluster.
    is_drawn = (
        index_columns.term == index_columns.term[0]
        if has_random_terms
        else index_columns.iloc[:, 1:].isna().all(axis=1)
    )
    table = table[is_drawn.to_numpy()].sort_values("estimate", ascending=False)
    cluster_labels = table.index.get_level_values(0)
    cluster_count = len(table)
    level_label = style.format_label(cluster_labels.name)
    estimates, lower, upper = table[["estimate", "conf.low", "conf.high"]].to_numpy().T
    if names and cluster_count <= _MAX_LABELLED_CLUSTERS:
        figure_height = style.draw_interval_rows(ax, list(cluster_labels), estimates, lower, upper)
        ax.set_ylabel(level_label)
    else:
        figure_height = style.FIGURE_HEIGHT
        drawn_ranks = np.arange(0, cluster_count, 1 + cluster_count // _MAX_DRAWN_CLUSTERS)
        colour = style.COLOURS[0]
        ax.hlines(
            drawn_ranks,
            lower[drawn_ranks],
            upper[drawn_ranks],
            color=colour,
            alpha=0.3,
            linewidth=0.8,
        )
        ax.plot(estimates[drawn_ranks], drawn_ranks, ".", color=colour, markersize=4)
        ax.set(ylabel=f"{cluster_count:,} values of {level_label}, in order", yticks=[])
        ax.invert_yaxis()
    effect_label = "Frailty" if fit.frailty else "Random effect"
    if has_random_terms:
        effect_label += f" ({style.format_label(index_columns.term[0])})"
    if fit.frailty and (lower > 0).all():
        style.set_ratio_scale(ax, "x")
    else:
        ax.axvline(1 if fit.frailty else 0, color=style.GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel(f"{effect_label}, {100 * level:g}% interval")
    return figure_height


def _draw_cluster_tree(fit: FittedModel, ax: Axes) -> float:
    """Draw the cluster levels of `fit` with their Kendall's tau, and return the figure's height."""
    table = fit.dependence
    if table is None or not fit.predictor.cluster_columns or table["tau"].isna().any():
        raise ModelError("A tree needs a copula or a frailty over clusters.")
    tree: Any = "row"
    for node_height, (level, tau) in enumerate(table["tau"].iloc[::-1].items()):
        # Only the two innermost levels show both members.
        sibling_subtree = tree if node_height < 2 else "…"
        tree = f"{style.format_label(level, 16)}\n{format_tau(tau)}", [tree, sibling_subtree]
    return draw_tree(ax, tree)
