"""The examples in the manual run and print their documented output."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

from atrisk.cli import app
from tests.support.manual import REPOSITORY_ROOT, extract_atrisk_commands, extract_code_blocks

FAST_PAGE_NAMES = {"choosing", "curves", "files", "from-lifelines", "from-r", "saving"}
PAGE_PATHS = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
# A Python block, optionally followed by a text block with its expected output.
EXAMPLE_PATTERN = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


def select_pages(substring):
    """Return a pytest parameter for each page that contains `substring`."""
    return [
        pytest.param(
            path, id=path.name, marks=[] if path.stem in FAST_PAGE_NAMES else [pytest.mark.slow]
        )
        for path in PAGE_PATHS
        if substring in path.read_text(encoding="utf-8")
    ]


@pytest.fixture(autouse=True)
def _isolate_files_and_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page_path", select_pages("```python"))
def test_python_examples_print_documented_output(page_path, capsys):
    namespace = {"__name__": __name__}
    examples = EXAMPLE_PATTERN.findall(page_path.read_text(encoding="utf-8"))
    for source_code, expected_output in examples:
        exec(source_code, namespace)
        assert expected_output in capsys.readouterr().out


@pytest.mark.parametrize("page_path", select_pages("\natrisk example"))
def test_shell_examples_succeed(page_path):
    """Only pages that create their input files with `atrisk example` can be run."""
    if toml_blocks := extract_code_blocks(page_path, "toml"):
        Path("study.toml").write_text(toml_blocks[0])
    for arguments in extract_atrisk_commands(page_path):
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, result.stderr
