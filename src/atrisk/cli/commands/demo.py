"""The `atrisk demo` command."""

from typing import Any

import typer

import atrisk as ar
from atrisk.cli.output import ModelOutput
from atrisk.cli.registration import register_command
from atrisk.core.result import ResultBase

app = typer.Typer()

_FORMULA = "Surv(time, event) ~ treated + type + risk"
_FIT_OPTIONS: dict[str, Any] = {"scale": "ph", "copula": "clayton", "cluster": "id"}


class _DemoOutput(ModelOutput):
    """Output that adds the data set's description and the equivalent commands to the summary."""

    def format_result(self, result: ResultBase) -> str:
        formatted_result = super().format_result(result)
        if not self.prints_summary:
            return formatted_result
        options = " ".join(f"--{name} {value}" for name, value in _FIT_OPTIONS.items())
        return (
            f"{ar.datasets.describe('retinopathy')}\n{formatted_result}\n\n"
            "The same from a file:\n"
            "  atrisk example retinopathy eyes.csv\n"
            f'  atrisk fit eyes.csv "{_FORMULA}" {options}'
        )


@register_command(app, "demo", "atrisk demo --report demo.html", output_class=_DemoOutput)
def run_demo() -> ResultBase:
    """Analyse a trial of laser treatment for diabetic retinopathy."""
    return ar.fit(_FORMULA, ar.datasets.load("retinopathy"), **_FIT_OPTIONS)
