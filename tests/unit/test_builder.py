"""The builder writes the plan that a file would hold, and a type checker can see its mistakes."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel, SecretStr

from tests.unit.stand_ins import TOOLS, Line, told
from tidegate.plans.builder import Plan, call, child, expr
from tidegate.plans.checked import check_fragment, check_plan
from tidegate.plans.library import PlanLibrary
from tidegate_policies.templates import render

ROOT = Path(__file__).parents[2]
EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "builder.md").read_text(encoding="utf-8"), re.DOTALL)[0]
find_order, refund, take = (call(TOOLS[name]) for name in ("find_order", "refund", "take"))


@dataclass
class Pair:
    left: object
    right: object


class Login(BaseModel):
    password: SecretStr


def arrives(make):
    """What a tool would receive for the value that `make` builds from a reference."""
    plan = Plan()
    plan.step("a", take(value=make(plan.input("x", {}))))
    given = {"n": 7, "s": "${no}", "list": [1, 2], "a-b": True}
    return render(check_plan(plan, TOOLS).program.steps["a"].args, {"inputs": {"x": given}})["value"]


def test_the_builder_covers_the_whole_step_table():
    plan = Plan("all", deadline="1d")
    order = plan.step(
        "my-order",
        call(TOOLS["find_order"], attempts=5, timeout="1s")(plan.input("id", str, default="${x}")),
        until=lambda found: found.paid,
        every="1m",
    )
    ok = plan.approval("ok", f"Refund {order.cents}?", by=["boss"], if_=order.cents > 5, deadline="1h")
    paid = plan.for_each(
        "paid",
        order.lines,
        lambda line: refund(cents=line.count),
        concurrency=2,
        tolerate="2%",
        undo=lambda line, done: take(lines=[line, done]),
        after=[ok],
        join="no_failure",
    )
    plan.sleep("nap", datetime(2030, 1, 1, tzinfo=UTC), if_=plan.status(paid) == "failed", join="always")
    plan.step("sub", child(TOOLS["crawl"], site=plan.signal("go").site), on_failure="continue", after=["nap"])
    plan.output(plan.errors("sub"))
    assert plan.to_dict() == {
        "name": "all",
        "deadline": "1d",
        "inputs": {"id": {"type": "string", "default": "${x}"}},
        "steps": {
            "my-order": {
                "tool": "find_order",
                "args": {"order_id": "${inputs.id}"},
                "retry": {"attempts": 5},
                "timeout": "1s",
                "until": "${result.paid}",
                "every": "1m",
            },
            "ok": {
                "approval": 'Refund ${steps["my-order"].cents}?',
                "by": ["boss"],
                "if": '${(steps["my-order"].cents > 5)}',
                "deadline": "1h",
            },
            "paid": {
                "tool": "refund",
                "args": {"cents": "${item.count}"},
                "for_each": '${steps["my-order"].lines}',
                "concurrency": 2,
                "tolerate": "2%",
                "after": ["ok"],
                "join": "no_failure",
                "undo": {"tool": "take", "args": {"lines": ["${item}", "${result}"]}},
            },
            "nap": {"sleep": "2030-01-01T00:00:00Z", "if": '${(status.paid == "failed")}', "join": "always"},
            "go": {"signal": "go"},
            "sub": {"plan": "crawl", "args": {"site": "${steps.go.site}"}, "on_failure": "continue", "after": ["nap"]},
        },
        "output": "${errors.sub}",
    }
    assert PlanLibrary(TOOLS).get(plan).program == check_plan(plan.to_dict(), TOOLS).program


@pytest.mark.parametrize("text", ["${inputs.x}", "$${a}", "$$${", "${", "$", "<reference 1 61>"])
def test_a_python_string_stays_data(text):
    assert arrives(lambda x: text) == text
    assert arrives(lambda x: f"{text}{x.n}{text}") == f"{text}7{text}"
    assert arrives(lambda x: x.s + text) == "${no}" + text


@pytest.mark.parametrize(
    ("make", "value"),
    [
        (lambda x: x.n, 7),
        (lambda x: f"{x.n}", "7"),
        (lambda x: f"{x.n}{{{x.s}}}", "7{${no}}"),
        (lambda x: [x.list[0], x.list[-1], x.list[x.n - 6]], [1, 2, 2]),
        (lambda x: [10 - x.n, x.n / 2, x.n * 1.5, -x.n], [3, 3.5, 10.5, -7]),
        (lambda x: (x.n > 1) & ~x["a-b"] | (x.s == f"{x.n}\n"), False),
        (lambda x: expr(f"size({x.list}) + 1") * 2, 6),
        (lambda x: Pair(x.n, {2: date(2030, 1, 2)}), {"left": 7, "right": {"2": "2030-01-02"}}),
        (lambda x: Line(sku=f"${{a}} {x.n}"), {"sku": "${a} 7", "count": 1}),
        (lambda x: (Decimal("1.10"), {"b", "a"}), ["1.10", ["a", "b"]]),
    ],
)
def test_references_and_literals_arrive_as_python_would_have_them(make, value):
    assert arrives(make) == value


@pytest.mark.parametrize("misuse", [bool, list, len, int, lambda x: 1 in x, lambda x: x.lower(), lambda x: f"{x:.2f}"])
def test_using_a_reference_as_a_value_says_why_it_cannot_be(misuse):
    with pytest.raises(TypeError, match=r"inputs\.x.* is known only during the run"):
        arrives(misuse)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: f"{x}".upper(), "was changed after a reference went into it"),
        (lambda x: f"{x!r}", "holds its repr"),
        (lambda x: {f"{x}": 1}, "keys are fixed"),
        (lambda x: [Login(password="hush")], "take.value[0].password is a secret"),
        (lambda x: object(), "has no JSON form"),
        (lambda x: float("nan"), "is NaN"),
        (lambda x: expr("${inputs.x}"), "bare CEL"),
        (lambda x: Plan().step("a", take), "both pairs of brackets"),
        (lambda x: Plan().sleep("a", "1s", after=[x.n]), "name a step by its id"),
    ],
)
def test_what_would_change_on_the_way_is_refused(make, message):
    assert message in told(arrives, make)[0]


def test_a_plan_serves_as_a_child_and_as_a_fragment():
    inner, outer = Plan("inner"), Plan()
    inner.sleep("a", "1s")
    assert "already has a step" in told(inner.sleep, "a", "2s")[0]
    outer.step("c", child(inner))
    assert check_plan(outer, TOOLS).plans == check_plan({"steps": {"c": {"plan": inner}}}, TOOLS).plans
    assert list(check_fragment(inner, TOOLS, planner="crawl", earlier={}).program.steps) == ["a"]
    inner.output(1)
    assert 'cannot set "output"' in told(check_fragment, inner, TOOLS, planner="crawl", earlier={})[0]


def test_the_example_in_the_docs_is_a_valid_plan():
    names = {"__name__": __name__}
    exec(EXAMPLE, names)
    assert check_plan(names["plan"], names["app"].tools).waves() == [["order"], ["ok"], ["money"], ["mails"]]


def test_mypy_accepts_the_example_and_finds_each_wrong_use(tmp_path):
    wrong = [
        "call(find_order)(order='A')",
        "call(find_order)(order_id=order.cents)",
        "call(refund)(charge=order.charge)",
        "call(refund)(charge=order.charge, cents=order.charge)",
        "order.emial",
        "money.idd",
        "plan.for_each('x', order.emails, lambda to: call(refund)(charge='c', cents=to))",
        "plan.step('x', call(find_order)(order_id='A'), until=lambda found: found.payed)",
        "plan.sleep('x', '1s', join='sometimes')",
    ]
    (tmp_path / "use.py").write_text(EXAMPLE + "\n".join(wrong), encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py"]
    path = os.pathsep.join(str(ROOT / part) for part in ("engine", "policies"))
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"MYPYPATH": path}
    found = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    first = EXAMPLE.count("\n") + 1
    lines = {int(line) for line in re.findall(r"use\.py:(\d+): error", found.stdout)}
    assert lines == set(range(first, first + len(wrong))), found.stdout + found.stderr
