"""Agreement with stored results of R's ltmle and lmtp packages."""

import json
from pathlib import Path

import pytest

import atrisk as ar

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
REFERENCE_CASES = json.loads((REFERENCE_DIRECTORY / "cases.json").read_text())


def assert_matches_reference(expected, estimator_name, estimate, se, ci):
    """Compare `estimate`, and `se` and `ci` if R reports them, with the `expected` values."""
    assert estimate == pytest.approx(expected[estimator_name], abs=1e-6, rel=0)
    for key, actual in {f"{estimator_name}_se": se, f"{estimator_name}_ci": ci}.items():
        if key in expected:
            assert actual == pytest.approx(expected[key], abs=1e-6, rel=0)


@pytest.mark.parametrize("case", REFERENCE_CASES, ids=lambda case: case["name"])
def test_matches_r_reference(case):
    study = ar.Study(REFERENCE_DIRECTORY / case["data"], **case["study"])
    estimators = {"tmle": ar.ltmle, "ipw": ar.ipw, "gcomp": ar.gcomp}
    if "lmtp" in case["peer"]:
        estimators = {"tmle": ar.ltmle, "sdr": ar.sdr}
    options = (
        {"g_bound": 0.01, "history": "all", "pooled": False} if "lmtp" not in case["peer"] else {}
    )
    options |= case["options"]
    for estimator_name, estimator in estimators.items():
        # R gives g-computation no standard error.
        variance_options = {"replicates": 10} if estimator_name == "gcomp" else {"variance": "ic"}
        result = estimator(study, regimes=case["regimes"], **variance_options, **options)
        last_visit_diagnostics = result.diagnostics().groupby("regime").last()
        for name, expected in case["expected"].items():
            assert_matches_reference(
                expected, estimator_name, result.estimate[name], result.se[name], result.ci[name]
            )
            if "followers" in expected:
                assert result.followers[name] == expected["followers"]
                assert last_visit_diagnostics["bounded"][name] == expected["followers_bounded"]
        for contrast_name, expected_by_scale in case["contrasts"].items():
            for scale, expected in expected_by_scale.items():
                contrast = result.contrast(*contrast_name.split(" vs "), scale)
                assert_matches_reference(
                    expected, estimator_name, contrast.estimate, contrast.se, contrast.ci
                )
        for term, expected in case.get("msm", {}).items():
            assert_matches_reference(
                expected, estimator_name, result.msm.estimate[term], result.msm.se[term], None
            )


@pytest.mark.parametrize("case", REFERENCE_CASES[-4:-2], ids=lambda case: case["name"])
def test_default_algorithm_agrees_with_lmtp_within_one_standard_error(case):
    analysis = ar.Analysis(
        ar.Study(REFERENCE_DIRECTORY / case["data"], **case["study"]), case["regimes"]
    )
    for estimator_name, result in {"tmle": analysis.ltmle(), "sdr": analysis.sdr()}.items():
        for name, expected in case["expected"].items():
            assert result.estimate[name] == pytest.approx(
                expected[estimator_name], abs=expected[f"{estimator_name}_se"]
            )
