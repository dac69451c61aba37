"""Arguments and results arrive equal, or are refused with the field's name."""

from __future__ import annotations

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, StrEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    RootModel,
    SecretStr,
    computed_field,
)

from tidegate.signatures import BadValue, Signature, dump_value
from tidegate_policies.limits import MAX_VALUE_BYTES
from tidegate_policies.problems import BadInput

BIG = 9007199254740993
UNSET = object()


class Order(BaseModel):
    order_id: str = Field(alias="orderId")
    day: date | None = None
    price: float | None = 1.0


class RushOrder(Order):
    courier: str = "bike"


class Line(BaseModel):
    sku: str
    key: UUID = Field(default_factory=uuid4)
    token: SecretStr = SecretStr("hunter2")


class TwoNames(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    cents: int = Field(default=0, validation_alias=AliasChoices("amount", "sum"))
    key: UUID = Field(default_factory=uuid4)


class Tag(BaseModel, frozen=True):
    name: str
    rank: int = 0


class Square(BaseModel):
    side: int = Field(serialization_alias="Side")

    @computed_field
    def area(self) -> int:
        return self.side**2


class Tree(BaseModel):
    children: list[Tree] = []


@dataclass
class Point:
    x: int
    y: int = 0


class Colour(Enum):
    RED = "red"


class Size(StrEnum):
    BIG = "big"


class Hostile(int):
    def __eq__(self, other):
        raise RuntimeError

    def __repr__(self):
        raise RuntimeError


def taking(annotation, *default):
    def tool(x): ...

    tool.__annotations__ = {"x": annotation}
    tool.__defaults__ = default
    return Signature(tool)


def returning(annotation):
    def tool(): ...

    tool.__annotations__ = {"return": annotation}
    return Signature(tool)


def bind(signature, defaults=None, /, **args):
    return signature.bind(json.dumps(args).encode(), defaults)


def test_any_parameter_name_works_and_skipped_ones_need_no_readable_type():
    def tool(ctx: OnlyForTypeCheckers, json: int, schema: str, model_config: bool, _x, field_0: int = 1): ...  # noqa: F821

    signature = Signature(tool, skip=["ctx"])
    args = {"json": 1, "schema": "s", "model_config": True, "_x": [None]}
    assert bind(signature, **args).kwargs == args | {"field_0": 1}
    assert signature.parameters["required"] == list(args)
    assert signature.parameters["additionalProperties"] is False
    assert signature.returns == {}


def test_field_constraints_and_aliases_hold_in_both_spellings():
    def tool(a: Annotated[int, Field(gt=0)], sender: str = Field("me", alias="from", max_length=3)): ...

    signature = Signature(tool)
    assert list(signature.parameters["properties"]) == ["a", "from"]
    assert bind(signature, a=1).kwargs == {"a": 1, "sender": "me"}
    assert bind(signature, a=1, **{"from": "you"}).plain == {"a": 1, "from": "you"}
    with pytest.raises(BadValue, match=r"a: .*greater than 0.*from: .*at most 3"):
        bind(signature, a=0, **{"from": "somebody"})


@pytest.mark.parametrize("function", [lambda *rest: 0, lambda **rest: 0, lambda rest, /: 0])
def test_a_parameter_that_a_plan_cannot_name_is_refused(function):
    with pytest.raises(BadInput, match="rest"):
        Signature(function)


@pytest.mark.parametrize("annotation", [Callable[[], int], Iterator[int], type[int], list[Hostile], "Missing"])
def test_a_type_with_no_json_form_is_refused_at_definition(annotation):
    with pytest.raises(BadInput, match='parameter "x"'):
        taking(annotation)
    with pytest.raises(BadInput, match="its result"):
        returning(annotation)


@pytest.mark.parametrize(
    ("annotation", "name"),
    [
        *[(kind, kind.__name__.lower()) for kind in (date, datetime, timedelta, bytes, Decimal, UUID, Path)],
        *[(HttpUrl, "url"), (IPv4Address, "ipaddress"), (SecretStr, "secret")],
        *[(dict[int, str], "dict[int]"), (dict[date, str], "dict[date]")],
        *[(set[int], "set"), (frozenset[int], "set"), (tuple[int], "tuple")],
        *[(kind, None) for kind in (str, dict[str, date], dict[Colour, int], list[int], Point, Colour)],
    ],
)
def test_schemas_mark_the_types_that_are_not_plain_json(annotation, name):
    assert taking(annotation).parameters["properties"]["x"].get("x-python") == name
    assert returning(annotation).returns.get("x-python") == name


def test_the_digest_follows_what_is_accepted_not_defaults_or_wording():
    def first(title: str, n: int = 1): ...
    def reworded(title: Annotated[str, Field(description="new")], n: int = 2): ...
    def retyped(title: int, n: int = 1): ...

    assert len(Signature(first).digest) == 12
    assert Signature(first).digest == Signature(reworded).digest != Signature(retyped).digest


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, "5", "^x: "),
        (int, True, "^x: "),
        (int | bool, "5", "^x: .*integer, or .*boolean"),
        (float, BIG, "^x is an integer that a float cannot hold"),
        (float, 10**400, "^x"),
        (set[float], [1, BIG], r"^x\[1\] is an integer"),
        (list[Order], [{"orderId": "a", "price": BIG}], r"^x\[0\].price is an integer"),
        (Order, {}, "^x.orderId: Field required"),
        (Order, {"orderId": "a", "prise": 2}, "^x.prise would be lost"),
        (Point, {"x": 1, "z": 2}, "^x.z"),
        (set[int], [1, 1], "^x repeats"),
        (datetime, "2027-01-02T03:04:05.123456789Z", "^x is finer than a microsecond"),
        (Any, float("nan"), "not valid JSON"),
        (Any, json.loads("[" * 70 + "]" * 70), "limit of 64"),
    ],
)
def test_an_argument_that_would_change_is_refused_by_name(annotation, value, message):
    with pytest.raises(BadValue, match=message):
        bind(taking(annotation), x=value)


