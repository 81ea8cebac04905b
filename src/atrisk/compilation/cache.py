"""The on-disk compilation cache for atrisk's own XLA programs.

JAX has one cache for a whole process, which would also receive the caller's programs, and it never
replaces a damaged entry. atrisk therefore supplies its own store, to the threads that are inside
`use_compilation_cache`. JAX still computes the keys and serialises the programs.
"""

import functools
import hashlib
import os
import platform
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_CACHE_BYTES = 2**29
_MIN_COMPILE_SECONDS = 0.1
_JAX_DEFAULT_MIN_COMPILE_SECONDS = 1.0
_CHECKSUM_BYTES = hashlib.sha256().digest_size

_thread_state = threading.local()


@dataclass(frozen=True)
class CompilationCache:
    """An on-disk cache of compiled programs in `directory`. I/O errors count as cache misses.

    `max_bytes` bounds the total size of `directory` and the cache directories of other hosts.
    """

    directory: Path
    max_bytes: int

    def get(self, key: str) -> bytes | None:
        """Return the entry for `key`, or None if it is absent or fails its checksum."""
        path = self._get_path(key)
        with suppress(OSError):
            if self._prepare_directory():
                content = path.read_bytes()
                value = content[_CHECKSUM_BYTES:]
                if content[:_CHECKSUM_BYTES] == hashlib.sha256(value).digest():
                    os.utime(path)
                    return value
        return None

    def put(self, key: str, value: bytes) -> None:
        """Write `value` under `key` atomically, and evict the least recently used entries."""
        with suppress(OSError):
            if self._prepare_directory():
                descriptor, temporary_path = tempfile.mkstemp(dir=self.directory)
                with open(descriptor, "wb") as file:
                    file.write(hashlib.sha256(value).digest() + value)
                os.replace(temporary_path, self._get_path(key))
                self._evict_entries()

    def _get_path(self, key: str) -> Path:
        # A key contains a function's name, which need not be a valid file name.
        return self.directory / hashlib.sha256(key.encode()).hexdigest()

    def _prepare_directory(self) -> bool:
        """Create `directory`, and return whether only the current user can access it.

        Entries are machine code, so a directory that other users can write to is unsafe.
        """
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        metadata = self.directory.stat()
        if os.name != "posix":
            return True
        return metadata.st_uid == os.getuid() and not metadata.st_mode & 0o077

    def _evict_entries(self) -> None:
        """Delete the least recently used entries of all hosts until they fit in `max_bytes`."""
        entries = []
        for path in self.directory.parent.glob("compiled-*/*"):
            with suppress(OSError):  # another process may have evicted it
                metadata = path.stat()
                entries.append((metadata.st_mtime_ns, metadata.st_size, path))
        total_bytes = 0
        for _, entry_bytes, path in sorted(entries, reverse=True):
            total_bytes += entry_bytes
            if total_bytes > self.max_bytes:
                with suppress(OSError):
                    path.unlink()


@contextmanager
def use_compilation_cache() -> Iterator[None]:
    """Cache the programs that this thread compiles, unless JAX has a cache directory set."""
    from jax._src import config

    if is_cache_active() or config.compilation_cache_dir.value is not None:
        yield
        return
    _install_cache_lookup()
    min_compile_seconds = config.persistent_cache_min_compile_time_secs.value
    if min_compile_seconds == _JAX_DEFAULT_MIN_COMPILE_SECONDS:
        min_compile_seconds = _MIN_COMPILE_SECONDS
    _thread_state.is_active = True
    try:
        with config.persistent_cache_min_compile_time_secs(min_compile_seconds):
            yield
    finally:
        _thread_state.is_active = False


def is_cache_active() -> bool:
    """Return whether this thread compiles into atrisk's cache."""
    return getattr(_thread_state, "is_active", False)


@functools.cache
def _install_cache_lookup() -> None:
    """Patch JAX's private `_get_cache` so that it can return atrisk's compilation cache.

    If a JAX release removes that function, programs are not cached.
    """
    import platformdirs
    from jax._src import compilation_cache, config

    get_jax_cache: Any = getattr(compilation_cache, "_get_cache", None)

    def get_cache(backend: Any) -> Any:
        if not is_cache_active():
            return get_jax_cache(backend)
        # Hosts that share a home directory may have different processors.
        directory = platformdirs.user_cache_path("atrisk") / f"compiled-{platform.node()}"
        max_bytes = config.compilation_cache_max_size.value
        return CompilationCache(directory, MAX_CACHE_BYTES if max_bytes < 0 else max_bytes)

    compilation_cache._get_cache = get_cache
