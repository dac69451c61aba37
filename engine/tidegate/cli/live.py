"""The live table of a run's waves, for a terminal."""

from collections import Counter

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from tidegate.cli.output import inert
from tidegate.cli.progress import Picture, Row, View, standing

_LOOKS = {
    "pending": ("·", "dim"),
    "running": ("▸", "cyan"),
    "waiting": ("…", "yellow"),
    "in_doubt": ("?", "bold yellow"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "refused": ("⊘", "magenta"),
    "skipped": ("-", "dim"),
    "undone": ("↶", "blue"),
}


class LiveView(View):
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, refresh_per_second=12, redirect_stdout=False)
        self._live.start()

    def draw(self, picture: Picture) -> None:
        table = Table(box=None, pad_edge=False, header_style="bold", expand=True)
        for heading in ("wave", "", "step", "tool", "status"):
            table.add_column(heading, no_wrap=True)
        table.add_column("", no_wrap=True, overflow="ellipsis", ratio=1)
        wave = None
        for row in _shown(picture.rows, max(5, self._console.height - 8)):
            mark, style = _LOOKS[row.status]
            table.add_row(
                str(row.wave) if row.wave and row.wave != wave else "",
                Spinner("dots", style=style) if row.status == "running" else Text(mark, style),
                Text(inert(row.step)),
                Text(inert(row.tool), "dim"),
                Text(row.status + (f", attempt {row.attempts}" if row.attempts > 1 else ""), style),
                Text(row.detail, "dim"),
            )
            wave = row.wave
        counts = ", ".join(f"{n} {status}" for status, n in Counter(row.status for row in picture.rows).items())
        title = Text.assemble((f"run {inert(picture.run)}", "bold"), f"  {counts}")
        self._live.update(Group(title, table, Text(inert(standing(picture)))))

    def note(self, text: str) -> None:
        self._console.print(Text(inert(text), "yellow"))

    def __exit__(self, *_: object) -> None:
        self._live.stop()


def _shown(rows: list[Row], room: int) -> list[Row]:
    """Where not all fit: first what is moving or has gone wrong, then the latest to finish."""
    if len(rows) > room:
        rows = sorted(rows, key=_urgency)[:room]
    return sorted(rows, key=lambda row: row.wave or float("inf"))


def _urgency(row: Row) -> tuple[int, int]:
    # A list's counts come before its items, whose failures could otherwise crowd them out.
    rank = -1 if row.counts_items else {"succeeded": 1, "skipped": 2, "pending": 2}.get(row.status, 0)
    return rank, -(row.wave or 0)
