"""Ctrl-C stops a call while XLA compiles or runs its kernel."""

import signal
import subprocess
import sys

import pytest

PROGRAM = """
import signal, threading
import jax, numpy as np
from jax._src import compiler

def block_forever(*arguments, **options):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # as native code in effect does
    threading.Event().wait()

if {blocks_in_compiler}:
    compiler.backend_compile_and_load = block_forever

from atrisk.compilation.runtime import jit

def run_long_loop(x):
    threading.Timer(1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    return jax.lax.fori_loop(0, 10**9, lambda _, y: jax.numpy.sin(y) * y + 1, x)

jit(run_long_loop)(np.ones(10_000))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sends a signal to one thread")
@pytest.mark.parametrize("blocks_in_compiler", [True, False])
def test_interrupt_ends_the_process(blocks_in_compiler):
    command = [sys.executable, "-c", PROGRAM.format(blocks_in_compiler=blocks_in_compiler)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert process.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in process.stderr
