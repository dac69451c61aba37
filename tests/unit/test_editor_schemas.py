"""The JSON Schemas for editors say what the checkers say."""

import json
import re
from importlib.resources import files
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from tidegate.plans import keys
from tidegate_policies import policy_files
from tidegate_policies.yaml_tree import read_yaml

PLAN = json.loads((files("tidegate.plans") / "plan.schema.json").read_bytes())
POLICY = json.loads((files("tidegate_policies") / "policy.schema.json").read_bytes())
DOCS = Path(__file__).parents[2] / "docs"
VALUES = {
    **dict.fromkeys(("tool", "plan", "signal", "approval", "description", "after", "by"), "x"),
    **dict.fromkeys(("sleep", "deadline", "timeout", "every"), "1h30m"),
    **dict.fromkeys(("if", "for_each", "until"), "${x}"),
    **dict.fromkeys(("concurrency", "tolerate"), 2),
    "args": {},
    "retry": {},
    "undo": {"tool": "x"},
    "join": "always",
    "on_failure": "continue",
}


@pytest.mark.parametrize(
    ("schema", "known"),
    [
        (PLAN, keys.PLAN_KEYS),
        (PLAN["$defs"]["step"], keys.STEP_KEYS),
        (PLAN["$defs"]["undo"], keys.UNDO_KEYS),
        (PLAN["$defs"]["retry"], keys.RETRY_KEYS),
        *((POLICY["$defs"].get(part, POLICY), known) for part, known in policy_files.KEYS.items()),
    ],
)
def test_a_schema_describes_exactly_the_checkers_keys(schema, known):
    Draft202012Validator.check_schema(schema)
    assert set(schema["properties"]) == set(known)
    assert schema["additionalProperties"] is False
    assert all(each["description"] for each in schema["properties"].values())


@pytest.mark.parametrize("kind", keys.KINDS)
def test_the_schema_and_the_checker_allow_the_same_keys_together(kind):
    for key in keys.STEP_KEYS:
        for others in ((), ("for_each",), ("until",)):
            step = {each: VALUES[each] for each in (kind, key, *others)}
            assert Draft202012Validator(PLAN).is_valid({"steps": {"a": step}}) == (not list(keys.misplaced(step))), step


@pytest.mark.parametrize(("page", "schema"), [("plans.md", PLAN), ("policy.md", POLICY)])
def test_the_examples_in_the_docs_fit(page, schema):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        Draft202012Validator(schema).validate(read_yaml(example, page)[0].value)
