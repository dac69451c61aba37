"""Reads a tool's annotations as the types of its arguments and its result."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, create_model
from pydantic_core import PydanticUndefined

from tidegate.arguments import Binder, Bound
from tidegate.results import BadValue, dump_result, dump_value
from tidegate.schemas import digest_of, schema_of
from tidegate_policies.problems import BadInput

__all__ = ["BadValue", "Bound", "Signature", "dump_value"]

_UNNAMED: dict[object, str] = {
    inspect.Parameter.VAR_POSITIONAL: "takes *{}",
    inspect.Parameter.VAR_KEYWORD: "takes **{}",
    inspect.Parameter.POSITIONAL_ONLY: 'takes "{}" by position only',
}
_USE_JSON = "Use JSON's types, a dataclass or a pydantic model."


class Signature:
    """A function's types. `skip` names the parameters that the caller supplies itself.

    `parameters` and `returns` are JSON Schemas, and `digest` names what `parameters` accepts.
    """

    def __init__(self, function: Callable[..., Any], *, skip: Collection[str] = ()) -> None:
        self._title = f'tool "{getattr(function, "__name__", type(function).__name__)}"'
        self._namespace = _namespace_of(function)
        signature = inspect.signature(function)
        fields = self._fields_of(signature, skip)
        try:
            adapter, names = _model_of(fields)
            self.parameters = schema_of(adapter, "validation")
        except Exception as error:
            raise BadInput(*self._faults_of(fields) or [f"{self._title}: {_first_line(error)}"]) from None
        del self.parameters["title"]
        self.digest = digest_of(self.parameters)
        self.binds_in_python = _calls_python(adapter.core_schema)
        self._binder = Binder(adapter, names, frozenset(self.parameters["properties"]))

        returns = self._resolve("its result", signature.return_annotation)
        try:
            self._result: TypeAdapter[Any] | None = None if returns in (Any, object) else TypeAdapter(returns)
            self.returns: dict[str, Any] = schema_of(self._result, "serialization") if self._result else {}
        except Exception as error:
            raise BadInput(self._no_json_form("its result", returns, error)) from None

    def bind(self, args: bytes, defaults: Mapping[str, Any] | None = None) -> Bound:
        """Validates a JSON object, or raises BadValue. An earlier `Bound.defaults` outranks the code's defaults."""
        return self._binder.bind(args, defaults)

    def dump(self, result: object) -> bytes:
        """Returns the result's JSON if it would come back equal. Raises nothing but BadValue."""
        return dump_result(result, self._result)

    def _fields_of(self, signature: inspect.Signature, skip: Collection[str]) -> dict[str, tuple[Any, Any]]:
        fields = {}
        for name, parameter in signature.parameters.items():
            if name in skip:
                continue
            if unnamed := _UNNAMED.get(parameter.kind):
                raise BadInput(f"{self._title} {unnamed.format(name)}, but a plan passes each argument by its name.")
            default = PydanticUndefined if parameter.default is parameter.empty else parameter.default
            fields[name] = (self._resolve(f'parameter "{name}"', parameter.annotation), default)
        return fields

    def _resolve(self, what: str, annotation: Any) -> Any:
        if annotation is inspect.Signature.empty:
            return Any
        # One at a time, because a skipped parameter's type may be imported for type checkers only.
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return get_type_hints(holder, self._namespace, include_extras=True)["it"]
        except Exception as error:
            advice = "Define or import the type at the top of the module, before the tool."
            raise BadInput(f"{self._title}: cannot read the annotation of {what}: {error}. {advice}") from None

    def _faults_of(self, fields: Mapping[str, tuple[Any, Any]]) -> list[str]:
        faults = []
        for name, field in fields.items():
            try:
                schema_of(_model_of({name: field})[0], "validation")
            except Exception as error:
                faults.append(self._no_json_form(f'parameter "{name}"', field[0], error))
        return faults

    def _no_json_form(self, what: str, annotation: Any, error: Exception) -> str:
        plainly = getattr(error, "code", None) in ("schema-for-unknown-type", "invalid-for-json-schema")
        why = f"which has no JSON form. {_USE_JSON}" if plainly else f"which cannot be used: {_first_line(error)}"
        return f"{self._title}: {what} has the type {inspect.formatannotation(annotation)}, {why}"


def _model_of(fields: Mapping[str, tuple[Any, Any]]) -> tuple[TypeAdapter[Any], dict[str, str]]:
    # A model cannot have fields named `json`, `model_config` or `_x`, so the real names are aliases.
    names = {f"tidegate_parameter_{index}": name for index, name in enumerate(fields)}
    definitions: dict[str, Any] = {field: fields[name] for field, name in names.items()}
    # Dataclasses inside it inherit this, and keep their own names.
    config = ConfigDict(extra="forbid", alias_generator=lambda field: names.get(field, field))
    return TypeAdapter(create_model("Arguments", __config__=config, **definitions)), names


def _calls_python(schema: Any) -> bool:
    """Whether validating by a core schema runs a validator, a factory or a hook, which may take any time or crash."""
    if isinstance(schema, dict):
        hooked = any(schema.get(hook) for hook in ("post_init", "custom_init", "computed_fields"))
        return hooked or any(_calls_python(part) for name, part in schema.items() if not _is_about(name, part))
    if isinstance(schema, list | tuple):
        return any(map(_calls_python, schema))
    return callable(schema)


def _is_about(name: object, part: object) -> bool:
    """A field may have either name too, and then it has a type."""
    return name in ("cls", "metadata") and not (isinstance(part, dict) and "type" in part)


def _namespace_of(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _namespace_of(function.func)
    if not hasattr(function, "__globals__"):
        return vars(inspect.getmodule(function) or inspect.getmodule(type(function)) or SimpleNamespace())
    return {**function.__globals__, **{each.__name__: each for each in getattr(function, "__type_params__", ())}}


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
