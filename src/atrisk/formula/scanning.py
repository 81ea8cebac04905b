"""Scanning formula text for separators and calls that lie outside quotes and brackets."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise

_QUOTED_TEXT_PATTERN = re.compile(r""""[^"]*"|'[^']*'|`[^`]*`""")
_PARENTHESIS_PATTERN = re.compile(r"(?<![\w.])(?P<function>[A-Za-z][\w.]*\s*)?\(|[()]")


def mask_quoted_text(text: str, mask_brackets: bool = False) -> str:
    """Return `text` with every quoted character, including the quotes, replaced by "0".

    If `mask_brackets` is true, the contents of the outermost brackets are replaced too. The length
    is unchanged, so an index into the result is also an index into `text`.
    """
    masked_text = _QUOTED_TEXT_PATTERN.sub(lambda match: "0" * len(match[0]), text)
    if not mask_brackets:
        return masked_text
    bracket_depths = accumulate(
        (character in "([") - (character in ")]") for character in masked_text
    )
    return "".join(
        "0" if depth > (character in "([") else character  # an opening bracket counts itself
        for character, depth in zip(masked_text, bracket_depths, strict=True)
    )


def split_top_level(text: str, separator: str) -> list[str]:
    """Split `text` at each `separator` outside quotes and brackets, and strip the parts."""
    masked_text = mask_quoted_text(text, mask_brackets=True)
    separator_indices = [
        index for index, character in enumerate(masked_text) if character == separator
    ]
    return [
        text[start + 1 : stop].strip()
        for start, stop in pairwise([-1, *separator_indices, len(text)])
    ]


def split_call(text: str) -> tuple[str | None, list[str]]:
    """Return the function name and the arguments if `text` is a single call, else `(None, [])`.

    A parenthesised expression, such as `(1 | id)`, has the function name "".
    """
    if call_match := re.fullmatch(r"(\w*)\s*\((0*)\)", mask_quoted_text(text, mask_brackets=True)):
        return call_match[1], split_top_level(text[call_match.start(2) : call_match.end(2)], ",")
    return None, []


def find_call_spans(code: str) -> Iterator[slice]:
    """Yield the slice of `code` that each outermost function call occupies."""
    call_start_index = 0
    parenthesis_depth = 0
    for token in _PARENTHESIS_PATTERN.finditer(mask_quoted_text(code)):
        if parenthesis_depth:
            parenthesis_depth += -1 if token[0] == ")" else 1
            if not parenthesis_depth:
                yield slice(call_start_index, token.end())
        elif token["function"]:
            call_start_index = token.start()
            parenthesis_depth = 1


def replace_calls(code: str, get_replacement: Callable[[str], str]) -> str:
    """Return `code` with each outermost function call replaced by `get_replacement(call)`."""
    code_fragments = []
    previous_call_end = 0
    for call_span in find_call_spans(code):
        code_fragments += [
            code[previous_call_end : call_span.start],
            get_replacement(code[call_span]),
        ]
        previous_call_end = call_span.stop
    return "".join([*code_fragments, code[previous_call_end:]])
