"""A tool whose types are JSON Schemas that came from elsewhere, and not annotations."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, cast

import msgspec
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from pydantic_core import SchemaError as BadPattern
from pydantic_core import SchemaValidator, core_schema
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from tidegate.arguments import decode_args
from tidegate.errors import BadInput
from tidegate.plans.schemas import Shape
from tidegate.plans.validation import complaint, validator_for
from tidegate.schemas import digest_of
from tidegate.signatures import BadValue, Bound, Signature, dump_value
from tidegate.tools import Tool
from tidegate_policies.problems import suggest
from tidegate_policies.values import field_name, plain_problem

# By any of these, a schema may admit fields that its "properties" do not list.
_OPENINGS = {
    *("additionalProperties", "patternProperties", "unevaluatedProperties", "dependentSchemas", "dependencies"),
    *("$ref", "allOf", "anyOf", "oneOf", "if"),
}

_FORMATS = cast(Draft202012Validator, validator_for({})).format_checker


def digest(schema: dict[str, Any]) -> str:
    try:
        return digest_of(schema)
    except (TypeError, AttributeError):
        # An extension, such as "x-ui": {"required": true}, may use a keyword in a sense of its own.
        return digest_of({"const": schema})


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Rust's engine takes linear time and, as JSON Schema asks, knows \\p{L} and lets no newline past a `$`."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except BadPattern:
        return re.compile(pattern).search


def _pattern(validator: object, pattern: str, value: object, schema: object) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matcher(pattern)(value):
        yield ValidationError("does not match")


class _Checker:
    """Raises BadInput for a schema that could not be enforced whole."""

    def __init__(self, schema: dict[str, Any]) -> None:
        if problem := plain_problem(schema):
            raise BadInput(f"its schema {problem[1]}")
        try:
            dialect: Any = validators.validator_for(schema, Draft202012Validator)
            dialect.check_schema(schema, format_checker=None)
            root = specification_with(schema.get("$schema", ""), DRAFT202012).create_resource(schema)
            _require_whole(root, Registry().resolver_with_root(root))
        except Unresolvable as error:
            raise BadInput(f'its schema refers to "{error.ref}", which is not in it, and nothing is fetched') from None
        except (SchemaError, re.error, TypeError, AttributeError) as error:
            raise BadInput(f"its schema is not valid: {getattr(error, 'message', error)}") from None
        extended = validators.extend(dialect, {"pattern": _pattern})  # type: ignore[no-untyped-call]
        # A reference to the root would otherwise go back to the dialect's own class.
        body = {keyword: rule for keyword, rule in schema.items() if keyword != "$schema"}
        # The default registry would fetch URLs.
        self._validator = extended(body, registry=Registry(), format_checker=_FORMATS)

    def fault(self, value: Any, name: str) -> str | None:
        try:
            error = best_match(self._validator.iter_errors(value))
        except (Unresolvable, RecursionError, re.error, ArithmeticError) as failure:
            return f"{name} could not be checked against the schema: {type(failure).__name__}"
        return error and f"{field_name((name, *error.absolute_path))} {complaint(error)}"


def _require_whole(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(schema := resource.contents, dict):
        for keyword in ("$ref", "$dynamicRef"):
            if keyword in schema:
                resolver.lookup(schema[keyword])
        if "pattern" in schema:
            _matcher(schema["pattern"])
    for part in resource.subresources():
        _require_whole(part, resolver.in_subresource(part))


class SchemaSignature(Signature):
    binds_in_python = True

    def __init__(self, parameters: dict[str, Any], returns: dict[str, Any] | None) -> None:
        self._arguments = _Checker(parameters)
        self._outcome = _Checker(returns) if returns else None
        # As in a plan, a field that nothing lists is a mistake; it could also be an alias that no rule reads.
        self._closed = "properties" in parameters and not _OPENINGS.intersection(parameters)
        unlisted = "properties" not in parameters and not _OPENINGS.intersection(parameters)
        self.parameters = {"properties": {}, **parameters, **({"additionalProperties": True} if unlisted else {})}
        self.returns = returns or {}
        self.digest = digest(parameters)
        self.names = Shape.of(self.parameters).fields

    def bind(self, args: bytes, defaults: Mapping[str, Any] | None = None) -> Bound:
        given = decode_args(args)
        if self._closed and (unknown := sorted(given.keys() - self.names)):
            raise BadValue(
                f"{field_name(unknown[:1])}: the tool has no such parameter.{suggest(unknown[0], self.names)}"
            )
        if fault := self._arguments.fault(given, "args"):
            raise BadValue(fault)
        # Defaults are sent, so that a rule judges what the tool receives. A schema need not accept its own.
        fields = self.parameters["properties"].items()
        stated = {name: field["default"] for name, field in fields if isinstance(field, dict) and "default" in field}
        added = {name: value for name, value in {**stated, **(defaults or {})}.items() if name not in given}
        if added and self._arguments.fault(given | added, "args"):
            offered, added = added, {}
            for name, value in offered.items():
                if not self._arguments.fault(given | added | {name: value}, "args"):
                    added[name] = value
        return Bound(msgspec.json.decode(msgspec.json.encode(given | added)), given | added, added)

    def dump(self, result: object) -> bytes:
        data = dump_value(result)
        if self._outcome and (fault := self._outcome.fault(msgspec.json.decode(data), "result")):
            raise BadValue(fault)
        return data


class SchemaTool(Tool[..., Any]):
    """Its function takes the arguments as `**keywords`."""

    def __init__(self, function: Callable[..., Any], signature: SchemaSignature, **declared: Any) -> None:
        self._given = signature
        super().__init__(function, **declared)

    def _signature_of(self, function: Callable[..., Any]) -> Signature:
        # Rules, fakes, probes and an impact function are checked against these names.
        self.body.names = self._given.names
        return self._given
