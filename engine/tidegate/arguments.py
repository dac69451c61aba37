"""Validates a call's JSON arguments without changing them, and records the defaults that it added."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError

from tidegate.results import ABSENT, BadValue, describe, differences, member_at
from tidegate_policies.limits import MAX_VALUE_BYTES
from tidegate_policies.problems import suggest
from tidegate_policies.values import TOO_DEEP, TOO_LARGE, FieldPath, field_name, kind_of, plain_problem

_Defaults = dict[FieldPath, Any]

_MASKED_SECRET = "*" * 10
_LONG_NUMBER = re.compile(rb"\d{16}")
_NANOSECONDS = re.compile(r".{0,24}\d\.\d{6}\d*[1-9]\d*(?:[SZz]|[+-][\d:]+)?")


@dataclass(frozen=True)
class Bound:
    kwargs: dict[str, Any]
    """Python values, for the call."""
    plain: dict[str, Any]
    """The same as plain JSON, defaults included, for rules and clearance."""
    defaults: dict[str, Any]
    """What validation added, as a JSON tree in which a list is an object keyed by index."""


class Binder:
    """Binds arguments to a model whose fields, the keys of `names`, stand for a function's parameters."""

    def __init__(self, adapter: TypeAdapter[Any], names: Mapping[str, str], json_names: Collection[str]) -> None:
        self._adapter = adapter
        self._names = names
        self._json_names = json_names

    def bind(self, args: bytes, defaults: Mapping[str, Any] | None) -> Bound:
        given = self._decode(args)
        try:
            return self._bind(args, given, dict(_absent_from(given, defaults or {}, ())))
        except BadValue:
            raise
        except ValidationError as error:
            raise BadValue(describe(error, given)) from None
        except Exception as error:
            raise BadValue(f"validating the arguments raised {type(error).__name__}") from error

    def _decode(self, args: bytes) -> dict[str, Any]:
        given = decode_args(args)
        for name in given:
            if name not in self._json_names:
                raise BadValue(
                    f"{field_name([name])}: the tool has no such parameter.{suggest(name, self._json_names)}"
                )
        return given

    def _bind(self, args: bytes, given: dict[str, Any], earlier: _Defaults) -> Bound:
        merged = _merge(given, earlier)
        model = self._validate(msgspec.json.encode(merged) if earlier else args)
        plain = self._plain(model)
        if earlier and any(_absent_from(plain, merged, ())):
            # Where a field has two spellings, a default under one could displace an argument under the other.
            allowed = self._bind_model(args, given, self._validate(args))[1]
            earlier = {path: value for path, value in earlier.items() if path in allowed}
            model = self._validate(msgspec.json.encode(_merge(given, earlier)))
        elif given == plain:
            return Bound(self._kwargs(model), plain, {})
        plain, added = self._bind_model(args, given, model)
        return Bound(self._kwargs(model), plain, _as_tree(self._reproducible(given, model, added)))

    def _bind_model(self, args: bytes, given: dict[str, Any], model: Any) -> tuple[dict[str, Any], _Defaults]:
        """Refuses any silent change. Returns the plain arguments, and the defaults among them."""
        plain = self._plain(model)
        added = dict(_absent_from(given, plain, ()))
        if _LONG_NUMBER.search(args):
            _refuse_rounding(given, plain)
        for path, sent, kept in list(_changes(given, plain, ())):
            self._judge_change(model, plain, path, sent, kept)
        if strays := dict(_absent_from(plain, given, ())):
            self._refuse_dropped(args, strays)
            # These were accepted under another spelling, which is therefore no default. Rules may use either.
            spelt = self._json(self._validate(args), exclude_unset=True)
            parents = {path[:-1] for path in strays}
            added = {p: v for p, v in added.items() if p[:-1] not in parents or member_at(spelt, p) is ABSENT}
            plain = _merge(plain, strays)
        return plain, added

    def _judge_change(self, model: Any, plain: Any, path: FieldPath, sent: Any, kept: Any) -> None:
        if kept == _MASKED_SECRET:
            # A rule must judge what the tool receives.
            member_at(plain, path[:-1])[path[-1]] = sent
            return
        python = member_at(self._python(model), path) if isinstance(sent, (list, dict)) else None
        if isinstance(python, (set, frozenset)) or (
            isinstance(python, dict) and not all(isinstance(key, str) for key in python)
        ):
            raise BadValue(f"{field_name(path)} repeats a member, which its declared type would drop")
        if isinstance(sent, str) and _NANOSECONDS.fullmatch(sent) and re.search("[:T]", sent):
            raise BadValue(f"{field_name(path)} is finer than a microsecond, which Python's times would cut off")

    def _refuse_dropped(self, args: bytes, strays: Collection[FieldPath]) -> None:
        try:
            self._adapter.validate_json(args, strict=True, extra="forbid")
        except ValidationError as error:
            unknown = {e["loc"][-1] for e in error.errors() if e["type"].startswith(("extra_", "unexpected_"))}
            for path in strays:
                if path[-1] in unknown:
                    raise BadValue(f"{field_name(path)} would be lost: the declared type has no such field") from None

    def _reproducible(self, given: dict[str, Any], model: Any, added: _Defaults) -> _Defaults:
        """Keeps the defaults that validate back to the very values that the tool receives now."""
        if not added:
            return {}
        python = self._python(model)

        def survive(trial: _Defaults) -> bool:
            try:
                again = self._python(self._validate(msgspec.json.encode(_merge(given, trial))))
                changed = {_lineage(path)[-1] for path, _ in differences(python, again)}
            except Exception:  # Validators and sentinels' comparisons may raise anything.
                return False
            around = {place for path in changed for place in _lineage(path)}
            return not any(line[-1] in around or changed.intersection(line) for line in map(_lineage, trial))

        if survive(added):
            return added
        # One trial covers the same field of every item in a list, which keeps a long list affordable.
        groups: dict[FieldPath, _Defaults] = {}
        for path, value in added.items():
            groups.setdefault(tuple(part for part in path if isinstance(part, str)), {})[path] = value
        return {path: value for group in groups.values() if survive(group) for path, value in group.items()}

    def _validate(self, data: bytes) -> Any:
        return self._adapter.validate_json(data, strict=True)

    def _kwargs(self, model: Any) -> dict[str, Any]:
        return {name: getattr(model, field) for field, name in self._names.items()}

    def _python(self, model: Any) -> Any:
        try:
            return self._adapter.dump_python(model, by_alias=True, warnings=False)
        except TypeError:  # A set of frozen models cannot become a set of dicts.
            return {info.serialization_alias: getattr(model, name) for name, info in type(model).model_fields.items()}

    def _plain(self, model: Any) -> Any:
        """Leaves out the defaults that have no JSON form, such as sentinels and binary data."""
        try:
            return self._json(model)
        except ValueError:
            plain: dict[str, Any] = {}
        for field in self._names:
            try:
                plain |= self._json(model, include={field})
            except ValueError:
                plain |= self._json(model, include={field}, exclude_unset=True)
        return plain

    def _json(self, model: Any, **options: Any) -> Any:
        return msgspec.json.decode(self._adapter.dump_json(model, by_alias=True, warnings=False, **options))


