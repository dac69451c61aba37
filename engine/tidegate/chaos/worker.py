"""A campaign's worker process: the ordinary one, with its ledger, broker and tools wrapped."""

import logging
from unittest.mock import patch

from tidegate.app import App
from tidegate.chaos.wrapping import Saboteur
from tidegate.local import worker
from tidegate.local.origin import Origin, import_origin
from tidegate.settings import Settings


def main() -> None:
    saboteur = Saboteur(Settings.from_environment().home, mortal=True)

    def import_wrapped(origin: Origin) -> App:
        app = import_origin(origin)
        saboteur.install()
        for tool in app.tools.values():
            saboteur.watch(tool)
        return app

    # Warnings of the campaign's own faults are noise. Crashes still show.
    logging.disable(logging.WARNING)
    with patch.object(worker, "import_origin", import_wrapped):
        worker.main()


if __name__ == "__main__":
    main()
