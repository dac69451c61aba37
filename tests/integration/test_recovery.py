"""Guarantee 2, row by row, with workers that really die."""

from tests.harness import eventually


def test_an_effect_lost_before_its_receipt_is_in_doubt_not_repeated(fleet):
    app = fleet.deploy("""
        @app.tool(impact="operate")
        def pay() -> str:
            witness("pay")
            die()

        @app.tool(impact="observe")
        def echo(text: str) -> str:
            return text
    """)
    fleet.up(workers=2)
    steps = {"pay": {"tool": "pay"}, "tell": {"tool": "echo", "args": {"text": "${steps.pay}"}}}
    run = app.start({"steps": steps, "output": "${steps.tell}"}, intent="operate")

    eventually(lambda: run.status() == "in_doubt")
    assert run.residual() == ["pay", "tell"]
    fleet.cli("resolve", run.id, "pay", "--done", "--result", '"paid"')

    assert run.result(timeout=30) == "paid"
    assert fleet.calls("pay") == 1
