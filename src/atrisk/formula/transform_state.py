"""The values that a formula computes from the training data and reuses for new rows."""

from dataclasses import dataclass, field
from typing import Any

from atrisk.errors import ModelError

_QUANTILES_KEY = "column quantiles"  # in `transforms`, where it cannot be the text of a call


@dataclass(frozen=True)
class TransformState:
    """The values that a formula's calls compute from training data, keyed by each call's text.

    Attributes:
        transforms: The knots, centres, medians and other state of each stateful call.
        categories: The levels of each call that returns a factor.
        is_fitted: Whether the state is complete and read-only. Until then, evaluation adds to it.
    """

    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)
    categories: dict[str, list[Any]] = field(default_factory=dict)
    is_fitted: bool = False

    def get_call_state(self, call_text: str) -> dict[str, Any] | None:
        """Return the knots, median or other values stored for the formula call `call_text`.

        If there are none, return None during fitting, and raise ModelError afterwards. That occurs
        for a model saved in file format version 1, which did not store them.
        """
        if self.is_fitted and call_text not in self.transforms:
            raise ModelError(
                f"{call_text!r} depends on the fitted rows, and the saved model does not hold its "
                "value, so it cannot predict. Fit the model and save it again."
            )
        return self.transforms.get(call_text)

    def get_column_quantiles(self, column_name: str) -> list[float] | None:
        """Return the rounded quantiles of `column_name`, or None unless a basis uses that column.

        Their probabilities are `atrisk.formula.transforms.QUANTILE_PROBABILITIES`.
        """
        return self.transforms.get(_QUANTILES_KEY, {}).get(column_name)

    def set_column_quantiles(self, column_name: str, quantiles: list[float]) -> None:
        """Store the `quantiles` of `column_name` that `get_column_quantiles` returns."""
        self.transforms.setdefault(_QUANTILES_KEY, {})[column_name] = quantiles

    def list_differing_calls(self, other: TransformState) -> list[str]:
        """Return the text of each call whose knots, centre or other state differs in `other`."""
        return [
            call_text
            for call_text, call_state in self.transforms.items()
            if call_text != _QUANTILES_KEY and other.transforms.get(call_text) != call_state
        ]
