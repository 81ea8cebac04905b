"""The checks of records, selection and influence, and checks that cannot be run."""

import numpy as np
import pytest

import atrisk as ar
from tests.support.assumption_violations import RIGHT_CENSORED_FORMULA, simulate_weibull_cohort


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_flags_row_with_small_selection_probability(dist):
    data = simulate_weibull_cohort(3)
    data.loc[7, ["entry", "time", "event", "x", "z"]] = 2.2, 2.3, 1, 1, 2.5
    result = ar.fit(RIGHT_CENSORED_FORMULA, data, dist=dist, scale="ph", entry="entry").check()
    assert result.details["selection"].index.tolist() == [7]
    assert "selection" in result.flagged


@pytest.mark.parametrize("dist", ["weibull", "cox"])
def test_influence_finding_identifies_row_and_cluster(dist):
    options = {"dist": dist, "scale": "ph", "entry": "entry"}
    data = simulate_weibull_cohort(3).set_axis([f"p{index}" for index in range(400)])
    data.loc["p9", ["time", "event", "z"]] = 2.0, 0, 4.0
    fit = ar.fit(RIGHT_CENSORED_FORMULA, data, **options)
    assert "The row 'p9' moves z" in " ".join(fit.check().findings)
    coefficient_change = fit.coef - ar.fit(RIGHT_CENSORED_FORMULA, data.drop("p1"), **options).coef
    np.testing.assert_allclose(
        fit.residuals("dfbeta").loc["p1", coefficient_change.index], coefficient_change, rtol=0.05
    )
    clustered_result = ar.fit(RIGHT_CENSORED_FORMULA, data, cluster="id", **options).check()
    assert f"The cluster {data.id['p9']} moves z" in " ".join(clustered_result.findings)


def test_flags_few_events(lung):
    result = ar.fit("Surv(time, event) ~ age + sex", lung[:15], dist="cox").check()
    assert "records" in result.flagged
    assert "use fewer terms" in result.findings[0]


def test_reports_rows_dropped_for_missing_values(lung):
    data = lung.assign(age=lung.age.mask(lung.index < 30))
    result = ar.fit("Surv(time, event) ~ age", data, dist="cox").check()
    assert "left out 30 more" in result.findings[0]


def test_influence_check_is_not_run_if_dfbetas_are_not_finite(lung, monkeypatch):
    fit = ar.fit("Surv(time, event) ~ age", lung, dist="cox")
    dfbetas = fit.residuals("dfbetas")
    dfbetas.iloc[0] = np.nan
    monkeypatch.setattr("atrisk.diagnostics.data_checks.compute_dfbetas", lambda _: dfbetas)
    assert fit.check().table.set_index("check")["status"]["influence"] == "not run"


def test_cox_frailty_model_has_no_row_diagnostics(eyes):
    fit = ar.fit("Surv(time, event) ~ treated + (1 | id)", eyes, dist="cox", frailty="gamma")
    assert fit.check().table["status"].tolist() == ["ok", "not run", "not run"]
    with pytest.raises(ar.ModelError, match="has a frailty"):
        fit.residuals()


def test_cox_model_without_terms_has_only_records_check(eyes):
    assert len(ar.fit("Surv(time, event) ~ 1", eyes, dist="cox").check().table) == 1


def test_rejects_unknown_residual_kind_and_invalid_alpha(eyes):
    fit = ar.fit("Surv(time, event) ~ treated", eyes, dist="cox")
    with pytest.raises(ar.ModelError, match="Did you mean 'martingale'"):
        fit.residuals("martingal")
    with pytest.raises(ar.ModelError, match="alpha is a number between 0 and 1"):
        fit.check(alpha=5)
