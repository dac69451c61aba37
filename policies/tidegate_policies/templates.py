"""Fills in the `${…}` expressions of the strings in a JSON tree."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from tidegate_policies.expressions import MAX_CACHED_CHARS, Expression, ExpressionError, compile_expression
from tidegate_policies.limits import MAX_VALUE_BYTES
from tidegate_policies.values import TOO_LARGE, FieldPath, field_name

_OPENING = re.compile(r"\$?\$\{")
# Braces, and CEL's raw and ordinary strings, inside which a brace does not count. A lone quote is an unclosed string.
_TOKEN = re.compile(
    r"""[rR][bB]?(?P<raw>'{3}|"{3}|'|").*?(?P=raw)|(?P<quote>'{3}|"{3}|'|")(?:\\.|[^\\])*?(?P=quote)|[{}'"]""",
    re.DOTALL,
)
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Template:
    """A string split into literal text and expressions.

    It is `whole` if it is exactly one `${…}`, and then keeps that value's type. `reference` is the path, if that one
    expression is a plain reference.
    """

    def __init__(self, text: str) -> None:
        self.parts = tuple(part for part in _split(text) if part != "")
        expressions = [part for part in self.parts if isinstance(part, Expression)]
        self.paths: tuple[FieldPath, ...] = tuple(dict.fromkeys(path for part in expressions for path in part.paths))
        self.is_literal = not expressions
        self.whole = len(self.parts) == len(expressions) == 1
        self.reference: FieldPath | None = expressions[0].reference if self.whole else None

    def render(self, scope: Mapping[str, Any]) -> Any:
        pieces: list[str] = []
        length = 0
        for part in self.parts:
            value = part if isinstance(part, str) else part.evaluate(scope)
            if self.whole:
                return value
            pieces.append(value if isinstance(value, str) else _as_json(value))
            length += len(pieces[-1])
            if length > MAX_VALUE_BYTES:
                raise ExpressionError(f"the text {TOO_LARGE}")
        return "".join(pieces)


def parse_template(text: str) -> Template:
    return _parse_cached(text) if len(text) <= MAX_CACHED_CHARS else Template(text)


_parse_cached = lru_cache(maxsize=4096)(Template)


def render(value: Any, scope: Mapping[str, Any]) -> Any:
    """Returns the tree with its strings filled in. Keys stay as they are, and what is filled in is never read again."""
    return _render(value, scope, ())


def paths_in(value: Any) -> Iterator[FieldPath]:
    """Yields the paths that the tree's templates read, possibly more than once."""
    if isinstance(value, str):
        if "${" in value:
            yield from parse_template(value).paths
    elif isinstance(value, (dict, list)):
        for member in value.values() if isinstance(value, dict) else value:
            yield from paths_in(member)


def _render(value: Any, scope: Mapping[str, Any], path: FieldPath) -> Any:
    if isinstance(value, str):
        try:
            return parse_template(value).render(scope) if "${" in value else value
        except ExpressionError as error:
            if not path:
                raise
            raise ExpressionError(f"{field_name(path)}: {error}") from None
    if isinstance(value, dict):
        return {key: _render(member, scope, (*path, key)) for key, member in value.items()}
    if isinstance(value, list):
        return [_render(member, scope, (*path, index)) for index, member in enumerate(value)]
    return value


def _split(text: str) -> Iterator[str | Expression]:
    position = 0
    while opening := _OPENING.search(text, position):
        yield text[position : opening.start()]
        position = opening.end()
        if opening[0] == "$${":
            yield "${"
            continue
        end = _closing_brace(text, position)
        if not text[position:end].strip():
            raise ExpressionError("${} is empty. Put an expression in it, or write $${ for a literal ${.")
        yield compile_expression(text[position:end])
        position = end + 1
    yield text[position:]


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for token in _TOKEN.finditer(text, start):
        if token[0] in ("'", '"'):
            raise ExpressionError(f"`${{{text[start : start + 40]}` is not closed: it has an unmatched {token[0]}.")
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.start()
    raise ExpressionError(f"`${{{text[start : start + 40]}` is not closed. Add }}, or write $${{ for a literal ${{.")
