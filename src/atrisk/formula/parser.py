"""Parsing of a model formula into its response, terms, offsets, strata and clusters."""

import re
from functools import lru_cache
from typing import NamedTuple

from atrisk.errors import ModelError, format_suggestion
from atrisk.formula.expression import Expression
from atrisk.formula.scanning import find_call_spans, mask_quoted_text, split_call, split_top_level
from atrisk.formula.size_limits import validate_formula_length
from atrisk.formula.terms import Terms

_RESPONSE_SIGNATURES: dict[str, list[tuple[str, ...]]] = {
    "Surv": [("time", "event"), ("start", "stop", "event"), ("time",)],
    "Interval": [("lower", "upper")],
}
_EXAMPLE_FORMULA = "Surv(time, event) ~ age + sex"


class RandomTerm(NamedTuple):
    """A random-effects term, such as `(1 + x | centre/patient)`.

    Attributes:
        has_intercept: Whether the term has a random intercept.
        slope_terms: The terms that have random slopes.
        grouping_text: The grouping columns after the bar, outermost first, separated by "/".
    """

    has_intercept: bool
    slope_terms: Terms
    grouping_text: str

    @staticmethod
    def from_text(effects_text: str, grouping_text: str) -> RandomTerm:
        """Parse the term `(effects_text | grouping_text)`. A 0 or -1 removes the intercept."""
        effects_text = re.sub(r"-\s*1\s*(?=\+|$)", "+ 0 ", effects_text)
        effect_texts = [effect for effect in split_top_level(effects_text, "+") if effect]
        slope_texts = [effect for effect in effect_texts if effect not in ("0", "1")]
        if not grouping_text or not (slope_texts or effect_texts == ["1"]):
            raise ModelError("Write a random effect as (1 | id), (1 + x | id) or (1 | a/b).")
        return RandomTerm(
            "0" not in effect_texts, Terms(" + ".join(slope_texts) or "1"), grouping_text
        )


class Formula:
    """A model formula parsed from `text`, such as `Surv(time, event) ~ age + strata(sex)`.

    Attributes:
        text: The formula with normalised whitespace.
        response: The arguments of `Surv` or `Interval`, by parameter name.
        term_texts: The text of each fixed-effect term, as separated by "+".
        terms: The fixed-effect terms, parsed.
        random_terms: The random-effects terms.
        offsets: The arguments of every `offset()`.
        strata: The arguments of every `strata()`.
        cluster: The text of the argument of `cluster()`, if there is one.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise ModelError(f'The formula comes first, as text: fit("{_EXAMPLE_FORMULA}", data).')
        validate_formula_length(text)
        masked_text = mask_quoted_text(text)
        if masked_text.count("~") != 1:
            raise ModelError(
                f"A formula has one ~, as in {_EXAMPLE_FORMULA}; ~ 1 means no covariates."
            )
        tilde_index = masked_text.index("~")
        self.text = " ".join(text.split())
        self.response = _parse_response(text[:tilde_index].strip())

        self.term_texts: list[str] = []
        self.random_terms: list[RandomTerm] = []
        special_term_arguments: dict[str, list[str]] = {"offset": [], "strata": [], "cluster": []}
        for term_text in split_top_level(text[tilde_index + 1 :], "+"):
            function_name, arguments = split_call(term_text)
            if function_name in special_term_arguments:
                special_term_arguments[function_name] += arguments
            elif (
                function_name == ""
                and len(random_term_parts := split_top_level(term_text[1:-1], "|")) > 1
            ):
                if len(random_term_parts) > 2:
                    raise ModelError(
                        "A random term has one bar, as in (1 + x | id) or (1 | centre/patient). "
                        "Uncorrelated random slopes are not supported."
                    )
                self.random_terms.append(RandomTerm.from_text(*random_term_parts))
            else:
                self.term_texts.append(term_text)
        self.terms = Terms(" + ".join(self.term_texts) or "1", is_main_formula=True)
        for call_span in find_call_spans(self.terms.text):  # as in age:strata(sex)
            function_name, arguments = split_call(self.terms.text[call_span])
            if function_name == "strata":
                special_term_arguments["strata"] += arguments
        self.offsets = [Expression(argument) for argument in special_term_arguments["offset"]]
        self.strata = list(map(Expression, dict.fromkeys(special_term_arguments["strata"])))
        if len(special_term_arguments["cluster"]) > 1:
            raise ModelError("A formula takes one cluster(). Nest levels as in cluster(a/b).")
        self.cluster = next(iter(special_term_arguments["cluster"]), None)

    @property
    def random_term(self) -> RandomTerm | None:
        """The first random-effects term, or None if there is none."""
        return next(iter(self.random_terms), None)

    @property
    def columns(self) -> list[str]:
        """The names of the columns in the response, offsets, strata and terms, with repeats."""
        expressions = (*self.response.values(), *self.offsets, *self.strata)
        expression_columns = [name for expression in expressions for name in expression.columns]
        return expression_columns + self.terms.columns


def parse_formula(text: str) -> Formula:
    """Return `Formula(text)`, from a cache of recent formulas. Callers must not modify it.

    Parsing takes a tenth of a small fit, which a bootstrap or a simulation repeats many times.
    """
    return _parse_cached_formula(text) if isinstance(text, str) else Formula(text)


_parse_cached_formula = lru_cache(maxsize=32)(Formula)


def _parse_response(text: str) -> dict[str, Expression]:
    """Return the arguments of `text`, a call to `Surv` or `Interval`, by parameter name."""
    function_name, arguments = split_call(text)
    if not function_name:
        raise ModelError(
            "The left side of the formula must be Surv(time, event), Surv(start, stop, event) or "
            f"Interval(lower, upper), not {text!r}."
        )
    function_name = function_name.capitalize()
    if function_name not in _RESPONSE_SIGNATURES:
        raise ModelError(
            f"Unknown response {function_name!r}. "
            f"{format_suggestion(function_name, _RESPONSE_SIGNATURES)}"
        )

    positional_arguments = []
    keyword_arguments = {}
    for argument in arguments:
        if keyword_match := re.fullmatch(r"(\w+)\s*=(?!=)(.*)", argument, re.DOTALL):
            keyword_arguments[keyword_match[1]] = keyword_match[2]
        else:
            positional_arguments.append(argument)

    signatures = _RESPONSE_SIGNATURES[function_name]
    for signature in signatures:
        positional_parameter_names = [name for name in signature if name not in keyword_arguments]
        if len(signature) == len(arguments) and len(positional_parameter_names) == len(
            positional_arguments
        ):
            keyword_arguments.update(
                zip(positional_parameter_names, positional_arguments, strict=True)
            )
            response = {name: Expression(keyword_arguments[name]) for name in signature}
            if signature == ("time",):  # every row has the event
                response["event"] = Expression("1")
            return response

    valid_signatures_text = " or ".join(
        f"{function_name}({', '.join(signature)})" for signature in signatures
    )
    message = f"Write {valid_signatures_text}."
    if "type" in keyword_arguments:
        message += " For interval censoring, write Interval(lower, upper)."
    raise ModelError(message)
