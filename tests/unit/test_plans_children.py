"""Child plans, planners and their fragments are checked with the plan that includes them."""

from pathlib import Path

import msgspec
import pytest

from tests.unit.stand_ins import TOOLS, told
from tidegate.kernel.program import Program, StepSpec
from tidegate.plans.checked import check_fragment, check_plan, planner_plan
from tidegate.plans.inputs import bind_child
from tidegate.plans.library import PlanLibrary

LEAF = "inputs: {v: {type: string}, n: {type: integer, default: 1}}\nsteps: {a: {sleep: 1s}}"


@pytest.fixture(autouse=True)
def _in_a_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def including(*children):
    return "steps:\n" + "".join(f"  s{index}: {{plan: {child}}}\n" for index, child in enumerate(children))


def test_descendants_are_found_beside_their_parent_and_keyed_by_content():
    for folder in ("one", "two"):
        write(f"{folder}/leaf.yaml", LEAF)
        write(f"{folder}/mid.yaml", including("leaf.yaml, args: {v: 1.10}"))
    plan = check_plan(write("root.yaml", including("one/mid.yaml", "two/mid.yaml")), TOOLS)
    first, second = (spec.plan for spec in plan.program.steps.values())
    assert first == second
    assert len(plan.plans) == 2
    call = plan.plans[first].steps["s0"]
    assert call.args == {"v": "1.10"}
    leaf = msgspec.json.decode(msgspec.json.encode(plan.plans[call.plan]), type=Program)
    assert bind_child(leaf, {"v": "x"}) == {"v": "x", "n": 1}
    assert told(bind_child, leaf, {"v": 1}) == ['input "v" must be a string, not 1.']
    assert check_plan("one/leaf.yaml", TOOLS).program.inputs == {}


def test_a_childs_mistakes_are_told_once_with_its_own_file_and_lines():
    write("a/bad.yaml", "inputs: {v: {type: string}}\nsteps:\n  a: {sleep: 5}")
    write("empty.yaml", "")
    text = including("a/bad.yaml, args: {v: x}", "a/bad.yaml, args: {vv: x}", "empty.yaml", "{steps: {b: {}}}")
    assert [mistake[:64] for mistake in told(check_plan, write("root.yaml", text), TOOLS)] == [
        'root.yaml:3: step "s1" calls the plan "bad": the argument "vv" i',
        'root.yaml:5: in the plan of step "s3": step "b" names no tool. A',
        'a/bad.yaml:3: "sleep" of step "a": "5" has no unit. Write "5s" f',
        "empty.yaml:1: the file is empty.",
    ]


@pytest.mark.parametrize(
    ("child", "message"),
    [
        ("leaf", 'Did you mean "leaf.yaml"?'),
        ("gone.yaml", "It was sought at"),
        ("crawll", 'Did you mean "crawl"?'),
        ("refund", 'write "tool: refund"'),
        ('"${inputs.x}"', "must be the fixed name"),
        ("x" * 300, "no such planner or file"),
        ("leaf.yaml", 'the argument "v" is missing'),
        ("crawl, args: {site: x, first: {skuu: a}}", 'Did you mean "sku"?'),
        ("root.yaml", "include itself: root.yaml → root.yaml."),
        ("sub/back.yaml", "include itself: root.yaml → back.yaml → root.yaml."),
    ],
)
def test_a_child_that_cannot_run_is_one_mistake(child, message):
    write("leaf.yaml", LEAF)
    write("sub/back.yaml", including("../root.yaml"))
    [mistake] = told(check_plan, write("root.yaml", including(child)), TOOLS)
    assert message in mistake


def test_a_child_takes_a_result_with_python_types_as_json():
    inline = {"inputs": {"order": {"type": "object"}}, "steps": {"a": {"sleep": "1s"}}}
    order = {"tool": "find_order", "args": {"order_id": "A"}}
    plan = check_plan({"steps": {"o": order, "c": {"plan": inline, "args": {"order": "${steps.o}"}}}}, TOOLS)
    assert [child.name for child in plan.plans.values()] == ["c"]


def test_depth_is_limited_and_each_file_is_checked_once():
    write("0.yaml", "steps: {a: {sleep: 1s}}")
    for height in range(1, 18):
        write(f"{height}.yaml", including(*[f"{height - 1}.yaml"] * 5))
    assert len(check_plan("16.yaml", TOOLS).plans) == 16
    for text in (including("16.yaml"), including("15.yaml", "16.yaml")):
        assert "deeper than the limit of 16" in told(check_plan, write("root.yaml", text), TOOLS)[0]


def test_the_library_notices_a_changed_child_and_a_file_that_hides_a_planner():
    library = PlanLibrary(TOOLS)
    write("leaf.yaml", "steps: {a: {sleep: 1s}}")
    for source in (write("root.yaml", including("leaf.yaml")), {"steps": {"a": {"plan": "leaf.yaml"}}}):
        before = library.get(source)
        assert library.get(source) is before
        write("leaf.yaml", Path("leaf.yaml").read_text().replace("s}", "0s}"))
        assert library.get(source).program != before.program
    assert library.get("crawl").program.planner == "crawl"
    assert library.get(write("crawl", LEAF)).program.planner is None


def test_a_planners_inputs_are_its_parameters():
    root = planner_plan("crawl", TOOLS)
    assert root.program == check_plan("crawl", TOOLS).program == Program("crawl", planner="crawl")
    [child] = check_plan({"steps": {"a": {"plan": "crawl", "args": {"site": "x"}}}}, TOOLS).plans.values()
    assert child.planner == "crawl"
    assert root.bind({"site": "x"}) == bind_child(child, {"site": "x"}) == {"site": "x", "first": None, "depth": 2}
    assert "first" in told(bind_child, child, {"site": "x", "first": {"sku": 1}})[0]
    assert told(planner_plan, "refund", TOOLS) == ['the app has no planner "refund".']


class Unlistable(dict):
    def __iter__(self):
        raise AssertionError("the earlier steps were listed")

    keys = values = items = __iter__


def test_a_fragment_reads_the_planners_parameters_and_earlier_steps():
    earlier = Unlistable(order=StepSpec("find_order"), all=StepSpec("refund", for_each=[]))

    def check(steps):
        return check_fragment(steps, TOOLS, planner="crawl", earlier=earlier)

    args = {"text": "${inputs.site}", "count": "${steps.order.cents}", "lines": "${steps.all}"}
    plan = check({"b": {"plan": "crawl", "args": {"site": "x"}, "after": "a"}, "a": {"tool": "take", "args": args}})
    assert plan.program.steps["a"].needs == ("all", "order")
    assert (plan.waves(), len(plan.plans)) == ([["a"], ["b"]], 1)
    wrong = {"order": {"sleep": "1s"}, "a": {"sleep": "${steps.all[0].skuu}"}, "b": {"sleep": "${steps.gone}"}}
    used, field, step = told(check, wrong)
    assert used.startswith('planner "crawl": the run already has a step "order"')
    assert 'Did you mean "sku"?' in field
    assert "no such step" in step
