"""Plots show the numbers that results return."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import atrisk as ar
from tests.support.reference import read_reference_dataset
from tests.support.saved_models import SAVED_MODELS_DIRECTORY

FORMULA = "Surv(time, event) ~ treated"


def draw_plot(result, kind=None, **options):
    ax = Figure().add_subplot()
    assert ar.plot(result, kind, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


def interpolate_line(line, times):
    return np.interp(times, *line.get_data())


def get_segment_x_ranges(collection):
    return [segment[:, 0].tolist() for segment in collection.get_segments()]


@pytest.fixture(scope="module")
def cox_fit():
    return ar.fit(f"{FORMULA} + risk", ar.datasets.load("retinopathy"), dist="cox")


def test_survival_plot_shows_curves_and_numbers_at_risk(eyes):
    curve = ar.curve(FORMULA, eyes)
    times = [5.01, 20.01, 55.01]
    expected = curve.predict(times=times).estimate
    ax = draw_plot(curve)
    survival = [interpolate_line(line, times) for line in ax.lines]
    np.testing.assert_allclose(np.ravel(survival), expected)
    risk = interpolate_line(draw_plot(curve, "risk").lines[0], times)
    np.testing.assert_allclose(risk, 1 - expected[:3])
    at_risk_counts = [int(text.get_text()) for text in ax.texts if text.xy[0] == 20]
    assert at_risk_counts == (eyes.time >= 20).groupby(eyes.treated).sum().tolist()
    assert [text.get_text() for text in ax.get_legend().texts] == ["treated=no", "treated=yes"]


def test_downsampling_preserves_tail_of_curve():
    event_times = np.random.default_rng(0).exponential(size=20_000)
    (line,) = draw_plot(ar.curve("Surv(time, 1) ~ 1", {"time": event_times})).lines
    assert len(line.get_xdata()) < 2_500
    tail_times = [8.5, 9.0]
    expected = [(event_times > time).mean() for time in tail_times]
    np.testing.assert_allclose(interpolate_line(line, tail_times), expected)


def test_fitted_plot_conditions_both_curves_on_right_truncation():
    data = read_reference_dataset("aids_children")
    fit = ar.fit("Surv(time, event) ~ 1", data, right_truncation="limit")
    lines = draw_plot(fit, "fitted").lines[:2]
    nonparametric_survival, fitted_survival = (interpolate_line(line, [1, 2, 3]) for line in lines)
    np.testing.assert_allclose(fitted_survival, nonparametric_survival, atol=0.15)


def test_competing_risks_plot_shows_incidence_of_each_cause(eyes):
    curve = ar.curve(FORMULA, eyes, cause="type")
    incidence = [interpolate_line(line, 30.01) for line in draw_plot(curve).lines]
    np.testing.assert_allclose(incidence, curve.predict(times=30.01).estimate)


def test_records_plot_shows_entry_and_censoring_intervals():
    data = {"lower": [2, 3, 6], "upper": [2, 5, np.inf], "entry": [1, 0, 4]}
    ax = draw_plot(ar.curve("Interval(lower, upper) ~ 1", data, entry="entry"), "records")
    follow_up_periods, censoring_intervals = map(get_segment_x_ranges, ax.collections)
    assert follow_up_periods == [[1, 2], [0, 3], [4, 6]]
    assert censoring_intervals == [[3, 5]]


def test_forest_plot_shows_hazard_ratios_and_confidence_intervals(cox_fit):
    ax = draw_plot(cox_fit)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), np.exp(cox_fit.coef))
    np.testing.assert_allclose(get_segment_x_ranges(ax.collections[0]), np.exp(cox_fit.confint()))


def test_fitted_curve_is_group_mean(eyes):
    fit = ar.fit(f"{FORMULA} + type + risk", eyes, dist="cox")
    times, mean_survival = draw_plot(fit, "fitted", by="type").lines[3].get_data()
    expected = fit.standardise(eyes[eyes.type == "juvenile"], times=times)
    np.testing.assert_allclose(mean_survival, expected.estimate)


def test_fitted_curve_matches_kaplan_meier_under_left_truncation():
    data = read_reference_dataset("myeloma")
    fit = ar.fit("Surv(time, event) ~ year", data, dist="cox", entry="entry")
    lines = draw_plot(fit, "fitted").lines[:2]
    nonparametric_survival, fitted_survival = (
        interpolate_line(line, [500, 1000, 2000]) for line in lines
    )
    np.testing.assert_allclose(fitted_survival, nonparametric_survival, atol=0.02)


def test_tree_plot_shows_tau_of_each_level():
    fit = ar.load(SAVED_MODELS_DIRECTORY / "nested-1.json")
    labels = {text.get_text() for text in draw_plot(fit, "tree").texts}
    assert {f"{level}\ntau {tau:.2f}" for level, tau in fit.tau.items()} < labels


def test_ltmle_plots_show_risks_estimates_and_positivity(ltmle_result):
    risks = draw_plot(ltmle_result).lines[1].get_ydata()[1:]
    np.testing.assert_allclose(risks, ltmle_result.curve().risk[2:])
    estimates = draw_plot(ltmle_result, "estimates").lines[0].get_xdata()
    np.testing.assert_allclose(estimates, ltmle_result.estimate)
    positivity_medians = draw_plot(ltmle_result, "positivity").lines[0].get_ydata()
    np.testing.assert_allclose(positivity_medians, ltmle_result.diagnostics().g_median[:2])


@pytest.mark.parametrize(
    ("kind", "options", "message_pattern"),
    [
        ("forrest", {}, "Did you mean 'forest'"),
        ("forest", {"levl": 0.9}, "Did you mean 'level'"),
        ("fitted", {"by": "risk"}, "takes a factor"),
        ("tree", {}, "needs a copula"),
        ("effects", {}, "no random effect"),
    ],
)
def test_rejects_invalid_kind_or_option(cox_fit, kind, options, message_pattern):
    with pytest.raises(ar.ModelError, match=message_pattern):
        draw_plot(cox_fit, kind, **options)


@pytest.mark.slow
def test_effects_plot_labels_each_cluster(centre_frailty_fit):
    ax = draw_plot(centre_frailty_fit, "effects")
    cluster_labels = [label.get_text() for label in ax.get_yticklabels()]
    expected = centre_frailty_fit.effects().estimate[cluster_labels]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), expected)


@pytest.mark.slow
def test_sensitivity_plots_show_effects_and_survival(sensitivity_result):
    ratios = draw_plot(sensitivity_result).lines[0].get_ydata()
    np.testing.assert_allclose(ratios, np.exp(sensitivity_result.table.estimate))
    survival = draw_plot(sensitivity_result, "survival").lines[4].get_ydata()
    expected = sensitivity_result.curves.query("tau == 0.3 and treated == 'yes'").estimate
    np.testing.assert_allclose(survival, expected)


def test_survival_plot_of_saved_model_asks_for_times(eyes, tmp_path):
    ar.fit("Surv(time, event) ~ treated", eyes, dist="cox").save(tmp_path / "model.json")
    with pytest.raises(ar.ModelError, match="Give times="):
        ar.load(tmp_path / "model.json").plot("survival", newdata={"treated": "no"})
