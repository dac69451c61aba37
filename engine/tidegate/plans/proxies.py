"""Stands in for values that only the run will know, and writes what Python does with them as CEL."""

import json
import re
import secrets
from collections.abc import Callable
from typing import Any, NoReturn

from tidegate_policies.problems import BadInput

# An f-string can only make text, so a proxy leaves a mark in it. Data cannot pose as a mark, as it lacks this number.
_NONCE = str(secrets.randbits(128))
_MARK = re.compile(rf"<reference {_NONCE} ((?:[0-9a-f]{{2}})+)>")
_FIELD = re.compile(r"(?!(?:in|true|false|null)$)[A-Za-z_][A-Za-z0-9_]*")


def _operator(sign: str, *, flipped: bool = False) -> Callable[["Proxy", Any], "Proxy"]:
    def apply(self: "Proxy", other: Any) -> "Proxy":
        sides = [self._cel, _operand(other)]
        # CEL divides integers as integers, and does not mix them with doubles in arithmetic.
        if sign == "/" or (sign in "+-*" and isinstance(other, float)):
            sides = [f"double({side})" for side in sides]
        return Proxy(f"({f' {sign} '.join(reversed(sides) if flipped else sides)})")

    return apply


def _refusal(what: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(self: "Proxy", *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self._cel} is known only during the run, so Python cannot {what} now. {advice}")

    return refuse


class Proxy:
    """A CEL expression. Its own attributes begin with "_", which leaves every other name to the value's fields."""

    __slots__ = ("_cel", "_step")

    def __init__(self, cel: str, step: str | None = None) -> None:
        self._cel = cel
        self._step = step

    def __getattr__(self, name: str) -> "Proxy":
        if name.startswith("_"):
            raise AttributeError(f'a reference has no attribute "{name}". For a field of that name, write ["{name}"].')
        return self[name]

    def __getitem__(self, key: Any) -> "Proxy":
        if isinstance(key, slice):
            raise TypeError(f'{self._cel} cannot be sliced. Write it in CEL, as in expr(f"{{items}}.slice(0, 3)").')
        if isinstance(key, str) and _FIELD.fullmatch(key):
            return Proxy(f"{self._cel}.{key}")
        if isinstance(key, int) and key < 0:
            return Proxy(f"{self._cel}[size({self._cel}) - {-key}]")
        return Proxy(f"{self._cel}[{_operand(key)}]")

    def __str__(self) -> str:
        return f"<reference {_NONCE} {self._cel.encode().hex()}>"

    def __repr__(self) -> str:
        return f"<reference {self._cel} #{_NONCE}>"

    def __format__(self, spec: str) -> str:
        if spec:
            raise TypeError(f'{self._cel} is known only during the run, so ":{spec}" cannot format it. Remove that.')
        return str(self)

    def __invert__(self) -> "Proxy":
        return Proxy(f"(!{self._cel})")

    def __neg__(self) -> "Proxy":
        return Proxy(f"(-{self._cel})")

    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __and__, __rand__ = _operator("&&"), _operator("&&", flipped=True)
    __or__, __ror__ = _operator("||"), _operator("||", flipped=True)
    __add__, __radd__ = _operator("+"), _operator("+", flipped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", flipped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", flipped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", flipped=True)

    __bool__ = _refusal("tell whether it is true", "Pass it as a step's if_=, and combine conditions with & and |.")
    __iter__ = _refusal("loop over it", "Use plan.for_each.")
    __len__ = _refusal("count it", 'Write expr(f"size({items})").')
    __contains__ = _refusal("search it", 'Write expr(f"{item} in {items}").')
    __int__ = __float__ = _refusal("convert it", 'Write expr(f"int({value})") or expr(f"double({value})").')
    __call__ = _refusal("call it", "Write the computation in CEL with expr(…), or in a tool.")


def expr(cel: str) -> Any:
    """A CEL expression, without its `${` and `}`. In an f-string, references take their place in it."""
    if cel.lstrip().startswith("${"):
        raise BadInput("expr takes bare CEL. Remove the ${ and its }.")
    return Proxy(f"({''.join(part._cel if isinstance(part, Proxy) else part for part in _parts(cel))})")


def step_reference(step: str) -> Proxy:
    return Proxy(Proxy("steps")[step]._cel, step)


def step_of(proxy: Proxy) -> str | None:
    """The id of the step, if this is what adding that step returned."""
    return proxy._step


def has_marks(text: str) -> bool:
    return _NONCE in text


def template(value: Proxy | str) -> str:
    """Writes a reference as one whole ${…}, and a string so that nothing but its references is evaluated."""
    if isinstance(value, Proxy):
        return f"${{{value._cel}}}"
    parts = _parts(value)
    if len(parts) == 1 and isinstance(parts[0], Proxy):
        return f"${{string({parts[0]._cel})}}"  # a whole ${…} would keep its type, but an f-string is text
    text = ""
    for part in parts:
        if isinstance(part, str):
            text += part.replace("${", "$${")
            continue
        # A "$" just before the reference would escape it.
        if dollars := text[len(text.rstrip("$")) :]:
            text = f'{text.removesuffix(dollars)}${{"{dollars}"}}'
        text += template(part)
    return text


def _parts(text: str) -> list[str | Proxy]:
    pieces = _MARK.split(text)
    if any(map(has_marks, pieces[::2])):
        raise BadInput("a string was changed after a reference went into it, or holds its repr. Use a plain f-string.")
    return [Proxy(bytes.fromhex(piece).decode()) if index % 2 else piece for index, piece in enumerate(pieces) if piece]


def _operand(value: Any) -> str:
    if isinstance(value, Proxy):
        return value._cel
    if isinstance(value, str) and has_marks(value):
        parts = [f"string({part._cel})" if isinstance(part, Proxy) else _operand(part) for part in _parts(value)]
        return f"({' + '.join(parts)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_operand, value))}]"
    if value is None or isinstance(value, str | int | float):
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    raise TypeError(f"CEL cannot compute with a {type(value).__name__}. Use a number, a string, a list or expr(…).")
