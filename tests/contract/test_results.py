"""The contracts that every result in `RESULT_CASES` satisfies.

They are in one module because compiled programs are released after each module.
"""

import html
import json
import pickle
import re

import pandas as pd
import pytest
from matplotlib.figure import Figure

import atrisk as ar
from atrisk.core.result import ResultBase
from atrisk.registry import Feature
from tests.support.command_line import run_json_command
from tests.support.result_cases import RESULT_CASES, RegressionCase, get_result
from tests.support.saved_models import (
    MODEL_CASES,
    compute_reference_values,
    fit_model_case,
    mark_slow_cases,
)

PREDICTION_TIMES = [12, 36]
PREDICTION_ROW_INDICES = [20, 51, 300]
REGRESSION_CASE_NAMES = [
    name for name, case in RESULT_CASES.items() if isinstance(case, RegressionCase)
]

for_every_case = pytest.mark.parametrize("case_name", RESULT_CASES)
# Plots of Gaussian effects take several seconds.
for_every_plotted_case = pytest.mark.parametrize(
    "case_name", mark_slow_cases(RESULT_CASES, RESULT_CASES.keys() - {"gaussian_effects"})
)


def tabulate_predictions(result, case):
    """Return predictions of `result` at `PREDICTION_TIMES`, or None if it has no `predict`.

    A regression predicts for a few rows of the data of its test `case`.
    """
    if isinstance(case, RegressionCase) or isinstance(result, ar.PooledFit):
        return result.predict(case.load_data().iloc[PREDICTION_ROW_INDICES], times=PREDICTION_TIMES)
    return result.predict(times=PREDICTION_TIMES) if hasattr(result, "predict") else None


def assert_results_identical(actual, expected, case):
    assert type(actual) is type(expected)
    assert actual.summary() == expected.summary()
    assert actual.call == expected.call
    assert json.dumps(actual.to_dict()) == json.dumps(expected.to_dict())
    pd.testing.assert_frame_equal(actual.tidy(), expected.tidy(), check_exact=True)
    if (predictions := tabulate_predictions(expected, case)) is not None:
        pd.testing.assert_frame_equal(
            tabulate_predictions(actual, case), predictions, check_exact=True
        )


def assert_estimates_close(actual, expected, case, columns=slice(None)):
    """Assert that two results of the test `case` agree to the optimiser's tolerance.

    Only `columns` of their tables of estimates and predictions are compared.
    """
    table_pairs = [
        (actual.tidy(), expected.tidy()),
        (tabulate_predictions(actual, case), tabulate_predictions(expected, case)),
    ]
    for actual_table, expected_table in table_pairs:
        if expected_table is not None:
            pd.testing.assert_frame_equal(
                actual_table.loc[:, columns].select_dtypes("number"),
                expected_table.loc[:, columns].select_dtypes("number"),
                check_dtype=False,
                rtol=1e-5,
                atol=1e-8,
            )


def assert_option_rejected(case, data, feature, **options):
    """Assert that the test `case` raises when run on `data` with the keyword `options`.

    A regression must raise ModelError for the unsupported `feature`, and any other case TypeError.
    """
    if isinstance(case, RegressionCase):
        expected_error = pytest.raises(ar.ModelError, match=f"does not support {feature}")
    else:
        expected_error = pytest.raises(TypeError, match="unexpected keyword argument")
    with expected_error:
        case.compute_result(data, **options)


def shuffle_and_relabel(data):
    """Return `data` in a random row order, with text cluster labels that sort in another order."""
    shuffled_data = data.sample(frac=1, random_state=0, ignore_index=True)
    return shuffled_data.assign(id=[f"patient {str(label)[::-1]}" for label in shuffled_data.id])


def has_cluster_model(result):
    """Return whether `result` has a copula or a random effect within clusters."""
    return isinstance(result, ar.Fit) and bool(result.predictor.cluster_columns)


def test_every_exported_result_class_has_a_case():
    exports = [getattr(ar, name) for name in ar.__all__]
    result_classes = {
        export for export in exports if isinstance(export, type) and issubclass(export, ResultBase)
    }
    assert {type(get_result(name)) for name in RESULT_CASES} == result_classes


@for_every_case
def test_summary_has_same_numbers_as_text_and_html(case_name):
    result = get_result(case_name)
    text = str(result.summary())
    assert repr(result) == text
    markup = result._repr_html_()
    assert "<table" in markup or isinstance(result, ar.Check | ar.CompetingCheck)  # in sentences
    numbers = re.findall(r"\d+\.\d+", text)
    assert numbers
    assert set(numbers) <= set(re.findall(r"\d+\.\d+", html.unescape(markup)))


@for_every_case
def test_tidy_returns_independent_flat_table(case_name):
    result = get_result(case_name)
    table = result.tidy()
    assert not table.select_dtypes("number").dropna(how="all").empty
    assert table.columns.is_unique
    assert all(isinstance(name, str) for name in table.columns)
    pd.testing.assert_index_equal(table.index, pd.RangeIndex(len(table)))
    original_table = table.copy()
    del table[table.columns[0]]
    pd.testing.assert_frame_equal(result.tidy(), original_table)


@for_every_case
def test_to_dict_is_standard_json(case_name):
    assert json.loads(json.dumps(get_result(case_name).to_dict(), allow_nan=False))


