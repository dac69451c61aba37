"""Checks the JSON Schemas with which a plan declares its inputs."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing.jsonschema import DRAFT202012

from tidegate.plans.arguments import Fitter
from tidegate.plans.inputs import Input
from tidegate.plans.report import Report
from tidegate.plans.schemas import follow
from tidegate.plans.validation import complaint, show
from tidegate_policies.documents import Where
from tidegate_policies.values import field_name

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_KEYWORDS = {
    *Draft202012Validator.VALIDATORS,
    *("default", "description", "title", "examples", "deprecated", "readOnly", "writeOnly", "$comment", "$defs"),
    *("$schema", "then", "else", "minContains", "maxContains", "contentEncoding", "contentMediaType"),
} - {"$dynamicRef"}


def declare_inputs(declared: Any, report: Report) -> dict[str, Input]:
    """An input whose schema is wrong is kept, untyped, so that references to it are not reported as well."""
    entries = report.mapping(declared, ("inputs",), '"inputs"', "{order: {type: string}}")
    return {name: _declare(name, schema, report) for name, schema in entries.items()}


def _declare(name: str, written: Any, report: Report) -> Input:
    path, subject = ("inputs", name), f'input "{name}"'
    example = f"{{type: {written if written in _TYPES else 'string'}}}"
    schema = _as_typed(report.mapping(written, path, subject, example), path, report)
    report.unknown_keys((key for key in schema if not key.startswith("x-")), _KEYWORDS, path, subject)
    mistakes = [_explain(error, report) for error in _meta_validator().iter_errors(schema)]
    mistakes = mistakes or list(_bad_references(schema, schema))
    for place, mistake in mistakes:
        report.add((*path, *place), f"{subject} {mistake}")
    if mistakes:
        return Input(name, {})

    declared = Input(name, schema)
    if "default" in schema:
        place = (*path, "default")
        schema["default"] = Fitter(report).fit(schema["default"], declared.shape, place).value
        for mistake in declared.mistakes(schema["default"]):
            advice = ' To allow null, write type: [string, "null"] or the like.' if schema["default"] is None else ""
            report.add(place, f"the default of {mistake}{advice}")
    return declared


def _as_typed(schema: dict[str, Any], path: Where, report: Report) -> dict[str, Any]:
    """Returns a copy in which `type: [string, null]` and a string's `enum: [1.10]` mean what they say."""
    copy = dict(schema)
    if isinstance(schema.get("type"), list):
        copy["type"] = ["null" if kind is None else kind for kind in schema["type"]]
    if schema.get("type") == "string" and isinstance(schema.get("enum"), list):
        typed = report.typed_text
        copy["enum"] = [typed((*path, "enum", index)) or choice for index, choice in enumerate(schema["enum"])]
    return copy


@cache
def _meta_validator() -> Validator:
    return Draft202012Validator(Draft202012Validator.META_SCHEMA, format_checker=FormatChecker(["regex"]))


def _explain(error: ValidationError, report: Report) -> tuple[Where, str]:
    place: Where = tuple(error.absolute_path)
    if place[-1:] == ("type",):
        return place, f"has the unknown type {show(error.instance)}.{report.suggest(str(error.instance), _TYPES)}"
    if place == ("required",) and isinstance(error.instance, bool):
        return place, 'cannot say "required": an input is required unless it has a default.'
    return place, f"has a bad schema: {field_name(place)} {complaint(best_match([error]))}"


def _bad_references(schema: Any, root: dict[str, Any]) -> Iterator[tuple[Where, str]]:
    if not isinstance(schema, dict):
        return
    if "$ref" in schema and not isinstance(follow(root, schema["$ref"]), dict | bool):
        yield (), f'refers to {show(schema["$ref"])}. A $ref must name a part of the same schema, as "#/$defs/x" does.'
    for part in DRAFT202012.subresources_of(schema):
        yield from _bad_references(part, root)
