"""The JSON file around a saved model's content: its format name, version and checksum."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import msgspec

from atrisk.core.types import StrPath
from atrisk.errors import DataError
from atrisk.io.atomic_write import write_atomically
from atrisk.version import __version__

FORMAT_NAME = "atrisk-model"
FORMAT_VERSION = 4

type JsonObject = dict[str, Any]

_NON_FINITE_STRINGS = {"NaN": '"nan"', "Infinity": '"inf"', "-Infinity": '"-inf"'}
# Strings are matched whole, so that a label which contains "NaN" is left unchanged.
_STRING_OR_NON_FINITE = re.compile(r'"(?:[^"\\]|\\.)*"|NaN|Infinity|-Infinity')


def write_document(content: JsonObject, path: StrPath) -> None:
    """Write `content` atomically to `path`, with the format version and a checksum."""
    content_text = _format_json(content)
    document = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "sha256": _hash_json_text(content_text),
        "content": msgspec.Raw(content_text),
    }
    write_atomically(path, msgspec.json.encode(document) + b"\n")


def read_document(path: StrPath) -> tuple[JsonObject, int]:
    """Return the content of the file at `path` and its format version, or raise DataError."""
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError, RecursionError:
        raise build_corruption_error(path, "it is not valid JSON") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise DataError(f"{path} is not a saved model. Write one with fit.save(), or --save.")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise build_corruption_error(path, "it has no format version")
    if version > FORMAT_VERSION:
        raise DataError(
            f"{path} is in format {version}, from a newer atrisk ({document.get('written_by')!r}). "
            f"This release, {__version__}, reads up to format {FORMAT_VERSION}. Upgrade atrisk."
        )
    content = document.get("content")
    if not isinstance(content, dict):
        raise build_corruption_error(path, "it has no content")
    try:
        has_valid_checksum = document.get("sha256") == compute_checksum(content)
    except RecursionError:
        raise build_corruption_error(path, "its content is nested too deeply") from None
    if not has_valid_checksum:
        raise build_corruption_error(path, "its content does not match its checksum")
    return content, version


def build_corruption_error(path: StrPath, cause: str) -> DataError:
    """Return the error that reports the file at `path` as damaged, because of `cause`."""
    return DataError(f"{path} is damaged, or is not a saved model: {cause}. Save the fit again.")


def compute_checksum(content: JsonObject) -> str:
    """Return the SHA-256 digest of `content`, as the file's "sha256" key stores it."""
    return _hash_json_text(json.dumps(content))


def _hash_json_text(text: str) -> str:
    """Return the SHA-256 of JSON `text`, ignoring whitespace, key order and 1 versus 1.0."""
    canonical_text = json.dumps(json.loads(text, parse_int=float), sort_keys=True)
    return hashlib.sha256(canonical_text.encode()).hexdigest()


def _format_json(content: JsonObject) -> str:
    """Return `content` as standard JSON, with the strings "nan", "inf" and "-inf" as needed.

    `msgspec.json` would write all three as null, and reject the surrogate escapes with which Python
    represents a file name that is not UTF-8.
    """
    return _STRING_OR_NON_FINITE.sub(
        lambda match: _NON_FINITE_STRINGS.get(match[0], match[0]), json.dumps(content)
    )
