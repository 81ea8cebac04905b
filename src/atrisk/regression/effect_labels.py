"""Readable names for the variables and levels of a formula."""

import re
from collections.abc import Iterable, Mapping, Sequence

from atrisk.errors import ModelError, format_suggestion
from atrisk.formula.term_structure import ModelTerm, TermVariable

_INTERACTION_SEPARATOR = " × "  # noqa: RUF001


class EffectLabels:
    """The display text of terms and levels.

    Args:
        labels: The user's text by column name, such as "sex", or by level, such as "sex=f".
        variables: The variables to which `labels` may refer.

    Raises:
        ModelError: If a key of `labels` names no column, variable or level.
    """

    def __init__(self, labels: Mapping[str, str] | None, variables: Iterable[TermVariable]) -> None:
        if not isinstance(labels, Mapping | None):
            raise ModelError(f'Give labels as in {{"sex": "Sex"}}, not {labels!r}.')
        self._labels = {key: str(text) for key, text in (labels or {}).items()}
        valid_keys: dict[str, None] = {}
        for variable in variables:
            for name in (*variable.data_columns, variable.name):
                level_keys = [f"{name}={level}" for level in variable.levels]
                valid_keys |= dict.fromkeys([name, *level_keys])
        for key in self._labels.keys() - valid_keys.keys():
            name, has_level, _ = key.partition("=")
            hint = format_suggestion(key, valid_keys)
            has_levels = any(valid_key.startswith(f"{name}=") for valid_key in valid_keys)
            if has_level and name in valid_keys and not has_levels:
                hint = f"{name!r} is numeric. For a row for each value, fit factor({name})."
            raise ModelError(f"There is no {key!r} to label. {hint}")

    def format_term(self, term: ModelTerm) -> str:
        """Return the label of `term`, which joins those of its variables."""
        return _INTERACTION_SEPARATOR.join(map(self.format_variable, term.variables))

    def format_variable(self, variable: TermVariable) -> str:
        """Return the label of `variable`. A factor or spline of one column has that column's."""
        if variable.name in self._labels:
            return self._labels[variable.name]
        columns = variable.data_columns
        is_recoded = re.match(r"(C|factor|relevel|cut|strata|interaction)\(", variable.name)
        if len(columns) == 1 and (is_recoded or variable.is_basis):
            return self._labels.get(columns[0], columns[0])
        text = variable.name[2:-1] if variable.name.startswith("I(") else variable.name
        return re.sub(r"[\w.]+", lambda word: self._labels.get(word[0], word[0]), text)

    def format_level(self, variable: TermVariable, level: str) -> str:
        """Return the label of the `level` of the factor `variable`."""
        keys = (f"{name}={level}" for name in (variable.name, *variable.data_columns))
        return next((self._labels[key] for key in keys if key in self._labels), level)

    def format_codes(
        self, variables: Sequence[TermVariable], codes: Mapping[str, str | None]
    ) -> str:
        """Return the levels of one matrix column, whose `codes` are keyed by its `variables`."""
        level_labels = []
        for variable in variables:
            if (code := codes.get(variable.name)) is not None:
                level = code if code in variable.levels else code.removeprefix("T.")
                level_label = self.format_level(variable, level)
                level_labels.append(level_label if variable.levels else f"{variable.name} {level}")
        return _INTERACTION_SEPARATOR.join(level_labels)
