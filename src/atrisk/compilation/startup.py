"""Set up JAX's float64 default and fork detection at `import atrisk`, without importing JAX."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from atrisk.errors import AtriskError

_is_forked_after_jax_started = False


def enable_float64_by_default() -> None:
    """Turn on `jax_enable_x64` now, or when JAX is imported, unless JAX_ENABLE_X64 is set.

    This is for the caller's own arrays and gradients. atrisk's computations do not depend on it.
    """
    if "JAX_ENABLE_X64" in os.environ:
        return
    if "jax" in sys.modules:
        sys.modules["jax"].config.update("jax_enable_x64", True)
    else:
        sys.meta_path.insert(0, _JaxImportHook())


class _JaxImportHook:
    """A meta path finder that calls `enable_float64_by_default` after `import jax`."""

    is_delegating = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return JAX's module spec with a wrapped loader, or None if `name` is not "jax"."""
        if name != "jax" or self.is_delegating:
            return None
        self.is_delegating = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_delegating = False
        if spec is None:
            return None
        execute_module = spec.loader.exec_module

        def execute_and_configure(module: ModuleType) -> None:
            execute_module(module)
            if module.__name__ == "jax":
                enable_float64_by_default()

        spec.loader.exec_module = execute_and_configure
        return spec


def install_fork_detection() -> None:
    """Record, in each forked child, whether it inherited a JAX runtime without its threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_record_fork)
    # A fork before this import leaves one thread, whereas a live JAX runtime has several.
    with suppress(OSError):
        if len(os.listdir("/proc/self/task")) == 1:
            _record_fork()


def _record_fork() -> None:
    """Record whether the parent process had initialised a JAX backend before it forked."""
    global _is_forked_after_jax_started
    # `backends_are_initialized` takes a lock, which a thread of the parent may have held.
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    _is_forked_after_jax_started = bool(backends)


def raise_if_forked() -> None:
    """Raise AtriskError if this process was forked after JAX started, so JAX would deadlock."""
    if _is_forked_after_jax_started:
        raise AtriskError(
            "This process was forked after JAX had started, so JAX's threads are missing and the "
            'computation would deadlock. Start workers with multiprocessing.get_context("spawn") '
            "or joblib, or use threads. Cox models without a frailty or copula need no JAX."
        )