@for_every_case
def test_unpickled_result_equals_original(case_name):
    result = get_result(case_name)
    assert_results_identical(pickle.loads(pickle.dumps(result)), result, RESULT_CASES[case_name])


@pytest.mark.parametrize(
    "case_name",
    mark_slow_cases(MODEL_CASES, {"weibull", "terms", "cox", "cox_frailty", "competing"}),
)
def test_unpickled_fit_keeps_options_and_training_data(case_name):
    fit = fit_model_case(case_name)
    unpickled_fit = pickle.loads(pickle.dumps(fit))
    assert compute_reference_values(unpickled_fit) == compute_reference_values(fit)
    assert unpickled_fit.summary() == fit.summary()
    assert unpickled_fit.call == fit.call
    if isinstance(fit, ar.Fit):
        pd.testing.assert_frame_equal(unpickled_fit.contributions(), fit.contributions())


@for_every_case
def test_loaded_result_equals_original_or_save_raises(case_name, tmp_path):
    result = get_result(case_name)
    path = tmp_path / "model.json"
    if case_name not in REGRESSION_CASE_NAMES and result.saved_kind is None:
        with pytest.raises(ar.ModelError, match=f"{type(result).__name__} cannot be saved"):
            result.save(path)
        assert not path.exists()
        return
    result.save(path, exact=True)
    assert_results_identical(ar.load(path), result, RESULT_CASES[case_name])
    result.save(path)
    anonymised_result = ar.load(path)
    assert anonymised_result.call == result.call
    pd.testing.assert_frame_equal(anonymised_result.tidy(), result.tidy())


@pytest.mark.parametrize("case_name", REGRESSION_CASE_NAMES)
def test_prediction_for_row_does_not_depend_on_other_rows(case_name):
    result = get_result(case_name)
    rows = RESULT_CASES[case_name].load_data().iloc[PREDICTION_ROW_INDICES]
    predictions = result.predict(rows, times=PREDICTION_TIMES)
    assert predictions.estimate.between(0, 1, inclusive="neither").all()
    for label in rows.index:
        pd.testing.assert_frame_equal(
            result.predict(rows.loc[[label]], times=PREDICTION_TIMES),
            predictions[predictions.row == label].reset_index(drop=True),
            rtol=1e-9,
            atol=0,
        )


@for_every_case
def test_frequency_weights_equal_repeated_clusters_or_raise(case_name):
    case = RESULT_CASES[case_name]
    data = case.load_data()
    is_repeated = data.id % 8 == 0  # few enough that the padded array shapes do not change
    weighted_data = data.assign(frequency=1 + is_repeated)
    if Feature.WEIGHTS not in case.features:
        assert_option_rejected(case, weighted_data, Feature.WEIGHTS, weights="frequency")
        return
    duplicated_rows = data[is_repeated].assign(id=lambda rows: rows.id + data.id.max() + 1)
    repeated_result = case.compute_result(
        pd.concat([data, duplicated_rows], ignore_index=True), weights=None
    )
    if case.has_frequency_weights:
        weighted_result = case.compute_result(
            weighted_data, weights="frequency", weight_type="frequency"
        )
        assert_estimates_close(weighted_result, repeated_result, case)
    else:
        weighted_result = case.compute_result(weighted_data, weights="frequency")
        assert_estimates_close(weighted_result, repeated_result, case, ["estimate"])


@for_every_case
def test_clusters_affect_inference_but_row_order_and_labels_do_not(case_name):
    case = RESULT_CASES[case_name]
    result = get_result(case_name)
    data = case.load_data()
    options = {}
    if has_cluster_model(result):
        assert result.census.cluster_count == data.id.nunique()
        assert (result.dependence.theta > 0).all()
    elif Feature.ROBUST in case.features:
        options = {"cluster": "id"}
        unclustered_result = result
        result = case.compute_result(data, **options)
        has_inference = not isinstance(result, ar.PenalisedFit)
        assert result.tidy().equals(unclustered_result.tidy()) != has_inference
        if "estimate" in result.tidy():
            assert_estimates_close(result, unclustered_result, case, ["estimate"])
    else:
        assert_option_rejected(case, data, Feature.ROBUST, cluster="id")
    assert_estimates_close(case.compute_result(shuffle_and_relabel(data), **options), result, case)


@for_every_plotted_case
def test_report_plots_draw_on_given_axes(case_name):
    result = get_result(case_name)
    for kind, spec in result.list_plots().items():
        assert spec.caption
        if spec.in_report:
            axes = Figure().add_subplot()
            assert result.plot(kind, ax=axes) is axes
            assert axes.has_data() or axes.texts, kind


@for_every_plotted_case
def test_report_contains_every_plot(case_name, tmp_path):
    result = get_result(case_name)
    path = tmp_path / "report.html"
    result.report(path)
    page = html.unescape(path.read_text(encoding="utf-8"))
    assert "could not be drawn" not in page
    assert result.build_report().title in page
    captions = [spec.caption for spec in result.list_plots().values() if spec.in_report]
    assert page.count("data:image/svg+xml") == len(captions)
    assert all(caption in page for caption in captions)


@for_every_case
def test_command_output_equals_function_result(case_name, tmp_path):
    case = RESULT_CASES[case_name]
    data_path = tmp_path / "data.csv"
    case.load_data().to_csv(data_path, index=False)
    expected = json.loads(json.dumps(get_result(case_name).to_dict()))
    assert run_json_command(*case.list_command_arguments(data_path)) == expected
