"""Keeps a worker's lease from a process of its own, because a tool that holds the GIL starves every thread.

It reads Redis's URL and then each state of the member from its standard input. When that closes, the worker is dead.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

import msgspec
import psutil

from tidegate.errors import Unavailable
from tidegate.ledger.connection import connect
from tidegate.ledger.fleet import Member, Presence

_TICK_S = 0.1


def main() -> None:
    # A signal to the whole group starts the worker's drain, for which it still needs its lease.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    worker = psutil.Process(int(sys.argv[1]))
    orders = os.fdopen(0, "rb", buffering=0)
    url = orders.readline().decode().strip()
    presence = Presence(connect(url), url)
    member = None
    announced = False
    with suppress(psutil.NoSuchProcess, BrokenPipeError):
        # A tool's forked child may hold the pipe open, so the parent is checked too.
        while os.getppid() == worker.pid:
            if select.select([orders], [], [], _TICK_S)[0]:
                if not (line := orders.readline()):
                    break
                member = msgspec.json.decode(line, type=Member)
            if member and worker.status() != psutil.STATUS_STOPPED:
                with suppress(Unavailable):
                    presence.keep(member, time.monotonic())
                    announced = announced or bool(os.write(1, b"\n"))
    if member:
        with suppress(Unavailable):
            presence.fleet.resign(member)
    os._exit(0)


if __name__ == "__main__":
    main()
