"""What counts as plain JSON, and how its places are named."""

import json
from datetime import date
from http import HTTPStatus

import msgspec
import pytest

from tidegate_policies.limits import MAX_NESTING
from tidegate_policies.values import field_name, plain_problem


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_plain_json_passes_and_comes_back_equal():
    value = {"é\0": [None, True, 1.5, 9007199254740993, 1 - 10**4299, "😀"], "deep": nested(MAX_NESTING - 1)}
    assert plain_problem(value) is None
    assert msgspec.json.decode(msgspec.json.encode(value)) == value


@pytest.mark.parametrize(
    ("value", "why"),
    [
        (float("nan"), "NaN"),
        (float("-inf"), "infinite"),
        (b"x", "bytes"),
        (date(2027, 1, 2), "date"),
        ((1,), "tuple"),
        ({1}, "set"),
        (HTTPStatus.OK, "HTTPStatus"),
        ({1: 2}, "keys are strings"),
        ("\ud800", "surrogate"),
        ({"\ud800": 1}, "surrogate"),
        ([-(10**4299)], "digits"),
    ],
)
def test_anything_else_is_found_with_its_place(value, why):
    path, reason = plain_problem({"a": [0, value]})
    assert path[:2] == ("a", 1)
    assert why in reason


def test_deep_and_cyclic_values_meet_the_nesting_limit():
    cyclic = {}
    cyclic["self"] = cyclic
    for value in (nested(MAX_NESTING + 1), cyclic):
        assert "limit of 64" in plain_problem(value)[1]


def test_a_field_is_named_as_an_expression_would_spell_it():
    assert field_name(("a", "b", 0)) == "a.b[0]"
    assert field_name(("a", "b.c", "\ud800")) == 'a["b.c"]["\\ud800"]'
    assert len(field_name(("x" * 10**6,))) < 100
