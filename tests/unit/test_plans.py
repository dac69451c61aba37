"""A plan is lowered to a program, or refused with all of its mistakes."""

import re
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, create_model

from tidegate.kernel.program import Declaration, Program, StepSpec
from tidegate.plans.checked import check_plan
from tidegate_policies.problems import BadInput

Day = Annotated[date, Field(json_schema_extra={"x-python": "date"})]
Money = Annotated[Decimal, Field(json_schema_extra={"x-python": "decimal"})]


class Line(BaseModel):
    sku: str
    count: int = 1
    parts: list["Line"] = []


class Order(BaseModel):
    email: str
    cents: int
    note: str | None
    placed: Day
    lines: list[Line]
    first: Line | None
    tags: dict[str, int]


class Contact(BaseModel):
    email: str


def tool(returns=Any, **parameters):
    model = create_model("Parameters", __config__=ConfigDict(extra="forbid"), **parameters)
    schema = TypeAdapter(returns).json_schema()
    return SimpleNamespace(
        parameters=model.model_json_schema(), returns=schema, declaration=Declaration("observe", "", schema)
    )


TOOLS = {
    "find_order": tool(Order, order_id=str),
    "send_mail": tool(str, to=str, body=(str, "")),
    "noop": tool(),
    "take": tool(
        text=(str, ""),
        count=(Annotated[int, Field(ge=0)], 0),
        ratio=(float, 0),
        flag=(bool, False),
        day=(Day | None, None),
        moment=(datetime | None, None),
        money=(Money, 0),
        mode=(Literal["fast", "safe"], "safe"),
        lines=(list[Line], []),
        names=(list[str], []),
        pair=(tuple[str, int], ("", 0)),
        order=(Order | None, None),
        contact=(Contact | None, None),
        anything=(Any, None),
    ),
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(text):
        Path("p.yaml").write_text(text, encoding="utf-8")
        return check_plan("p.yaml", TOOLS)

    return check


@pytest.fixture
def mistakes(check):
    def mistakes(text):
        with pytest.raises(BadInput) as raised:
            check(text)
        return [str(problem) for problem in raised.value.problems]

    return mistakes


def taking(argument):
    """A plan with `argument` on line 8."""
    return f"""\
inputs: {{who: {{type: object, properties: {{name: {{type: string}}}}}}}}
steps:
  order: {{tool: find_order, args: {{order_id: A}}}}
  my-step: {{tool: noop}}
  it:
    tool: take
    args:
      {argument}
"""


REFUND = """\
inputs:
  order: {type: string}
steps:
  mail:
    tool: send_mail
    after: [pause]
    args:
      to: ${steps.order.email}
    retry: {attempts: 5, backoff: 250ms}
    timeout: 1m
    on_failure: continue
  order:
    description: Looks it up.
    tool: find_order
    args:
      order_id: A-${inputs.order}
  pause: {tool: noop}
output: ${steps.mail}
"""


def test_a_plan_is_lowered_with_edges_from_references_and_after(check):
    plan = check(REFUND)
    mail = StepSpec("send_mail", {"to": "${steps.order.email}"}, ("order", "pause"), 5, 250, 60_000, tolerated=True)
    order = StepSpec("find_order", {"order_id": "A-${inputs.order}"})
    assert plan.program == Program("p", {"mail": mail, "order": order, "pause": StepSpec("noop")}, "${steps.mail}")
    assert plan.waves() == [["order", "pause"], ["mail"]]


def test_arguments_are_fixed_only_if_the_inputs_settle_them(check):
    plan = check(REFUND)
    assert plan.fixed_args("order", {"order": "17"}) == {"order_id": "A-17"}
    assert plan.fixed_args("pause", {"order": "17"}) == {}
    assert plan.fixed_args("mail", {"order": "17"}) is None
    assert plan.fixed_args("order", {}) is None


def test_every_mistake_is_told_at_once_in_line_order(mistakes):
    assert mistakes("""\
output: ${steps.ordr}
steps:
  order:
    tool: find_order
    args: {order_id: ${inputs.order}}
  mail:
    tool: send_mail
    afer: [order]
    args:
      to: ${steps.order.emial}
      bdy: hello
  last:
    tool: nop
    after: [male]
    tool: noop
nmae: x
""") == [
        'p.yaml:1: the output reads steps.ordr, but the plan has no such step. Did you mean "order"?',
        'p.yaml:5: YAML breaks a ${…} inside { } or [ ]. Write it in quotes: "${inputs.order}"',
        'p.yaml:5: step "order" reads inputs.order, but the plan has no such input. Declare it under "inputs".',
        'p.yaml:8: step "mail" has the unknown key "afer". Did you mean "after"?',
        'p.yaml:10: step "mail" reads steps.order.emial, but find_order returns no such field. Did you mean "email"?',
        'p.yaml:11: step "mail" calls send_mail: the argument "bdy" is unknown. Did you mean "body"?',
        'p.yaml:13: step "last" calls the unknown tool "nop". Did you mean "noop"?',
        'p.yaml:14: step "last" comes after "male", but the plan has no such step. Did you mean "mail"?',
        'p.yaml:15: the key "tool" is repeated; it is also on line 13. Keep one.',
        'p.yaml:16: the plan has the unknown key "nmae". Did you mean "name"?',
    ]


def test_each_cycle_is_named(mistakes):
    assert mistakes("""\
steps:
  a: {tool: noop, after: [c]}
  b: {tool: take, args: {anything: "${steps.a}"}}
  c: {tool: noop, after: b}
  d: {tool: noop, after: [a, d]}
""") == [
        'p.yaml:2: step "a" is in a cycle: a → c → b → a. Each needs the next; remove one reference or "after".',
        'p.yaml:5: step "d" needs itself, which is a cycle. Name another step here.',
    ]


@pytest.mark.parametrize("text", ["no", "on", "2027-01-02", "1.10", "01234", "true", "1e3", "0x1F", "1_000"])
def test_unquoted_text_for_a_string_parameter_arrives_as_typed(check, text):
    assert check(taking(f"text: {text}")).program.steps["it"].args == {"text": text}
    assert check(taking(f"lines: [{{sku: {text}}}]")).program.steps["it"].args == {"lines": [{"sku": text}]}


def test_one_anchor_is_text_for_one_parameter_and_a_number_for_another(check):
    plan = check(taking("{text: &v 1.10, ratio: *v, money: *v, count: 9007199254740993}"))
    assert plan.program.steps["it"].args == {"text": "1.10", "ratio": 1.1, "money": "1.10", "count": 9007199254740993}


@pytest.mark.parametrize(
    "argument",
    [
        "ratio: ${steps.order.cents}",
        "text: ${steps.order.note}",
        "text: ${steps.order.lines[0].parts[1].sku}",
        "text: ${steps.order.first.sku}",
        "count: ${steps.order.tags.whatever}",
        'count: ${steps["my-step"].any.thing[3]}',
        "count: ${size(steps.order.lines) + 1}",
        "names: ${steps.order.lines.map(line, line.sku)}",
        "text: $${HOME}",
        "text: placed on ${steps.order.placed}",
        "text: ${string(steps.order.placed)}",
        "day: ${steps.order.placed}",
        "day: ${inputs.who.name}",
        "day: 2027-01-02",
        "day: null",
        "moment: 2027-01-02T09:30:00Z",
        "order: ${steps.order}",
        "contact: ${steps.order}",
        "anything: ${steps.order.lines}",
        "anything: ${inputs}",
        'pair: [a, "${steps.order.cents}"]',
    ],
)
def test_an_argument_that_may_fit_is_accepted(check, argument):
    check(taking(argument))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("count: many", 'the argument "count" must be an integer, not "many".'),
        ("count: '5'", "Write it without quotes."),
        ("count: true", "must be an integer, not true."),
        ("count: -1", "must be at least 0, not -1."),
        ("flag: yes", "Write true or false"),
        ("text:", "must be a string, not null."),
        ("mode: fsat", 'must be one of "fast", "safe", not "fsat". Did you mean "fast"?'),
        ("day: 2027-02-30", 'must be a date such as 2027-01-02, not "2027-02-30".'),
        ("moment: 20270102", "must be a date and time"),
        ("names: bob", 'must be a list, not "bob". Put it in [ ].'),
        ("pair: [a]", "must be a list of 2 or more items."),
        ('lines: [{sku: "${inputs.who.name}", count: x}]', 'the argument "lines[0].count" must be an integer'),
        ("lines: [{count: 1}]", 'the argument "lines[0].sku" is missing. Add a string.'),
        ("lines: [{skuu: a}]", 'the argument "lines[0].skuu" is unknown. Did you mean "sku"?'),
        ("count: ${steps.order.cents}0", "must be an integer, but text around a ${…} makes a string."),
        ("count: ${steps.order.email}", "takes an integer, but steps.order.email is a string."),
        ("text: ${steps.order.cents}", "To convert it, write ${string(steps.order.cents)}."),
        ("names: ${steps.order.lines}", '"names[0]" takes a string, but steps.order.lines[0] is an object.'),
        ("contact: ${steps.order.first}", "steps.order.first.email is missing."),
        ("text: ${steps.order.placed}", "same type, or write ${string(steps.order.placed)} to pass text."),
        ("anything: ${steps.order}", 'steps.order.placed is a Python date, but the argument "anything.placed" takes'),
        ("text: ${steps.order.lines[0].skew}", "find_order returns no such field."),
        ("text: ${steps.order.first.skuu}", 'Did you mean "sku"?'),
        ("text: ${steps.order.lines.sku}", "Name an item first: steps.order.lines[0].sku."),
        ("text: ${steps.order.email.host}", 'steps.order.email is a string, with no field "host".'),
        ("text: ${inputs.who.nmae}", 'input "who" has no such field. Did you mean "name"?'),
        ("text: ${HOME}/bin", "write $${HOME}."),
        ("text: ${HOME:-/root}", "$${"),
        ("text: ${order.email}", "Did you mean steps.order.email?"),
        ("text: ${input.who}", "Did you mean inputs.who?"),
        ("text: ${steps.my-step.x}", 'Write steps["my-step"].'),
        ("text: ${steps[inputs.who.name]}", "reads steps without naming one"),
        ("text: ${inputs.who", "is not closed"),
        ("count: ${1 +}", "has a bad ${…}"),
        ("count: .inf", "JSON cannot hold this number"),
    ],
)
def test_an_argument_that_cannot_fit_is_one_mistake_on_its_line(mistakes, argument, message):
    [told] = mistakes(taking(argument))
    assert told.startswith("p.yaml:8: ")
    assert message in told


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("a: {tool: send_mail}", 'step "a" calls send_mail: the argument "to" is missing.'),
        ("a: {tool: send_mail, args: [x]}", '"args" of step "a" must be a mapping'),
        ("a: {}", 'step "a" names no tool.'),
        ("a: noop", 'step "a" must be a mapping'),
        ("a: {tool: [noop]}", "must be the name of a tool, not a list."),
        ("a b: {tool: noop}", '"a b" cannot name a step.'),
        ("a: {tool: noop, after: [{}]}", "must be text, not an object."),
        ("a: {tool: noop, timeout: 30}", '"timeout" of step "a": "30" has no unit.'),
        ("a: {tool: noop, timeout: 0s}", "must be more than zero."),
        ("a: {tool: noop, retry: 3}", "such as {attempts: 5, backoff: 1s}, not 3."),
        ("a: {tool: noop, retry: {attempts: 0}}", "must be a whole number from 1"),
        ("a: {tool: noop, retry: {attempt: 2}}", 'Did you mean "attempts"?'),
        ("a: {tool: noop, on_failure: ignore}", 'must be "continue" or "fail", not "ignore".'),
        ("{}", "the plan has no steps."),
        ("[a]", '"steps" must be a mapping'),
    ],
)
def test_a_malformed_step_is_one_mistake(mistakes, step, message):
    [told] = mistakes(f"steps:\n  {step}")
    assert message in told


