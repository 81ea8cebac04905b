"""Registration of a function that returns a result as a command with output options."""

import dataclasses
import inspect
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import typer

from atrisk.cli.console import report_errors
from atrisk.cli.options import OptionGroup
from atrisk.cli.output import ReportOutput, TableOutput
from atrisk.core.result import ResultBase
from atrisk.progress import show_progress

type CommandFunction = Callable[..., ResultBase]


def register_command(
    app: typer.Typer,
    name: str,
    *examples: str,
    output_class: type[TableOutput] = ReportOutput,
    has_progress_bar: bool = True,
) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds a function to `app` as the command `name`.

    The function's docstring is the help text, and its parameters are the arguments and options. A
    parameter annotated with an `OptionGroup` subclass expands to one option for each field.

    Args:
        app: The Typer instance that receives the command.
        name: The name of the command.
        examples: The lines of the "Examples" section of the help text.
        output_class: The options that select how the result is printed and written.
        has_progress_bar: False if the function draws its own progress bar.
    """

    def register_function(function: CommandFunction) -> CommandFunction:
        option_group_classes: dict[str, type[OptionGroup]] = {}
        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(function).parameters.values():
            annotation = parameter.annotation
            if isinstance(annotation, type) and issubclass(annotation, OptionGroup):
                option_group_classes[parameter.name] = annotation
                parameters.extend(inspect.signature(annotation).parameters.values())
            else:
                parameters.append(parameter)
        parameters.extend(inspect.signature(output_class).parameters.values())

        def run_command(**arguments: Any) -> None:
            output_options = _pop_option_group(output_class, arguments)
            argument_items = chain.from_iterable(
                value if isinstance(value, list) else [value] for value in arguments.values()
            )
            input_paths = [item for item in argument_items if isinstance(item, Path)]
            with report_errors(_map_options_to_is_flag(parameters)):
                output_options.validate(input_paths)
                option_groups = {
                    parameter_name: _pop_option_group(group_class, arguments)
                    for parameter_name, group_class in option_group_classes.items()
                }
                with (
                    show_progress("Working", delay_seconds=0) if has_progress_bar else nullcontext()
                ):
                    result = function(**option_groups, **arguments)
                    formatted_result = output_options.format_result(result)
                _write_and_print(output_options, result, formatted_result)

        _set_keyword_signature(run_command, parameters)
        # \b tells the help formatter not to rewrap the paragraph.
        epilog = "\n  ".join(["\b\nExamples:", *examples])
        app.command(name, help=inspect.getdoc(function), epilog=epilog)(run_command)
        return function

    return register_function


def _map_options_to_is_flag(parameters: list[inspect.Parameter]) -> dict[str, bool]:
    """Return by name whether each of `parameters` is a flag. Positional arguments are omitted."""
    is_flag_by_option = {}
    for parameter in parameters:
        value_type, *declarations = get_args(parameter.annotation) or [None]
        if any(isinstance(item, typer.models.OptionInfo) for item in declarations):
            is_flag_by_option[parameter.name] = value_type in (bool, bool | None)
    return is_flag_by_option


def _set_keyword_signature(
    function: Callable[..., None], parameters: list[inspect.Parameter]
) -> None:
    """Declare `parameters` as the keyword-only parameters of `function`, for Typer to inspect."""
    keyword_parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters
    ]
    vars(function)["__signature__"] = inspect.Signature(keyword_parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def _pop_option_group[G: OptionGroup](group_class: type[G], arguments: dict[str, Any]) -> G:
    """Build the dataclass `group_class` from the parsed `arguments`, removing those it uses."""
    fields = dataclasses.fields(group_class)
    return group_class(**{field.name: arguments.pop(field.name) for field in fields})


def _write_and_print(output: TableOutput, result: ResultBase, formatted_result: str) -> None:
    """Write `result` to the files that the `output` options name, then print `formatted_result`.

    It is printed even if writing fails. Printing is last because it can block on an unread pipe.
    """
    try:
        with show_progress("Writing"):
            output.write_files(result)
    except Exception:
        with suppress(OSError):
            typer.echo(formatted_result)
        raise
    typer.echo(formatted_result)
