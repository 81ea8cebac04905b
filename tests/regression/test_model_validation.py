"""External validation, cross-validation and the bootstrap of fitted models."""

import numpy as np
import pandas as pd
import pytest

import atrisk as ar
from atrisk.regression.validation.resampling import assign_folds, draw_bootstrap_rows
from tests.support.command_line import run_json_command

RESPONSE = "Surv(time, status != 0)"
FORMULA = f"{RESPONSE} ~ x + z"
TIMES = [0.4, 0.8]


def simulate_rows(row_count=200, seed=0):
    """Return pairs of rows whose hazard is exp(x), with two causes and inspection intervals."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, row_count))
    event_time, end = rng.exponential(np.exp(-x)), rng.uniform(0, 3, row_count)
    status = (event_time < end) * rng.choice([1, 1, 2], row_count)
    data = pd.DataFrame({"x": x, "z": z, "time": np.minimum(event_time, end), "status": status})
    lower = np.floor(4 * data["time"]) / 4
    return data.assign(
        id=data.index // 2,
        entry=data["time"] * rng.choice([0, 0.5], row_count),
        lower=lower,
        upper=np.where(status > 0, lower + 0.25, np.inf),
    )


def get_estimates(validation, metric, column="estimate"):
    return validation.tidy().query("metric == @metric")[column].to_numpy()


@pytest.mark.parametrize("dist", ["cox", "weibull"])
def test_external_validation_equals_metrics_of_predictions(dist, tmp_path):
    fit, new_rows = ar.fit(FORMULA, simulate_rows(), dist=dist), simulate_rows(seed=1)
    risks = fit.predict(new_rows, "risk", times=TIMES)["estimate"].to_numpy().reshape(-1, 2)
    fit.save(tmp_path / "model.json", exact=True)
    options = {"entry": "entry", "cluster": "id", "times": TIMES}
    validation = ar.load(tmp_path / "model.json").validate(new_rows, **options)
    for name in ("auc", "brier_score"):
        expected = getattr(ar.metrics, name)(RESPONSE, new_rows, risks=risks, **options)
        for column in ("estimate", "std.error"):
            np.testing.assert_allclose(get_estimates(validation, name, column), expected[column])
    assert not len(get_estimates(validation, "harrell_concordance"))


@pytest.mark.parametrize("response", [RESPONSE, "Interval(lower, upper)"])
def test_log_likelihood_of_fitted_rows_is_that_of_the_fit(response):
    data = simulate_rows()
    fit = ar.fit(f"{response} ~ x", data, entry="entry")
    validation = fit.validate(data, times=data["time"].max())
    assert get_estimates(validation, "log_likelihood") == pytest.approx(fit.loglik / len(data))


def test_leave_one_out_equals_separate_fits():
    data = simulate_rows(24)
    validation = ar.fit(FORMULA, data, dist="cox", cluster="id").validate(times=0.5, folds=12)
    risks = [
        ar.fit(FORMULA, data.drop(rows.index), dist="cox").predict(rows, "risk", times=0.5)
        for _, rows in data.groupby("id")
    ]
    expected = ar.metrics.brier_score(
        RESPONSE, data, risks=pd.concat(risks)["estimate"].to_numpy(), times=0.5
    )
    np.testing.assert_allclose(get_estimates(validation, "brier_score"), expected["estimate"])


def test_resamples_keep_clusters_together():
    data = simulate_rows(60).assign(id=np.random.default_rng(0).integers(15, size=60))
    dataset = ar.fit(FORMULA, data, dist="cox", cluster="id").get_dataset()
    rng = np.random.default_rng(0)
    assert (
        data.assign(fold=assign_folds(dataset, dataset.has_event, 4, rng))
        .groupby("id")["fold"]
        .nunique()
        == 1
    ).all()
    row_indices, cluster_codes = draw_bootstrap_rows(dataset, rng)
    for _, rows in data.iloc[row_indices].groupby(cluster_codes):
        assert list(rows.index) == list(data.index[data["id"] == rows["id"].iloc[0]])


@pytest.mark.parametrize("options", [{"folds": 5}, {"method": "bootstrap", "replicates": 20}])
def test_resampling_reveals_overfitting(options):
    noise = pd.DataFrame(np.random.default_rng(5).normal(size=(100, 15))).add_prefix("noise")
    data = simulate_rows(100).join(noise)
    fit = ar.fit(f"{FORMULA} + {' + '.join(noise)}", data, dist="cox")
    validation = fit.validate(times=0.8, **options)
    assert get_estimates(validation, "auc") < get_estimates(validation, "auc", "apparent") - 0.03
    assert get_estimates(validation, "calibration_slope") < 0.85


@pytest.mark.parametrize("model", ["cause_specific", "fine_gray"])
def test_competing_risks(model):
    data = simulate_rows()
    fit = ar.competing(FORMULA, data, cause="status", model=model, dist="cox")
    risks = fit.predict(data, times=0.8).query("cause == 2")["estimate"].to_numpy()
    expected = ar.metrics.brier_score(RESPONSE, data, risks=risks, times=0.8, cause="status", of=2)
    external, internal = fit.validate(data, times=0.8, of=2), fit.validate(times=0.8, of=2, folds=3)
    np.testing.assert_allclose(get_estimates(external, "brier_score"), expected["estimate"])
    np.testing.assert_allclose(internal.tidy()["apparent"], external.tidy()["estimate"])
    with pytest.raises(ar.ModelError, match="one cause of several"):
        fit.fits[1].validate(data, times=0.8)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Interval(lower, upper) ~ x", {"dist": "cox"}),
        (f"{FORMULA} + strata(z > 0)", {"dist": "cox", "weights": "count"}),
        (f"{FORMULA} + (1 | id)", {"dist": "cox", "frailty": "gamma"}),
        (FORMULA, {"dist": "cox", "time_varying": {"x": "log(t)"}}),
        ("Surv(entry, time, status != 0) ~ x", {"cluster": "row"}),
    ],
)
def test_cross_validated_log_likelihood_is_near_the_apparent(formula, options):
    data = simulate_rows().assign(count=lambda rows: 1 + rows["id"] % 2, row=range(200))
    validation = ar.fit(formula, data, **options).validate(times=0.8, folds=3)
    apparent = get_estimates(validation, "log_likelihood", "apparent")
    assert get_estimates(validation, "log_likelihood") == pytest.approx(apparent, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "external"}, "needs newdata"),
        ({"replicates": 50}, "applies only to"),
        ({"folds": 1}, "folds must be an integer"),
        ({"cluster": "id"}, "describe newdata"),
        ({"times": 50}, "no prediction at time 50"),
    ],
)
def test_invalid_options_are_refused(options, message):
    fit = ar.fit(FORMULA, simulate_rows(), dist="cox")
    with pytest.raises(ar.ModelError, match=message):
        fit.validate(**{"times": 1} | options)


def test_command_validates_a_saved_competing_risks_model(tmp_path):
    data, data_path, model_path = simulate_rows(), tmp_path / "rows.csv", tmp_path / "model.json"
    data.to_csv(data_path, index=False)
    fit = ar.competing(FORMULA, data, cause="status", dist="cox")
    fit.save(model_path, exact=True)
    arguments = ["--saved", model_path, "--times", "0.8", "--cause", "status", "--of", "2"]
    output = run_json_command("validate", data_path, *arguments)
    expected = fit.validate(data, times=0.8, of=2).tidy()["estimate"]
    np.testing.assert_allclose([row["estimate"] for row in output["metrics"]], expected)
