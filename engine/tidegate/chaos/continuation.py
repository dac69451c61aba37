"""A campaign's continuation service, in a process of its own so that it can be killed. It ends with its owner."""

import logging
import os
import sys
import threading

from tidegate.chaos.wrapping import Saboteur
from tidegate.continuation.service import Continuation
from tidegate.link import Link
from tidegate.logs import log_to_stderr
from tidegate.settings import Settings


def main() -> None:
    settings = Settings.from_environment()
    log_to_stderr(logging.ERROR)
    Saboteur(settings.home, mortal=True).install()
    service = Continuation(Link(settings).node)
    stop = threading.Event()

    def attend_owner() -> None:
        try:
            service.ready.wait()
            os.write(1, b"ready\n")
            sys.stdin.buffer.read()
        finally:
            stop.set()

    threading.Thread(target=attend_owner, daemon=True).start()
    service.serve(stop)


if __name__ == "__main__":
    main()
