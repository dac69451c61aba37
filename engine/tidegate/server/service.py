"""Puts the routes and the console together, and serves them until it is told to stop."""

import socket
import threading
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from tidegate.errors import BadInput, TidegateError
from tidegate.server import calling, events, reading, starting, steering
from tidegate.server.access import Site
from tidegate.server.webhook import Webhook
from tidegate.server.wire import OPENAPI, Door, Json, explain

_CONSOLE = Path(__file__).with_name("console")
_DRAIN_S = 5


def web_app(site: Site) -> FastAPI:
    web = FastAPI(
        title="Tidegate",
        version=version("tidegate"),
        openapi_url=OPENAPI,
        # FastAPI's own pages load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # Against forged forms, which cannot carry a bearer token anyway.
        strict_content_type=False,
        # Its records would quote bodies and queries.
        telemetry={"logs": False, "tracing": False, "metrics": False, "auto_configure": False},
    )
    for module in (starting, reading, events, steering, calling):
        web.include_router(module.routes)
    for kind in (TidegateError, RequestValidationError, HTTPException):
        web.add_exception_handler(kind, explain)
    web.add_middleware(Door, site)
    web.mount("/console", StaticFiles(directory=_CONSOLE))

    @web.get("/", include_in_schema=False)
    def console() -> FileResponse:
        return FileResponse(_CONSOLE / "index.html")

    @web.get("/healthz", tags=["probes"], operation_id="alive")
    async def alive() -> Json:
        """Answers for as long as the process does."""
        return Json({"status": "ok"})

    @web.get("/readyz", tags=["probes"], operation_id="ready")
    def ready() -> Json:
        """Answers 503 unless Redis is durable and the broker answers."""
        site.app.link.node.require_safe()
        return Json({"status": "ok"})

    return web


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise BadInput(f"cannot listen on {host}, port {port}: {error.strerror}. See --host and --port.") from None
    # asyncio sets this only for sockets that it made. Without it, each answer's body is held back for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    site: Site

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.site.closing = True
        super().handle_exit(sig, frame)


def serve(site: Site, listener: socket.socket, webhook: Webhook | None) -> None:
    config = uvicorn.Config(
        web_app(site), lifespan="off", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=_DRAIN_S
    )
    server, stop = _Server(config), threading.Event()
    server.site = site
    senders = [threading.Thread(target=webhook.serve, args=(stop,), name="tidegate-webhook")] if webhook else []
    for sender in senders:
        sender.start()
    try:
        with suppress(KeyboardInterrupt):
            server.run([listener])
    finally:
        stop.set()
        for sender in senders:
            sender.join()
