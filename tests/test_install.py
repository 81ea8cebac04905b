"""The package works when installed outside its checkout."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.manual import REPOSITORY_ROOT, extract_atrisk_commands


@pytest.mark.slow
@pytest.mark.parametrize("install_source", ["wheel", "git"])
def test_commands_run_in_new_environment(install_source, tmp_path):
    def run_command(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run_command(sys.executable, "-m", "venv", "env")
    pip_path = tmp_path / "env/bin/pip"
    atrisk_path = tmp_path / "env/bin/atrisk"
    if install_source == "wheel":
        run_command(pip_path, "wheel", "-q", "--no-deps", REPOSITORY_ROOT)
        (requirement,) = tmp_path.glob("atrisk-*.whl")
    else:
        requirement = f"git+{REPOSITORY_ROOT.as_uri()}"
    run_command(pip_path, "install", "-q", requirement)

    assert "Log-likelihood -826.688" in run_command(atrisk_path, "demo")
    shutil.copy(REPOSITORY_ROOT / "tests/reference/data/lung.csv", tmp_path)
    formula = "Surv(time, event) ~ age + sex + ecog"
    fit = json.loads(run_command(atrisk_path, "fit", "lung.csv", formula, "--json"))
    assert fit["loglik"] == pytest.approx(-1132.438746)

    for arguments in extract_atrisk_commands(REPOSITORY_ROOT / "docs/index.md"):
        run_command(atrisk_path, *arguments)
    assert "<h2>Checks</h2>" in (tmp_path / "eyes.html").read_text(encoding="utf-8")
