"""Branches, fan-out, waits and undo are lowered to the kernel's form, or refused with advice."""

import re
from pathlib import Path

import pytest

from tests.unit.stand_ins import TOOLS, told
from tidegate.kernel.program import StepSpec
from tidegate.plans.checked import check_plan

# The step under test is on line 7.
BEFORE = """\
inputs: {wait: {type: string}, names: {type: array, items: {type: string}}}
steps:
  order: {tool: find_order, args: {order_id: A}}
  all: {tool: refund, for_each: [1], args: {cents: 1}, tolerate: 1}
  ok: {approval: Sure?}
  nap: {sleep: 1s}
  it: """
LINES = 'for_each: "${steps.order.lines}"'
ORDER = "tool: find_order, args: {order_id: A}"


@pytest.fixture
def check(tmp_path):
    def check(text):
        (tmp_path / "p.yaml").write_text(text, encoding="utf-8")
        return check_plan(tmp_path / "p.yaml", TOOLS)

    return check


@pytest.mark.parametrize(
    ("step", "spec"),
    [
        ("sleep: 2h, deadline: 3h", StepSpec(sleep="2h", deadline_ms=10_800_000)),
        ("sleep: 2030-01-31T09:00:00Z", StepSpec(sleep="2030-01-31T09:00:00Z")),
        ('sleep: "${steps.order.cents}s"', StepSpec(sleep="${steps.order.cents}s", needs=("order",))),
        ("signal: paid, if: false", StepSpec(signal="paid", condition=False)),
        (
            'approval: "${steps.ok.by}?", by: [a, 07]',
            StepSpec(approval="${steps.ok.by}?", by=("a", "07"), needs=("ok",)),
        ),
        (
            'signal: s, if: "${errors.order != null}\\n", join: always',
            StepSpec(signal="s", condition="${errors.order != null}", join="always", needs=("order",)),
        ),
        ("tool: take, for_each: [], concurrency: 5", StepSpec("take", for_each=[], concurrency=5)),
        ("tool: take, for_each: [1], tolerate: 0.07%", StepSpec("take", for_each=[1], tolerate_ppm=700)),
        ("tool: take, for_each: [1], tolerate: 3", StepSpec("take", for_each=[1], tolerate_count=3)),
        ('tool: take, until: "${result}", every: 1s', StepSpec("take", until="${result}", every_ms=1000)),
        (
            'tool: take, undo: {tool: take, args: {value: "${[steps.it, result, status.ok]}"}, timeout: 1s}',
            StepSpec(
                "take",
                needs=("ok",),
                undo=StepSpec("take", {"value": "${[steps.it, result, status.ok]}"}, timeout_ms=1000),
            ),
        ),
    ],
)
def test_a_step_is_lowered(check, step, spec):
    assert check(f"{BEFORE}{{{step}}}").program.steps["it"] == spec


