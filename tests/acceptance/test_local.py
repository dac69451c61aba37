"""With no Redis named: commands and scripts start what they need, and leave nothing running."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.harness import PATIENCE_S, PRELUDE, call, eventually

APP = """
app = App("shop")

@app.tool(impact="operate")
def pay(name: str) -> str:
    print("a tool prints")
    witness(name)
    return name

@app.tool(impact="observe")
def look(name: str) -> None:
    witness(name)
    hold(name)

@app.tool(impact="operate")
def ship() -> None:
    witness("ship")
    hold("ship")

@app.tool(impact="operate", timeout="3s", backoff="1ms")
def mail() -> str:
    raise ConnectionError

@mail.reconcile
def was_sent():
    if not (HERE / "mended").exists():
        raise ConnectionError
    return Done("sent")
"""
CHAIN = {
    "steps": {
        "first": call("pay", name="first"),
        "look": call("look", name="look") | {"after": ["first"]},
        "last": call("pay", name="last") | {"after": ["look"]},
    },
    "output": "${steps.last}",
}


@pytest.fixture
def home(embedded):
    embedded.write("app.py", PRELUDE + APP)
    embedded.write("chain.json", json.dumps(CHAIN))
    return embedded


def begin(home, plan, run_id):
    return home.spawn("run", plan, "--intent", "operate", "--id", run_id)


def one_step(home, step):
    return home.write(f"{step['tool']}.json", json.dumps({"steps": {"it": step}, "output": "${steps.it}"}))


def test_ctrl_c_leaves_no_process_and_a_run_that_wait_finishes(home):
    command = begin(home, "chain.json", "r")
    eventually(lambda: home.calls("look"))
    os.killpg(command.process.pid, signal.SIGINT)

    assert command.process.wait(PATIENCE_S) == 3
    assert "tidegate wait r" in command.logs()
    assert home.processes() == []

    home.let_go("look")
    assert home.json("wait", "r", env={"TIDEGATE_APP": ""})["output"] == "last"
    assert (home.calls("first"), home.calls("last")) == (1, 1)
    assert home.processes() == []


def test_a_killed_command_lets_its_effect_finish_and_leaves_no_process(home):
    steps = {
        "ship": call("ship"),
        "look": call("look", name="look"),
        "pay": call("pay", name="last") | {"after": ["ship", "look"]},
    }
    command = begin(home, home.write("plan.json", json.dumps({"steps": steps})), "r")
    eventually(lambda: home.calls("ship") and home.calls("look"))
    command.process.kill()
    command.process.wait()
    home.let_go("ship")
    eventually(lambda: not home.processes(), "the end of every process")

    home.let_go("look")
    assert home.json("wait", "r")["status"] == "succeeded"
    assert (home.calls("ship"), home.calls("last")) == (1, 1)


def test_ctrl_c_waits_for_an_effect_and_a_second_one_leaves_it_in_doubt(home):
    command = begin(home, one_step(home, call("ship")), "r")
    eventually(lambda: home.calls("ship"))
    os.killpg(command.process.pid, signal.SIGINT)
    command.await_log("Waiting for effects under way")
    os.killpg(command.process.pid, signal.SIGINT)

    assert command.process.wait(PATIENCE_S) == 3
    eventually(lambda: not home.processes(), "the end of every process")
    assert home.json("run", "ship.json", "--intent", "operate", "--id", "r", status=3)["status"] == "in_doubt"
    assert home.calls("ship") == 1


def test_a_command_goes_on_when_the_one_whose_worker_it_shared_ends(home):
    first = begin(home, one_step(home, call("look", name="early")), "first")
    eventually(lambda: home.calls("early"))
    second = begin(home, "chain.json", "second")
    eventually(lambda: home.calls("look"))
    assert home.witnessed("look") == home.witnessed("early")

    home.let_go("early")
    assert first.process.wait(PATIENCE_S) == 0
    home.let_go("look")
    assert second.process.wait(PATIENCE_S) == 0
    assert (home.calls("first"), home.calls("last")) == (1, 1)
    assert home.processes() == []


def test_a_detached_run_waits_with_no_process_until_wait_finishes_it(home):
    detached = home.cli("run", one_step(home, call("pay", name="paid")), "--intent", "operate", "--detach")
    run_id = detached.stdout.strip()

    assert detached.stderr == f"Accepted. It moves while `tidegate up` or `tidegate wait {run_id}` runs.\n"
    assert home.processes() == []
    assert home.json("wait", run_id)["output"] == "paid"


def test_wait_starts_a_worker_for_the_probe_of_a_step_in_doubt(home):
    assert home.json("run", one_step(home, call("mail")), "--intent", "operate", "--id", "r", status=3)["residual"]
    home.write("mended", "")

    assert home.json("wait", "r", "--timeout", 30)["output"] == "sent"


def test_up_serves_detached_runs_replaces_a_dead_worker_and_stops_on_sigterm(home):
    up = home.spawn("up", "--workers", 1).await_log("is up")
    home.cli("run", "chain.json", "--intent", "operate", "--detach")
    os.kill(eventually(lambda: home.witnessed("look"))[0], signal.SIGKILL)
    home.let_go("look")
    eventually(lambda: home.calls("last"))
    up.process.terminate()

    assert up.process.wait(PATIENCE_S) == 0
    assert home.calls("first") == 1
    eventually(lambda: not home.processes(), "the end of every process")


def test_what_a_tool_prints_gets_a_line_of_its_own_on_a_terminal(home):
    shown = home.on_a_terminal("run", one_step(home, call("pay", name="paid")), "--intent", "operate")

    # Straight after the table has been erased or finished, and never at the end of its last line.
    assert re.search(r"(\x1b\[2K|\x1b\[\?25h|\n)a tool prints\r\n", shown), shown


def test_a_second_app_of_one_name_is_warned_of_and_a_moved_app_can_be_named_again(home):
    plan = one_step(home, call("pay", name="paid"))
    home.cli("run", plan, "--intent", "operate", "--id", "r", "--detach")
    twin = home.write("twin.py", PRELUDE + APP)
    assert 'app.py also has an app named "shop"' in home.cli("runs", "--app", twin).stderr

    twin.unlink()
    assert "tidegate wait r --app" in home.cli("wait", "r", status=2).stderr
    assert home.json("wait", "r", "--app", "app.py")["output"] == "paid"


def test_a_script_runs_a_plan_whose_tools_are_spread_over_modules(embedded):
    embedded.write("core.py", "from tidegate import App\napp = App('shop')")
    embedded.write("sums.py", "from core import app\n@app.tool(impact='observe')\ndef add(a: int) -> int: return a + 1")
    embedded.write(
        "main.py",
        """
        import sums
        from core import app

        @app.tool(impact="observe")
        async def double(a: int) -> int:
            return 2 * a

        if __name__ == "__main__":
            steps = {"a": {"tool": "add", "args": {"a": 1}}, "b": {"tool": "double", "args": {"a": "${steps.a}"}}}
            with app.local(workers=1):
                run = app.start({"steps": steps, "output": "${steps.b}"})
                print(run.result(timeout=60))
            print(run.status())
        """,
    )

    assert embedded.script("main.py").stdout == "4\nsucceeded\n"
    assert embedded.processes() == []


def test_a_script_with_no_main_guard_is_told_so_and_its_workers_start_no_run(home):
    start = "app.start('chain.json', intent='operate')"
    home.write("script.py", f"{PRELUDE}{APP}\n{start}\nwith app.local(workers=1):\n    pass")

    assert 'Put it under `if __name__ == "__main__":`' in home.script("script.py", status=1).stderr
    assert len(home.json("runs")) == 1
    assert home.processes() == []


def test_the_demo_refuses_a_step_survives_a_kill_and_repeats_no_effect(embedded):
    report = embedded.json("demo", env={"SHOP_API_TOKEN": "hunter2-hunter2"})
    text = Path(report["output"]).read_text()

    assert (report["status"], report["residual"], report["effects_repeated"]) == ("succeeded", [], 0)
    assert report["steps"]["system_note"]["status"] == "refused"
    lost, *_, last = report["steps"]["load"]["history"]
    assert (lost["worker"], lost["outcome"], last["outcome"]) == (report["killed"], "lost", "done")
    assert text.count("# Host audit") == text.count("## Disks") == 1
    assert "SHOP_API_TOKEN" in text
    assert "hunter2" not in text + json.dumps(report)
    assert embedded.processes() == []