def _absent_from(base: Any, tree: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    """Yields the entries of `tree` whose keys `base` lacks, inside the objects that `base` has."""
    if isinstance(base, dict) and isinstance(tree, Mapping):
        for key, member in tree.items():
            if key not in base:
                yield (*path, key), member
            elif isinstance(member, (dict, list)):
                yield from _absent_from(base[key], member, (*path, key))
    elif isinstance(base, list) and isinstance(tree, Mapping):
        for index, member in enumerate(base):
            yield from _absent_from(member, tree.get(str(index)), (*path, index))
    elif isinstance(base, list) and isinstance(tree, list) and len(base) == len(tree) and base != tree:
        for index, member in enumerate(base):
            yield from _absent_from(member, tree[index], (*path, index))


def _changes(given: Any, plain: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any, Any]]:
    """Yields the values that validation replaced and the containers that it shrank."""
    if given == plain:
        return
    both = type(given) if type(given) is type(plain) else None
    if both not in (dict, list) or len(plain) < len(given):
        yield path, given, plain
    if both is dict:
        for key in given.keys() & plain.keys():
            yield from _changes(given[key], plain[key], (*path, key))
    elif both is list and len(given) == len(plain):
        for index, pair in enumerate(zip(given, plain, strict=True)):
            yield from _changes(*pair, (*path, index))


def _refuse_rounding(given: Any, plain: Any) -> None:
    """Looks for each long integer's rounded twin anywhere, since aliases and sets move values about."""
    sent = dict(_leaves(given, ()))
    new = Counter(leaf for _, leaf in _leaves(plain, ())) - Counter(sent.values())
    for path, number in sent.items():
        if type(number) is not int or abs(number) <= 2**53 or member_at(plain, path) == number:
            continue
        # Past the largest float it becomes infinite, which pydantic writes as null.
        if new[float(number) if number.bit_length() < 1024 else None]:
            raise BadValue(f"{field_name(path)} is an integer that a float cannot hold exactly")


def _leaves(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    if isinstance(value, (dict, list)):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(member, (*path, key))
    else:
        yield path, value


def _lineage(path: FieldPath) -> list[tuple[str, ...]]:
    """Returns each prefix of the path, spelt as JSON spells keys."""
    return [tuple(map(str, path[:depth])) for depth in range(len(path) + 1)]


def _merge(base: dict[str, Any], entries: _Defaults) -> Any:
    if not entries:
        return base
    merged = msgspec.json.decode(msgspec.json.encode(base))
    for path, value in entries.items():
        member_at(merged, path[:-1])[path[-1]] = value
    return merged


def _as_tree(entries: _Defaults) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in entries.items():
        node = tree
        for part in path[:-1]:
            node = node.setdefault(str(part), {})
        node[str(path[-1])] = value
    return tree


def decode_args(args: bytes) -> dict[str, Any]:
    """Returns a call's arguments as plain JSON within the limits, or raises BadValue."""
    if len(args) > MAX_VALUE_BYTES:
        raise BadValue(f"args {TOO_LARGE}")
    try:
        given = msgspec.json.decode(args)
    except RecursionError:
        raise BadValue(f"args {TOO_DEEP}") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise BadValue(f"args is not valid JSON: {error}") from None
    if not isinstance(given, dict):
        raise BadValue(f"args must be an object, but is {kind_of(given)}")
    if problem := plain_problem(given):
        raise BadValue(f"{field_name(problem[0][:6])}… {problem[1]}")
    return given
