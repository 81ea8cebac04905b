"""Drawing of a result's plots, on matplotlib axes or as image files."""

import inspect
import io
from annotationlib import Format
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from atrisk.core.result import ResultBase
from atrisk.core.types import StrPath
from atrisk.errors import ModelError, format_items, format_suggestion, get_choice
from atrisk.io.atomic_write import write_atomically
from atrisk.plotting import style

_IMAGE_FORMATS = {".png": "png", ".svg": "svg", ".pdf": "pdf"}
# What a result needs in order to have each plot that only some regressions list.
_REQUIREMENTS_BY_KIND = {
    "hazard_ratio": "one fit with time_varying=",
    "schoenfeld": "one Cox fit with its rows in memory, finite estimates, and no frailty or copula",
    "spline": "a fit with a term such as ns(age, 3) whose effect is constant over time",
}


def plot(
    result: ResultBase, kind: str | None = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """Draw one of a result's plots.

    Args:
        result: The result of an analysis, such as `fit`, `curve`, `ltmle` or `sensitivity`.
        kind: For a fit "forest", "spline", "fitted", "records", "effects", "tree" or "survival";
            for a curve "survival", "risk" or "records", and for recurrent events "mcf" or
            "records"; for regimes "risk", "estimates" or "positivity"; for a sensitivity analysis
            "effects" or "survival". By default, the first that applies.
        ax: The axes to draw on. By default, those of a new figure.
        **options: The options of that kind of plot, such as `level` or `by`.

    Returns:
        The matplotlib axes that hold the plot.

    Raises:
        ModelError: The result has no such plot, or the plot has no such option.
    """
    if ax is not None:
        _draw_on_axes(ax, result, kind, options)
        return ax
    from matplotlib import pyplot

    figure = pyplot.figure()
    try:
        return _draw_on_figure(figure, result, kind, options)
    except Exception:
        pyplot.close(figure)
        raise


def render_image(
    result: ResultBase, kind: str | None, image_format: str, options: Mapping[str, Any]
) -> bytes:
    """Return the plot `kind` of `result`, drawn with `options`, as bytes in `image_format`.

    It uses neither pyplot nor a window.
    """
    image_buffer = io.BytesIO()
    figure_metadata = {"Date": None} if image_format == "svg" else None
    # SVG labels stay text, so that the viewer's fonts draw any writing system.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "text.usetex": False}):
        figure = Figure()
        _draw_on_figure(figure, result, kind, options)
        figure.savefig(image_buffer, format=image_format, dpi=200, metadata=figure_metadata)
    return image_buffer.getvalue()


def get_image_format(path: StrPath) -> str:
    """Return the image format that the suffix of `path` names, or raise ModelError."""
    return get_choice("image format", Path(path).suffix, _IMAGE_FORMATS)


def write_plot(
    result: ResultBase, kind: str | None, path: StrPath, options: Mapping[str, Any]
) -> None:
    """Write the plot `kind` of `result` with `options` to `path`, in the format of its suffix."""
    write_atomically(path, render_image(result, kind, get_image_format(path), options))


def validate_result(result: object) -> None:
    """Raise ModelError unless `result` is a result of atrisk."""
    if not isinstance(result, ResultBase):
        raise ModelError(f"A {type(result).__name__} is not a result that has plots or a report.")


def _draw_on_figure(
    figure: Figure, result: ResultBase, kind: str | None, options: Mapping[str, Any]
) -> Axes:
    """Draw the plot `kind` of `result` with `options` on `figure`, and return the new axes.

    The figure is resized to the height of the plot.
    """
    figure.set_layout_engine("constrained")
    ax = figure.add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    figure_height = _draw_on_axes(ax, result, kind, options)
    figure.set_size_inches(style.FIGURE_WIDTH, figure_height)
    return ax


def _draw_on_axes(
    ax: Axes, result: ResultBase, kind: str | None, options: Mapping[str, Any]
) -> float:
    """Draw the plot `kind` of `result` on `ax`, and return the figure height in inches.

    `options` must be keyword arguments that this kind of plot accepts.
    """
    validate_result(result)
    plot_specs = result.list_plots()
    if not plot_specs:
        raise ModelError(f"A {type(result).__name__} has no plots.")
    if kind in _REQUIREMENTS_BY_KIND and kind not in plot_specs:
        raise ModelError(
            f"The plot {kind!r} needs {_REQUIREMENTS_BY_KIND[kind]}. Choose from "
            f"{format_items(plot_specs, len(plot_specs))}."
        )
    draw_plot = get_choice("plot", kind or next(iter(plot_specs)), plot_specs).draw
    parameters = inspect.signature(draw_plot, annotation_format=Format.STRING).parameters
    option_names = [
        name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY
    ]
    for name in options:
        if name not in option_names:
            suggestion = format_suggestion(name, option_names)
            raise ModelError(f"This plot has no option {name!r}. {suggestion}")
    return draw_plot(ax, **options)
