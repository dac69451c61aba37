"""Runs the audit on two workers, kills one part-way, and checks the outcome against the report file."""

import logging
import secrets
import time
from collections import Counter
from pathlib import Path
from typing import Any

from tidegate.cli.output import FAILED, SUCCEEDED, emit, say, tell
from tidegate.cli.progress import View, follow
from tidegate.link import Link
from tidegate.local.origin import load_app, remember
from tidegate.local.stack import Stack
from tidegate.logs import log_to_stderr
from tidegate.runs import Run
from tidegate.settings import Settings

_VICTIM = "load"
_AFTER_S = 0.7  # long enough for a person to see the step running


class Killer:
    """Kills the worker that runs the slow read, once nothing else is under way."""

    def __init__(self, run: Run, stack: Stack) -> None:
        self._run = run
        self._stack = stack
        self._since: float | None = None
        self.killed: str | None = None

    def tick(self, view: View) -> bool:
        with self._run.verified() as state:
            attempt = state.steps[_VICTIM].running
            quiet = len(state.held) == 1 and not state.offers and state.steps["heading"].final
        if self.killed or not (attempt and quiet):
            return True
        self._since = self._since or time.monotonic()
        for worker in self._stack.workers:
            if f":{worker.process.pid}:" in attempt.claim.worker and time.monotonic() - self._since > _AFTER_S:
                worker.process.kill()
                self.killed = attempt.claim.worker
                view.note(f'Killed the worker {self.killed} with SIGKILL, in the middle of the step "{_VICTIM}".')
        return True


def show(as_json: bool) -> int:
    log_to_stderr(logging.WARNING)
    # Always the embedded Redis: a demo has no business on a fleet that the environment names.
    settings = Settings(Settings.from_environment().home)
    app, origin = load_app("tidegate_workers.demo.app:app")
    remember(settings, app.name, origin)
    run_id = f"audit-{secrets.token_hex(3)}"
    path = Path.cwd() / f"tidegate-{run_id}.md"
    tell('Auditing this host on two workers, with the intent "operate".')
    with app.using(Link(settings)) as link, Stack(link.node, under_a_view=True) as stack:
        stack.add_workers(origin, 2)
        stack.wait_until_ready()
        run = app.start(Path(__file__).with_name("audit.yaml"), {"report": str(path)}, intent="operate", id=run_id)
        killer = Killer(run, stack)
        try:
            follow(run, lambda state: state.status != "running", killer.tick)
        except KeyboardInterrupt:
            tell(f"Interrupted. The run is kept: `tidegate wait {run_id}` finishes it.")
            raise
        report, verification = run.show(), run.verify()
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    headings = Counter(line for line in text.splitlines() if line.startswith("#"))
    repeated = max(headings.values(), default=1) - 1
    if as_json:
        emit(report | {"killed": killer.killed, "effects_repeated": repeated})
    else:
        _conclude(report, killer.killed, repeated, verification.finished)
    return SUCCEEDED if report["status"] == "succeeded" and verification.finished and not repeated else FAILED


def _conclude(report: dict[str, Any], killed: str | None, repeated: int, verified: bool) -> None:
    steps = report["steps"]
    if report["status"] != "succeeded":
        say(f"\nThe run did not succeed: {report['error'] or report['status']}. See `tidegate show {report['id']}`.")
        return
    effects = sum(attempt["kind"] == "effect" for step in steps.values() for attempt in step["history"])
    say(f"\nThe run succeeded in {report['waves']} waves.")
    for name, step in steps.items():
        if step["status"] == "refused":
            say(f'  gate     refused "{name}", which {step["error"]}')
    if killed:
        say(f'  fault    "{_VICTIM}" was lost with {killed}, and finished on {steps[_VICTIM]["history"][-1]["worker"]}')
    say(f"  effects  {effects} made, {repeated} repeated (counted in the report file)")
    say(f"  ledger   {report['entries']} entries, {'all verified' if verified else 'NOT VERIFIED'}")
    say(f"  report   {report['output']}")
    say(f"\n`tidegate show {report['id']}` has every step.")
