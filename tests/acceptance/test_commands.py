"""Each command against a running fleet: what it prints, and its exit status."""

import json
from contextlib import closing

import pytest

from tests.harness import Fleet, call, ended, shared_fleet

TOOLS = r"""
    print("the app prints as it is imported")
    HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\x7f[bold]x[/nothing]"

    @app.tool(impact="observe")
    def echo(text: str, times: int = 1) -> str:
        return text * times

    @app.tool(impact="operate")
    def pay() -> None:
        raise ValueError("card declined")

    @app.tool(impact="operate", timeout="1s")
    async def stall() -> None:
        await asyncio.sleep(600)

    @app.tool(impact="observe")
    def shout() -> str:
        return HOSTILE

    @app.tool(impact="observe")
    def scream() -> None:
        raise Fail(HOSTILE)
"""
ECHO = """
    inputs:
      zip: {type: string}
      times: {type: integer, default: 1}
    steps:
      it:
        tool: echo
        args:
          text: ${inputs.zip}
          times: ${inputs.times}
    output: ${steps.it}
"""


@pytest.fixture(scope="module")
def shop():
    with shared_fleet(TOOLS) as fleet:
        fleet.write("echo.yaml", ECHO)
        fleet.up()
        yield fleet


def plan(shop, **steps):
    return shop.write("plan.json", json.dumps({"steps": steps}))


def test_run_show_and_wait_print_the_same_document_and_inputs_follow_their_types(shop, name):
    report = shop.json("run", "echo.yaml", "--input", "zip=01234", "--input", "times=2", "--id", name)

    assert {"id": name, "status": "succeeded", "output": "0123401234", "residual": []}.items() <= report.items()
    step = {"status": "succeeded", "wave": 1, "attempts": 1, "result": "0123401234", "error": None}
    assert step.items() <= report["steps"]["it"].items()
    assert shop.json("show", name) == shop.json("wait", name) == report
    assert [(run["id"], run["status"]) for run in shop.json("runs", "--limit", 1)] == [(name, "succeeded")]


def test_stdout_holds_the_id_or_the_output_alone(shop):
    run_id = shop.cli("run", "echo.yaml", "--input", "zip=1", "--detach").stdout.strip()
    waited = shop.cli("wait", run_id)

    assert waited.stdout == '"1"\n'
    assert "frontier" in waited.stderr


def test_a_failed_run_exits_1_and_show_has_the_traceback(shop, name):
    assert shop.json("run", plan(shop, it=call("pay")), "--intent", "operate", "--id", name, status=1)["residual"]
    shown = shop.cli("show", name).stdout

    assert "failed, possibly done" in shown
    assert 'raise ValueError("card declined")' in shown


def test_a_refused_plan_exits_1_with_what_it_would_need(shop):
    refusal = shop.json("run", plan(shop, it=call("pay")), status=1)

    assert refusal["status"] == "refused"
    assert 'needs intent "operate"' in refusal["error"]


def test_run_exits_3_once_only_a_person_can_move_it_and_says_how(shop, name):
    stuck = shop.cli("run", plan(shop, it=call("stall")), "--intent", "operate", "--id", name, status=3)
    assert f"tidegate resolve {name} it" in stuck.stderr
    assert shop.json("verify", name, status=3)["sound"]

    shop.cli("resolve", name, "it", "--done")
    assert ended(shop.app.get(name))["status"] == "succeeded"


def test_check_lists_the_waves_of_a_sound_plan(shop):
    checked = shop.json("check", plan(shop, a=call("shout"), b=call("pay") | {"after": ["a"]}))

    assert (checked["waves"], checked["intent"]) == ([["a"], ["b"]], "operate")


