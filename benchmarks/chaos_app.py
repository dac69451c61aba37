"""The app of the chaos campaign: reads, and each of the three kinds of effect."""

import asyncio
import time
from pathlib import Path

from tidegate import Absent, App, Context, Done, Retry
from tidegate.settings import Settings

# Long enough that a fault often finds a worker inside a tool, before or after its effect.
LATENCY_S = 0.015
STAMP_LAG_S = 0.05  # files are stamped by a coarse clock, which is behind the probe's

app = App("chaos")


def mailbox(ctx: Context) -> Path:
    # In a campaign the home is its own folder, which goes when it ends.
    folder = Settings.from_environment().home / f"mail-{ctx.idempotency_key}"
    folder.mkdir(exist_ok=True)
    return folder


def is_accepted(request: Path) -> bool:
    """The provider's part: a request, which is named for its deadline, counts only if it landed before that.

    The kernel stamps the file as it lands. A look at the clock beforehand would not do, since this provider lives in
    the worker, which can be stopped between the look and the landing.
    """
    return request.stat().st_mtime < float(request.name) - STAMP_LAG_S


@app.tool(impact="observe")
def look_up(what: str) -> str:
    time.sleep(2 * LATENCY_S)
    return what


@app.tool(impact="operate", idempotent=True)
async def charge(ctx: Context, what: str) -> str:
    await asyncio.sleep(2 * LATENCY_S)
    return f"{what}:{ctx.idempotency_key}"


@app.tool(impact="operate", timeout="3s")
def send_mail(ctx: Context, what: str) -> str:
    time.sleep(LATENCY_S)
    request = mailbox(ctx) / str(ctx.deadline.timestamp())
    request.touch(exist_ok=False)
    if not is_accepted(request):
        raise Retry("the request came after its deadline")
    time.sleep(LATENCY_S)
    return what


@send_mail.reconcile
def mail_was_sent(ctx: Context, what: str) -> Done | Absent:
    return Done(what) if any(map(is_accepted, mailbox(ctx).iterdir())) else Absent()


@app.tool(impact="operate", timeout="3s")
def print_label(what: str) -> str:
    time.sleep(LATENCY_S)
    return what