def test_step_ids_may_have_accents_or_be_numbers(check, mistakes):
    steps = "steps:\n  café: {tool: noop}\n  01: {tool: noop, after: café}\n  b: {tool: noop, after: [01]}\n"
    assert check(steps + 'output: ${steps["café"]}').waves() == [["café"], ["01"], ["b"]]
    assert 'Write steps["café"].' in mistakes(steps + "output: ${steps.café}")[0]


def test_a_dict_plan_is_copied_and_what_is_not_json_is_told_once():
    args = {"names": ["a"]}
    plan = check_plan({"steps": {"a": {"tool": "take", "args": args}}}, TOOLS)
    args["names"].append("b")
    assert plan.program == Program("plan", {"a": StepSpec("take", {"names": ["a"]})})
    with pytest.raises(BadInput) as raised:
        check_plan({"steps": {"a": {"tool": "take", "args": {"ratio": float("nan")}}}}, TOOLS)
    assert str(raised.value) == "plan: steps.a.args.ratio is NaN, which JSON cannot hold."


def test_a_long_chain_is_checked_and_a_long_cycle_is_told_briefly():
    steps = {f"s{n}": {"tool": "noop", "after": [f"s{n + 1}"]} for n in range(5000)}
    assert len(check_plan({"steps": steps | {"s5000": {"tool": "noop"}}}, TOOLS).waves()) == 5001
    with pytest.raises(BadInput, match="s9 → … → s5000 → s0"):
        check_plan({"steps": steps | {"s5000": {"tool": "noop", "after": "s0"}}}, TOOLS)


def test_more_steps_than_the_limit_are_refused():
    with pytest.raises(BadInput, match="200,001 steps, more than the limit of 200,000"):
        check_plan({"steps": {f"s{n}": {} for n in range(200_001)}}, TOOLS)


def test_the_example_in_the_docs_is_a_valid_plan(check):
    page = (Path(__file__).parents[2] / "docs" / "plans.md").read_text(encoding="utf-8")
    example = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0]
    assert check(example).waves() == [["order"], ["mail"]]
