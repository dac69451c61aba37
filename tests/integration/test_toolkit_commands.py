"""The commands toolkit runs no shell, and leaves no process behind."""

import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from tests.harness import eventually
from tidegate import App, BadInput, Context, Fail, Refused
from tidegate_workers.toolkits import commands


def runner(within_s=30, **options):
    app = App("commands")
    commands.add_to(app, **options)
    context = Context("run", "step", 1, "key", datetime.now(UTC) + timedelta(seconds=within_s), "local", {})
    return lambda *argv, **args: app.tools["run_command"](context, list(argv), **args)


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_only_a_listed_command_is_a_read():
    app = App("commands")
    commands.add_to(app, reads=[["git", "status"], ["ls", "-l", ...], ["git", "log", re.compile(r"-\d+")]])

    def impact(line, stdin=""):
        return app.tools["run_command"].impact_of({"argv": line.split(), "stdin": stdin})

    assert {impact(line) for line in ("git status", "ls -l", "ls -l a b", "git log -3")} == {"observe"}
    others = ("git", "git status x", "./git status", "/bin/ls -l", "ls", "ls -l a -R", "ls -l @a", "git log -3x")
    assert {*map(impact, others), impact("git status", "input")} == {"override"}


@pytest.mark.parametrize("read", ["ls", [], [...], ["ls", ..., "-l"], ["./ls"]])
def test_a_read_that_could_mislead_is_refused(read):
    with pytest.raises(BadInput):
        commands.add_to(App("commands"), reads=[read])


def test_a_read_runs_under_observe_with_no_shell(tmp_path):
    app = App("commands")
    commands.add_to(app, reads=[["echo", ...]], cwd=tmp_path)

    def plan(*argv):
        return {"steps": {"s": {"tool": "run_command", "args": {"argv": list(argv)}}}, "output": "${steps.s.stdout}"}

    with app.test() as trial:
        assert trial.start(plan("echo", "$HOME; * > x")).result(30) == "$HOME; * > x\n"
        with pytest.raises(Refused):
            trial.start(plan("touch", "x"), intent="operate")
        assert not (tmp_path / "x").exists()
        trial.start(plan("touch", "x"), intent="override").result(30)
        assert (tmp_path / "x").exists()


def test_the_environment_is_bare_and_secrets_are_masked(monkeypatch):
    monkeypatch.setenv("DATABASE_PASSWORD", "inherited")
    lines = runner(env={"MODE": "quiet"}, secrets={"TOKEN": lambda: "sesame-42"})("env").stdout
    assert "inherited" not in lines
    assert {"MODE=quiet", "TOKEN=*********"} <= set(lines.splitlines())


def test_a_file_in_the_working_directory_cannot_stand_in_for_a_read(tmp_path, monkeypatch):
    (tmp_path / "echo").write_text("#!/bin/sh\necho impostor")
    (tmp_path / "echo").chmod(0o755)
    monkeypatch.setenv("PATH", ".::/usr/bin:/bin")
    assert runner(cwd=tmp_path, reads=[["echo", ...]])("echo", "real").stdout == "real\n"


def test_output_is_bounded_and_the_program_still_finishes():
    finished = runner(max_bytes=20)("cat", stdin="x" * 1_000_000)
    assert (finished.exit_code, finished.stdout, finished.truncated) == (0, "x" * 10, True)
    assert runner()("true", stdin="x" * 1_000_000).exit_code == 0


def test_fail_is_raised_only_when_nothing_was_done():
    for run, argv in [
        (runner(), ["no-such-program"]),
        (runner(), ["echo", "\0"]),
        (runner(programs=["echo"]), ["true"]),
        (runner(reads=[["false"]]), ["false"]),
    ]:
        with pytest.raises(Fail):
            run(*argv)
    with pytest.raises(ChildProcessError, match="exited with 1"):
        runner()("false")
    assert runner()("false", accept=[1]).exit_code == 1


def test_the_group_ends_with_the_program_and_at_the_deadline(tmp_path):
    left = runner()("sh", "-c", "sleep 60 & echo $!").stdout
    eventually(lambda: gone(left))
    with pytest.raises(TimeoutError):
        runner(1, cwd=tmp_path)("sh", "-c", "trap '' TERM; sleep 60 & echo $! > pid; wait")
    eventually(lambda: gone((tmp_path / "pid").read_text()))


def test_the_group_ends_when_its_worker_is_killed():
    code = """
import os
from tidegate_workers.toolkits.processes import Child
child = Child(["sh", "-c", "trap '' TERM; sleep 60 & echo $!; wait"], {"PATH": os.defpath}, None)
print(child.stdout.readline().decode(), flush=True)
os.kill(os.getpid(), 9)
"""
    pid = int(subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=30).stdout)
    eventually(lambda: gone(pid))
