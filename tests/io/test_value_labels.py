"""Tests of Stata and SPSS value labels."""

import pyreadstat
import pytest

import atrisk as ar
from tests.support.input_files import NULL_FORMULA, assert_same_fit, fit_cox, get_data_summary


def test_applies_value_labels_by_column_type(eyes, tmp_path):
    coded_data = eyes.assign(treated=1 + (eyes.treated == "yes"), alive=2 - eyes.event)
    coded_data = coded_data.assign(lost=coded_data.alive, kept=1 - eyes.event)
    coded_data = coded_data.assign(risk=coded_data.risk.mask(coded_data.index == 3, 99))
    labels = {
        "treated": {1: "sham", 2: "laser"},
        "event": {0: "censored", 1: "blind"},
        "alive": {1: "blind", 2: "sighted"},
        "kept": {0: "blind", 1: "Censored"},
        "lost": {1: "Yes", 2: "No"},
        "risk": {99: "not scored"},
    }
    pyreadstat.write_sav(coded_data, path := tmp_path / "eyes.sav", variable_value_labels=labels)
    with pytest.raises(ar.DataError, match=r"99 = not scored.*--missing.*--no-labels"):
        fit_cox(path)
    source = ar.Source(path, missing=99)
    expected = fit_cox(eyes.drop(3))
    assert list(fit_cox(source).coef.index) == ["treated[T.laser]", "risk"]
    for event in ("event", "lost", "alive == 'blind'"):
        assert_same_fit(fit_cox(source, f"Surv(time, {event}) ~ treated + risk"), expected)
    for event in ("alive", "kept"):  # their numeric codes would invert the event indicator
        with pytest.raises(ar.DataError, match="ambiguous as an event indicator"):
            fit_cox(source, f"Surv(time, {event}) ~ treated")
    assert_same_fit(fit_cox(ar.Source(path, labels=False)), fit_cox(coded_data))


@pytest.mark.parametrize(
    "labels", [{0: "Blind", 1: "Not blind"}, {0: "Ill", 1: "Disease-free"}, {0: "Died", 1: "Well"}]
)
def test_rejects_labels_with_event_coded_as_zero(eyes, tmp_path, labels):
    coded_data = eyes.assign(event=1 - eyes.event)
    pyreadstat.write_sav(
        coded_data, path := tmp_path / "a.sav", variable_value_labels={"event": labels}
    )
    with pytest.raises(ar.DataError, match="ambiguous as an event indicator"):
        fit_cox(path)
    assert_same_fit(
        fit_cox(path, f"Surv(time, event == {labels[0]!r}) ~ treated + risk"), fit_cox(eyes)
    )


@pytest.mark.parametrize(
    ("labels", "is_accepted"),
    [
        ({0: "Alive", 1: "Death from any cause"}, True),
        ({1: "Censored", 2: "Dead"}, True),
        ({0: "No stroke", 1: "Stroke"}, True),
        ({0: "Death from any cause", 1: "In remission"}, False),
        ({0: "Verstorben", 1: "Lebend"}, False),
        ({0: "Dead", 1: "Alive"}, False),
        ({1: "Dead", 2: "Alive"}, False),
        ({0: "Not censored", 1: "Censored"}, False),
    ],
)
def test_accepts_labelled_event_column_only_if_higher_code_is_event(
    cohort, tmp_path, labels, is_accepted
):
    data = cohort.assign(event=cohort["event"] + min(labels))
    pyreadstat.write_sav(data, path := tmp_path / "a.sav", variable_value_labels={"event": labels})
    if is_accepted:
        assert get_data_summary(NULL_FORMULA, path).event_weight == cohort["event"].sum()
    else:
        with pytest.raises(ar.DataError, match=labels[min(labels)]):
            ar.curve(NULL_FORMULA, path)
