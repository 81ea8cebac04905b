"""Atomic file output, so that a failed write never leaves a partial file."""

import os
import secrets
import shutil
from pathlib import Path

from atrisk.errors import DataError

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, content: bytes) -> None:
    """Write `content` to a temporary file, and rename it to `path`.

    An existing file keeps its permissions. If writing fails, raise DataError and leave it intact.
    """
    target_path = Path(path).expanduser().resolve()
    if target_path.exists() and not target_path.is_file():
        raise DataError(f"Cannot write {path}, which is not a file. Name a file.")
    temporary_path = target_path.with_name(f".atrisk-{secrets.token_hex(8)}.tmp")
    try:
        try:
            with temporary_path.open("xb") as file:
                if target_path.exists():
                    # Check write permission, because a rename also replaces a read-only file.
                    target_path.open("r+b").close()
                    shutil.copymode(target_path, temporary_path)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}.") from None
