"""Templates fill in values once, and keep data as data."""

import pytest

from tidegate_policies.expressions import ExpressionError
from tidegate_policies.templates import parse_template, paths_in, render

SCOPE = {"inputs": {"n": 9007199254740993, "name": "Zoë", "list": [True, None, "é"], "sly": "${inputs.n}"}}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${inputs.n}", 9007199254740993),
        ("${ inputs.list }", [True, None, "é"]),
        (" ${inputs.n}", " 9007199254740993"),
        ("${inputs.name}: ${inputs.list}", 'Zoë: [true,null,"é"]'),
        ("${{'a': {'b': '}'}}}", {"a": {"b": "}"}}),
        (r"""${'it\'s}' + "${" + r'\d}'}!""", "it's}${\\d}!"),
        ("${'''a'}'''}", "a'}"),
        ("$${HOME} costs $5 {or so}", "${HOME} costs $5 {or so}"),
        ("<${inputs.sly}>", "<${inputs.n}>"),
        ("${inputs.sly}", "${inputs.n}"),
    ],
)
def test_a_whole_expression_keeps_its_type_and_others_become_text(text, value):
    assert render(text, SCOPE) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [("a ${inputs.n", "not closed"), ("${'a}", "unmatched '"), ("${ }", "empty"), ("${HOME}", "HOME")],
)
def test_a_malformed_template_is_refused(text, message):
    with pytest.raises(ExpressionError, match=message):
        parse_template(text)


@pytest.mark.parametrize(
    ("text", "is_literal", "whole", "reference"),
    [
        ("$${a}", True, False, None),
        ("", True, False, None),
        ("${steps['a-b'][0]}", False, True, ("steps", "a-b", 0)),
        ("${has(steps.a)}", False, True, None),
        ("${item}${item}", False, False, None),
    ],
)
def test_a_template_tells_its_shape(text, is_literal, whole, reference):
    template = parse_template(text)
    assert (template.is_literal, template.whole, template.reference) == (is_literal, whole, reference)


def test_keys_are_never_templates():
    tree = {"${item}": [1, {"b": "${inputs.name}"}]}
    assert render(tree, SCOPE) == {"${item}": [1, {"b": "Zoë"}]}
    assert list(paths_in(tree)) == [("inputs", "name")]


def test_an_error_names_the_argument_and_the_missing_field():
    with pytest.raises(ExpressionError, match=r"^to\[0\]: inputs.nmae is missing"):
        render({"to": ["Dear ${inputs.nmae}"]}, SCOPE)


def test_text_past_the_size_limit_is_refused_before_it_is_built():
    with pytest.raises(ExpressionError, match="16 MB"):
        render("${item}" * 10_000, {"item": "x" * 2**20})


def test_only_short_templates_are_cached():
    long = "x" * 2**20 + "${item}"
    assert parse_template("${item}") is parse_template("${item}")
    assert parse_template(long) is not parse_template(long)
