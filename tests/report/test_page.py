"""A report is a self-contained page that is safe to share."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import atrisk as ar
from tests.support.saved_models import SAVED_MODELS_DIRECTORY

FORMULA = "Surv(time, event) ~ treated"
LABEL_WITH_MARKUP = "<script>document.title='run'</script> $\\nosuch$ & \x1b"
# Loads the report in a frame of width WIDTH, and replaces its own body with measurements as JSON.
LAYOUT_TEST_PAGE = """<iframe src="report.html" style="width: WIDTHpx; border: 0"></iframe><script>
onload = () => { const page = frames[0].document; document.body.textContent = JSON.stringify({
  title: page.title, scripts: page.scripts.length,
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  drawn: [...page.images].map(image => image.naturalWidth > 0),
  headings: [...page.querySelectorAll("h2")].map(heading => heading.textContent)}) }</script>"""


def render_report(result, output_directory):
    """Write the report of `result`, and return its HTML and the text in each of its figures."""
    report_path = output_directory / "report.html"
    ar.write_report(result, report_path)
    page = report_path.read_text(encoding="utf-8")
    assert "could not be" not in page
    svg_images = map(base64.b64decode, re.findall(r'base64,([^"]*)"', page))
    return page, ["".join(ElementTree.fromstring(svg).itertext()) for svg in svg_images]


@pytest.fixture
def fit_with_markup_label(eyes):
    return ar.fit(FORMULA, eyes.replace({"treated": {"yes": f"z{LABEL_WITH_MARKUP}"}}), dist="cox")


def test_reported_call_reproduces_fit(eyes, tmp_path, monkeypatch):
    data_path = tmp_path / "eyes.csv"
    eyes.to_csv(data_path)
    fit = ar.fit(f"{FORMULA} + risk", ar.Source(data_path, missing=[6]), dist="cox", cluster="id")
    page, figure_texts = render_report(fit, tmp_path)
    for text in ("partial likelihood", "right-censored", "proportional hazards (p", ar.__version__):
        assert text in page
    assert len(figure_texts) == 4
    assert any("trend test" in text for text in figure_texts)  # the Schoenfeld plot
    assert str(tmp_path) not in page

    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(html.unescape(re.search("<pre>(.*)</pre>", page, re.DOTALL)[1]), namespace)
    assert namespace["result"].summary() == fit.summary()


def test_reports_of_ltmle_competing_risks_and_loaded_model(eyes, ltmle_result, tmp_path):
    for result, expected_text, figure_count in [
        (ltmle_result, "ar.Study(", 3),
        (ar.curve(FORMULA, eyes, cause="type"), "Aalen-Johansen", 2),
        (ar.competing(FORMULA, eyes, cause="type", dist="cox"), "Cause: juvenile", 1),
        (ar.load(SAVED_MODELS_DIRECTORY / "nested-1.json"), "needs the fitted rows", 2),
    ]:
        page, figure_texts = render_report(result, tmp_path)
        assert expected_text in page
        assert len(figure_texts) == figure_count


@pytest.mark.slow
def test_report_omits_cluster_labels(centre_frailty_fit, tmp_path):
    page, figure_texts = render_report(centre_frailty_fit, tmp_path)
    assert len(figure_texts) == 4
    assert "secret" not in "".join([page, *figure_texts])


@pytest.mark.slow
def test_sensitivity_report_has_both_plots(sensitivity_result, tmp_path):
    _, figure_texts = render_report(sensitivity_result, tmp_path)
    assert len(figure_texts) == 2


def test_markup_in_labels_is_escaped(fit_with_markup_label, tmp_path):
    page, figure_texts = render_report(fit_with_markup_label, tmp_path)
    for html_text in (page, fit_with_markup_label._repr_html_()):
        assert "<script" not in html_text
        assert '<th style="text-align: left">treated[T.z&lt;script&gt;' in html_text
    assert "$\\nosuch$" in figure_texts[0]


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1200])
def test_browser_renders_report_without_overflow(fit_with_markup_label, tmp_path, width):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    fit_with_markup_label.report(tmp_path / "report.html")
    measurement_path = tmp_path / "measurement.html"
    measurement_path.write_text(LAYOUT_TEST_PAGE.replace("WIDTH", str(width)))
    disabled_features = "background-networking", "component-update", "sync", "quic", "gpu"
    browser_flags = [
        "--headless",
        "--no-first-run",
        *(f"--disable-{name}" for name in disabled_features),
    ]
    browser_flags += [f"--user-data-dir={tmp_path / 'profile'}", "--allow-file-access-from-files"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        browser_flags.append("--no-sandbox")
    command = [browser, *browser_flags, "--dump-dom", measurement_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert json.loads(re.search("<body>(.*)</body>", dom)[1]) == {
        "title": "Cox regression, proportional hazards",
        "scripts": 0,
        "overflow": 0,
        "drawn": [True] * 4,
        "headings": [
            "Data",
            "Model and likelihood",
            "Estimates",
            "Plots",
            "Checks",
            "To reproduce",
        ],
    }
