"""Censor marks and numbers at risk on curve plots."""

import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

import atrisk as ar

DATA = {"time": [1, 2, 3, 4, 2, 5], "event": [1, 0, 1, 0, 1, 0], "arm": list("aaaa$$")}


def draw_axes(curve, **options):
    return curve.plot(ax=Figure().add_subplot(), **options)


def list_censor_marks(ax):
    collections = [item for item in ax.collections if isinstance(item, PathCollection)]
    return [point for item in collections for point in item.get_offsets().round(6).tolist()]


def test_censor_marks_lie_on_curves():
    curve = ar.curve("Surv(time, event) ~ arm", DATA)
    assert list_censor_marks(draw_axes(curve)) == [[5, 0.5], [2, 0.75], [4, 0.375]]
    assert not list_censor_marks(draw_axes(curve, censor_marks=False))


def test_continued_rows_have_no_censor_mark():
    rows = {"id": [1, 1, 2, 3], "start": [0, 2, 0, 0], "stop": [2, 4, 3, 1], "event": [0, 1, 0, 1]}
    curve = ar.curve("Surv(start, stop, event) ~ 1", rows, cluster="id")
    assert [time for time, _ in list_censor_marks(draw_axes(curve))] == [3]


def test_at_risk_rows_are_labelled_and_aligned_with_ticks():
    ax = draw_axes(ar.curve("Surv(time, event) ~ arm", DATA), ticks=[0, 3])
    cells = [(text.get_text(), text.xy[0]) for text in ax.texts[1:]]
    assert cells == [(r"arm=\$", 0), ("2", 0), ("1", 3), ("arm=a", 0), ("4", 0), ("2", 3)]


def test_cause_option_selects_one_cause():
    curve = ar.curve("Surv(time, event) ~ 1", DATA, cause="arm")
    assert len(draw_axes(curve, cause="a").lines) == 1
    with pytest.raises(ar.ModelError, match="no cause 'b'"):
        draw_axes(curve, cause="b")
