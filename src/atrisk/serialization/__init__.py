"""Saving and loading of results as versioned JSON files.

Each saved object has a `msgspec.Struct` that declares its keys and types, apart from its runtime
class, so that renaming code never changes the format. A release that changes a Struct raises
`document.FORMAT_VERSION` and extends `migration`. Every release must load all of `tests/saved`.
"""

from atrisk.serialization.api import load, save

__all__ = ["load", "save"]
