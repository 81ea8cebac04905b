"""The options that set the group labels and the time axis of a plot of curves."""

import pytest
from matplotlib.figure import Figure

import atrisk as ar


def draw_curves(**options):
    """Return axes with the Kaplan-Meier curves of the lung cancer trial, drawn with `options`."""
    curves = ar.curve("Surv(time, event) ~ treatment", ar.datasets.load("veteran"))
    return curves.plot(ax=Figure().add_subplot(), **options)


def test_labels_and_until_apply_to_the_legend_and_numbers_at_risk():
    ax = draw_curves(labels={"treatment=test": "New"}, ticks=[0, 200, 400], until=365)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "treatment=standard",
        "New",
    ]
    assert [text.get_text() for text in ax.texts[-3:]] == ["New", "68", "13"]
    assert ax.get_xlim() == (0, 365)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"labels": {"test": "New"}}, "no group 'test'"), ({"until": 0}, "until must be after")],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ar.ModelError, match=message):
        draw_curves(**options)
