"""The app of the chaos campaign: reads, and each of the three kinds of effect."""

import asyncio
import time
from datetime import UTC, datetime
from pathlib import Path

from tidegate import Absent, App, Context, Done, Retry
from tidegate.settings import Settings

# Long enough that a fault often finds a worker inside a tool, before or after its effect.
LATENCY_S = 0.015

app = App("chaos")


def letter(ctx: Context) -> Path:
    # In a campaign the home is its own folder, which goes when it ends.
    return Settings.from_environment().home / f"sent-{ctx.idempotency_key}"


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
    # The provider's part: a request that lands after its deadline would defeat the probe's Absent.
    path = letter(ctx)
    if datetime.now(UTC) >= ctx.deadline:
        raise Retry("the request came after its deadline")
    path.touch()
    time.sleep(LATENCY_S)
    return what


@send_mail.reconcile
def mail_was_sent(ctx: Context, what: str) -> Done | Absent:
    return Done(what) if letter(ctx).exists() else Absent()


@app.tool(impact="operate", timeout="3s")
def print_label(what: str) -> str:
    time.sleep(LATENCY_S)
    return what
