"""The side effects of importing atrisk and its command line."""

import subprocess
import sys

import pytest


def run_python(source_code):
    subprocess.run([sys.executable, "-c", source_code], check=True)


def test_help_imports_no_heavy_library():
    run_python(
        "import sys, atrisk.cli; atrisk.cli.app(['fit', '--help'], standalone_mode=False); "
        "assert not {'jax', 'pandas', 'matplotlib'} & set(sys.modules)"
    )


@pytest.mark.parametrize("modules", ["atrisk, jax.numpy as jnp", "jax.numpy as jnp, atrisk"])
def test_import_enables_float64_in_either_order(modules, monkeypatch):
    monkeypatch.delenv("JAX_ENABLE_X64", raising=False)
    run_python(f"import {modules}; assert jnp.ones(1).dtype == 'float64'")
