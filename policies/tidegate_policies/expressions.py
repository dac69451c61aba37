"""Evaluates CEL expressions over plain JSON, exactly or not at all."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tidegate_policies.problems import TidegateError, suggest
from tidegate_policies.values import FieldPath, field_name, is_plain_scalar, kind_of, plain_problem

VARIABLES: tuple[str, ...] = ("inputs", "steps", "item", "status", "errors", "result", "args", "principal", "labels")
VARIABLES += ("evidence", "facts", "limits")
MAX_CACHED_CHARS = 2048

_REFERENCE = re.compile(rf"(?:{'|'.join(VARIABLES)})(?:\.[A-Za-z_]\w*|\[\d{{1,18}}\])*", re.ASCII)
_MISSING: Any = object()

# The parts of a scope that an expression names. True stands for a whole value, and {} for its presence alone.
_Wanted = dict[str | int, "_Wanted | bool"]


class ExpressionError(TidegateError):
    """An expression or template is malformed, or cannot be evaluated on these values."""


class Expression:
    """A compiled expression, which threads may share.

    `paths` is everything that it reads; `reference` is its path if it does nothing but read one.
    """

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.reference: FieldPath | None
        self.paths: tuple[FieldPath, ...]
        # Most expressions are dotted references, and a process that meets no others never loads the library.
        if _REFERENCE.fullmatch(self.text):
            self.reference = tuple(int(part) if part.isdigit() else part for part in re.findall(r"\w+", self.text))
            self.paths = (self.reference,)
        else:
            self._compile()

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def evaluate(self, scope: Mapping[str, Any]) -> Any:
        """Returns plain JSON. A plain reference gives the scope's own value, not a copy."""
        if self.reference is None:
            return self._compute(scope)
        value, depth = _follow(scope, self.reference)
        if depth < len(self.reference):
            raise ExpressionError(_absence(self.reference, depth, value))
        return _plain(value, self.reference)

    def holds(self, scope: Mapping[str, Any]) -> bool:
        value = self.evaluate(scope)
        if type(value) is not bool:
            raise ExpressionError(f"{_quote(self.text)} must be true or false, but is {kind_of(value)}")
        return value

    def _compile(self) -> None:
        from tidegate_policies.cel_programs import CelError, Program

        if not self.text:
            raise ExpressionError("the expression is empty")
        if problem := plain_problem(self.text):
            raise ExpressionError(f"the expression {problem[1]}")
        try:
            self._program = Program(self.text, frozenset(VARIABLES))
        except CelError as error:
            raise ExpressionError(_compile_failure(self.text, str(error))) from None
        self._failure = CelError
        self.reference = self._program.reference
        self.paths = tuple(self._program.reads)
        self._wanted = _as_tree(self._program.reads)

    def _compute(self, scope: Mapping[str, Any]) -> Any:
        try:
            value = self._program.run(_prune(scope, self._wanted, ()))
        except self._failure as error:
            raise ExpressionError(self._explain(str(error), scope)) from None
        if problem := plain_problem(value):
            path, why = problem
            place = f"{field_name(path)} in " if path else ""
            advice = ". Convert it with string(…)" if re.search("byte|time", why) else ""
            raise ExpressionError(f"{place}the value of {_quote(self.text)} {why}{advice}")
        return _sort_keys(value)

    def _explain(self, words: str, scope: Mapping[str, Any]) -> str:
        for path, needed in self._program.reads.items():
            value, depth = _follow(scope, path)
            if depth == len(path):
                continue
            # An absent path may be guarded by has(), so blame it only if it fits the library's complaint.
            if isinstance(value, Mapping):
                fits = (needed or depth < len(path) - 1) and f'"{path[depth]}"' in words
            else:
                fits = any(sign in words for sign in ("SELECT", "Index error", "_[_]", "container type"))
            if fits:
                return _absence(path, depth, value)
        return f"{_quote(self.text)} cannot be evaluated: {_tidy(words)}"


def compile_expression(text: str) -> Expression:
    return _compile_cached(text) if len(text) <= MAX_CACHED_CHARS else Expression(text)


_compile_cached = lru_cache(maxsize=4096)(Expression)


def _member(value: Any, key: str | int) -> Any:
    if isinstance(value, list):
        return value[key] if isinstance(key, int) and 0 <= key < len(value) else _MISSING
    if isinstance(value, (dict, Mapping)) and isinstance(key, str) and key in value:
        return value[key]
    return _MISSING


def _follow(value: Any, path: FieldPath) -> tuple[Any, int]:
    """Goes as far along the path as it can. Returns the value there and how many parts it used."""
    for depth, key in enumerate(path):
        if (member := _member(value, key)) is _MISSING:
            return value, depth
        value = member
    return value, len(path)


