"""Compiles CEL with the library, reading paths from the syntax tree and adding guards to it."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

from cel_expr_python import cel  # type: ignore[import-untyped, unused-ignore]
from cel_expr_python.ext import (  # type: ignore[import-untyped, unused-ignore]
    ext_bindings,
    ext_lists,
    ext_math,
    ext_strings,
)
from google.protobuf import (  # type: ignore[import-untyped, unused-ignore]
    descriptor_pb2,
    descriptor_pool,
    message,
    message_factory,
)

from tidegate_policies.values import FieldPath

# The part of cel/expr/{checked,syntax}.proto that is read here. Protobuf carries the other fields through unchanged.
_MESSAGES = {
    "Envelope": {"checked": (2, "Checked")},
    "Checked": {"expr": (4, "Expr")},
    "Expr": {
        "id": (2, "int64"),
        "constant": (3, "Constant"),
        "ident": (4, "Ident"),
        "select": (5, "Select"),
        "call": (6, "Call"),
        "list": (7, "List"),
        "struct": (8, "Struct"),
        "loop": (9, "Comprehension"),
    },
    "Constant": {"integer": (3, "int64"), "string": (6, "string")},
    "Ident": {"name": (1, "string")},
    "Select": {"operand": (1, "Expr"), "field": (2, "string"), "test_only": (3, "bool")},
    "Call": {"target": (1, "Expr"), "function": (2, "string"), "args": (3, "repeated Expr")},
    "List": {"elements": (1, "repeated Expr")},
    "Struct": {"entries": (2, "repeated Entry")},
    "Entry": {"key": (3, "Expr"), "value": (4, "Expr")},
    "Comprehension": {
        "variable": (1, "string"),
        "range": (2, "Expr"),
        "accumulator": (3, "string"),
        "start": (4, "Expr"),
        "condition": (5, "Expr"),
        "step": (6, "Expr"),
        "result": (7, "Expr"),
    },
}
_ORDERINGS = {"_<_", "_<=_", "_>_", "_>=_"}
_ARITHMETIC = {"_+_", "_-_", "_*_", "_/_"}
_MAKE_DOUBLES = {"double", "math.sqrt"}

# A guard takes the place of a node, and the node takes the place of the guard's `dyn(0)`.
# NaN is neither above nor below a bound, so `double("NaN")` or `0.0 / 0.0` would slip past a rule.
_NOT_NAN = "cel.bind(v, dyn(0), v == v ? v : dyn({})['<NaN>'])"
# The library walks a map in a different order in each process, and every process must reach the same value.
_ORDERED = "cel.bind(v, dyn(0), type(v) == type({}) ? dyn(v.map(k, k).sort()) : v)"
_FIRST_GUARD_ID = 1 << 30


class CelError(Exception):
    """The library's own words for why it could not compile or evaluate an expression."""


