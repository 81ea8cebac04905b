"""Tables, tests and plots of the terms of a fit whose effects change with time."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import atrisk as ar

TRIAL = ar.datasets.load("veteran")
FORMULA = "Surv(time, event) ~ treatment + karnofsky"
ARMS = {"treatment": "test"}, {"treatment": "standard"}
RATIO_COLUMNS = ["estimate", "conf.low", "conf.high", "p.value"]


def fit_trial(time_varying, formula=FORMULA, data=TRIAL, dist="cox", **options):
    """Return a fit of `formula` to `data` with the option `time_varying`."""
    return ar.fit(formula, data, dist=dist, time_varying=time_varying, **options)


def get_ratios(table, label):
    """Return the `RATIO_COLUMNS` of the rows of `table` whose label starts with `label`."""
    return table.frame.loc[table.frame["label"].str.startswith(label), RATIO_COLUMNS]


@pytest.mark.parametrize(
    ("dist", "form"), [("cox", "log(t)"), ("cox", "t"), ("cox", "spline"), ("spline", "log(t)")]
)
def test_table_shows_hazard_ratios_at_chosen_times(dist, form, tmp_path):
    fit = fit_trial({"treatment": form}, dist=dist)
    expected = fit.contrast(*ARMS, times=[30, 180], kind="ratio")[RATIO_COLUMNS]
    table = fit.table(times=[30, 180])
    np.testing.assert_allclose(get_ratios(table, "test"), expected)
    assert "Hazard ratio (95% CI)" in str(table)
    assert f"treatment, p = {fit.anova()['p.value'].filter(like=':').item():.3f}" in str(table)
    assert "treatment, at time 23" in str(fit.table())
    assert f"{np.exp(fit.coef['treatment[T.test]']):.4g}" not in str(fit).split()
    constant_ratio = fit.contrast({"karnofsky": 61}, {"karnofsky": 60})[RATIO_COLUMNS]
    np.testing.assert_allclose(get_ratios(table, "karnofsky"), constant_ratio)

    fit.save(tmp_path / "model.json")
    loaded_fit = ar.load(tmp_path / "model.json")
    np.testing.assert_allclose(get_ratios(loaded_fit.table(times=[30, 180]), "test"), expected)


@pytest.mark.parametrize("dist", ["cox", "spline"])
def test_loaded_model_has_default_times(dist, tmp_path):
    fit = fit_trial({"treatment": "log(t)"}, dist=dist)
    fit.save(tmp_path / "model.json")
    loaded_fit = ar.load(tmp_path / "model.json")
    assert len(get_ratios(loaded_fit.table(), "test")) == 3
    times, ratios = loaded_fit.plot(ax=Figure().add_subplot()).lines[0].get_data()
    np.testing.assert_allclose(ratios, fit.contrast(*ARMS, times=times, kind="ratio").estimate)


@pytest.mark.parametrize("dist", ["cox", "spline"])
def test_increment_of_a_number_is_compared_with_its_mean(dist):
    fit = fit_trial({"karnofsky": "log(t)"}, dist=dist)
    mean = TRIAL.karnofsky.mean()
    expected = fit.contrast({"karnofsky": mean + 10}, {"karnofsky": mean}, 90, kind="ratio")
    table = fit.table(per={"karnofsky": 10}, times=90)
    ratios = get_ratios(table, "karnofsky, per 10, at time 90")
    np.testing.assert_allclose(ratios, expected[RATIO_COLUMNS])
    ax = fit.plot(
        ax=Figure().add_subplot(), times=[90], per={"karnofsky": 10}, labels={"karnofsky": "Score"}
    )
    np.testing.assert_allclose(ax.lines[0].get_ydata(), expected.estimate)
    assert ax.get_legend().get_texts()[0].get_text() == "Score, per 10"


def test_odds_ratio_is_linear_in_log_time():
    fit = fit_trial({"treatment": "log(t)"}, dist="spline", scale="po")
    names = ["treatment[T.test]", "treatment[T.test]:log(t)"]
    weights = np.array([1, np.log(90)])
    half_width = 1.959964 * np.sqrt(weights @ fit.vcov.loc[names, names] @ weights)
    expected = np.exp(weights @ fit.coef[names] + np.array([0, -half_width, half_width]))
    np.testing.assert_allclose(get_ratios(fit.table(times=90), "test").iloc[0, :3], expected, 1e-6)


def test_periods_have_their_own_counts_and_reference_rows():
    fit = fit_trial({"treatment": [90]})
    rows = fit.table().frame.query("term == 'treatment'")
    assert list(rows["label"][::3]) == ["treatment, time 0 to 90", "treatment, after time 90"]
    counts = ar.split_episodes(TRIAL, [90]).groupby(["episode", "treatment"])["event"]
    np.testing.assert_array_equal(rows[["n", "events"]].dropna(), counts.agg(["size", "sum"]))
    estimates = rows.query("label == 'test'")["estimate"]
    np.testing.assert_allclose(np.log(estimates), fit.coef.filter(like="period"))
    with pytest.raises(ar.ModelError, match="times= applies only"):
        fit.table(times=30)


@pytest.mark.parametrize("options", [{}, {"robust": True}])
@pytest.mark.parametrize("test", ["wald", "lr"])
def test_anova_tests_equal_effects_in_all_periods(test, options):
    # The same model, with the change after time 90 as an interaction.
    episodes = ar.split_episodes(TRIAL, [90], id="id")
    for level in ("large", "smallcell", "squamous"):
        episodes[level] = (episodes.cell_type == level) * (episodes.episode - 1)
    formula = "Surv(start, stop, event) ~ cell_type + large + smallcell + squamous"
    cluster = "id" if options else None
    split_fit = ar.fit(formula, episodes, dist="cox", cluster=cluster)
    constant_fit = ar.fit("Surv(time, event) ~ cell_type", TRIAL, dist="cox")
    fit = fit_trial({"cell_type": [90]}, "Surv(time, event) ~ cell_type", **options)
    tests = fit.anova(test)
    assert tests["df"].to_dict() == {"cell_type": 3, "cell_type:period": 3}
    if test == "wald":
        changes = split_fit.coef.iloc[3:]
        expected = changes @ np.linalg.solve(split_fit.vcov.iloc[3:, 3:], changes)
        assert tests["statistic"].iloc[1] == pytest.approx(expected, rel=1e-5)
    elif options:
        assert tests["p.value"].between(0, 0.2).all()
    else:
        expected = [constant_fit.test_terms().statistic, ar.lrtest(constant_fit, fit).statistic]
        np.testing.assert_allclose(tests["statistic"], expected, 1e-5)


def test_pooled_table_equals_pooled_contrast():
    noise = np.random.default_rng(0).normal(0, 5, (3, len(TRIAL)))
    completed = [TRIAL.assign(karnofsky=TRIAL.karnofsky + row) for row in noise]
    pooled = ar.pool([fit_trial({"treatment": "log(t)"}, data=data) for data in completed])
    expected = pooled.contrast(*ARMS, times=[30, 180], kind="ratio")[RATIO_COLUMNS]
    np.testing.assert_allclose(get_ratios(pooled.table(times=[30, 180]), "test"), expected)


@pytest.mark.parametrize("dist", ["cox", "spline"])
def test_column_name_selects_its_recoded_term(dist):
    formula = 'Surv(time, event) ~ relevel(treatment, ref="test")'
    fit = fit_trial({"treatment": "log(t)"}, formula, dist=dist)
    ax = fit.plot("hazard_ratio", ax=Figure().add_subplot(), term="treatment")
    assert ax.get_legend().get_texts()[0].get_text() == "treatment: standard vs test"


def test_time_varying_spline_has_quartile_rows_and_no_single_curve():
    fit = fit_trial({"age": "log(t)"}, "Surv(time, event) ~ ns(age, 2)")
    expected = fit.contrast({"age": 51}, {"age": 62}, 90, kind="ratio")[RATIO_COLUMNS]
    np.testing.assert_allclose(get_ratios(fit.table(times=90), "at 51"), expected)
    assert "spline" not in fit.list_plots()


def test_compare_names_the_time_varying_terms():
    models = ar.compare(fit_trial(None), fit_trial({"karnofsky": "log(t)"}))["model"]
    assert models[1] == f"{models[0]} + karnofsky:log(t)"


@pytest.mark.parametrize("dist", ["cox", "spline"])
def test_subgroups_need_only_the_treatment_to_be_constant(dist):
    fit = fit_trial({"karnofsky": "log(t)"}, dist=dist)
    formula = "Surv(time, event) ~ treatment * prior_therapy + karnofsky"
    expected = fit_trial({"karnofsky": "log(t)"}, formula, dist=dist).anova()["p.value"]
    subgroups = fit.subgroups("treatment", "prior_therapy", TRIAL)
    p_value = subgroups.interactions["p.value"].item()
    assert p_value == pytest.approx(expected["treatment:prior_therapy"], rel=1e-4)
    with pytest.raises(ar.ModelError, match="changes with time"):
        fit.subgroups("karnofsky", "prior_therapy", TRIAL)
