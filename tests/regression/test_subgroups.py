"""Subgroup effects, against models with the interaction in their formula."""

import numpy as np
import pytest
from scipy import stats

import atrisk as ar

EYES = ar.datasets.load("retinopathy")
RATIO_COLUMNS = ["estimate", "conf.low", "conf.high"]


def fit_eyes(terms, data=EYES, **options):
    return ar.fit(f"Surv(time, event) ~ {terms}", data, **{"dist": "cox"} | options)


@pytest.mark.parametrize("test", ["wald", "lr"])
@pytest.mark.parametrize(
    ("terms", "interaction_terms", "options"),
    [
        ("treated + risk", "risk + treated * type", {"cluster": "id"}),
        ("treated + type", "treated * type", {"dist": "weibull"}),
        ("treated + risk", "risk + treated * type", {"time_varying": {"risk": "log(t)"}}),
        (
            "treated",
            "treated * type",
            {"censoring": "~ risk", "tau": 0.2, "administrative": False, "dist": "weibull"},
        ),
        ("treated + strata(type)", "treated * strata(type)", {}),
    ],
)
def test_subgroups_equal_interaction_model(terms, interaction_terms, options, test):
    data = EYES.assign(type=EYES.type.mask(EYES.id % 7 == 0))
    subgroups = fit_eyes(terms, data, **options).subgroups("treated", "type", data, test=test)
    interaction_fit = fit_eyes(interaction_terms, data, **options)
    np.testing.assert_allclose(
        subgroups.interactions,
        interaction_fit.anova(test).filter(like="treated:", axis=0),
        rtol=1e-5,
    )
    effects = subgroups.tidy().set_index("level")
    for level, rows in data.groupby("type"):
        settings = ({"treated": value, "type": level} for value in ("yes", "no"))
        expected = interaction_fit.contrast(*settings)[RATIO_COLUMNS]
        if "cluster" in options:  # a t interval on the effective number of clusters with events
            event_counts = rows.groupby("id").event.sum()
            df = event_counts.sum() ** 2 / (event_counts**2).sum() - 1
            width_ratio = stats.t.ppf(0.975, df) / stats.norm.ppf(0.975) * np.sqrt(1 + 1 / df)
            estimate = expected["estimate"].item()
            expected = estimate * (expected / estimate) ** width_ratio
        np.testing.assert_allclose(effects.loc[[level], RATIO_COLUMNS], expected, rtol=1e-5)
        assert effects.loc[level, ["n", "events"]].tolist() == [len(rows), rows.event.sum()]


def test_levels_without_events_or_comparison_are_not_estimable():
    site = EYES.type.astype(object)
    site[np.flatnonzero(EYES.event == 0)[:6]] = "no events"
    site[np.flatnonzero(EYES.treated == "yes")[-30:]] = "treated only"
    data = EYES.assign(site=site)
    subgroups = fit_eyes("treated", data).subgroups("treated", ["site", "risk >= 10"], data)
    effects = subgroups.tidy()
    assert effects.level[effects.estimate.isna()].tolist() == ["no events", "treated only"]
    assert effects.level.tolist()[-2:] == ["no", "yes"]
    assert subgroups.interactions.df.tolist() == [1, 1]
    assert "not estimable" in subgroups.summary()


def test_each_treatment_level_has_an_effect_in_each_subgroup():
    data = EYES.assign(arm=np.array(["a", "b", "c"])[EYES.index % 3])
    subgroups = fit_eyes("arm", data).subgroups("arm", "type", data)
    assert subgroups.interactions.df.item() == 2
    assert subgroups.table().frame.label.tolist()[2:5] == ["type", "adult: b", "adult: c"]


@pytest.mark.parametrize(
    ("terms", "by", "data", "error", "message"),
    [
        ("treated", "type", EYES[::-1], ar.DataError, "same order"),
        ("treated", "id", EYES, ar.DataError, "from 2 to 50"),
        ("treated", "time > 12", EYES, ar.ModelError, "time"),
        ("treated * risk", "type", EYES, ar.ModelError, "in no interaction"),
        ("risk", "type", EYES, ar.ModelError, "no term 'treated'"),
    ],
)
def test_invalid_arguments_raise(terms, by, data, error, message):
    with pytest.raises(error, match=message):
        fit_eyes(terms).subgroups("treated", by, data)


def test_counts_omit_the_arms_that_are_not_compared():
    trial = ar.datasets.load("veteran")
    fit = ar.fit("Surv(time, event) ~ cell_type", trial, dist="cox")
    effects = fit.subgroups("cell_type", "prior_therapy", trial).tidy()
    [row] = effects.query("level == 'yes' and term == 'cell_type[T.large]'").itertuples()
    compared = trial.query("prior_therapy == 'yes' and cell_type in ('adeno', 'large')")
    assert (row.n, row.events) == (len(compared), compared.event.sum())
    with pytest.raises(ar.DataError, match="'age' is a number with 40 values"):
        fit.subgroups("cell_type", "age", trial)
