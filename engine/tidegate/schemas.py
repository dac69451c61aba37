"""Describes a tool's types as the JSON Schema of what travels between tools."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema

from tidegate_policies.values import plain_problem

_NOT_PLAIN = {"bytes", "complex", "date", "datetime", "decimal", "fraction", "time", "timedelta", "url", "uuid"}
# These are built from several core schemas, and only their format tells them apart.
_FORMATS = {
    **dict.fromkeys(("path", "file-path", "directory-path"), "path"),
    **dict.fromkeys(("uri", "multi-host-uri"), "url"),
    **{f"ipv{version}{kind}": "ipaddress" for version in ("4", "6", "any") for kind in ("", "network", "interface")},
    "ipvanyaddress": "ipaddress",
    "password": "secret",
    "regex": "pattern",
    "zoneinfo": "zoneinfo",
    "fraction": "fraction",
    "base64": "bytes",
    "base64url": "bytes",
}
# Each travels as a list, to which none is equal. A named tuple's schema is a call of its class.
_NOT_LISTS = {"set": "set", "frozenset": "set", "tuple": "tuple", "named-tuple": "tuple", "call": "tuple"}
_KEY_TYPES = {"integer": "int", "number": "float", "boolean": "bool"}
_WORDING = {"default", "title", "description"}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs"}
_DATA = {"const", "enum", "examples", "discriminator"}


def schema_of(adapter: TypeAdapter[Any], mode: JsonSchemaMode) -> dict[str, Any]:
    return adapter.json_schema(by_alias=True, mode=mode, schema_generator=_Generator)


def digest_of(schema: dict[str, Any]) -> str:
    """Names what a schema accepts, so that new wording, defaults or order leave it unchanged."""
    return hashlib.sha256(json.dumps(_essence(schema), sort_keys=True).encode()).hexdigest()[:12]


def _essence(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_essence(member) for member in schema]
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in _SCHEMAS_BY_NAME:
            kept[keyword] = {name: _essence(member) for name, member in value.items()}
        elif keyword in ("required", "enum"):
            kept[keyword] = sorted(value, key=repr)
        elif keyword not in _WORDING:
            kept[keyword] = value if keyword in _DATA else _essence(value)
    return kept


class _Generator(GenerateJsonSchema):
    def emit_warning(self, kind: Any, detail: str) -> None:
        """A default with no JSON form, such as a sentinel, is simply left out."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        described = super().generate_inner(schema)
        kind = schema["type"]
        if kind in _NOT_PLAIN:
            described["x-python"] = kind
        elif kind in _NOT_LISTS:
            described["x-python"] = _NOT_LISTS[kind]
        elif described.get("format") in _FORMATS and _builds_object(schema):
            described.setdefault("x-python", _FORMATS[described["format"]])
        if "default" in described and plain_problem(described["default"]):
            del described["default"]
        return described

    def enum_schema(self, schema: core_schema.EnumSchema) -> JsonSchemaValue:
        described = super().enum_schema(schema)
        if not all(isinstance(member.value, (str, int)) for member in schema["members"]):
            described["x-python"] = "enum"
        return described

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        described = super().dict_schema(schema)
        if "keys_schema" in schema:
            keys = self.resolve_ref_schema(self.generate_inner(schema["keys_schema"]))
            names = [key.get("x-python") or _KEY_TYPES.get(key.get("type")) for key in keys.get("anyOf", [keys])]
            if name := next(filter(None, names), None):
                described["x-python"] = f"dict[{name}]"
        return described

    def _no_json_form(self, schema: Any) -> JsonSchemaValue:
        return self.handle_invalid_for_json_schema(schema, "an iterator or a class")

    # Pydantic describes these, though neither comes back from JSON as it went.
    generator_schema: Callable[..., JsonSchemaValue] = _no_json_form
    is_subclass_schema: Callable[..., JsonSchemaValue] = _no_json_form


def _builds_object(schema: Any) -> bool:
    """Tells a Python type from a plain string that merely has the same `format`."""
    wraps_string = schema.get("schema", {}).get("type") == "str"
    return schema["type"].startswith(("function-", "lax-", "json-or-")) and not wraps_string
