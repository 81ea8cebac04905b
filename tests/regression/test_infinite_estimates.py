"""Levels without events, whose coefficients are infinite."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

import atrisk as ar

INDEX = np.arange(120)
DATA = pd.DataFrame(
    {
        "time": 1.0 + INDEX * 37 % 120,
        "event": 1 * (INDEX % 4 != 3),
        "x": INDEX * 13 % 17,
        "site": np.where(np.isin(INDEX, [3, 7, 11]), "rare", np.where(INDEX % 3, "main", "other")),
        "id": INDEX // 2,
        "weight": 0.5 + INDEX % 5 / 3,
    }
).assign(entry=lambda data: data.time * (INDEX % 3) / 4)
OTHER_ROWS = DATA[DATA.site != "rare"]
FORMULA = "Surv(time, event) ~ x + site"
REFERENCE_FORMULA = 'Surv(time, event) ~ x + relevel(site, ref="rare")'
RARE_TERM = "site[T.rare]"
NEW_ROWS = pd.DataFrame({"x": [3, 5, 5], "site": ["main", "other", "rare"]})


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"dist": "cox"}, -np.inf),
        ({"dist": "cox", "entry": "entry", "weights": "weight", "cluster": "id"}, -np.inf),
        ({"dist": "weibull"}, np.inf),
        ({"dist": "weibull", "scale": "ph", "entry": "entry", "weights": "weight"}, -np.inf),
        ({"dist": "lognormal"}, np.inf),
        ({"dist": "spline"}, -np.inf),
    ],
)
def test_other_estimates_equal_those_without_the_level(options, limit):
    fit = ar.fit(FORMULA, DATA, **options)
    reduced_fit = ar.fit(FORMULA, OTHER_ROWS, **options)
    assert fit.coef[RARE_TERM] == limit
    assert np.isnan(fit.se[RARE_TERM])
    assert fit.loglik == pytest.approx(reduced_fit.loglik, abs=1e-7)
    pd.testing.assert_frame_equal(fit.tidy()[:2], reduced_fit.tidy(), rtol=1e-5)
    assert f"No finite estimate for '{RARE_TERM}'" in fit.summary()
    assert np.isfinite(fit.confint().loc[RARE_TERM]).sum() == 1

    expected_predictions = reduced_fit.predict(NEW_ROWS[:2], times=50)
    reference_fit = ar.fit(REFERENCE_FORMULA, DATA, **options)
    assert reference_fit.coef.tolist() == pytest.approx([fit.coef["x"], -limit, -limit], abs=1e-7)
    for predictions in (model.predict(NEW_ROWS, times=50) for model in (fit, reference_fit)):
        pd.testing.assert_frame_equal(predictions[:2], expected_predictions, rtol=1e-5)
        assert predictions["estimate"][2] == 1
        assert predictions.loc[2, ["std.error", "conf.low", "conf.high"]].isna().all()


@pytest.mark.parametrize("dist", ["cox", "weibull"])
@pytest.mark.parametrize("has_eventless_reference", [False, True])
def test_bound_and_test_match_refits_with_offsets(dist, has_eventless_reference):
    data = DATA.assign(indicator=1.0 * ((DATA.site == "rare") != has_eventless_reference))
    fit = ar.fit("Surv(time, event) ~ x + indicator", data, dist=dist)
    row = fit.tidy(0.9).iloc[1]
    (bound,) = filter(np.isfinite, row[["conf.low", "conf.high"]])
    formula = "Surv(time, event) ~ x + offset(shift)"
    for value, statistic in [(bound, chi2.ppf(0.9, 1)), (0, chi2.isf(row["p.value"], 1))]:
        refit = ar.fit(formula, data.assign(shift=value * data.indicator), dist=dist)
        assert 2 * (fit.loglik - refit.loglik) == pytest.approx(statistic, abs=1e-5)
    null_fit = ar.fit("Surv(time, event) ~ 1", data, dist=dist)
    assert fit.test_terms().statistic == pytest.approx(ar.lrtest(null_fit, fit).statistic, abs=1e-6)
    rows_with_events_fit = ar.fit("Surv(time, event) ~ x", OTHER_ROWS, dist=dist)
    assert fit.confint(method="profile").loc["x"].tolist() == pytest.approx(
        rows_with_events_fit.confint(method="profile").loc["x"].tolist(), abs=1e-6
    )


def test_exponential_bound_by_hand():
    # The profile log-likelihood is -4 log(1 + r * 5 / 10), for 4 events in 10 years and 0 in 5.
    data = {"time": [1, 2, 3, 4, 5], "event": [1, 1, 1, 1, 0], "x": [0, 0, 0, 0, 1]}
    fit = ar.fit("Surv(time, event) ~ x", data, dist="exponential", scale="ph")
    expected_interval = [0, 2 * np.expm1(chi2.ppf(0.95, 1) / 8)]
    assert np.exp(fit.confint()).loc["x"].tolist() == pytest.approx(expected_interval)


def test_bound_ignores_scale_of_sampling_weights():
    intervals = [
        ar.fit(
            FORMULA, DATA.assign(weight=scale * DATA.weight), dist="cox", weights="weight"
        ).confint()
        for scale in (1, 1000.5)
    ]
    pd.testing.assert_frame_equal(*intervals)


def test_reference_and_another_level_without_events():
    data = DATA.assign(site=DATA.site.mask(DATA.index.isin([15, 19]), "first"))
    fit = ar.fit(FORMULA, data, dist="cox")
    np.testing.assert_array_equal(fit.coef[1:], [np.inf, np.inf, np.nan])
    assert np.isfinite(fit.confint()["conf.low"][:3]).all()
    assert (fit.baseline["cumhaz"] == 0).all()


@pytest.mark.parametrize("terms", ["x + C(site, contr.sum)", "site * I(x > 5)"])
def test_other_codings_give_the_same_limit(terms):
    formula = f"Surv(time, event) ~ {terms}"
    fit = ar.fit(formula, DATA, dist="cox")
    assert fit.loglik == pytest.approx(ar.fit(formula, OTHER_ROWS, dist="cox").loglik)
    assert (fit.coef[np.isfinite(fit.coef)].abs() < 2).all()


def test_only_term_is_infinite():
    fit = ar.fit('Surv(time, event) ~ I(site == "rare")', DATA, dist="cox")
    assert fit.coef.item() == -np.inf
    assert np.isfinite(fit.confint()["conf.high"].item())
    assert "records" in fit.check().flagged


@pytest.mark.parametrize("dist", ["cox", "weibull"])
@pytest.mark.parametrize("formula", [FORMULA, REFERENCE_FORMULA])
def test_checks_ignore_the_level(dist, formula):
    table = ar.fit(formula, DATA, dist=dist).check().table.set_index("check")
    reduced_table = ar.fit(FORMULA, OTHER_ROWS, dist=dist).check().table.set_index("check")
    assert table.loc["records", "status"] == "flagged"
    assert table.loc["influence", "status"] != "not run"
    columns = ["statistic", "df"]
    assert table.loc["proportional hazards", columns].tolist() == pytest.approx(
        reduced_table.loc["proportional hazards", columns].tolist(), abs=0.1
    )


@pytest.mark.parametrize("dist", ["cox", "weibull"])
def test_saved_fit_keeps_limits(dist, tmp_path):
    fit = ar.fit(REFERENCE_FORMULA, DATA, dist=dist)
    fit.save(tmp_path / "model.json", exact=True)
    loaded_fit = ar.load(tmp_path / "model.json")
    assert loaded_fit.summary() == fit.summary()
    for kind in ("linear", "median"):
        pd.testing.assert_frame_equal(
            loaded_fit.predict(NEW_ROWS, kind), fit.predict(NEW_ROWS, kind)
        )
    assert len(json.loads(json.dumps(fit.to_dict(), allow_nan=False))["infinite"]) == 2


def test_parametric_limits_of_other_predictions():
    fit = ar.fit(FORMULA, DATA)
    rare_row = NEW_ROWS[2:]
    assert fit.predict(rare_row, "median")["estimate"].item() == np.inf
    assert fit.predict(rare_row, "linear")["estimate"].item() == np.inf
    assert fit.predict(rare_row, "rmst", times=50)["estimate"].item() == pytest.approx(50)
    assert not fit.simulate(rare_row, draws=5)["event"].any()
    quantiles = fit.standardise(NEW_ROWS, "quantile", p=[0.5, 0.7])["estimate"]
    assert np.isfinite(quantiles).tolist() == [True, False]
    risks = fit.standardise(DATA, "risk", times=50, at={"site": ["main", "rare"]})
    assert risks["estimate"][1] == 0
    assert risks["std.error"].isna().tolist() == [False, True]


def test_level_without_one_competing_cause():
    data = DATA.assign(
        cause=np.where((DATA.site == "other") | (INDEX % 2 == 0), "death", "relapse")
    )
    fit = ar.competing(FORMULA, data[data.site != "rare"], cause="cause", dist="cox")
    assert fit.coef.loc["site[T.other]", "relapse"] == -np.inf
    risks = fit.predict({"x": 5, "site": "other"}, times=50).set_index("cause")["estimate"]
    assert risks["relapse"] == 0
    assert 0 < risks["death"] < 1


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x * site", {"dist": "cox"}),
        ("site + I(days < 30)", {"dist": "cox"}),
        ("site + (1 | id)", {"dist": "cox"}),
        ("site", {"ancillary": "~ site"}),
    ],
)
def test_other_divergence_raises(terms, options):
    with pytest.raises(ar.ConvergenceError, match=r"separation.*firth=True|no maximum in"):
        ar.fit(f"Surv(time, event) ~ {terms}", DATA.assign(days=DATA.time), **options)
