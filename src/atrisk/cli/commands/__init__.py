"""One module for each command, which it registers on a Typer instance named `app`.

`--help` imports all of them, so none may import pandas, JAX or matplotlib at module level.
"""
