"""Writes the Python values given to the builder as a plan's JSON, in which only references are evaluated."""

import dataclasses
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from tidegate.plans.proxies import Proxy, has_marks, template
from tidegate_policies.documents import Where
from tidegate_policies.limits import MAX_NESTING
from tidegate_policies.problems import BadInput
from tidegate_policies.values import TOO_DEEP, field_name, kind_of


def written(value: Any, path: Where, *, evaluated: bool = True) -> Any:
    """`path` names the value in messages. A value that is never `evaluated`, such as a default, is not escaped."""
    if len(path) > MAX_NESTING:
        raise BadInput(f"{field_name(path[:4])}… {TOO_DEEP}.")
    if isinstance(value, Proxy) or type(value) is str:
        if evaluated:
            return template(value)
        if has_marks(str(value)):
            raise BadInput(f"{field_name(path)} is fixed before the run, so it cannot hold a reference.")
        return value
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, Mapping):
        return {_key(key, path): written(item, (*path, str(key)), evaluated=evaluated) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [written(item, (*path, index), evaluated=evaluated) for index, item in enumerate(value)]
    return written(_simpler(value, path), path, evaluated=evaluated)


def _key(key: Any, path: Where) -> str:
    text = key if type(key) is str else next(iter(_json({key: None}, path)))
    if has_marks(text):
        raise BadInput(f"{field_name(path)} has a reference in a key, but keys are fixed. Build it with expr(…).")
    return str(text)


def _simpler(value: Any, path: Where) -> Any:
    """Takes one step toward JSON, so that references and secrets further in are still seen."""
    if isinstance(value, SecretStr | SecretBytes | Secret):
        raise BadInput(f"{field_name(path)} is a secret, but a plan is stored in the clear. Let the tool fetch it.")
    if isinstance(value, Iterator):
        raise BadInput(f"{field_name(path)} is {kind_of(value)}, which has no JSON form. Make it a list.")
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # or the same plan would differ between processes
    if isinstance(value, BaseModel):
        return _model(value, path)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    return _json(value, path)


def _model(model: BaseModel, path: Where) -> Any:
    # Dumping it would mask a secret, and turn NaN into null, in silence.
    written(dict(model), path)
    return _json(model, path)


def _json(value: Any, path: Where) -> Any:
    try:
        return to_jsonable_python(value, by_alias=True, round_trip=True)
    except (ValueError, TypeError):
        raise BadInput(f"{field_name(path)} is {kind_of(value)}, which has no JSON form.") from None