@pytest.mark.parametrize(
    "step",
    [
        f'tool: refund, {LINES}, args: {{cents: "${{item.count}}"}}',
        f"tool: refund, {LINES}, args: {{cents: 1}}, "
        'undo: {tool: take, args: {lines: ["${item}", "${result}"]}}',
        f'{ORDER}, {LINES}, until: "${{result.cents > item.count}}"',
        'tool: take, args: {lines: "${steps.all}", text: "${errors.all[0]}", count: "${steps.all[3].count}"}',
        'tool: take, args: {value: "${steps.order.lines.map(item, item.sku)}", text: "${status.nap}"}',
        'tool: take, if: "${errors.all != null}"',
        "tool: take, if: \"${status.order == 'failed' || steps.order.paid}\"",
        "tool: take, if: \"${!(status.order == 'failed' && true)}\"",
        "tool: take, if: \"${status.order == 'failed' && true ? false : true}\"",
        "tool: take, if: \"${status.order == 'skipped'}\", join: no_failure",
    ],
)
def test_a_step_that_may_work_is_accepted(check, step):
    check(f"{BEFORE}{{{step}}}")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("sleep: 5", '"5" has no unit'),
        ("sleep: 2030-01-31T09:00:00", "has no time zone"),
        ('sleep: "${steps.order.cents}"', "takes a string, but steps.order.cents is an integer"),
        ('signal: "${inputs.wait}"', "must be a fixed name"),
        ("approval: true", "must be the question to ask"),
        ("approval: x, by: []", "nobody could approve"),
        ('approval: x, by: "a, b"', "Write [a, b]."),
        ('approval: x, by: ["${inputs.wait}"]', "fixed name of a principal"),
        ("tool: take, sleep: 1s", 'has both "tool" and "sleep"'),
        ("sleep: 1s, args: {}", 'goes only with "tool" or "plan"'),
        ("signal: s, timeout: 1s", 'use "deadline"'),
        ("tool: take, by: [a]", 'goes only with "approval"'),
        ("tool: take, every: 1s", 'goes only with "until"'),
        ("tool: take, tolerate: 1", '"on_failure: continue"'),
        ("sleep: 1s, for_each: [1]", "child plan"),
        ("tool: take, deadline: 0s", "more than zero"),
        ("tool: take, join: allways", 'Did you mean "always"?'),
        ("tool: take, join: finished", 'cannot be "finished"'),
        ("tool: take, if: steps.order.paid", "Write ${steps.order.paid}."),
        ("tool: take, if: yes", "must be true, false or one whole ${…}"),
        ("tool: take, if: null", "must be true, false or one whole ${…}"),
        ('tool: take, if: "${steps.order.cents} > 1"', "put the whole expression inside one"),
        ('tool: take, if: "${steps.order.email}"', "takes a boolean, but steps.order.email is a string"),
        ("tool: take, if: \"${status.order == 'success'}\"", 'Did you mean "succeeded"?'),
        ("tool: take, if: \"${status.order == 'failed'}\"", 'Write "join: always".'),
        ("tool: take, if: \"${status['order'] != 'succeeded' && true}\"", "can never run"),
        ("tool: take, if: \"${status.ok == 'failed' || errors.order != null}\"", "can never run"),
        ("tool: take, if: \"${status.ok == 'refused'}\", join: no_failure", "can never run"),
        ('tool: take, if: "${size(status) > 1}"', "without naming a step"),
        ('tool: take, for_each: [1], if: "${item > 0}"', "have an item"),
        ('tool: take, args: {value: "${item}"}', "have an item"),
        ('tool: take, args: {value: "${result}"}', "have a result"),
        ("tool: take, for_each: {a: 1}", "must be a list or one whole ${…}, not an object"),
        ('tool: take, for_each: "${steps.order}"', "takes a list, but steps.order is an object"),
        ("tool: take, for_each: [1], concurrency: 0", "whole number from 1"),
        ("tool: take, for_each: [1], tolerate: 0.02", "write 2%."),
        ("tool: take, for_each: [1], tolerate: 101%", "up to 100%"),
        ("tool: take, for_each: [1], tolerate: '1'", "without quotes"),
        (f'tool: take, {LINES}, args: {{text: "${{item.skuu}}"}}', 'Did you mean "sku"?'),
        ('tool: take, for_each: "${inputs.names}", args: {count: "${item}"}', "but item is a string"),
        ('tool: take, for_each: [1, x], args: {count: "${item}"}', 'the argument "count" must be an integer, not "x"'),
        ('tool: take, for_each: [{n: 1}, {m: 2}], args: {count: "${item.n}"}', 'for_each[1] has no field "n"'),
        ('tool: take, args: {text: "${steps.all.sku}"}', "Name an item first"),
        ('tool: take, args: {text: "${errors.all}"}', "errors.all is a list"),
        ('tool: take, args: {text: "${steps.ok.who}"}', "an approval has no such field"),
        ('tool: take, args: {text: "${steps.nap.at}"}', "steps.nap is null"),
        ('tool: take, args: {text: "${status.it}"}', "needs itself"),
        ('tool: refund, args: {cents: 1}, until: "${result.count > 1}"', "only a read may be repeated"),
        (f'{ORDER}, until: "${{result.paidd}}"', 'Did you mean "paid"?'),
        (f'{ORDER}, until: "${{steps.it.paid}}"', "Write result.paid"),
        (f'{ORDER}, until: "${{steps.order.paid}}"', "does not read result"),
        ("tool: take, until: true", "must be one whole ${…}"),
        ("tool: take, undo: refund", "must be a mapping"),
        ("tool: take, undo: {args: {}}", "names no tool"),
        ("tool: take, undo: {tool: take, if: true}", 'unknown key "if"'),
        ("tool: take, undo: {tool: refund}", 'the undo of step "it" calls refund: the argument "cents" is missing'),
        ('tool: take, for_each: [1], undo: {tool: take, args: {value: "${steps.it}"}}', "Write result"),
        ("tool: crawl", '"plan: crawl"'),
    ],
)
def test_a_step_that_cannot_work_is_one_mistake_on_its_line(check, step, message):
    [mistake] = told(check, f"{BEFORE}{{{step}}}")
    assert "p.yaml:7: " in mistake
    assert message in mistake


def test_written_items_for_a_string_parameter_arrive_as_typed(check):
    plan = check(BEFORE + '{tool: take, for_each: [{v: 1.10, n: 1}], args: {text: "${item.v}", count: "${item.n}"}}')
    assert plan.program.steps["it"].for_each == [{"v": "1.10", "n": 1}]


@pytest.mark.parametrize("value", ["${item}", "${has(status.order)}", "${true || errors.order == null}"])
def test_arguments_that_read_anything_but_inputs_are_not_fixed(check, value):
    assert check(f'{BEFORE}{{tool: take, for_each: [1], args: {{value: "{value}"}}}}').fixed_args("it", {}) is None


def test_a_plan_may_have_a_deadline(check):
    assert check("deadline: 1m\nsteps: {a: {sleep: 1s}}").program.deadline_ms == 60_000
    assert "has no unit" in told(check, "deadline: 60\nsteps: {a: {sleep: 1s}}")[0]


def test_the_examples_in_the_docs_are_valid_plans(check):
    page = (Path(__file__).parents[2] / "docs" / "plans.md").read_text(encoding="utf-8")
    for example in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL):
        check(example)