@pytest.mark.parametrize(
    ("annotation", "value", "python"),
    [
        (int, BIG, BIG),
        (int | float, BIG, BIG),
        (float, 2**60, 2.0**60),
        (Decimal, BIG, Decimal(BIG)),
        (date, "2027-01-02", date(2027, 1, 2)),
        (dict[int, bytes], {"1": "é"}, {1: "é".encode()}),
        (Point, {"x": 1}, Point(1)),
        (Tree, {"children": [{}]}, Tree(children=[Tree()])),
        (Square, {"side": 2}, Square(side=2)),
    ],
)
def test_an_argument_arrives_as_its_declared_type(annotation, value, python):
    assert bind(taking(annotation), x=value).kwargs == {"x": python}


def test_an_unknown_argument_gets_a_suggestion():
    with pytest.raises(BadValue, match='Did you mean "cents"'):
        bind(Signature(lambda cents: 0), cent=1)


def test_rules_see_what_the_tool_receives():
    assert bind(taking(Annotated[str, AfterValidator(str.lower)]), x="ROOT").plain == {"x": "root"}
    assert bind(taking(SecretStr), x="abc").plain == {"x": "abc"}
    assert bind(taking(int, 5)).plain == {"x": 5}
    assert bind(taking(Annotated[int, Field(default=5)])).plain == {"x": 5}


def test_recorded_defaults_reproduce_the_call_after_the_code_changes():
    def old(lines: list[Line], limit: int = 10, marker: Any = UNSET, count: int = None): ...  # noqa: RUF013
    def new(lines: list[Line], limit: int = 99, marker: Any = UNSET, count: int = None): ...  # noqa: RUF013

    lines = [{"sku": "a"}, {"sku": "b", "key": str(uuid4())}]
    first = bind(Signature(old), lines=lines)
    assert first.defaults == {"lines": {"0": {"key": str(first.kwargs["lines"][0].key)}}, "limit": 10}
    assert "marker" not in first.plain
    assert first.kwargs["marker"] is UNSET
    assert bind(Signature(new), json.loads(json.dumps(first.defaults)), lines=lines) == first


@pytest.mark.parametrize("default", [float("inf"), b"\xff", UNSET, (1, 2), SecretStr("s")])
def test_a_default_that_json_would_change_is_used_but_not_recorded(default):
    signature = taking(Any, default)
    bound = bind(signature)
    assert (bound.kwargs, bound.defaults) == ({"x": default}, {})
    json.dumps([signature.parameters, bound.plain], allow_nan=False)


def test_a_masked_secret_is_never_recorded_in_place_of_a_default():
    bound = bind(taking(dict[date, Line]), x={"2027-01-02": {"sku": "a"}})
    assert list(bound.defaults["x"]["2027-01-02"]) == ["key"]


def test_a_set_of_models_is_reproduced_whatever_its_order():
    signature, tags = taking(set[Tag]), [{"name": "a", "rank": 1}, {"name": "b"}, {"name": "c", "rank": 3}]
    first = bind(signature, x=tags)
    assert bind(signature, first.defaults, x=tags).kwargs == first.kwargs == {"x": {Tag(**tag) for tag in tags}}


