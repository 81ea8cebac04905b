"""Regression families built from a user-defined `Margin` subclass."""

import dataclasses
import functools
import itertools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from atrisk.compilation.runtime import jax_scope, jit
from atrisk.core.links import IDENTITY_LINK, LOG_LINK
from atrisk.errors import ModelError
from atrisk.margins import Margin
from atrisk.margins.continuity import PROBE_TIMES, build_discrete_error
from atrisk.margins.transformed import AcceleratedTimeMargin, ProportionalHazardsMargin
from atrisk.models.parametric.families import EventTimeSummary, RegressionFamily

_MAX_INITIAL_POINTS = 300


class CustomFamily(RegressionFamily):
    """A regression family whose baseline is the user-defined distribution `margin_class`.

    The baseline applies where every covariate is 0. Its parameters replace the intercept.
    """

    margin_class: ClassVar[type[Margin]]
    supported_scales = ("aft", "ph")
    intercept_name = None

    def build_distribution(self, eta: Array, *ancillary: Array) -> Margin:
        margin_parameters = {
            name: jnp.exp(value) if link is LOG_LINK else value
            for (name, link), value in zip(self.links.items(), ancillary, strict=True)
        }
        baseline = self.margin_class(**margin_parameters)
        if self.scale == "aft":
            return AcceleratedTimeMargin(baseline, eta)
        return ProportionalHazardsMargin(baseline, eta)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by the margin's class, as the family's class is created at run time."""
        return _restore_family, (self.margin_class, vars(self))

    def propose_initial_values(self, time_summary: EventTimeSummary) -> list[list[float]]:
        """Return initial parameter vectors for the optimiser, based on `time_summary`.

        They are the combinations of each parameter's candidate values, or a random subset of them.
        """
        initial_values_by_parameter = [
            _list_initial_values(field, time_summary.log_time_mean)
            for field in _get_parameter_fields(self.margin_class)
        ]
        combination_count = np.prod(
            [
                len(parameter_initial_values)
                for parameter_initial_values in initial_values_by_parameter
            ],
            dtype=float,
        )
        if combination_count <= _MAX_INITIAL_POINTS:
            return [
                [0.0, *combination]
                for combination in itertools.product(*initial_values_by_parameter)
            ]
        rng = np.random.default_rng(0)
        random_combinations: list[list[float]] = [
            [
                0.0,
                *(
                    rng.choice(parameter_initial_values)
                    for parameter_initial_values in initial_values_by_parameter
                ),
            ]
            for _ in range(_MAX_INITIAL_POINTS)
        ]
        return [
            [
                0.0,
                *(
                    parameter_initial_values[0]
                    for parameter_initial_values in initial_values_by_parameter
                ),
            ],
            *random_combinations,
        ]


@functools.cache
def build_custom_family(margin_class: type[Margin]) -> type[RegressionFamily]:
    """Create the family class for `margin_class`, which must be a continuous distribution."""
    name = margin_class.__name__
    if margin_class.__abstractmethods__:
        raise ModelError(f"{name} needs a method log_survival(self, t) to be a family.")
    _raise_if_discrete(margin_class)
    links = {
        field.name: LOG_LINK if field.metadata.get("positive") else IDENTITY_LINK
        for field in _get_parameter_fields(margin_class)
    }
    return type(
        name, (CustomFamily,), {"title": name, "margin_class": margin_class, "links": links}
    )


def _restore_family(margin_class: type[Margin], fields: dict[str, Any]) -> RegressionFamily:
    return build_custom_family(margin_class)(**fields)


def _list_initial_values(field: dataclasses.Field[float], log_time_mean: float) -> list[float]:
    """Return initial values to try for the distribution parameter `field`, on its link scale.

    Its default comes first, if any. Its physical unit is unknown, so the values cover a time, a
    rate and a pure number, given the mean log event time `log_time_mean`.
    """
    defaults = [field.default] if isinstance(field.default, int | float) else []
    if field.metadata.get("positive"):
        initial_values = [*np.log(defaults), 0.0, log_time_mean, -log_time_mean]
    else:
        initial_values = [
            *defaults,
            0.1 * np.exp(-log_time_mean),
            1.0,
            log_time_mean,
            -log_time_mean,
        ]
    return list(dict.fromkeys(initial_values))


@jax_scope
def _raise_if_discrete(margin_class: type[Margin]) -> None:
    """Raise if `margin_class` has a point mass, with each parameter at its default or at 0.5."""
    parameter_values = {
        field.name: float(field.default) if isinstance(field.default, int | float) else 0.5
        for field in _get_parameter_fields(margin_class)
    }

    def detect_point_mass(parameters: dict[str, Array]) -> Array:
        return margin_class(**parameters).has_point_mass(jnp.asarray(PROBE_TIMES)).any()

    if jit(detect_point_mass)(parameter_values):
        raise build_discrete_error(margin_class)


def _get_parameter_fields(margin_class: type[Margin]) -> tuple[dataclasses.Field[float], ...]:
    return dataclasses.fields(margin_class)  # type: ignore[arg-type]
