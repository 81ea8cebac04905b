"""Recording of the call that produced a result, as Python source for its report."""

import dataclasses
import functools
import inspect
import os
import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

_MAX_LINE_LENGTH = 72


def record_call[F: Callable[..., Any]](function: F) -> F:
    """Decorate `function` so that its result has the source text of the call as `call`.

    If `function` is an `__init__` method, the attribute is set on the initialised object.
    """
    parameter_names = list(inspect.signature(function, annotation_format=Format.STRING).parameters)

    @functools.wraps(function)
    def call_and_record(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        call_owner = result
        callee = f"ar.{function.__qualname__}"
        positional_arguments = list(zip(parameter_names, args, strict=False))
        if parameter_names[0] in ("self", "cls"):
            _, receiver = positional_arguments.pop(0)
            if function.__name__ == "__init__":
                call_owner = receiver
                callee = f"ar.{type(receiver).__name__}"
            elif parameter_names[0] == "self":
                callee = f"{receiver.call}.{function.__name__}"
        argument_texts = [_format_argument(name, value) for name, value in positional_arguments]
        argument_texts += [
            f"{name}={_format_argument(name, value)}"
            for name, value in kwargs.items()
            if value is not None
        ]
        vars(call_owner)["call"] = _format_call(callee, argument_texts)  # results are frozen
        return result

    return cast(F, call_and_record)


def _format_call(callee: str, argument_texts: list[str]) -> str:
    """Return the source text `callee(arguments)`, with one argument per line if it is long."""
    single_line_call = f"{callee}({', '.join(argument_texts)})"
    if len(single_line_call) <= _MAX_LINE_LENGTH or not argument_texts:
        return single_line_call
    argument_lines = [text.replace("\n", "\n    ") + "," for text in argument_texts]
    return "\n    ".join([f"{callee}(", *argument_lines]) + "\n)"


def _format_argument(parameter_name: str, value: object) -> str:
    """Return source text for the `value` passed as `parameter_name`."""
    is_data = parameter_name in ("data", "newdata") and value is not None
    return _format_data_argument(value) if is_data else _format_literal(value)


def _format_data_argument(data: Any) -> str:
    """Return source text for `data`, with its file name and any non-default `Source` options.

    Reports are distributed, so the text includes neither rows nor the directory of the file.
    """
    if isinstance(data, str | os.PathLike):
        return repr(Path(data).name)
    is_source = dataclasses.is_dataclass(data) and hasattr(data, "data")
    if not is_source:
        return "data"
    option_texts = [
        f"{field.name}={_format_literal(value)}"
        for field in dataclasses.fields(data)[1:]
        if (value := getattr(data, field.name)) != field.default
    ]
    data_text = _format_data_argument(data.data)
    return _format_call("ar.Source", [data_text, *option_texts]) if option_texts else data_text


def _format_literal(value: Any) -> str:
    """Return source text for an arbitrary `value`, without memory addresses."""
    if isinstance(call := getattr(value, "call", None), str):
        return call
    if isinstance(value, Mapping):
        items = (f"{_format_literal(key)}: {_format_literal(item)}" for key, item in value.items())
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_literal, value))}]"
    if hasattr(value, "tolist") and not isinstance(value, type):
        return _format_literal(value.tolist())
    if isinstance(value, str | int | float | None):
        return repr(value)
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))
