"""Expansion of a formula's operators (+, -, *, /, : and ^) into terms, within the size limits."""

import re
from collections.abc import Iterable

from atrisk.errors import ModelError
from atrisk.formula.size_limits import MAX_COLUMNS, validate_column_count
from atrisk.formula.slots import COLUMN_OR_CALL_SLOT_PATTERN

MAX_TERM_PRODUCTS = 500_000  # pairs of terms multiplied in one formula, duplicates included

type Term = tuple[str, ...]  # the slots that interact; empty for the intercept
type _TermSet = dict[frozenset[str], Term]  # keyed so that a:b and b:a are the same term

_INTERCEPT_KEY = frozenset[str]()


def expand_terms(code: str, text: str) -> list[Term]:
    """Expand formula operators, as `a * b` to `a`, `b` and `a:b`, and return the terms by degree.

    `code` is a formula's right side, with a placeholder identifier for each column or call. Each
    term is a tuple of those identifiers, and the intercept is omitted. `text` is the right side as
    the user wrote it, for error messages.
    """
    parser = _TermParser(f"1 + {code or 1}", text)
    try:
        terms = parser.parse_sum()
    except RecursionError:
        raise parser.build_syntax_error() from None
    if parser.token_stack:
        raise parser.build_syntax_error()
    if terms.pop(_INTERCEPT_KEY, None) is None:
        raise _build_intercept_error()
    return sorted(terms.values(), key=len)


def _build_intercept_error() -> ModelError:
    return ModelError("The intercept is required, since it sets the baseline. Remove the 0 or -1.")


def _add_terms(terms: _TermSet, new_terms: Iterable[Term]) -> None:
    """Add `new_terms` to `terms` in place, skipping duplicates and reducing `a:a` to `a`."""
    for term in new_terms:
        if (term_key := frozenset(term)) not in terms:
            terms[term_key] = tuple(dict.fromkeys(term))
            validate_column_count(len(terms) - (_INTERCEPT_KEY in terms))


class _TermParser:
    """A recursive-descent parser for formula operators, with a method for each precedence level.

    Each `parse` method pops tokens from `token_stack` and returns the terms that they denote.
    """

    def __init__(self, code: str, text: str) -> None:
        self.token_stack = re.findall(r"\w+|\*\*|\S", code)[::-1]
        self._text = text
        self._product_count = 0

    def build_syntax_error(self) -> ModelError:
        """Return the error to raise for terms that cannot be parsed."""
        return ModelError(
            f"Cannot use the terms {self._text!r}. Check the brackets and operators, put "
            "arithmetic inside I(), and put backticks around a name with spaces."
        )

    def parse_sum(self) -> _TermSet:
        """Parse `a + b`, which adds terms, and `a - b`, which removes them."""
        terms: _TermSet = {}
        while True:
            is_subtracted = False
            while sign := self._accept_token("+", "-"):
                is_subtracted ^= sign == "-"
            operand_terms = self._parse_product()
            if is_subtracted:
                terms = {key: term for key, term in terms.items() if key not in operand_terms}
            else:
                _add_terms(terms, operand_terms.values())
            if not self._is_next_token("+", "-"):
                return terms

    def _parse_product(self) -> _TermSet:
        """Parse crossing, `a * b` = `a + b + a:b`, and nesting, `a / b` = `a + a:b`."""
        terms = self._parse_interaction()
        while operator_token := self._accept_token("*", "/"):
            operand_terms = self._parse_interaction()
            if operator_token == "*":
                new_terms = [
                    *operand_terms.values(),
                    *self._multiply_terms(terms, operand_terms).values(),
                ]
            else:
                nesting_variable_slots = tuple(slot for term in terms.values() for slot in term)
                new_terms = [nesting_variable_slots + term for term in operand_terms.values()]
            _add_terms(terms, new_terms)
        return terms

    def _parse_interaction(self) -> _TermSet:
        """Parse the interaction `a:b`."""
        terms = self._parse_power()
        while self._accept_token(":"):
            terms = self._multiply_terms(terms, self._parse_power())
        return terms

    def _parse_power(self) -> _TermSet:
        """Parse `(a + b)**n`, which denotes every interaction of up to `n` of its terms."""
        base_terms = self._parse_atom()
        if not self._accept_token("**"):
            return base_terms
        exponent = self._pop_token()
        if not re.fullmatch(r"[1-9]\d{0,17}", exponent):
            raise self.build_syntax_error()
        terms = base_terms
        for _ in range(min(int(exponent), len(base_terms)) - 1):  # higher powers add no term
            terms = self._multiply_terms(terms, base_terms)
        return terms

    def _parse_atom(self) -> _TermSet:
        """Parse the intercept, a single column or call, or parenthesised terms."""
        token = self._pop_token()
        if token == "0":
            raise _build_intercept_error()
        if token == "1":
            return {_INTERCEPT_KEY: ()}
        if COLUMN_OR_CALL_SLOT_PATTERN.fullmatch(token):
            return {frozenset([token]): (token,)}
        if token == "(":
            terms = self.parse_sum()
            if self._accept_token(")"):
                return terms
        raise self.build_syntax_error()

    def _pop_token(self) -> str:
        """Consume and return the next token, or return "" at the end of the input."""
        return self.token_stack.pop() if self.token_stack else ""

    def _is_next_token(self, *symbols: str) -> bool:
        return bool(self.token_stack) and self.token_stack[-1] in symbols

    def _accept_token(self, *symbols: str) -> str | None:
        """Consume and return the next token if it is one of `symbols`, and otherwise None."""
        return self.token_stack.pop() if self._is_next_token(*symbols) else None

    def _multiply_terms(self, left_terms: _TermSet, right_terms: _TermSet) -> _TermSet:
        """Return the interaction of each term in `left_terms` with each term in `right_terms`."""
        self._product_count += len(left_terms) * len(right_terms)
        if self._product_count > MAX_TERM_PRODUCTS:
            raise ModelError(
                f"The terms expand to over {MAX_TERM_PRODUCTS:,} interactions; the limit is "
                f"{MAX_COLUMNS:,} columns."
            )
        interactions = (
            left_term + right_term
            for left_term in left_terms.values()
            for right_term in right_terms.values()
        )
        product_terms: _TermSet = {}
        _add_terms(product_terms, interactions)
        return product_terms