def _absence(path: FieldPath, depth: int, parent: Any) -> str:
    key, name = path[depth], field_name(path[:depth])
    if depth == 0:
        why = f'"{key}" is not available here.'
    elif isinstance(parent, Mapping) and isinstance(key, str):
        # A lazy mapping is never listed.
        why = f'{name} has no field "{key}".' + (suggest(key, parent) if type(parent) is dict else "")
    elif isinstance(parent, list) and isinstance(key, int):
        why = f"{name} has {len(parent)} item{'' if len(parent) == 1 else 's'}."
    else:
        why = f"{name} is {kind_of({} if isinstance(parent, Mapping) else parent)}."
    return f"{field_name(path)} is missing: {why}"


def _plain(value: Any, path: FieldPath) -> Any:
    if is_plain_scalar(value):
        return value
    if type(value) is not dict and isinstance(value, Mapping):
        return {key: _plain(value[key], (*path, key)) for key in value}
    if problem := plain_problem(value):
        raise ExpressionError(f"{field_name(path + problem[0])} {problem[1]}")
    return value


def _as_tree(reads: Mapping[FieldPath, bool]) -> _Wanted:
    tree: _Wanted = {}
    for path, needed in reads.items():
        node: _Wanted | bool = tree
        for depth, key in enumerate(path, start=1):
            if isinstance(node, dict):
                if needed and depth == len(path):
                    node[key] = True
                node = node.setdefault(key, {})
    return tree


def _prune(value: Any, wanted: _Wanted | bool, path: FieldPath) -> Any:
    """Copies only what is named. What is absent stays absent, so has() and short circuits work as in CEL."""
    if not isinstance(wanted, dict):
        value = _plain(value, path)
        _refuse_inexact(value, path)
        return value
    kept: dict[Any, Any] = {}
    for key, below in wanted.items():
        if not below:
            if isinstance(value, Mapping) and key in value:
                kept[key] = None
        elif (member := _member(value, key)) is not _MISSING:
            kept[key] = _prune(member, below, (*path, key))
    if isinstance(value, list):
        return [kept.get(index) for index in range(max(kept, default=-1) + 1)]
    return kept if isinstance(value, (dict, Mapping)) else None


def _refuse_inexact(value: Any, path: FieldPath) -> None:
    kind = type(value)
    if kind is str and "\0" in value:
        why = "holds a NUL character"
    elif kind is int and not -(2**63) <= value < 2**64:
        why = "is an integer beyond 64 bits"
    elif kind is dict and any("\0" in key for key in value):
        why = "has a key that holds a NUL character"
    else:
        if kind is dict or kind is list:
            for key, member in value.items() if kind is dict else enumerate(value):
                _refuse_inexact(member, (*path, key))
        return
    raise ExpressionError(f"{field_name(path)} {why}, so CEL cannot compute with it. A plain reference can pass it on")


def _sort_keys(value: Any) -> Any:
    """The library orders keys differently in each process."""
    if type(value) is dict:
        return {key: _sort_keys(value[key]) for key in sorted(value)}
    return [_sort_keys(member) for member in value] if type(value) is list else value


def _compile_failure(text: str, words: str) -> str:
    if "unexpected character" in words and (odd := re.search(r"[^\S \t\r\n]|[\u200b-\u200d\u2018-\u201d]", text)):
        return f"{_quote(text)} holds the character U+{ord(odd[0]):04X}. Retype it with plain spaces and quotes"
    if not (undeclared := re.search(r"undeclared reference to '([^']+)'", words)):
        return f"{_quote(text)} is not valid CEL: {_tidy(words)}"
    name = undeclared[1].lstrip(".").partition(".")[0]
    if re.search(rf"\b{re.escape(name)}\s*\(", text):
        return f'{_quote(text)} calls "{name}", but there is no such function for these arguments'
    if re.search(rf"\w-{re.escape(name)}\b", text):
        advice = ' A name with a hyphen needs brackets, as in steps["a-b"].'
    elif name.isupper():
        advice = " Expressions cannot read the environment. Pass it as an input, or write $${ for a literal ${."
    else:
        advice = suggest(name, VARIABLES)
    return f'"{name}" is not a known variable.{advice}'


def _tidy(words: str) -> str:
    """Keeps the library's first sentence, without its status codes."""
    line = words.partition("\n")[0]
    line = re.sub(r"^(?:[A-Z_]+: |<input>:-?\d+:-?\d+: )+| \[[A-Z_]+\]$", "", line)[:300]
    if "Iteration budget" in line:
        return "it passes CEL's limit of 10,000 macro iterations"
    if re.search(r"int(64)?, double|double, u?int", line):
        return f"{line}. CEL does not mix integers and doubles here: convert one, as in double(…) or 2.0"
    return line


def _quote(text: str) -> str:
    return f"`{text}`" if len(text) <= 120 else f"`{text[:120]}…`"
