"""An existing Celery task's function as a tool, on a real worker."""

import pytest

from tests.harness import call, shared_fleet

TOOLS = """
from celery import Celery, Task, shared_task

legacy = Celery("legacy", broker="memory://", set_as_current=False)

@legacy.task
def plain(name: str) -> str:
    return name

@legacy.task(bind=True)
def bound(self, name: str) -> str:
    return name + "!" * self.request.retries

@shared_task
def shared(name: str) -> str:
    return name

@legacy.task(autoretry_for=(OSError,), retry_backoff=True)
def automatic(name: str) -> str:
    witness(name)
    raise OSError("hung up")

@shared_task(bind=True, max_retries=9)
def manual(self, name: str) -> str:
    witness(name)
    raise self.retry(exc=OSError("hung up"), countdown=0)

class Classy(Task):
    name = "classy"
    autoretry_for = (OSError,)

    def run(self, name: str) -> str:
        witness(name)
        raise OSError("hung up")

for task in (plain, bound, shared, automatic, manual):
    app.tool(impact="operate")(task)
app.tool(impact="operate", name="classy")(legacy.register_task(Classy()))
app.tool(impact="observe", name="manual_read", backoff="0s")(manual)
"""


@pytest.fixture(scope="module")
def shop():
    with shared_fleet(TOOLS) as fleet:
        fleet.up()
        yield fleet


@pytest.mark.parametrize("tool", ["plain", "bound", "shared"])
def test_a_celery_tasks_function_is_a_tool(shop, tool, name):
    plan = {"steps": {"a": call(tool, name=name)}, "output": "${steps.a}"}

    assert shop.app.start(plan, intent="operate").result(60) == name


@pytest.mark.parametrize(("tool", "calls"), [("automatic", 1), ("manual", 1), ("classy", 1), ("manual_read", 3)])
def test_celerys_own_retries_are_out_of_play(shop, tool, calls, name):
    step = shop.app.start({"steps": {"a": call(tool, name=name)}}, intent="operate").wait(60)["steps"]["a"]

    assert (step["status"], step["possibly_done"], shop.calls(name)) == ("failed", calls == 1, calls)
    assert "hung up" in step["error"]
    assert "autoretry" not in step["traceback"]
