"""Tables and plots for a paper: reference rows, counts, splines and escaping."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import atrisk as ar

EYES = ar.datasets.load("retinopathy").assign(age=lambda rows: 20.0 + rows.id % 50)
RATIO_COLUMNS = ["estimate", "conf.low", "conf.high"]


def fit_eyes(terms, data=EYES, **options):
    return ar.fit(f"Surv(time, event) ~ {terms}", data, dist="cox", **options)


def test_table_has_reference_rows_counts_and_labels():
    fit = fit_eyes('relevel(treated, "yes") + risk')
    table = fit.table({"treated": "Laser", "treated=no": "None"}, per={"risk": 3})
    rows = table.frame
    assert rows.label.tolist() == ["Laser", "yes", "None", "risk, per 3"]
    assert rows.row_type.tolist() == ["heading", "reference", "level", "term"]
    event_counts = EYES.groupby("treated").event.sum()
    assert rows.events[1:].tolist() == [event_counts["yes"], event_counts["no"], EYES.event.sum()]
    assert rows.n[1:].tolist() == [197, 197, 394]
    expected = np.exp(fit.tidy()[RATIO_COLUMNS].mul([1, 3], axis=0))
    np.testing.assert_allclose(rows[RATIO_COLUMNS][2:], expected)
    assert table.lines[1].cells == ("yes", "197", "54", "1 (reference)", "")


@pytest.mark.parametrize(("weight_type", "expected_count"), [("frequency", 788), ("sampling", 394)])
def test_counts_include_only_frequency_weights(weight_type, expected_count):
    fit = fit_eyes("risk", EYES.assign(w=2), weights="w", weight_type=weight_type)
    assert fit.table().frame.n.item() == expected_count


def test_start_stop_rows_are_counted_as_subjects():
    heart = ar.datasets.load("heart")
    fit = ar.fit("Surv(start, stop, event) ~ age", heart, dist="cox", cluster="id")
    assert fit.table().frame.n.item() == heart.id.nunique()


def test_user_text_is_escaped_in_every_format(tmp_path):
    table = fit_eyes("treated").table({"treated=yes": "<b>5% & $x_1|[a]\\"})
    expected_texts = {
        "html": "&lt;b&gt;5% &amp; $x_1|[a]\\",
        "md": r"\<b\>5% \& \$x\_1\|\[a\]\\ |",
        "tex": r"\textless{}b\textgreater{}5\% \& \$x\_1\textbar{}{[}a]\textbackslash{} &",
    }
    for suffix, expected_text in expected_texts.items():
        table.write(tmp_path / f"table.{suffix}")
        assert expected_text in (tmp_path / f"table.{suffix}").read_text()


def test_spline_is_shown_as_contrasts_also_after_loading(tmp_path):
    fit = fit_eyes("treated + ns(log(age), 3)")
    fit.save(tmp_path / "model.json")
    loaded_fit = ar.load(tmp_path / "model.json")
    rows = loaded_fit.table().frame.query("term != 'treated'")
    assert rows["p.value"].iloc[0] == fit.anova()["p.value"].iloc[1]
    _, median, upper_quartile = (float(label.removeprefix("at ")) for label in rows.label[1:])
    assert abs(median - EYES.age.median()) <= 0.5
    expected = fit.contrast({"age": upper_quartile}, {"age": median})
    np.testing.assert_allclose(rows[RATIO_COLUMNS].tail(1), expected[RATIO_COLUMNS])

    ages, ratios = loaded_fit.plot("spline", ax=Figure().add_subplot()).lines[0].get_data()
    expected = fit.contrast({"age": ages[5]}, {"age": median})
    assert ratios[5] == pytest.approx(expected.estimate.item())
    assert f"{np.exp(fit.coef.iloc[1]):#.4g}" not in fit.summary()


def test_spline_in_interaction_has_curve_for_each_level():
    fit = fit_eyes("treated * ns(age, 2)")
    ax = fit.plot("spline", ax=Figure().add_subplot(), reference=40)
    ages, ratios = ax.lines[1].get_data()
    expected = fit.contrast({"treated": "yes", "age": ages[0]}, {"treated": "yes", "age": 40})
    assert ratios[0] == pytest.approx(expected.estimate.item())
    assert [text.get_text() for text in ax.get_legend().texts] == ["treated=no", "treated=yes"]


def test_forest_selects_terms_and_coefficients():
    fit = fit_eyes("treated + risk + age")
    ax = fit.plot("forest", ax=Figure().add_subplot(), terms=["age", "treated[T.yes]"])
    labels = [label.get_text().strip() for label in ax.get_yticklabels()]
    assert labels == ["age", "treated", "no", "yes"]


def test_infinite_estimate_has_one_finite_bound():
    site = np.where(EYES.index % 2, "a", "b")
    site[np.flatnonzero(EYES.event == 0)[:6]] = "c"
    fit = fit_eyes("site + risk", EYES.assign(site=site))
    upper_bound = np.exp(fit.confint().loc["site[T.c]", "conf.high"])
    table = fit.table()
    assert table.lines[3].cells[:4] == ("c", "6", "0", f"0 (0 to {upper_bound:.2f})")
    assert table.frame["p.value"][0] == pytest.approx(fit.anova("lr")["p.value"]["site"])
    contrast = fit.contrast({"site": "c"}, {"site": "a"})
    assert contrast[RATIO_COLUMNS].iloc[0].tolist() == pytest.approx([0, 0, upper_bound])
    assert np.isfinite(fit.contrast({"risk": 9}, {"risk": 8})[RATIO_COLUMNS]).all(axis=None)
    assert "<" in [line.get_marker() for line in fit.plot(ax=Figure().add_subplot()).lines]


def test_model_without_terms_has_empty_table():
    pd.testing.assert_index_equal(fit_eyes("1").table().frame.index, pd.RangeIndex(0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"treatd": "Laser"}}, "Did you mean 'treated'"),
        ({"per": {"treated": 2}}, "not a numeric term"),
        ({"per": {"risk": -1}}, "positive number"),
        ({"digits": 0}, "digits must be"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ar.ModelError, match=message):
        fit_eyes("treated + risk").table(**options)


def test_table_names_strata_and_firth_correction_and_agrees_with_report_tests():
    formula = "Surv(time, event) ~ treatment + strata(cell_type)"
    fit = ar.fit(formula, ar.datasets.load("veteran"), dist="cox", firth=True)
    table = fit.table({"treatment": "Arm"})
    assert table.notes == [
        "Cox regression, stratified by cell_type.",
        "Estimates have Firth's correction.",
    ]
    heading, treatment_line = fit.build_report().estimates[1]
    assert "Penalised likelihood-ratio tests" in heading
    assert f"{table.frame['p.value'].dropna().item():.4f}" in treatment_line


def test_label_of_a_numeric_value_suggests_a_factor():
    fit = ar.fit("Surv(time, event) ~ age", ar.datasets.load("veteran"), dist="cox")
    with pytest.raises(ar.ModelError, match=r"fit factor\(age\)"):
        fit.table({"age=60": "Sixty"})


def test_increments_and_spline_reference_accept_numpy_integers():
    fit = fit_eyes("risk + ns(age, 2)")
    expected = fit.table(per={"risk": 3}).frame
    pd.testing.assert_frame_equal(fit.table(per={"risk": np.int64(3)}).frame, expected)
    ax = Figure().subplots()
    fit.plot("spline", ax=ax, reference=np.int64(40))
    assert ax.get_xlabel() == "age (reference 40)"
    with pytest.raises(ar.ModelError, match="Give per as in"):
        fit.table(per=10)