def test_recorded_defaults_never_override_an_argument():
    assert bind(taking(int, 1), {"x": 9}, x=2).kwargs == {"x": 2}
    assert bind(taking(Point), {"x": {"x": 9, "y": 3}}, x={"x": 1}).kwargs == {"x": Point(1, 3)}


@pytest.mark.parametrize(("given", "forged"), [*itertools.permutations(["amount", "sum", "cents"], 2)])
def test_recorded_defaults_never_override_an_argument_under_another_spelling(given, forged):
    signature = taking(TwoNames)
    first = bind(signature, x={given: 1})
    assert list(first.defaults["x"]) == ["key"]
    assert bind(signature, {"x": first.defaults["x"] | {forged: 9}}, x={given: 1}).kwargs == first.kwargs


@pytest.mark.parametrize(
    ("annotation", "result", "travels"),
    [
        (Any, {"n": BIG}, {"n": BIG}),
        (Any, Counter("aa"), {"a": 2}),
        (dict, defaultdict(list, a=[Size.BIG]), {"a": ["big"]}),
        (None, None, None),
        (float, 5, 5.0),
        (date, date(2027, 1, 2), "2027-01-02"),
        (datetime, datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin")), "2026-10-25T02:30:00+02:00"),
        (bytes, b"abc", "abc"),
        (Base64Bytes, b"\xff", "/w=="),
        (dict[int, str], {1: "a"}, {"1": "a"}),
        (tuple[int, Colour], (1, Colour.RED), [1, "red"]),
        (set[int], {1}, [1]),
        (Point, Point(1), {"x": 1, "y": 0}),
        (Point, {"x": 1}, {"x": 1, "y": 0}),
        (RootModel[list[int]], RootModel[list[int]]([1]), [1]),
        (Square, Square(side=2), {"Side": 2, "area": 4}),
        (Order, Order(orderId="a"), {"orderId": "a", "day": None, "price": 1.0}),
        (Order, {"orderId": "a", "day": "2027-01-02"}, {"orderId": "a", "day": "2027-01-02", "price": 1.0}),
        (Order, {"orderId": "a", "day": date(2027, 1, 2)}, {"orderId": "a", "day": "2027-01-02", "price": 1.0}),
    ],
)
def test_a_result_that_comes_back_equal_travels(annotation, result, travels):
    assert json.loads(returning(annotation).dump(result)) == travels


def cycle():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("annotation", "make", "message"),
    [
        (Any, lambda: {"a": [float("nan")]}, r"^result.a\[0\] is NaN"),
        (Order, lambda: Order(orderId="a", price=float("inf")), "^result.price is infinite"),
        (dict, lambda: {"day": date(2027, 1, 2)}, "^result.day is .*date.*return annotation"),
        (Any, lambda: {"raw": b"abc"}, "^result.raw is .*bytes.*return annotation"),
        (dict, lambda: {"by": {1: "a"}}, "^result.by has a key .*return annotation"),
        (Any, lambda: [(1, 2)], r"^result\[0\] is .*tuple"),
        (Any, lambda: Point(1), "^result is .*Point.*return annotation"),
        (Any, lambda: {"o": object()}, "^result.o is .*no JSON form"),
        (Any, lambda: {"s": "\ud800"}, "^result.s holds a lone surrogate"),
        (Any, lambda: [10**5000], r"^result\[0\] is an integer of more"),
        (Any, lambda: {"g": itertools.count()}, "^result.g is .*no JSON form"),
        (Any, lambda: [Hostile(1)], "^result"),
        (Any, cycle, "limit of 64"),
        (Any, lambda: "x" * MAX_VALUE_BYTES, "limit of 16 MB"),
        (list[bytes], lambda: [b"\xff"], r"^result\[0\] holds bytes that are not UTF-8"),
        (float, lambda: BIG, "^result would change"),
        (int, lambda: "5", "^result: .*integer"),
        (int, lambda: True, "^result: .*integer"),
        (date | str, lambda: datetime(2027, 1, 2, 3), "^result"),
        (Order, lambda: None, "^result: "),
        (Order, lambda: {"orderId": "a", "extra": 1}, "^result.extra would be lost"),
        (Order, lambda: RushOrder(orderId="a"), "^result.courier would be lost"),
        (Line, lambda: Line(sku="a"), "^result.token would change"),
    ],
)
def test_a_result_that_would_change_is_refused_by_name(annotation, make, message):
    with pytest.raises(BadValue, match=message):
        returning(annotation).dump(make())


def test_an_untyped_value_is_dumped_like_an_untyped_result():
    assert dump_value({"n": BIG}) == b'{"n":9007199254740993}'
    with pytest.raises(BadValue):
        dump_value({1, 2})