@pytest.mark.parametrize("command", ["check", "run"])
def test_every_mistake_in_a_plan_is_told_at_once_with_its_line(shop, command):
    shop.write(
        "bad.yaml",
        """
        steps:
          a: {tool: ecko}
          b: {tool: echo, args: {txet: x}}
          c: {tool: echo, args: {text: x, times: many}}
          d: {tool: echo, args: {text: "${HOME}"}}
          e: {tool: shout, after: [e]}
          f: {tool: shout, tool: shout}
        """,
    )
    done = shop.cli(command, "bad.yaml", "--json", status=2)

    assert {problem["line"] for problem in json.loads(done.stdout)["problems"]} == set(range(2, 8))
    assert "bad.yaml:2: " in done.stderr
    assert 'Did you mean "echo"?' in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run nowhere.yaml", "nowhere.yaml"),
        ("run echo.yaml --input zip=1 --input times=x", "times"),
        ("run echo.yaml --input zip=1 --intent operat", 'Did you mean "operate"?'),
        ("run echo.yaml --app ap.py", 'Did you mean "app.py"?'),
        ("check echo.yaml --app app:shop", "has no tidegate App named shop"),
        ("show nobody", 'no run has the id "nobody"'),
        ("verify nowhere.jsonl", "no such file"),
        ("resolve nobody it", "either --done"),
        ("resolve nobody it --done --result sent", "is not JSON"),
    ],
)
def test_bad_input_exits_2_with_a_document_that_says_why(shop, command, words):
    answer = shop.json(*command.split(), status=2)

    assert answer["status"] == "bad_input"
    assert words in answer["error"]


@pytest.mark.parametrize("command", ["runs", "run echo.yaml --input zip=1"])
def test_an_unreachable_redis_exits_4(shop, command):
    done = shop.cli(*command.split(), status=4, env={"TIDEGATE_REDIS_URL": f"unix://{shop.folder}/none.sock"})

    assert "none.sock cannot be used" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_unreachable_broker_exits_4_and_stores_nothing(shop, name):
    broker = {"TIDEGATE_BROKER_URL": f"unix://{shop.folder}/none.sock"}

    assert (
        "the broker" in shop.json("run", "echo.yaml", "--input", "zip=1", "--id", name, status=4, env=broker)["error"]
    )
    assert name not in [run.id for run in shop.app.runs()]


def test_a_redis_that_could_forget_exits_4_with_the_setting_to_change(folder):
    with closing(Fleet(folder, redis_options=("--appendonly", "no"))) as fleet:
        fleet.deploy(TOOLS)

        assert "appendonly" in fleet.json("run", plan(fleet, it=call("shout")), status=4)["error"]


def test_an_export_is_verified_without_redis_and_an_edit_or_a_cut_shows(shop):
    run = shop.app.start(shop.folder / "echo.yaml", {"zip": "ab", "times": 2})
    ended(run)
    exported = shop.cli("export", run.id).stdout
    offline = {"TIDEGATE_REDIS_URL": f"unix://{shop.folder}/none.sock"}

    def verify(text, status):
        return shop.json("verify", shop.write("run.jsonl", text), status=status, env=offline)

    assert verify(exported, 0)["frontier"] == run.show()["frontier"]
    assert verify("".join(exported.splitlines(keepends=True)[:-1]), 3)["sound"]
    assert not verify(exported.replace("abab", "baba"), 1)["sound"]


def test_terminal_escapes_in_results_and_errors_stay_text(shop, name):
    steps = {"a": call("shout"), "b": call("scream") | {"on_failure": "continue"}}
    path = shop.write("loud.json", json.dumps({"steps": steps, "output": "${steps.a}"}))
    live = shop.on_a_terminal("run", path, "--id", name)
    piped = shop.cli("wait", name)

    assert "✓" in live
    for shown in (live, piped.stdout + piped.stderr, shop.cli("show", name).stdout):
        assert "]0;title" in shown
        assert "[bold]x[/nothing]" in shown
        assert not any(escape in shown for escape in ("\x1b]", "\x1b[2J", "\x07", "\x9b"))
    assert json.loads(piped.stdout) == shop.app.get(name).result()