class Program:
    """One compiled expression. `reads` maps each path to whether its value is needed, or only its presence."""

    def __init__(self, text: str, names: frozenset[str]) -> None:
        self.reads: dict[FieldPath, bool] = {}
        self._guard_ids = count(_FIRST_GUARD_ID)
        environment = _environment(names)
        try:
            tree = _Envelope.FromString(environment.compile(text).serialize())
            self.reference = _path_of(tree.checked.expr, names)
            self._visit(tree.checked.expr, names)
            self._compiled = environment.deserialize(tree.SerializeToString())
        except (RuntimeError, message.DecodeError) as error:
            raise CelError(str(error)) from None

    def run(self, data: dict[str, Any]) -> Any:
        try:
            outcome = self._compiled.eval(data=data)
            value = outcome.plain_value()
        except (RuntimeError, TypeError, ValueError, OverflowError) as error:
            raise CelError(str(error)) from None
        # An error is returned, not raised, and its plain value is an ordinary string.
        if outcome.type() == cel.Type.ERROR:
            raise CelError("a number in it is NaN" if "<NaN>" in value else value)
        return value

    def _visit(self, node: Any, names: frozenset[str]) -> None:
        if path := _path_of(node, names):
            self.reads[path] = True
        elif node.HasField("select"):
            if path := _path_of(node.select.operand, names):
                self.reads.setdefault((*path, node.select.field), False)
            else:
                self._visit(node.select.operand, names)
        elif node.HasField("call"):
            self._visit_call(node, names)
        elif node.HasField("loop"):
            self._visit_loop(node.loop, names)
        elif "\0" in node.constant.string:
            raise CelError("a string holds a NUL character, which CEL cannot handle")
        else:
            for element in node.list.elements:
                self._visit(element, names)
            for entry in node.struct.entries:
                self._visit(entry.key, names)
                self._visit(entry.value, names)

    def _visit_call(self, node: Any, names: frozenset[str]) -> None:
        call = node.call
        if call.HasField("target"):
            self._visit(call.target, names)
        for argument in call.args:
            self._visit(argument, names)
            if call.function in _ORDERINGS and argument.call.function in _ARITHMETIC:
                self._guard(argument, _NOT_NAN)
        if call.function in _MAKE_DOUBLES:
            self._guard(node, _NOT_NAN)

    def _visit_loop(self, loop: Any, names: frozenset[str]) -> None:
        self._visit(loop.range, names)
        self._visit(loop.start, names)
        self._visit(loop.condition, names - {loop.variable, loop.accumulator})
        self._visit(loop.step, names - {loop.variable, loop.accumulator})
        self._visit(loop.result, names - {loop.accumulator})
        if loop.start.HasField("list") and not loop.range.HasField("list") and not loop.range.HasField("loop"):
            self._guard(loop.range, _ORDERED)

    def _guard(self, node: Any, guard: str) -> None:
        inner = node.SerializeToString()
        node.ParseFromString(_guard_tree(guard))
        for added in _nodes(node):
            added.id = next(self._guard_ids)
        node.loop.start.ParseFromString(inner)


@cache
def _environment(variables: frozenset[str]) -> Any:
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[ext_bindings.ExtBindings(), ext_lists.ExtLists(), ext_math.ExtMath(), ext_strings.ExtStrings()],
    )


@cache
def _guard_tree(guard: str) -> bytes:
    tree = _Envelope.FromString(_environment(frozenset()).compile(guard).serialize())
    return bytes(tree.checked.expr.SerializeToString())


def _nodes(part: Any) -> Iterator[Any]:
    if part.DESCRIPTOR.name == "Expr":
        yield part
    for field, value in part.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, message.Message) else value:
                yield from _nodes(child)


def _path_of(node: Any, names: frozenset[str]) -> FieldPath | None:
    """Returns the path if the node is nothing but a variable followed by fields and constant indexes."""
    key: str | int
    if node.HasField("ident"):
        name = node.ident.name
        # A leading dot reaches past a macro's variable of the same name.
        return (name.lstrip("."),) if name in names or name.startswith(".") else None
    if node.HasField("select") and not node.select.test_only:
        operand, key = node.select.operand, node.select.field
    elif node.call.function == "_[_]":
        operand, constant = node.call.args[0], node.call.args[1].constant
        if not (constant.HasField("string") or constant.HasField("integer")):
            return None
        key = constant.string if constant.HasField("string") else constant.integer
    else:
        return None
    parent = _path_of(operand, names)
    return None if parent is None else (*parent, key)


def _declare_messages() -> Any:
    field: Any = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="tree.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for field_name, (number, spelling) in fields.items():
            kind = spelling.removeprefix("repeated ")
            label = field.LABEL_OPTIONAL if kind == spelling else field.LABEL_REPEATED
            added = declared.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    # A pool of our own cannot clash with the real definitions, which a user's code may import.
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Envelope"))


_Envelope = _declare_messages()
