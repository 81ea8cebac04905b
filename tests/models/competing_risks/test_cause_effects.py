"""The tests, contrasts and table of a competing risks regression."""

import pandas as pd
import pytest

import atrisk as ar

RESPONSE = 'Surv(exit_age, outcome != "censored")'
SETTINGS = {"sex": "male"}, {"sex": "female"}


@pytest.fixture(scope="module")
def cohort():
    return ar.datasets.load("mgus")


def fit_cohort(cohort, terms="sex + mspike", model="cause_specific", **options):
    options |= {"cause": "outcome", "entry": "age", "landmark": 60, "dist": "cox"}
    return ar.competing(f"{RESPONSE} ~ {terms}", cohort, model=model, **options)


@pytest.fixture(scope="module", params=["cause_specific", "fine_gray"])
def fit(cohort, request):
    return fit_cohort(cohort, model=request.param)


def test_anova_stacks_the_tests_of_each_cause(fit):
    tests = fit.anova("lr")
    assert tests.index.names == ["cause", "term"]
    pd.testing.assert_frame_equal(tests.loc["progression"], fit.fits["progression"].anova("lr"))


def test_table_has_the_causes_side_by_side(fit):
    table = fit.table({"sex": "Sex"}, per={"mspike": 0.5})
    death_table, progression_table = (
        cause_fit.table({"sex": "Sex"}, per={"mspike": 0.5}) for cause_fit in fit.fits.values()
    )
    assert table.header[:3] == ["Variable", "N", "death: Events"]
    assert table.header[3] in ("death: HR (95% CI)", "death: SHR (95% CI)")
    assert [line.cells for line in table.lines] == [
        [*death_line.cells, *progression_line.cells[2:]]
        for death_line, progression_line in zip(
            death_table.lines, progression_table.lines, strict=True
        )
    ]
    assert table.frame["cause"].value_counts().tolist() == [len(table.lines)] * 2


def test_table_of_a_saved_fit_has_no_counts(fit, tmp_path):
    fit.save(tmp_path / "model.json")
    assert len(ar.load(tmp_path / "model.json").table().header) == 1 + 2 * 2


def test_time_varying_table_uses_the_same_times_for_every_cause(cohort):
    table = fit_cohort(cohort, time_varying={"sex": "log(t)"}).table()
    death_labels, progression_labels = table.frame.groupby("cause")["label"].agg(list)
    assert death_labels == progression_labels
    assert sum("constant over time" in note for note in table.notes) == 2


def test_contrast_equals_coefficients_and_standardisation(fit, cohort):
    contrasts = fit.contrast(*SETTINGS, times=80)
    ratios = contrasts[contrasts.quantity.str.endswith("hazard ratio")]
    expected_ratios = fit.tidy(exponentiate=True).query("term == 'sex[T.male]'")
    assert ratios.estimate.tolist() == pytest.approx(expected_ratios.estimate.tolist())
    expected = fit.standardise(
        cohort[cohort.exit_age > 60],
        times=80,
        at={"sex": ["female", "male"]},
        contrast="difference",
    )
    differences = contrasts.query("quantity == 'risk difference'").reset_index(drop=True)
    columns = ["cause", "given", "estimate", "std.error"]
    pd.testing.assert_frame_equal(differences[columns], expected[columns])


def test_contrast_between_strata_has_only_risks(cohort):
    contrasts = fit_cohort(cohort, "mspike + strata(sex)").contrast(*SETTINGS, times=80)
    assert set(contrasts.quantity) == {"risk difference", "risk ratio"}


def test_contrast_rejects_survival(fit):
    with pytest.raises(ar.ModelError, match="Unknown kind 'survival'"):
        fit.contrast(*SETTINGS, times=80, kind="survival")
