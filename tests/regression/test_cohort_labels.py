"""Counts and labels in the output for a cohort on the age scale."""

import matplotlib.pyplot as plt
import pytest

import atrisk as ar

FORMULA = 'Surv(exit_age, outcome != "censored") ~ sex'


@pytest.fixture(scope="module")
def cohort():
    plt.switch_backend("agg")
    yield ar.datasets.load("mgus")
    plt.close("all")


def test_table_counts_rows_if_clusters_are_not_subjects(cohort):
    table = ar.fit("Surv(age, last_age, died) ~ sex", cohort, dist="cox", cluster="year").table()
    assert table.frame["n"].dropna().tolist() == [631, 753]
    assert "N counts start-stop rows." in table.notes


def test_number_at_risk_at_the_landmark_counts_those_who_enter_then(cohort):
    curve = ar.curve("Surv(last_age, died) ~ 1", cohort, entry="age", landmark=60)
    ax = curve.plot(ticks=[60, 70])
    expected_count = ((cohort.age <= 60) & (cohort.last_age > 60)).sum()
    assert ax.texts[-2].get_text() == str(expected_count)


def test_summary_reports_curves_that_start_at_different_times(cohort):
    options = {"entry": "age", "cause": "outcome"}
    assert "start at different times" in str(ar.curve(FORMULA, cohort, **options))
    assert "different times" not in str(ar.curve(FORMULA, cohort, landmark=60, **options))


def test_fitted_plot_of_one_cause_is_not_labelled_as_survival(cohort):
    fit = ar.competing(FORMULA, cohort, entry="age", cause="outcome", dist="cox")
    assert fit.fits["death"].plot("fitted").get_ylabel() == "Survival with other causes censored"


def test_excess_hazard_output_is_labelled_as_net(cohort):
    formula = "Surv(last_age - age, died) ~ sex"
    fit = ar.fit(formula, cohort.assign(rate=0.02), scale="ph", background_hazard="rate")
    contrasts = fit.contrast({"sex": "male"}, {"sex": "female"}, times=5, kind="survival")
    assert contrasts["estimand"].tolist() == ["net", "net"]
    assert "Weibull excess hazard " in fit.check().findings[1]
    assert "hazard hazard" not in fit.check().findings[1]
